"""Turns the records of every queue into a trace. This is the only part of a profile that knows queues."""

from __future__ import annotations

import math
import time
from typing import Any, NamedTuple

import pyopencl as cl

from clsched._driver import devices
from clsched._engine import process
from clsched._engine.details import MemoryUse
from clsched._engine.engine import Engine
from clsched._engine.record import Record
from clsched._engine.statistics import Statistics
from clsched._engine.watcher import Watcher
from clsched._errors import user_frame, user_line
from clsched._memory.memory import HOST, Kind
from clsched._profile.trace import MAX_COMMANDS, CommandRecord, QueueRecord, Trace, UseRecord, WaitRecord

_NOTICEABLE = 20e-6  # seconds; a dropped event that waited less had nothing to wait for
_LOST = (0, 0, 0)


class _Row(NamedTuple):
    queue: int
    record: Record
    file: str
    line: int


class Recorder(Watcher):
    """It does as little as it can while the program runs, and the rest in `trace`."""

    needs_times = True

    def __init__(self) -> None:
        self._began = time.perf_counter()
        self._rows: list[_Row] = []
        self._times: dict[Record, tuple[int, int, int]] = {}
        self._waits: list[WaitRecord] = []
        self._queues: dict[Engine, int] = {}
        self._before: list[Statistics] = []
        self._beyond_limit = 0

    def start(self) -> None:
        process.WATCH_ALL.append(self)
        for engine in process.engines():
            if engine.queue is not None:
                engine.watch(self)

    def attached(self, engine: Engine) -> None:
        before = engine.statistics()
        self._queues[engine] = len(self._before)
        self._before.append(before)

    def recorded(self, engine: Engine, record: Record) -> None:
        if len(self._rows) >= MAX_COMMANDS:
            self._beyond_limit += 1
            return
        frame = user_frame()[0]
        self._rows.append(_Row(self._queues[engine], record, frame.f_code.co_filename, frame.f_lineno))

    def retired(self, record: Record) -> None:
        if len(self._times) < 2 * MAX_COMMANDS:  # some are from before the profile, or joins
            self._times[record] = record.times()

    def host_waited(self, engine: Engine, upto: int, started: float, by_drop: bool) -> None:
        now = time.perf_counter()
        if not by_drop or now - started > _NOTICEABLE:
            self._note_wait(engine, "drops a copy's event" if by_drop else "waits", started, now)

    def interrupted(self, engine: Engine, what: str) -> None:
        now = time.perf_counter()
        self._note_wait(engine, what, now, now)

    def _note_wait(self, engine: Engine, what: str, started: float, ended: float) -> None:
        if len(self._waits) < MAX_COMMANDS and not self._beyond_limit:
            times = (started - self._began, ended - self._began)
            self._waits.append(WaitRecord(self._queues[engine], len(self._rows), what, *times, user_line()))

    def stop(self) -> None:
        """Waits for the commands that can end, so as to have their times."""
        process.WATCH_ALL.remove(self)
        engines = list(self._queues)
        self._queue_records = list(map(_queue_record, engines, self._before))
        try:
            for engine in engines:
                process.quiesce(engine)
        finally:
            for engine in engines:
                engine.unwatch(self)

    def trace(self) -> Trace:
        return Trace(self._queue_records, self._commands(), self._waits, self._beyond_limit)

    def _commands(self) -> list[CommandRecord]:
        rows, self._rows = self._rows, []
        clocks = [engine.ring.device.int_ptr for engine in self._queues]
        # The driver queues a command no earlier than its call, so the largest gap ties its clock to the host's.
        offsets: dict[int, float] = {}
        for row in rows:
            if queued := self._times.get(row.record, _LOST)[0]:
                gap, clock = row.record.called - self._began - queued * 1e-9, clocks[row.queue]
                offsets[clock] = max(gap, offsets.get(clock, gap))

        storages, positions = _Storages(), {}
        records: list[CommandRecord] = []
        shared: dict[Any, Any] = {}  # a loop makes the same values over and over
        for queue, record, file, line in rows:
            positions[queue, record.number] = len(records)
            times = self._times.get(record, _LOST)
            start, end = (
                offsets[clocks[queue]] + at * 1e-9 if times[2] and clocks[queue] in offsets else None
                for at in times[1:]
            )
            uses = (
                UseRecord(use.label, storages.number(use), *use.region[1:], use.access.value, use.origin)
                for use in record.memory_uses
            )
            after = tuple(positions[queue, parent] for parent in record.after if (queue, parent) in positions)
            where = f"{file}:{line}"
            records.append(
                CommandRecord(
                    record.name, record.is_launch, queue, max(record.lane, 0), record.called - self._began, start, end,
                    record.size, record.is_pageable, tuple(shared.setdefault(use, use) for use in uses), record.fence,
                    after, shared.setdefault(where, where),
                )
            )  # fmt: skip
        return records


class _Storages:
    """Numbers storage from 1 on. A handle is other storage once all its known wrappers died before this one's birth."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[int, float]] = {HOST: (0, math.inf)}  # by key: the number, and the last death
        self._count = 0

    def number(self, use: MemoryUse) -> int:
        memories = [use.memory, *filter(None, [use.memory.parent])]
        number, last_death = self._known.get(use.region.key, (None, 0))
        if number is None or (use.memory.kind != Kind.POOLED and min(m.born for m in memories) > last_death):
            number = self._count = self._count + 1
        self._known[use.region.key] = (number, max(last_death, *(memory.died or math.inf for memory in memories)))
        return number


def _queue_record(engine: Engine, before: Statistics) -> QueueRecord:
    device, now = engine.ring.device, engine.statistics()
    return QueueRecord(
        device.name.strip(), bool(device.type & cl.device_type.GPU), device.max_compute_units,
        devices.has_unified_memory(device), engine.ring.size,
        now.waits - before.waits, now.flushes - before.flushes, now.fences - before.fences, unseen=0,
    )  # fmt: skip
