"""The top layer of a scheduler: takes a queue's commands and host waits, in one of two modes.

*Scheduling*, each command goes to the lane that the planner picks. *Direct*, commands go untracked to `home`, one
in-order driver queue outside the ring. A join separates the two, so an untracked event always stands for everything
before it.
"""

from __future__ import annotations

import contextlib
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyopencl as cl

from clsched._core.pace import Pace
from clsched._driver import calls
from clsched._errors import Error
from clsched._runtime.backlog import SAMPLE_MASK, Backlog
from clsched._runtime.command import Command
from clsched._runtime.dispatcher import LOCK, export
from clsched._runtime.flight import LIVE, wait_for_all
from clsched._runtime.ring import Ring
from clsched._runtime.statistics import Counts, Statistics
from clsched._runtime.waiter import MAX_IN_FLIGHT, Waiter
from clsched._runtime.watcher import WATCH_ALL, WATCHED, Watcher

_POLL_EVERY = 64
_RETIRE_AT = 256

SCHEDULERS: weakref.WeakSet[Scheduler] = weakref.WeakSet()

LAST_WAITED: list[Callable[[], Scheduler | None]] = [lambda: None]
"""The best guess at the queue of a wait that is too short to pay for finding out. A wrong one costs speed only."""


class Scheduler(Waiter):
    can_replay = True  # whether a tick may go round `submit`
    has_existed = False
    totals: list[Counts] | None = None  # if a list, it gets the counts of every queue

    def __init__(self, ring: Ring) -> None:
        super().__init__(ring)
        self.entry = ring.home  # where direct commands go: home, or a wrapper of it that warns
        self.pace = Pace()
        self.queue: weakref.ref[Any] | None = None
        self.direct = ring.size == 1
        self.is_pinned = False  # native code has `home`, for good
        self._anchors = 0  # reasons to stay direct for now
        self._backlog = Backlog()
        ring.owner = weakref.ref(self)
        with LOCK:
            Scheduler.has_existed = True
            SCHEDULERS.add(self)
            if self.totals is not None:
                self.totals.append(self.counts)
            for watcher in WATCH_ALL:
                self.watch(watcher)
            retire_abandoned()

    # Enqueueing

    def submit(self, command: Command, wait_for: Iterable[cl.Event] | None) -> cl.Event:
        assert command.call is not None
        if LOCK._is_owned():
            return self._submit_nested(command, wait_for)
        with LOCK:
            if self.direct:
                return self._submit_direct(command, wait_for)
            if self._loose is not None:
                self.rejoin()
            event = self.issue(command, self._sort_events(command, wait_for) if wait_for else ())
            counts = self.counts
            counts.scheduled += 1
            if self.watchers:
                for watcher in self.watchers:
                    watcher.submitted(command)
                command.detail, command.wait_for = None, ()
            if counts.scheduled % _POLL_EVERY:
                return event
        self._maintain()
        return event

    def _submit_direct(self, command: Command, wait_for: Iterable[cl.Event] | None) -> cl.Event:
        assert command.call is not None
        self.has_svm |= command.uses_svm
        event = command.call(self.entry, export(wait_for) if wait_for and LIVE else wait_for)
        self._count_direct(event)
        return event

    def _count_direct(self, event: cl.Event) -> None:
        """Launches have this inlined."""
        self.counts.passed_through += 1
        if not self.counts.passed_through & SAMPLE_MASK:
            with LOCK:
                self.sample(calls.plain_event(event))

    def call_directly(self, is_blocking: bool, function: Any, args: Any, kwargs: Any) -> Any:
        """Call one of pyopencl's enqueue functions on `home`, without the lock. None unless the mode is direct."""
        with LOCK:
            if not self.direct:
                return None
            self._anchors += 1
        started = time.perf_counter()
        try:
            event = function(self.entry, *args, **kwargs)
        finally:
            with LOCK:
                self._anchors -= 1
                if self.watchers:
                    self.schedule_now()
        if is_blocking:
            self.counts.passed_through += 1
            self.waited(0, started)
        else:
            self._count_direct(event)
        return event

    def _submit_nested(self, command: Command, wait_for: Iterable[cl.Event] | None) -> cl.Event:
        """A destructor or signal handler enqueues while our state is half changed: fence at the driver alone."""
        assert command.call is not None
        event = command.call(self.ring.home, [*self.ring.markers(), *export(wait_for or ())])
        self.ring.hold_back(calls.plain_event(event))
        self.counts.passed_through += 1
        self.counts.fences += 1
        return event

    def _maintain(self) -> None:
        with LOCK:
            flight, counts = self.flight, self.counts
            recent = iter(reversed(flight.commands.values()))
            third = next(recent, None) and next(recent, None) and next(recent, None)
            keeping_up = third is None or calls.status(third.event) <= 0
            if len(flight.commands) >= _RETIRE_AT or self.holds.is_filling:
                self.poll()
            if not self.watchers and self.pace.polled(keeping_up, counts.scheduled + counts.passed_through):
                self._go_direct()
        self.throttle(MAX_IN_FLIGHT)

    # Host waits

    def wait(self, upto: int) -> None:
        """The host waits for a command and all before it."""
        started = time.perf_counter()
        self.settle(upto)
        self.waited(upto, started)

    def finish(self) -> None:
        started = time.perf_counter()
        if LOCK._is_owned():
            wait_for_all(self.ring.markers())
            return
        with LOCK:
            if self._loose is not None and (self.replaying is None or self.refusal):
                self.rejoin()
            upto = self.planner.newest
        self.settle(upto)
        self.ring.home.finish()
        self.waited(upto, started)

    def waited(self, upto: int, started: float) -> None:
        """After any host wait on this queue."""
        if self.refusal:
            raise Error(self.refusal)
        counts, LAST_WAITED[0] = self.counts, self.ring.owner
        if self.pace.waited(started, time.perf_counter(), counts.scheduled + counts.passed_through):
            self.backlog_formed(is_certain=True)
        for watcher in self.watchers:
            watcher.host_waited(self, upto, started, False)
        if self._failure is not None:
            failure, self._failure = self._failure, None
            raise failure

    # Changing modes

    def sample(self, event: cl.Event) -> None:
        """Direct mode looks for a backlog now and then. The caller holds the lock."""
        if self.flight.commands:
            self.poll()
        if self._may_schedule() and self._backlog.is_slow(event):
            self.backlog_formed(is_certain=False)

    def backlog_formed(self, is_certain: bool) -> None:
        if self.direct:
            with LOCK:
                if self.direct and self._may_schedule():
                    self.pace.backlog_formed(self.counts.scheduled + self.counts.passed_through, is_certain)
                    self._resume()

    def _may_schedule(self) -> bool:
        return not self._anchors and (bool(self.watchers) or (self.ring.size > 1 and not self.is_pinned))

    def _resume(self) -> None:
        self._backlog.clear()
        self._loose = self.ring.home
        self.direct = False

    def _go_direct(self) -> None:
        if not self.direct:
            self.tidy()
            self.flush()
            if events := [command.event for command in self.flight.frontier(self.planner.newest)]:
                self._home_follows(events)
            self._unflushed.clear()
            self.direct = True

    def schedule_now(self) -> bool:
        """Leave direct mode if that is allowed; whether we are scheduling. The caller holds the lock."""
        if self.direct and self._may_schedule():
            self._resume()
        return not self.direct

    @contextlib.contextmanager
    def on_home(self) -> Iterator[cl.CommandQueue]:
        """Inside, `home` is the queue: it follows all before, and all after follows it."""
        with LOCK:
            was_direct = self.direct
            self._go_direct()
            self._anchors += 1
        try:
            yield self.entry
        finally:
            with LOCK:
                self._anchors -= 1
                if not was_direct or self.watchers:
                    self.schedule_now()

    def pin(self) -> None:
        with LOCK, self.on_home():
            self.is_pinned = True
            self.ring.collapse()

    def watch(self, watcher: Watcher) -> None:
        """While anyone watches, every command is scheduled, on lanes that time it."""
        with LOCK, self.on_home():
            self.watchers = [*self.watchers, watcher]
            self.needs_uses |= watcher.needs_uses
            WATCHED.add(self)
            watcher.attached(self)
            self.ring.use_timers(True)

    def unwatch(self, watcher: Watcher) -> None:
        with LOCK, self.on_home():
            self.watchers = [other for other in self.watchers if other is not watcher]
            self.needs_uses = any(other.needs_uses for other in self.watchers)
            if not self.watchers:
                WATCHED.discard(self)
            self.ring.use_timers(bool(self.watchers))

    def lend_home(self) -> cl.CommandQueue:
        """For an SVM allocation. From now on `home` follows every command that may use SVM."""
        with LOCK:
            if not self.frees_svm:
                with self.on_home():
                    self.frees_svm = self.has_svm = True
        return self.ring.home

    def interrupt(self, what: str) -> None:
        """The program is about to do something that the queue cannot follow."""
        self.counts.fences += 1
        for watcher in self.watchers:
            watcher.interrupted(self, what)

    def abandon(self) -> None:
        nested = LOCK._is_owned()
        with LOCK:
            self.flush()
            self.ring.home.flush()
            if not nested:
                self.poll()

    def refuse(self) -> None:
        """Send every later call down a path that raises `refusal`."""
        self.direct, self.replaying, self._loose = False, None, self.ring.home

    def statistics(self) -> Statistics:
        if not LOCK._is_owned():
            with LOCK:
                self.poll()
        counts = self.counts
        commands, in_flight = counts.scheduled + counts.passed_through, len(self.flight.commands)
        return Statistics(commands, counts.waits, counts.fences, in_flight, counts.flushes, counts.passed_through)


def retire_abandoned() -> None:
    """A dropped queue lives on through its events until they end, and nobody else would notice that."""
    for scheduler in list(SCHEDULERS):
        if scheduler.queue is not None and scheduler.queue() is None and not scheduler.refusal:
            scheduler.poll()
