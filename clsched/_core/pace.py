"""When scheduling is worth its cost.

Scheduling takes the host about `SLOW` seconds a command. While one queue gets through commands faster than
that, more queues cannot help, and commands may pass straight through. A wrong guess costs speed only, and
makes the next guess more cautious.
"""

from __future__ import annotations

SLOW = 18e-6
LONG_WAIT = 100e-6
_EXTRA = 10e-6  # what scheduling adds to a launch

_FIRST_PATIENCE = 2
_MAX_PATIENCE = 512
_WORTHWHILE_STINT = 512


class Pace:
    """`commands` is always the number of commands that the queue has taken so far."""

    def __init__(self) -> None:
        self.patience: float = _FIRST_PATIENCE  # calm polls in a row before passing through
        self._calm = 0
        self._stint_start = 0
        self._last_wait = (0, 0.0)
        self.at_short_wait = 0  # `commands` at the last wait that was too short to be worth a call of `waited`
        self._if_false_alarm: float | None = None  # the patience before the last backlog

    def polled(self, keeping_up: bool, commands: int) -> bool:
        """Whether to start passing through."""
        before, self._if_false_alarm = self._if_false_alarm, None
        self._calm = self._calm + 1 if keeping_up else 0
        if keeping_up and before is not None:  # the driver or the machine only stalled for a moment
            self.patience = before
        elif self._calm < self.patience:
            return False
        self._calm, self._stint_start = 0, commands
        return True

    def waited(self, started: float, ended: float, commands: int) -> bool:
        """Whether a host wait showed slow commands that might have overlapped."""
        (before, since), self._last_wait = self._last_wait, (commands, ended)
        outstanding = commands - before
        is_long = ended - started >= max(LONG_WAIT, _EXTRA * outstanding)
        if commands - max(before, self.at_short_wait) < 2 or not is_long or ended - since < SLOW * outstanding:
            return False
        self._calm, self._if_false_alarm = 0, None
        return True

    def backlog_formed(self, commands: int, is_certain: bool = True) -> None:
        """Passing through has ended."""
        self._if_false_alarm = None if is_certain else self.patience
        if commands - self._stint_start >= _WORTHWHILE_STINT:
            self.patience = _FIRST_PATIENCE
        else:
            self.patience = min(2 * self.patience, _MAX_PATIENCE)
