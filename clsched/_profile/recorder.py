"""Attaches a log to every queue, and turns it into a trace once the program's commands have ended."""

from __future__ import annotations

import bisect
import contextlib
import math
import os
import statistics
import sys
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

import pyopencl as cl

from clsched._driver import devices
from clsched._engine import process
from clsched._engine.details import MemoryUse
from clsched._engine.engine import Engine
from clsched._engine.statistics import Statistics
from clsched._engine.watcher import Watcher
from clsched._kernels.function import Function
from clsched._memory import allocations
from clsched._memory.memory import HOST, Kind, Memory
from clsched._profile import merging
from clsched._profile.log import Entry, Log
from clsched._profile.trace import (
    BLOCKS,
    MAX_COMMANDS,
    UNTIMED,
    CommandRecord,
    QueueRecord,
    Trace,
    UseRecord,
    WaitRecord,
)

_HOST_DATA = cl.mem_flags.COPY_HOST_PTR | cl.mem_flags.USE_HOST_PTR


class Recorder(Log, Watcher):
    """Commands are timed only while it records: after the first `skip`, and for no more than `limit`."""

    def __init__(self, skip: int = 0, limit: int | None = None) -> None:
        super().__init__(skip, limit or MAX_COMMANDS)
        self.needs_times = self.is_recording
        self._before: dict[Engine, Statistics] = {}
        self._after: dict[Engine, Statistics] = {}
        self._listening = contextlib.ExitStack()

    def start(self) -> None:
        process.WATCH_ALL.append(self)
        for engine in process.engines():
            if engine.queue is not None:
                engine.watch(self)

    def attached(self, engine: Engine) -> None:
        if not self.engines:  # memory can be described only once there is a queue
            self._listening.enter_context(allocations.listening(self.allocated))
        self._before[engine] = engine.statistics()
        super().attached(engine)

    def switched(self) -> None:
        self.needs_times = self.is_recording
        if not self.is_recording:
            self._listening.close()
        for engine in list(self.engines):
            engine.heed_watchers()
            (self._before if self.is_recording else self._after)[engine] = engine.statistics()

    def stop(self) -> None:
        """Waits for the commands that can end, so as to have their times."""
        process.WATCH_ALL.remove(self)
        self._listening.close()
        self._queues = list(map(self._queue_record, self.engines))
        try:
            for engine in self.engines:
                process.quiesce(engine)
        finally:
            for engine in self.engines:
                engine.unwatch(self)
            self.close()

    def _queue_record(self, engine: Engine) -> QueueRecord:
        device, before = engine.ring.device, self._before[engine]
        after = self._after.get(engine) or (engine.statistics() if self.is_recording else before)
        return QueueRecord(
            device.name.strip(), bool(device.type & cl.device_type.GPU), device.max_compute_units,
            devices.has_unified_memory(device), engine.ring.size,
            after.waits - before.waits, after.flushes - before.flushes, after.fences - before.fences,
            0, *merging.room(device), engine.is_exposed,
        )  # fmt: skip

    def trace(self) -> Trace:
        entries = list(self.entries(_Storages(self.made).convert))
        positions: list[dict[int, int]] = [{} for _ in self.engines]  # by queue and by the engine's number
        for position, entry in enumerate(entries):
            positions[entry.queue][entry.number] = position
        commands, waits = with_markers_placed(self._commands(entries, positions)), self._waits(entries, positions)
        skipped, program = min(self.skip, self.seen), os.path.basename(next(iter(getattr(sys, "argv", ())), ""))
        return Trace(self._queues, list(commands), list(waits), self.seen - skipped - len(entries), skipped, program)

    def _commands(self, entries: list[Entry], positions: list[dict[int, int]]) -> Iterator[CommandRecord]:
        offsets, chances = self._clock_offsets(entries), self._chances(entries)
        identities = [_identity(shape.function) for shape in self.shapes]
        kernels, kinds = _Numbers(), _Numbers()
        kernel_of = [kernels[identity] for identity in identities]
        for position, entry in enumerate(entries):
            shape, (line, caller) = self.shapes[entry.shape], self.sites.places[entry.site]
            start, end = (None if entry.lost else offsets[entry.queue] + at * 1e-9 for at in (entry.start, entry.end))
            known = positions[entry.queue]
            after = tuple(known[parent] for parent in self.after.get(position, ()) if parent in known)
            chance = chances[entry.queue, entry.shape]
            constants = (use.storage for use in entry.uses if use.label in chance.constants)
            yield CommandRecord(
                shape.name, shape.function is not None, entry.queue, entry.lane, entry.called, start, end, shape.size,
                shape.is_pageable, entry.uses, shape.fence, tuple(parent for parent in after if parent < position),
                line, caller, kernel_of[entry.shape], round(entry.held, 9), entry.shape if shape.can_repeat else None,
                kinds[chance.kind and (entry.queue, chance.kind, *constants)], chance.limit, entry.lost, shape.groups,
            )  # fmt: skip

    def _clock_offsets(self, entries: list[Entry]) -> list[float]:
        """By queue. No command is queued before its call, so the largest gap ties its clock to the host's."""
        clocks = [engine.ring.device.int_ptr for engine in self.engines]
        offsets = dict.fromkeys(clocks, -math.inf)
        for entry in entries:
            if not entry.lost:
                gap = entry.called - min(entry.queued or entry.start, entry.start) * 1e-9
                offsets[clocks[entry.queue]] = max(gap, offsets[clocks[entry.queue]])
        return [offsets[clock] for clock in clocks]

    def _chances(self, entries: list[Entry]) -> dict[tuple[int, int], merging.Chance]:
        """By queue and shape. A kernel's length is judged over all its launches of a size, as the engine does."""
        lengths = defaultdict(list)
        for entry in entries:
            shape = self.shapes[entry.shape]
            lengths[entry.queue, shape.function, shape.size].append(math.inf if entry.lost else entry.end - entry.start)
        seconds = {key: statistics.median_low(found) * 1e-9 for key, found in lengths.items()}
        judges, chances = list(map(merging.Chances, self.engines)), {}
        for queue, number in {(entry.queue, entry.shape) for entry in entries}:
            shape = self.shapes[number]
            chances[queue, number] = judges[queue].of(shape, seconds[queue, shape.function, shape.size])
        return chances

    def _waits(self, entries: list[Entry], positions: list[dict[int, int]]) -> Iterator[WaitRecord]:
        numbers = list(map(sorted, positions))
        for queue, before, upto, what, start, end, site in self.waits():
            count = bisect.bisect_right(numbers[queue], upto)
            until = min(positions[queue][numbers[queue][count - 1]] + 1, before) if count else 0
            if what == BLOCKS and until:  # the driver's call blocked too
                start = entries[until - 1].called
            yield WaitRecord(queue, before, what, start, end, *self.sites.places[site], until)


