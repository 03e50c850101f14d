"""When scheduling is worth its cost.

While the device keeps up with the host there is never a second command to overlap, so a queue may pass
commands straight through. A wrong guess costs speed only, and makes the next guess more cautious.
"""

from __future__ import annotations

LONG_WAIT = 100e-6
"""Seconds. A host wait this long on several commands shows a backlog."""

_FIRST_PATIENCE = 2
_MAX_PATIENCE = 512
_WORTHWHILE_STINT = 512


class Pace:
    def __init__(self) -> None:
        self.patience: float = _FIRST_PATIENCE  # calm polls in a row before passing through
        self._calm = 0
        self._stint_start = 0
        self._last_wait = 0

    def polled(self, keeping_up: bool, commands: int) -> bool:
        """Whether to start passing through, after `commands` commands in all."""
        self._calm = self._calm + 1 if keeping_up else 0
        if self._calm < self.patience:
            return False
        self._calm, self._stint_start = 0, commands
        return True

    def waited(self, seconds: float, commands: int) -> bool:
        """Whether a host wait showed work that could have overlapped."""
        outstanding, self._last_wait = commands - self._last_wait, commands
        if outstanding < 2 or seconds < LONG_WAIT:
            return False
        self._calm = 0
        return True

    def backlog_formed(self, commands: int) -> None:
        """Passing through has ended."""
        if commands - self._stint_start >= _WORTHWHILE_STINT:
            self.patience = _FIRST_PATIENCE
        else:
            self.patience = min(2 * self.patience, _MAX_PATIENCE)
