"""The same commands under three orderings: true hazards, a barrier at each shared argument, and in order."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from clsched._core.access import Region
from clsched._core.edges import Edge, Use, find_edges
from clsched._profile.trace import CommandRecord, Trace, UseRecord

_ARGUMENTS_PER_BARRIER = 256


class Ordering(NamedTuple):
    """`seconds` is the longest path, with as many lanes and as fast a host and device as it could use."""

    name: str
    seconds: float
    false_barriers: int
    cost: float  # seconds beyond the true hazards' path


def by_queue(trace: Trace) -> list[list[int]]:
    numbers: list[list[int]] = [[] for _ in trace.queues]
    for number, command in enumerate(trace.commands):
        numbers[command.queue].append(number)
    return numbers


def true_edges(trace: Trace) -> Iterator[Edge]:
    """Within each queue, as one in-order queue would owe them."""
    uses: dict[UseRecord, Use] = {}

    def use_of(record: UseRecord) -> Use:
        if record not in uses:
            region = Region(record.storage, record.start, record.end)
            uses[record] = Use(region, record.access != "write", record.access != "read")
        return uses[record]

    for numbers in by_queue(trace):
        commands = (trace.commands[number] for number in numbers)
        for edge in find_edges((list(map(use_of, command.uses)), bool(command.fence)) for command in commands):
            yield Edge(numbers[edge.parent], numbers[edge.child], edge.reason, edge.use)
    for number, command in enumerate(trace.commands):
        yield from (Edge(parent, number, "event", -1) for parent in command.after)


def describe_edge(trace: Trace, edge: Edge) -> str:
    child = trace.commands[edge.child]
    if edge.reason == "fence":
        return f"fence: {child.fence or trace.commands[edge.parent].fence}"
    if edge.reason == "event":
        return "event in wait_for"
    use = child.uses[edge.use]
    return f"{edge.reason} on {f'buffer {use.storage}' if use.storage else 'host memory'}, {use.label}"


class Dependencies:
    """The edges, and the longest path through them."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.edges: list[list[Edge]] = [[] for _ in trace.commands]  # by child
        for edge in true_edges(trace):
            self.edges[edge.child].append(edge)
        self.path, self.seconds = self._longest_path()

    def _longest_path(self) -> tuple[list[int], float]:
        ends: list[float] = []
        before: list[int] = []
        latest = -1  # the command that ends last so far
        for number, command in enumerate(self.trace.commands):
            parent = max((edge.parent for edge in self.edges[number]), key=ends.__getitem__, default=-1)
            ends.append(command.duration + (ends[parent] if parent >= 0 else 0.0))
            before.append(parent)
            if latest < 0 or ends[number] >= ends[latest]:
                latest = number
        path, at = [], latest
        while at >= 0:
            path.append(at)
            at = before[at]
        return path[::-1], ends[latest] if ends else 0.0

    def orderings(self) -> list[Ordering]:
        results = []
        for name, barriers in (
            ("in order", _everywhere),
            ("shared argument (a model)", _at_shared_arguments),
        ):
            seconds, false_barriers = 0.0, 0
            for numbers in by_queue(self.trace):
                length, false = self._between_barriers(numbers, barriers([self.trace.commands[n] for n in numbers]))
                seconds, false_barriers = max(seconds, length), false_barriers + false
            results.append(Ordering(name, seconds, false_barriers, max(seconds - self.seconds, 0.0)))
        return [*results, Ordering("true hazards", self.seconds, 0, 0.0)]

    def _between_barriers(self, numbers: list[int], barriers: Iterator[bool]) -> tuple[float, int]:
        """A barrier is false if it holds a command behind one that it does not depend on. So true ones cost nothing."""
        groups: list[list[int]] = []
        parents = {number: {edge.parent for edge in self.edges[number]} for number in numbers}
        for number, is_barrier in zip(numbers, barriers, strict=True):
            if is_barrier or not groups or max(parents[number], default=-1) >= groups[-1][0]:
                groups.append([])
            groups[-1].append(number)
        false = sum(
            not all(parents[n].issuperset(before) for n in after) for before, after in itertools.pairwise(groups)
        )
        seconds = 0.0
        for group in groups:  # in the order in which the longest path adds them, so that equal sums are equal
            seconds += max(self.trace.commands[number].duration for number in group)
        return seconds, false


def _everywhere(commands: Sequence[CommandRecord]) -> Iterator[bool]:
    return (True for _ in commands)


def _at_shared_arguments(commands: Sequence[CommandRecord]) -> Iterator[bool]:
    """ROCm before 6.0: any overlap with an argument used since the last barrier, even if both only read."""
    gathered: defaultdict[int, list[UseRecord]] = defaultdict(list)
    count = 0
    for command in commands:
        overlaps = any(u.start < v.end and v.start < u.end for u in command.uses for v in gathered[u.storage])
        is_barrier = overlaps or count + len(command.uses) > _ARGUMENTS_PER_BARRIER
        if is_barrier:
            gathered.clear()
            count = 0
        for use in command.uses:
            gathered[use.storage].append(use)
        count += len(command.uses)
        yield is_barrier
