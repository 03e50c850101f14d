"""What a profile is made of: plain values, with times in seconds since it began."""

from __future__ import annotations

from typing import NamedTuple

MAX_COMMANDS = 250_000
"""A profile counts the commands beyond this, and records no more."""


class UseRecord(NamedTuple):
    label: str
    storage: int  # 0 is host memory
    start: int
    end: int
    access: str
    origin: str


class CommandRecord(NamedTuple):
    name: str
    is_kernel: bool
    queue: int
    lane: int
    submitted: float
    start: float | None  # None where the driver gave no time
    end: float | None
    size: int  # work-items, or bytes
    is_pageable: bool
    uses: tuple[UseRecord, ...]
    fence: str | None
    after: tuple[int, ...]  # commands in its wait_for
    line: str

    @property
    def duration(self) -> float:
        return 0.0 if self.start is None or self.end is None else max(self.end - self.start, 0.0)


class WaitRecord(NamedTuple):
    queue: int
    before: int  # the number of the next command
    what: str
    start: float
    end: float
    line: str


class QueueRecord(NamedTuple):
    device: str
    is_gpu: bool
    compute_units: int
    has_unified_memory: bool
    lanes: int
    waits: int
    flushes: int
    fences: int
    unseen: int  # commands that went round the ring, as inside `queue.native()`


class Trace(NamedTuple):
    queues: list[QueueRecord]
    commands: list[CommandRecord]
    waits: list[WaitRecord]
    beyond_limit: int
