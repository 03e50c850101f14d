"""Finds the arguments that must stay parameters for a widened PTX kernel to round as the original does.

PTX fixes every result but one: NVIDIA's assembler may fuse a product and a sum that have no rounding mode. Whether it
does depends on where their operands come from, and a value that is read from a member's row is not the constant that a
parameter is. Each list here names what is known to be safe, so whatever is on none counts against merging.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from clsched._kernels.widening.ptx_text import Function, Module, Statement

_ROUNDED = re.compile(r"(add|sub|mul|mad|fma|div|rcp|sqrt)\.r[nzmp]\..*")
_COMPARISON = re.compile(r"setp?\..*")
_COPY = re.compile(r"(mov|selp|neg|abs|copysign|min|max)\..*")
_INTEGER = re.compile(
    r"(add|sub|mul|mad|mul24|mad24|div|rem|abs|neg|min|max|and|or|xor|not|shl|shr|shf|bfe|bfi|prmt|mov|cvt)"
    r"(\.([bsu](8|16|32|64)|pred|lo|hi|wide|l|r|wrap|clamp|sat))+"
    r"|selp\.[bsu]\d+|cvta(\.to)?\.(global|shared|const|local)\.u64"
)
_CONVERSION = re.compile(r"cvt\..*")
_MEMORY = re.compile(r"(ld|ldu|st|atom|red|prefetch)\..*")
_STORE = re.compile(r"st(\.volatile)?\.(global|shared)\..*")
_FIXED_MEMORY = re.compile(r"ld\.(param|const|global\.nc)\..*")
_SUM = re.compile(r"(add|sub)\..*")
_PRODUCT = re.compile(r"(mul|div|rcp|sqrt|rsqrt|ex2|sin|cos)\..*")  # the assembler begins none of these with a sum
_NO_FLOATS = re.compile(r"(bra|call|ret|bar|barrier|membar|fence|trap|testp)(\..*)?|\..*|\w+(\.([bsu]\d+|cc|lo|hi))+")


def _is(statement: Statement, *patterns: re.Pattern[str]) -> bool:
    return any(pattern.fullmatch(statement.instruction) for pattern in patterns)


def _is_fixed(statement: Statement) -> bool:
    """Whether its result is what PTX says, whatever comes before or after it."""
    return _is(statement, _ROUNDED, _COMPARISON, _COPY, _INTEGER, _CONVERSION, _MEMORY, _NO_FLOATS)


class _Flow:
    """Where one function's values go, in whatever order."""

    def __init__(self, function: Function) -> None:
        self.statements = list(function.statements())
        self._readers: defaultdict[str, list[int]] = defaultdict(list)
        for position, statement in enumerate(self.statements):
            if not statement.instruction.startswith("."):
                is_parameter = statement.instruction.startswith("ld.param")  # its address stands for the value
                for name in statement.read + (statement.addresses if is_parameter else []):
                    self._readers[name].append(position)

    def users(self, names: Iterable[str], passes_on: Callable[[Statement], bool]) -> set[int]:
        """The positions of the statements that take these values, other than as an address."""
        seen, found = set(names), set()
        unvisited = list(seen)
        while unvisited:
            for position in self._readers[unvisited.pop()]:
                found.add(position)
                if passes_on(user := self.statements[position]):
                    unvisited += set(user.written) - seen
                    seen.update(user.written)
        return found

    def after(self, position: int) -> list[Statement]:
        """All that may run after the statement at this position."""
        labels = {label: at for at, statement in enumerate(self.statements) for label in statement.labels}
        for at in reversed(range(len(self.statements))):
            if at >= position and self.statements[at].opcode[0] == "bra":
                position = min(position, labels.get(self.statements[at].operands.strip(), 0))
        return self.statements[position:]


def may_fuse(module: Module) -> bool:
    flows = [_Flow(function) for function in (module.kernel, *module.helpers)]
    loose = [statement for flow in flows for statement in flow.statements if not _is_fixed(statement)]
    if all(_is(statement, _PRODUCT) for statement in loose):
        return False
    return any(_lets_a_product_go(flow, is_kernel=flow is flows[0]) for flow in flows)


def _lets_a_product_go(flow: _Flow, is_kernel: bool) -> bool:
    """Whether one may come to a sum. The assembler sees through copies, and hands a stored value on to a later load."""

    def passes_on(statement: Statement) -> bool:
        is_conversion_in_name_only = _is(statement, _CONVERSION) and statement.opcode[-1] == statement.opcode[-2]
        return _is(statement, _COPY, _INTEGER) or is_conversion_in_name_only

    values = {name for each in flow.statements if not (_is_fixed(each) or _is(each, _SUM)) for name in each.written}
    while True:
        users, count = flow.users(values, passes_on), len(values)
        stores = {position for position in users if _is(flow.statements[position], _STORE)}
        safe = _ROUNDED, _COMPARISON, _COPY, _INTEGER, _CONVERSION, _PRODUCT
        if not all(_is(flow.statements[position], *safe) for position in users - stores):
            return True
        for later in flow.after(min(stores)) if stores else ():
            if not is_kernel or later.opcode[0] == "call":
                return True
            if _is(later, _MEMORY) and not _is(later, _FIXED_MEMORY):
                values.update(later.written)
        if len(values) == count:
            return False


def beyond_addresses(kernel: Function, names: Sequence[str]) -> set[str]:
    """The parameters that are not shown to reach only addresses and comparisons. Any type may carry a float."""
    flow = _Flow(kernel)

    def passes_on(statement: Statement) -> bool:
        return _is(statement, _INTEGER) or statement.instruction.startswith(("ld.param.", "mov."))

    def is_harmless(statement: Statement) -> bool:
        return passes_on(statement) or _is(statement, _COMPARISON)

    return {name for name in names if not all(is_harmless(flow.statements[at]) for at in flow.users([name], passes_on))}
