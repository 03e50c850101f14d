"""How a profile, a capture or a check listens to a queue."""

from __future__ import annotations

import enum
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from clsched._engine.engine import Engine
    from clsched._engine.record import Record


class Wait(enum.IntEnum):
    """Why the host waited."""

    ASKED = 0  # by `wait`, `finish` or a poll
    COPY = 1  # in a blocking copy or map
    DROP = 2  # it dropped a copy's event


class Watcher:
    """Is told of all that a queue does, on the thread that does it."""

    needs_times = False  # every command gets an event that times it
    needs_details = False  # every record gets its `detail`
    spreads_all = False  # every command counts as long, so that timing decides no lane
    merges_all = False  # commands gather until they are needed and wait for their builds, so that timing stops no merge
    wraps_calls = False  # nothing is deferred, and `around` may change each call
    checks_replays = False  # each replay first calls its step again, without running the commands

    def attached(self, engine: Engine) -> None: ...
    def recorded(self, engine: Engine, record: Record) -> None: ...
    def retired(self, record: Record) -> None: ...
    def host_waited(self, engine: Engine, upto: int, started: float, how: Wait) -> None: ...

    def held_back(self, seconds: float) -> None:
        """The queue has kept the caller, to submit or retire commands, outside any command or wait."""

    def draining(self) -> None:
        """The host is about to need all that it enqueued."""

    def interrupted(self, engine: Engine, what: str) -> None:
        """The program is about to do something that the queue cannot follow."""

    def replay_differs(self, difference: str) -> None:
        """The step would no longer make the commands that its tick holds."""

    def around(self, record: Record, call: Any) -> Any:
        return call
