"""The commands that wait for events from outside their queue, which only the host may be able to set."""

from __future__ import annotations

import contextlib
import time
from collections import deque
from collections.abc import Sequence

import pyopencl as cl

from clsched._driver import calls, opencl
from clsched._engine.ring import Ring

_MAX_COMPLETE = 256


class Gates:
    """Other threads change `entries`, so each method works on a copy."""

    def __init__(self, ring: Ring) -> None:
        self._ring = ring
        self.entries: deque[tuple[int, list[cl.Event]]] = deque()  # a command's number and its events, oldest first
        self.complete: dict[int, cl.Event] = {}  # by handle, which holding the event keeps from recurring

    def holds_back(self, event: cl.Event) -> bool:
        """Whether a command must wait for this foreign event, as must all after it."""
        handle = calls.event_handle(event)
        if opencl.context_of_event(handle) != self._ring.context.int_ptr:
            return True  # for the driver to refuse
        if calls.status(event) == 0:
            calls.event_wait(event)  # a status is no synchronisation point
            if len(self.complete) >= _MAX_COMPLETE:
                self.complete = {}
            if not isinstance(event, cl.UserEvent):  # a capture must see those
                self.complete[handle] = event
            return False
        # A fence stands behind native code's commands, and behind what an earlier gate awaits.
        is_native = opencl.queue_of_event(handle) == self._ring.home.int_ptr
        return not is_native and event not in self._newest()

    def _newest(self) -> list[cl.Event]:
        try:
            return self.entries[-1][1]
        except IndexError:
            return []

    def _events(self, upto: int | None = None) -> list[cl.Event]:
        return [event for number, events in list(self.entries) if upto is None or number <= upto for event in events]

    def of(self, number: int) -> list[cl.Event]:
        return dict(list(self.entries)).get(number, [])

    def first_closed(self) -> int | None:
        """The first command that is still held back."""
        return next((number for number, events in list(self.entries) if any(map(is_pending, events))), None)

    def unset_user_events(self, upto: int | None = None) -> list[cl.UserEvent]:
        return [event for event in self._events(upto) if isinstance(event, cl.UserEvent) and is_pending(event)]

    def await_user_events(self, upto: int) -> None:
        poll_until_ended(self.unset_user_events(upto))

    def await_briefly(self, seconds: float = 5.0) -> None:
        """Give the events some time to end, unless the host must set one. They may hang on one that we cannot see."""
        if not self.unset_user_events():
            poll_until_ended(self._events(), seconds)

    def has_failed(self, upto: int) -> bool:
        """Drivers go on after a failed user event, so the ends of the lanes do not show one."""
        return any(calls.status(event) < 0 for event in self._events(upto))


def is_pending(event: cl.Event) -> bool:
    return calls.status(event) > 0


def await_events(events: Sequence[cl.Event]) -> None:
    """Until they end or fail. Polling alone could take for ever, since only a real wait flushes an event's queue."""
    poll_until_ended([event for event in events if isinstance(event, cl.UserEvent)])
    for event in events:
        with contextlib.suppress(cl.Error):  # the command that waits for it will say so
            calls.event_wait(event)


def poll_until_ended(events: Sequence[cl.Event], seconds: float = float("inf")) -> None:
    """Wait in a way that Ctrl-C can break into, which the driver's own wait is not."""
    started = time.perf_counter()
    while any(map(is_pending, events)) and (waited := time.perf_counter() - started) < seconds:
        time.sleep(min(waited / 10, 0.005))
