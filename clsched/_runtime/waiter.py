"""The middle layer of a scheduler: waits for commands, retires them, and applies back-pressure."""

from __future__ import annotations

from clsched._core.planner import LANE_BITS, LANE_MASK
from clsched._driver import calls
from clsched._runtime.dispatcher import LOCK, Dispatcher
from clsched._runtime.flight import CommandFailed, wait_briefly, wait_for_all

MAX_IN_FLIGHT = 1024


class Waiter(Dispatcher):
    _failure: CommandFailed | None = None  # for the next host wait to raise

    def settle(self, upto: int) -> None:
        """Block until everything up to a command has ended, and retire it."""
        if upto <= self.planner.retired or self.refusal:
            return
        nested = LOCK._is_owned()
        with LOCK:
            self.flush()
            events = [command.event for command in self.flight.frontier(upto)]
            user_events = self.flight.user_events(upto) if self.flight.gates else ()
        succeeded = wait_for_all(events, user_events)
        if not nested:
            with LOCK:
                self._retire(upto, succeeded)

    def drain(self) -> None:
        """Wait for all that can end without the host's help."""
        with LOCK:
            self.flush()
        if not any(calls.status(event) > 0 for event in self.flight.user_events(self.planner.newest)):
            self.wait_for_foreign()
        with LOCK:
            gated = self.flight.first_gated()
        self.settle(self.planner.newest if gated is None else gated - 1)

    def wait_for_foreign(self) -> None:
        self.ring.home.flush()
        wait_briefly([event for _, events in list(self.flight.gates) for event in events])

    def poll(self) -> None:
        """Retire what has ended. The caller holds the lock."""
        if upto := self.flight.completed():
            # A status is no synchronisation point, so really wait; it returns at once.
            self._retire(upto, wait_for_all([command.event for command in self.flight.frontier(upto)]))

    def _retire(self, upto: int, succeeded: bool) -> None:
        if not succeeded or (self.flight.gates and self.flight.has_failed_gate(upto)):
            self._failure = self._failure or self.flight.failure(upto)
        retired = self.flight.retire(upto)
        if self.holds.held:
            self.holds.release(upto)
        for watcher in self.watchers:
            watcher.retired(retired)

    def throttle(self, limit: int) -> None:
        """Back-pressure, but never on a command that the host itself may have to unblock."""
        planner = self.planner
        if planner.newest - planner.retired > limit << LANE_BITS:
            with LOCK:
                upto = planner.newest - ((limit - limit // 8) << LANE_BITS) | LANE_MASK
                gated = self.flight.first_gated()
            self.settle(upto if gated is None else min(upto, (gated & ~LANE_MASK) - 1))