def with_markers_placed(commands: Iterable[CommandRecord]) -> Iterator[CommandRecord]:
    """NVIDIA gives some markers and barriers no times. Each ended as soon as all before it on its queue had."""
    ends: defaultdict[int, float] = defaultdict(float)
    for command in commands:
        if command.lost == UNTIMED and command.name in ("marker", "barrier") and not command.is_kernel:
            moment = max(ends[command.queue], command.submitted)
            command = command._replace(start=moment, end=moment, lost=None)
        ends[command.queue] = max(ends[command.queue], command.end or 0.0)
        yield command


class _Numbers(dict[Hashable, int]):
    """Numbers whatever it is asked for from 1 on. None is 0."""

    def __missing__(self, key: Hashable) -> int:
        return 0 if key is None else self.setdefault(key, len(self) + 1)


def _identity(function: Function | None) -> Hashable:
    """A program that is built again from the same source has the same kernels."""
    if function is None or (recipe := function.subject.recipe) is None:
        return function
    return function.name, recipe.source.text, recipe.options


class _Storages:
    """Numbers storage from 1 on. A handle is other storage once all its known wrappers died before this one's birth."""

    def __init__(self, made: dict[Memory, int]) -> None:
        self._made, self._blocks = made, _Numbers()
        self._known: dict[int, tuple[int, float]] = {HOST: (0, math.inf)}  # by key: the number, and the last death
        self._count = 0

    def convert(self, uses: list[MemoryUse]) -> tuple[UseRecord, ...]:
        return tuple(
            UseRecord(
                use.label, self._number(use), *use.region[1:], use.access.value, use.origin,
                self._blocks[use.memory if use.memory.kind == Kind.POOLED else None],
                None if use.memory.flags & _HOST_DATA else self._made.get(use.memory),
            )
            for use in uses
        )  # fmt: skip

    def _number(self, use: MemoryUse) -> int:
        memories = [use.memory, *filter(None, [use.memory.parent])]
        number, last_death = self._known.get(use.region.key, (None, 0))
        if number is None or (use.memory.kind != Kind.POOLED and min(m.born for m in memories) > last_death):
            number = self._count = self._count + 1
        self._known[use.region.key] = (number, max(last_death, *(memory.died or math.inf for memory in memories)))
        return number
