"""For `clsched check`: calls a step again before each replay, to see whether its tick still stands for it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from clsched._driver import calls
from clsched._engine.details import Launch
from clsched._engine.engine import Engine
from clsched._engine.record import Record
from clsched._replay.comparison import differences
from clsched._replay.recording import Recorded, Recording, Root, is_being_captured


class _DryRun(Recording):
    """Puts a marker in the place of each command that a tick can hold, so that the replay alone changes memory."""

    wraps_calls = True

    def around(self, record: Record, call: Any) -> Any:
        detail = record.detail
        can_repeat = detail is not None and (isinstance(detail, Launch) or detail.entry.can_repeat)
        return calls.marker if can_repeat and self.is_own_thread() else call


class Rehearsal:
    def __init__(self, engine: Engine, step: Callable[[], object], commands: list[Recorded], made: set[Root]) -> None:
        self._engine, self._step, self._commands, self._made = engine, step, commands, made

    def run(self) -> None:
        if is_being_captured(self._engine):  # this replay is part of another step, which needs its commands once
            return
        self._engine.flush()  # a shuffle holds launches back, and does not know what a marker would wait for
        again = _DryRun()
        again.call(self._engine, self._step)
        found = [f"the step could no longer be captured: {again.fault}"] if again.fault else [
            f"the replay is not what the step would do now; they differ {difference}"
            for difference in differences(self._commands, again.calls[0], [self._made, again.made[0]])
        ]  # fmt: skip
        for watcher in self._engine.flight.watchers if found else ():
            watcher.replay_differs(found[0])
