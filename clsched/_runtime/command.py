"""One enqueue, on its way from a call to a lane and until it retires."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import pyopencl as cl

if TYPE_CHECKING:
    from clsched._core.access import Region
    from clsched._runtime.arguments import Use

Call = Callable[[cl.CommandQueue, Any], cl.Event]
"""Enqueues on the given driver queue, with the given wait list."""


class Command:
    """The defaults live on the class, so an ordinary launch sets only what it has."""

    call: Call | None = None
    uses: Sequence[Use] = ()
    to_hold: Sequence[Any] = ()  # memory objects that should outlive it
    moves: Sequence[Region] = ()  # what the driver may write before it; see `Views`
    uses_svm = False
    is_opaque = False  # a kernel whose source was not followed
    after: Sequence[int] = ()  # our own commands in its `wait_for`
    has_foreign_event = False
    wait_for: Sequence[cl.Event] = ()  # for watchers
    kept: Any = None  # lives until the command retires
    detail: Any = None  # for watchers: a Launch or a Transfer

    # Set once the driver has taken it.
    id: int
    event: cl.Event
    waits: Sequence[int]
    scheduler: Any  # the Scheduler that tracks it

    def __init__(self, name: str, reads: Any, writes: Any, fence: str | None = None) -> None:
        self.name = name
        self.reads = reads
        self.writes = writes
        self.fence = fence  # why it orders against everything
