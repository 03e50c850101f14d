"""What a piece of code does on every path through it. Where that is in doubt, it counts as doing nothing."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from clsched._kernels.inference import clang
from clsched._kernels.inference.clang import Cursor, api

_BREAKS, _CONTINUES, _LEAVES = 1, 2, 4
_JUMPS = {clang.BREAK: _BREAKS, clang.CONTINUE: _CONTINUES, clang.RETURN: _LEAVES, clang.GOTO: _LEAVES}
_ENDED = {clang.SWITCH: _BREAKS} | dict.fromkeys((clang.WHILE, clang.DO, clang.FOR), _BREAKS | _CONTINUES)


class Certain(NamedTuple):
    acts: frozenset[Hashable] = frozenset()  # the `Nodes` that it writes through, and the functions that it calls
    jumps: int = 0  # how it may skip what follows it


NOTHING_CERTAIN = Certain()


def combine(cursor: Cursor, parts: Sequence[Certain], own: Sequence[Hashable]) -> Certain:
    """For a cursor, from its children in their order and from what it does itself once they have run."""
    kind = cursor.kind
    if not own and kind not in _JUMPS and all(part is NOTHING_CERTAIN for part in parts):
        return NOTHING_CERTAIN
    always = [*parts, Certain(frozenset(own))]
    if kind in (clang.IF, clang.CONDITIONAL) and len(parts) == 3:
        always = [parts[0], Certain(parts[1].acts & parts[2].acts)]
    elif kind in (clang.IF, clang.SWITCH, clang.WHILE) or _short_circuits(cursor):
        always = always[:1]
    elif kind in (clang.FOR, clang.GENERIC) or (kind == clang.UNNAMED and len(parts) > 1):
        always = []
    acts: frozenset[Hashable] = frozenset()
    for part in always:
        acts |= part.acts
        if part.jumps:
            break
    jumps = _JUMPS.get(kind, 0)
    for part in parts:
        jumps |= part.jumps
    return Certain(acts, jumps & ~_ENDED.get(kind, 0))


def _short_circuits(cursor: Cursor) -> bool:
    return cursor.kind == clang.BINARY and api.getCursorBinaryOperatorKind(cursor) in (clang.AND, clang.OR)
