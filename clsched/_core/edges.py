"""Every hazard in a recorded list of commands, with its reason. No lanes are involved."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from clsched._core.access import Region
from clsched._core.hazards import Hazards


class Use(NamedTuple):
    region: Region
    reads: bool
    writes: bool


class Edge(NamedTuple):
    parent: int
    child: int
    reason: str  # "RAW", "WAR", "WAW" or "fence"
    use: int  # which of the child's uses it is about; -1 for a fence


def find_edges(commands: Iterable[tuple[Sequence[Use], bool]]) -> Iterator[Edge]:
    """The edges among (uses, is a fence) pairs numbered from 0. Their closure orders every hazard."""
    hazards = Hazards()
    fence = -1
    leaves: set[int] = set()  # the commands since the fence that nothing follows yet
    for child, (uses, is_fence) in enumerate(commands):
        edges = [Edge(parent - 1, child, reason, use) for parent, reason, use, _ in hazards.enter(child + 1, uses)]
        leaves.difference_update(edge.parent for edge in edges)
        if is_fence:
            edges += [Edge(leaf, child, "fence", -1) for leaf in sorted(leaves)]
        if fence >= 0 and not any(edge.parent > fence for edge in edges):
            edges.append(Edge(fence, child, "fence", -1))
        yield from edges
        if is_fence:
            fence, leaves = child, set()
        else:
            leaves.add(child)
