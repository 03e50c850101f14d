"""What to change, ranked by the time at stake."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from clsched._profile.orderings import Dependencies

_PAGEABLE_MATTERS = 1 << 18  # bytes
_WORTH_SAYING = 0.01  # of the time that the commands span


class Advice(NamedTuple):
    seconds: float
    line: str
    text: str
    gain: float | None = None


def advise(dependencies: Dependencies, span: float) -> list[Advice]:
    stakes: defaultdict[tuple[str, str], float] = defaultdict(float)
    for source in (_on_critical_path, _host_waits, _slow_host):
        for seconds, line, text, _ in source(dependencies):
            stakes[line, text] += seconds
    found = [Advice(seconds, *key) for key, seconds in stakes.items() if seconds > _WORTH_SAYING * span]
    return sorted(found, reverse=True)


def _on_critical_path(dependencies: Dependencies) -> Iterator[Advice]:
    commands, queues = dependencies.trace.commands, dependencies.trace.queues
    for command in (commands[number] for number in dependencies.path):
        if command.is_pageable and command.size >= _PAGEABLE_MATTERS and not queues[command.queue].has_unified_memory:
            text = f"this {command.name} uses a pageable array; make it with clsched.pinned_empty"
            yield Advice(command.duration, command.line, text)

    for first, second in itertools.pairwise(dependencies.path):
        parent, child = commands[first], commands[second]
        edges = [edge for edge in dependencies.edges[second] if edge.parent == first]
        if all(edge.reason == "fence" for edge in edges):
            fence = child if child.fence else parent
            # What it holds back is at stake; a fence that is itself long counts too.
            yield Advice(child.duration, fence.line, f"{fence.name} is a fence, which drains the ring: {fence.fence}")
            continue
        # The order is in doubt only if every hazard between the two rests on a guess.
        guesses = []
        for edge in (edge for edge in edges if edge.use >= 0):
            use = child.uses[edge.use]
            pair = [(child, use), *((parent, other) for other in parent.uses if other.storage == use.storage)]
            is_certain = any(side.access != "read" and side.origin != "unknown" for _, side in pair)
            guesses.append(None if is_certain else next(item for item in pair if item[1].origin == "unknown"))
        if guesses and all(guesses) and guesses[0] is not None:
            command, use = guesses[0]
            text = (
                f"{use.label} of {command.name} is of unknown access, and orders {child.name} after {parent.name}; "
                "if it is only read, say so with clsched.declare"
            )
            yield Advice(child.duration, command.line, text)


def _host_waits(dependencies: Dependencies) -> Iterator[Advice]:
    """A wait is at fault where the longest path runs through it and through no hazard."""
    trace, drains = dependencies.trace, dependencies.drains()
    path, seconds = dependencies.longest_path(with_host_waits=True)
    blamed: Counter[int] = Counter()
    for first, second in itertools.pairwise(path):
        if all(edge.parent != first for edge in dependencies.edges[second]):
            blamed[next(drains[at] for at in range(second, first, -1) if at in drains)] += 1
    for index, count in blamed.items():
        wait, share = trace.waits[index], count / blamed.total()
        text = f"the host {wait.what} here, which drains the ring; submit independent work first"
        yield Advice(share * (seconds - dependencies.seconds), wait.line, text)


def _slow_host(dependencies: Dependencies) -> Iterator[Advice]:
    """Stretches between host waits in which launching took longer than the work launched needs."""
    trace = dependencies.trace
    bounds = sorted({0, len(trace.commands), *(wait.before for wait in trace.waits)})
    stake, lines = 0.0, Counter[str]()
    for first, last in itertools.pairwise(bounds):
        commands = trace.commands[first:last]
        if len(commands) < 16:
            continue
        ends: list[float] = []
        for number, command in enumerate(commands, first):
            parents = (ends[edge.parent - first] for edge in dependencies.edges[number] if edge.parent >= first)
            ends.append(command.duration + max(parents, default=0.0))
        launching = commands[-1].submitted - commands[0].submitted
        # A host that the device holds back submits long before its commands start.
        delays = sorted((command.start or command.submitted) - command.submitted for command in commands)
        if launching > max(ends) and delays[len(delays) // 2] < 8 * launching / len(commands):
            stake += launching - max(ends)
            lines.update(command.line for command in commands)
    if lines:
        text = "the host is the bottleneck: the device waits for launches; capture the tick with queue.capture"
        yield Advice(stake, lines.most_common(1)[0][0], text)
