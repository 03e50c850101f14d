"""What a profile is made of: plain values, with times in seconds since it began.

The fields with a default are those that version 1 of the file lacks.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol

MAX_COMMANDS = 250_000
"""A profile counts the commands beyond this, and records no more."""

# What the host does in a `WaitRecord`. The last two take no time, and wait for nothing.
WAITS = "waits"
BLOCKS = "makes a blocking copy"
DROPS = "drops a copy's event"
RUNS_NATIVE = "runs native code"
EXPOSES = "reads queue.int_ptr"

# Why a command has no times.
AFTER_INT_PTR = "queue.int_ptr was read"
IN_NATIVE = "they ran inside queue.native()"
FAILED = "they failed"
UNFINISHED = "they had not ended, as behind a user event that was never set"
UNTIMED = "the driver gave none"


class UseRecord(NamedTuple):
    label: str
    storage: int  # 0 is host memory
    start: int
    end: int
    access: str
    origin: str
    allocation: int = 0  # tells apart the blocks that a pool hands out on one storage; 0 for all else
    made: int | None = None  # the next command when the program allocated it, if that was seen and took no host data


class CommandRecord(NamedTuple):
    name: str
    is_kernel: bool
    queue: int
    lane: int
    submitted: float  # when the program called
    start: float | None  # None where the driver gave no time
    end: float | None
    size: int  # work-items, or bytes
    is_pageable: bool
    uses: tuple[UseRecord, ...]
    fence: str | None
    after: tuple[int, ...]  # commands in its wait_for
    line: str
    caller: str = ""  # the program's own line, if `line` is in a small wrapper, a library or generated code
    kernel: int = 0  # tells apart the kernels of one name
    held: float = 0.0  # how long the queue kept the caller
    values: int | None = 0  # equal for equal sizes and scalars; None if it is replayed, or a capture might refuse it
    kind: int = 0  # equal for commands that may share a launch; 0 for one that goes singly
    merge_limit: str | None = None  # what keeps it from merging, with some launches of its kernel or with all
    lost: str | None = None  # why it has no times
    groups: int = 0  # of work-items, if the launch gave their size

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
    caller: str = ""
    until: int | None = None  # it is for the commands before this one; None for all so far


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
    slots: int = 32  # the most buffers in a batch
    members: int = 32  # and the most commands
    is_exposed: bool = False  # its `int_ptr` was read


class Trace(NamedTuple):
    queues: list[QueueRecord]
    commands: list[CommandRecord]
    waits: list[WaitRecord]
    beyond_limit: int
    skipped: int = 0  # commands before the first one here
    program: str = ""  # its file's name


class Call(Protocol):
    @property
    def line(self) -> str: ...
    @property
    def caller(self) -> str: ...


def place(record: Call) -> str:
    """Where in the program it was called."""
    return f"{record.line}, called from {record.caller}" if record.caller else record.line


def titles(trace: Trace) -> list[str]:
    """Each command's name. Different kernels that share one get a number too, in the order of their first launches."""
    kernels: dict[str, dict[int, int]] = {}
    for command in trace.commands:
        known = kernels.setdefault(command.name, {})
        if command.is_kernel:
            known.setdefault(command.kernel, len(known) + 1)
    return [
        f"{command.name} #{kernels[command.name][command.kernel]}"
        if command.is_kernel and len(kernels[command.name]) > 1
        else command.name
        for command in trace.commands
    ]
