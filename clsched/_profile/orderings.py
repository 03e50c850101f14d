"""The same commands under three orderings: true hazards, a barrier at each shared argument, and in order."""

from __future__ import annotations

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


class Dependencies:
    """The edges, and the longest path through them. A host wait also holds back all that comes after it."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.edges: list[list[Edge]] = [[] for _ in trace.commands]  # by child
        for edge in true_edges(trace):
            self.edges[edge.child].append(edge)
        self.path, self.seconds = self.longest_path(with_host_waits=False)

    def longest_path(self, with_host_waits: bool) -> tuple[list[int], float]:
        drains = self.drains() if with_host_waits else {}
        ends: list[float] = []
        before: list[int] = []
        latest = floor = -1  # the command that ends last so far, and that did at the last drain
        for number, command in enumerate(self.trace.commands):
            if number in drains:
                floor = latest
            parents = [edge.parent for edge in self.edges[number]] + ([floor] if floor >= 0 else [])
            parent = max(parents, key=ends.__getitem__, default=-1)
            ends.append(command.duration + (ends[parent] if parent >= 0 else 0.0))
            before.append(parent)
            if latest < 0 or ends[number] >= ends[latest]:
                latest = number
        path, at = [], latest
        while at >= 0:
            path.append(at)
            at = before[at]
        return path[::-1], ends[latest] if ends else 0.0

    def drains(self) -> dict[int, int]:
        """The host waits that left nothing running: by the number of the next command, the wait's index."""
        commands = self.trace.commands
        found: dict[int, int] = {}
        busy_until, seen = 0.0, 0
        for index, wait in enumerate(self.trace.waits):
            busy_until = max([busy_until, *(command.end or 0.0 for command in commands[seen : wait.before])])
            seen = max(seen, wait.before)
            if 0 < wait.before < len(commands) and (commands[wait.before].start or wait.end) >= busy_until:
                found.setdefault(wait.before, index)
        return found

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
        """A barrier is false if its command depends on nothing since the barrier before."""
        seconds = longest = 0.0
        false, first = 0, -1
        for number, is_barrier in zip(numbers, barriers, strict=True):
            is_needed = any(edge.parent >= first for edge in self.edges[number])
            if is_barrier or is_needed or first < 0:
                false += first >= 0 and not is_needed
                seconds, longest, first = seconds + longest, 0.0, number
            longest = max(longest, self.trace.commands[number].duration)
        return seconds + longest, false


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
