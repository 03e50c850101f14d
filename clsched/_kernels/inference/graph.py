"""The graph along which pointers go, and what each function's body adds to it.

Nodes are pointer variables and functions' results, by declaration. Two more kinds of node stand for pointers that come
from no parameter: those loaded from memory, and each function's null pointers.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable

import attrs

from clsched._kernels.inference.clang import Cursor

Nodes = frozenset[Hashable]
NOTHING: Nodes = frozenset()
FROM_MEMORY: Nodes = frozenset(["from memory"])


class Marks(dict[Hashable, Cursor]):
    """For each node that has some use, the first place of it."""

    def add(self, nodes: Iterable[Hashable], cursor: Cursor) -> None:
        for node in nodes:
            self.setdefault(node, cursor)

    def among(self, nodes: Iterable[Hashable]) -> list[Cursor]:
        return [self[node] for node in nodes if node in self]


@attrs.define(eq=False)
class Body:
    callees: list[Cursor] = attrs.Factory(list)
    calls: set[str] = attrs.Factory(set)  # by name, builtins too
    attributes: set[str] = attrs.Factory(set)  # of the function and its variables
    has_local_variables: bool = False
    mixes_spaces: bool = False  # a generic pointer may lead to private or local memory, for which no node stands
    stack_bytes: int = 0  # of its private arrays and structs
    acts: list[Hashable] = attrs.Factory(list)  # of the expression at hand, as `Certain` has them
    certain: frozenset[Hashable] = NOTHING  # the acts of every call
    beyond: tuple[str, Cursor] | None = None
    opaque: Cursor | None = None  # a construct that may do anything to any pointer
    differences: list[tuple[Nodes, Nodes, Cursor]] = attrs.Factory(list)
    moved: Marks = attrs.Factory(Marks)  # an integer is added to these
    numbered: Marks = attrs.Factory(Marks)  # these are converted to integers

    @property
    def null(self) -> Nodes:
        return frozenset([("null", id(self))])

    def reach_beyond(self, how: str, cursor: Cursor) -> None:
        self.beyond = self.beyond or (how, cursor)

    def give_up(self, how: str, cursor: Cursor) -> None:
        self.opaque = self.opaque or cursor
        self.reach_beyond(how, cursor)


class Graph:
    def __init__(self) -> None:
        self._edges: defaultdict[Hashable, set[Hashable]] = defaultdict(set)
        self.read: set[Hashable] = set()
        self.written, self.escaped = Marks(), Marks()

    def assign(self, nodes: Nodes, target: Hashable) -> None:
        for node in nodes:
            self._edges[node].add(target)

    def reach(self, start: Iterable[Hashable]) -> set[Hashable]:
        seen = set(start)
        unvisited = list(seen)
        while unvisited:
            new = self._edges[unvisited.pop()] - seen
            seen |= new
            unvisited += new
        return seen
