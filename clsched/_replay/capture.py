"""`queue.capture`: runs a step twice while noting its commands and the buffers that it makes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from clsched._bulk import collector_paused
from clsched._errors import BadType, Error
from clsched._memory import allocations
from clsched._replay.comparison import check
from clsched._replay.recording import Recording
from clsched._replay.tick import Tick


def capture(queue: Any, step: Callable[[], object]) -> Tick:
    if not callable(step):
        raise BadType(f"capture takes a function to call, not {type(step).__name__}")
    engine = queue._clsched
    if any(isinstance(watcher, Recording) for watcher in engine.flight.watchers):
        raise Error("this queue is being captured already, and captures do not nest")
    if engine.loans > engine.is_exposed:
        raise Error("a step cannot be captured inside `with queue.native()`")
    recording = Recording()
    recording.begin_call(engine)
    engine.watch(recording)
    try:
        with allocations.listening(recording.allocated):
            step()
            recording.begin_call(engine)
            step()
    finally:
        engine.unwatch(recording)
    with collector_paused():
        return Tick(queue, check(recording), recording)
