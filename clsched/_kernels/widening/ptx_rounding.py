"""Finds the scalars that must stay parameters for a widened PTX kernel to round as the original does.

NVIDIA's assembler may fuse a product and a sum that have no rounding mode. Whether it does depends on where their
operands come from, and a value that is read from a member's row is not the constant that a parameter is.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from clsched._kernels.widening.ptx_text import Function, Module, Statement

_FLOAT = re.compile(r"b?f\d+(x2)?")
_ROUNDING = {"rn", "rz", "rm", "rp"}
_PRODUCTS = {"mul", "div", "rcp", "sqrt", "rsqrt", "ex2", "lg2"}  # the assembler may end each of these in a product
_PASSES_ON = {"mov", "neg", "abs", "selp"}


def _is_floating(statement: Statement) -> bool:
    return any(map(_FLOAT.fullmatch, statement.opcode))


def _is_loose(statement: Statement, opcodes: Iterable[str]) -> bool:
    return statement.opcode[0] in opcodes and _is_floating(statement) and _ROUNDING.isdisjoint(statement.opcode)


def _leaves_the_registers(statement: Statement) -> bool:
    """For a place from which the assembler may bring it back: a call's argument or result, or the stack."""
    return statement.opcode[0] == "st" and {"global", "shared"}.isdisjoint(statement.opcode)


class _Copies:
    """Where one function's values go unchanged, but for their sign."""

    def __init__(self, function: Function) -> None:
        self.statements = list(function.statements())
        self._readers: defaultdict[str, list[Statement]] = defaultdict(list)
        for statement in self.statements:
            for name in statement.read:
                self._readers[name].append(statement)

    def users(self, sources: Iterable[Statement]) -> list[Statement]:
        unvisited = [name for source in sources for name in source.written]
        seen, found = set(unvisited), []
        while unvisited:
            for user in self._readers[unvisited.pop()]:
                found.append(user)
                if user.opcode[0] in _PASSES_ON:
                    unvisited += set(user.written) - seen
                    seen.update(user.written)
        return found


def may_fuse(module: Module) -> bool:
    functions = [_Copies(function) for function in (module.kernel, *module.helpers)]
    has_sums = any(_is_loose(statement, ("add", "sub")) for copies in functions for statement in copies.statements)
    return has_sums and any(
        _is_loose(user, ("add", "sub")) or _leaves_the_registers(user)
        for copies in functions
        for user in copies.users(statement for statement in copies.statements if _is_loose(statement, _PRODUCTS))
    )


def floating(kernel: Function, names: Sequence[str]) -> set[str]:
    """The parameters of which any bits may be used as a floating-point number."""
    copies, registers = _Copies(kernel), kernel.registers()

    def shows_floating(user: Statement) -> bool:
        if user.opcode[0] == "cvt":
            return bool(_FLOAT.fullmatch(user.opcode[-1]))
        if user.opcode[0] in ("ld", "st", "atom", "red"):
            return _leaves_the_registers(user)
        types = (registers.get(name) or registers.get(name.rstrip("0123456789"), "") for name in user.written)
        return _is_floating(user) or any(map(_FLOAT.fullmatch, types))

    found = set()
    for name in names:
        uses = [statement for statement in copies.statements if name in statement.read]
        if any(use.opcode[0] != "ld" or _is_floating(use) for use in uses) or any(
            map(shows_floating, copies.users(uses))
        ):
            found.add(name)
    return found
