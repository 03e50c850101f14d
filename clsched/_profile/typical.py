"""What each command and each stretch of host code usually takes, without the noise and the company of this one run."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Hashable

import numpy as np

from clsched._profile.loop import Loop
from clsched._profile.trace import CommandRecord, QueueRecord, Trace, WaitRecord

_ITEMS_PER_UNIT = 512  # work-items that keep one compute unit of a GPU busy, roughly
_ITEMS_PER_CORE = 64  # the fewest for which a CPU's driver takes another core, roughly
_BYTES_PER_ITEM = 16  # of a copy or a fill on the device


def is_transfer(command: CommandRecord) -> bool:
    """Whether it moves bytes between the host and the device."""
    return command.is_pageable or (not command.is_kernel and any(use.storage == 0 for use in command.uses))


def part_filled(command: CommandRecord, queue: QueueRecord) -> float:
    """How much of the chip it keeps busy while it runs."""
    items = command.size if command.is_kernel else 0 if is_transfer(command) else command.size / _BYTES_PER_ITEM
    units = items / _ITEMS_PER_UNIT if queue.is_gpu else command.groups or math.ceil(items / _ITEMS_PER_CORE)
    return min(units / max(queue.compute_units, 1), 1.0)


def lengths(trace: Trace, loop: Loop | None) -> list[float]:
    """For each command, the seconds that it would take alone. In a tick, that is the median over all ticks."""
    alone = np.zeros(len(trace.commands))
    for number, queue in enumerate(trace.queues):
        timed = [(at, c) for at, c in enumerate(trace.commands) if c.queue == number and c.start is not None]
        starts = np.array([command.start for _, command in timed])
        ends = starts + [command.duration for _, command in timed]
        filled = np.array([part_filled(command, queue) for _, command in timed])
        # While more runs than fits on the chip, all of it goes slower by that factor.
        moments = np.r_[starts, ends]
        order = np.argsort(moments, kind="stable")
        crowding = np.maximum(np.cumsum(np.r_[filled, -filled][order])[:-1], 1)
        progress = np.zeros(len(moments))
        progress[order[1:]] = np.cumsum(np.diff(moments[order]) / crowding)
        slowed = progress[len(timed) :] - progress[: len(timed)]
        alone[[at for at, _ in timed]] = np.where(filled > 0, slowed, ends - starts)
    alone[[not (command.is_kernel or command.uses) for command in trace.commands]] = 0  # a marker's time is its wait
    if loop is not None:
        places = np.array(loop.starts)[:, None] + np.arange(loop.period)
        alone[places] = np.median(alone[places], axis=0)
    return alone.tolist()


def gaps(trace: Trace) -> tuple[list[float], list[float]]:
    """For each command and each wait, the host's own seconds before it: the median between the same two lines."""
    following = [*(command.submitted for command in trace.commands), math.inf]  # which another thread may call earlier
    calls: list[tuple[int, bool, int, CommandRecord | WaitRecord, float, float]] = [
        *((at, True, at, c, c.submitted, c.submitted + c.held) for at, c in enumerate(trace.commands)),
        *((w.before, False, at, w, min(w.start, following[w.before]), w.end) for at, w in enumerate(trace.waits)),
    ]
    calls.sort(key=lambda call: call[:3])
    seen: defaultdict[Hashable, list[float]] = defaultdict(list)
    members = defaultdict(list)
    last: Hashable = None
    free = calls[0][4] if calls else 0.0
    for _, is_command, at, record, start, end in calls:
        here = record.line, record.caller, record.name if isinstance(record, CommandRecord) else record.what
        seen[last, here].append(max(start - free, 0.0))
        members[last, here].append((is_command, at))
        last, free = here, max(free, end)
    found = [0.0] * len(trace.waits), [0.0] * len(trace.commands)
    for key, each in members.items():
        usual = statistics.median_low(seen[key])
        for is_command, at in each:
            found[is_command][at] = usual
    return found[1], found[0]
