"""Turns the commands of every queue into plain records, for a profile."""

from __future__ import annotations

import time
import weakref
from typing import Any

import pyopencl as cl

from clsched._core.planner import LANE_MASK
from clsched._core.records import MAX_COMMANDS, CommandRecord, QueueRecord, Trace, UseRecord, WaitRecord
from clsched._driver import calls, devices
from clsched._errors import user_frame
from clsched._runtime import memory
from clsched._runtime.arguments import Use, plain_uses
from clsched._runtime.command import Command
from clsched._runtime.details import Launch
from clsched._runtime.dispatcher import LOCK
from clsched._runtime.ring import Ring
from clsched._runtime.scheduler import SCHEDULERS, Scheduler
from clsched._runtime.watcher import WATCH_ALL, Watcher

_QUEUED, _START, _END = cl.profiling_info.QUEUED, cl.profiling_info.START, cl.profiling_info.END
_NOTICEABLE = 20e-6  # seconds; a dropped event that waited less had nothing to wait for


class Recorder(Watcher):
    """It does as little as it can while the program runs, and the rest in `trace`."""

    needs_uses = False

    def __init__(self) -> None:
        self._began = time.perf_counter()
        self._rows: list[tuple[Any, ...]] = []
        self._times: dict[int, tuple[int, int, int]] = {}  # by number
        self._untimed: dict[Command, int] = {}
        self._by_event: dict[int, int] = {}  # the latest number that each event handle had
        self._waits: list[WaitRecord] = []
        self._births: list[tuple[int, int]] = []  # (number, key): from here on the handle is other storage
        self._queues: weakref.WeakKeyDictionary[Scheduler, int] = weakref.WeakKeyDictionary()
        self._counts: list[tuple[Ring, Any, tuple[int, ...]]] = []
        self._beyond_limit = 0

    def start(self) -> None:
        with LOCK:
            WATCH_ALL.append(self)
            memory.on_new_storage.append(self._born)
            for scheduler in list(SCHEDULERS):
                if scheduler.queue is not None and scheduler.queue() is not None:
                    scheduler.watch(self)

    def _born(self, key: int) -> None:
        if len(self._rows) < MAX_COMMANDS:
            self._births.append((len(self._rows), key))

    def attached(self, scheduler: Scheduler) -> None:
        self._queues[scheduler] = len(self._counts)
        counts = scheduler.counts
        before = (counts.waits, counts.flushes, counts.fences, counts.passed_through)
        self._counts.append((scheduler.ring, counts, before))

    def submitted(self, command: Command) -> None:
        number = len(self._rows)
        if number >= MAX_COMMANDS:
            self._beyond_limit += 1
            return
        after: Any = ()
        if command.wait_for:
            ring, known = command.scheduler.ring, self._by_event
            ours = (e for e in command.wait_for if e.int_ptr in known and (command.after or Ring.of(e) is ring))
            after = [known[event.int_ptr] for event in ours]
        self._by_event[command.event.int_ptr] = self._untimed[command] = number
        detail = command.detail
        uses: Any = command.uses
        if type(detail) is Launch:
            if not uses and (command.reads or command.writes):
                uses = (detail.function, detail.function.declared, command.reads, command.writes)
            extra = (True, detail.work_items(), False)
        else:
            extra = (False, detail.size, detail.is_pageable) if detail else (False, 0, False)
        frame = user_frame()[0]
        self._rows.append(
            (self._queues[command.scheduler], command.name, command.id, time.perf_counter(), uses,
             command.fence, after, frame.f_code.co_filename, frame.f_lineno, extra)
        )  # fmt: skip

    def retired(self, commands: list[Command]) -> None:
        event_time = calls.event_time
        for command in commands:
            number = self._untimed.pop(command, None)
            if number is not None:
                try:
                    event = command.event
                    # The first commands tie the device's clock to the host's.
                    queued = event_time(event, _QUEUED) if number % 64 == 0 or command is commands[0] else 0
                    self._times[number] = (queued, event_time(event, _START), event_time(event, _END))
                except cl.Error:  # counted as lost
                    pass

    def host_waited(self, scheduler: Scheduler, upto: int, started: float, by_drop: bool) -> None:
        now = time.perf_counter()
        if not by_drop or now - started > _NOTICEABLE:
            self._note_wait(scheduler, "drops a copy's event" if by_drop else "waits", started, now)

    def interrupted(self, scheduler: Scheduler, what: str) -> None:
        now = time.perf_counter()
        self._note_wait(scheduler, what, now, now)

    def _note_wait(self, scheduler: Scheduler, what: str, started: float, ended: float) -> None:
        if len(self._waits) < MAX_COMMANDS and not self._beyond_limit:
            frame = user_frame()[0]
            line = f"{frame.f_code.co_filename}:{frame.f_lineno}"
            times = (started - self._began, ended - self._began)
            self._waits.append(WaitRecord(self._queues[scheduler], len(self._rows), what, *times, line))

    def stop(self) -> None:
        """Waits for the commands that can end, so as to have their times."""
        with LOCK:
            WATCH_ALL.remove(self)
            memory.on_new_storage.remove(self._born)
        self._queue_records = [_queue_record(*entry) for entry in self._counts]
        try:
            for scheduler in list(self._queues):
                scheduler.drain()
        finally:
            for scheduler in list(self._queues):
                scheduler.unwatch(self)

    def trace(self) -> Trace:
        return Trace(self._queue_records, self._commands(), self._waits, self._beyond_limit)

    def _commands(self) -> list[CommandRecord]:
        # A command is queued just before we note it, so the smallest gap is the best offset.
        offsets: dict[int, float] = {}
        clocks = [ring.device.int_ptr for ring, _, _ in self._counts]
        for number, (queued, _, _) in self._times.items():
            if queued:
                queue, _, _, submitted, *_ = self._rows[number]
                gap = submitted - self._began - queued * 1e-9
                offsets[clocks[queue]] = min(gap, offsets.get(clocks[queue], gap))

        storages: dict[int, int] = {memory.HOST: 0}
        made, births = 1, self._births[::-1]
        shared: dict[Any, Any] = {}  # a loop makes the same records over and over

        def use_record(use: Use) -> UseRecord:
            nonlocal made
            if use.region.key not in storages:
                storages[use.region.key], made = made, made + 1
            region = use.region
            record = UseRecord(use.label, storages[region.key], region.start, region.end, use.access.value, use.origin)
            return shared.setdefault(record, record)

        records = []
        for number, (queue, name, id_, submitted, uses, fence, after, file, line, extra) in enumerate(self._rows):
            while births and births[-1][0] <= number:
                storages.pop(births.pop()[1], None)
            start = end = None
            if number in self._times and clocks[queue] in offsets and self._times[number][2]:
                start, end = (offsets[clocks[queue]] + at * 1e-9 for at in self._times[number][1:])
            is_kernel, size, is_pageable = extra
            if is_kernel and uses and type(uses) is tuple:
                uses = plain_uses(*uses)
            where = f"{file}:{line}"
            records.append(
                CommandRecord(
                    name, is_kernel, queue, id_ & LANE_MASK, submitted - self._began, start, end, size,
                    is_pageable, tuple(map(use_record, uses)), fence,
                    tuple(parent for parent in after if self._rows[parent][0] == queue),
                    shared.setdefault(where, where),
                )
            )  # fmt: skip
        return records


def _queue_record(ring: Ring, counts: Any, before: tuple[int, ...]) -> QueueRecord:
    now = (counts.waits, counts.flushes, counts.fences, counts.passed_through)
    device = ring.device
    is_gpu = bool(device.type & cl.device_type.GPU)
    return QueueRecord(
        device.name.strip(), is_gpu, device.max_compute_units, devices.has_unified_memory(device), ring.size,
        *(after - earlier for after, earlier in zip(now, before, strict=True)),
    )  # fmt: skip
