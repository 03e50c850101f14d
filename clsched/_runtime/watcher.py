"""How a profile, a capture or a check listens to a queue."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from clsched._runtime.command import Command
    from clsched._runtime.scheduler import Scheduler


class Watcher:
    """Is told of all that a queue does. By itself it only keeps the queue scheduling."""

    needs_uses = True  # else a plain launch leaves `uses` to be worked out from its reads and writes

    def attached(self, scheduler: Scheduler) -> None: ...
    def submitted(self, command: Command) -> None: ...
    def retired(self, commands: list[Command]) -> None: ...
    def host_waited(self, scheduler: Scheduler, upto: int, started: float, by_drop: bool) -> None: ...
    def interrupted(self, scheduler: Scheduler, what: str) -> None: ...


WATCH_ALL: list[Watcher] = []
"""These watch every queue that is made."""

WATCHED: set[Scheduler] = set()
