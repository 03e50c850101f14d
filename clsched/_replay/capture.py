"""`queue.capture`: runs a step twice while noting its commands and the buffers that it makes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from clsched._bulk import collector_paused
from clsched._errors import BadType, Error
from clsched._replay.comparison import check
from clsched._replay.recording import Recording, is_being_captured
from clsched._replay.rehearsal import Rehearsal
from clsched._replay.tick import Tick


def capture(queue: Any, step: Callable[[], object], before: Callable[[], object] | None) -> Tick:
    if not callable(step):
        raise BadType(f"capture takes a function to call, not {type(step).__name__}")
    if not (before is None or callable(before)):
        raise BadType(f"before must be a function to call, not {type(before).__name__}")
    engine = queue._clsched
    if is_being_captured(engine):
        raise Error("this queue is being captured already, and captures do not nest")
    if engine.loans > engine.is_exposed:
        raise Error("a step cannot be captured inside `with queue.native()`")
    recording = Recording()
    for _ in range(2):
        if before is not None:
            before()
        recording.call(engine, step)
    with collector_paused():
        commands = check(recording)
        is_checked = any(watcher.checks_replays for watcher in engine.flight.watchers)
        rehearsal = Rehearsal(engine, step, commands, recording.made[1]) if is_checked else None
        return Tick(queue, commands, recording, before, rehearsal)
