"""One queue's commands, carried out on a ring of lanes.

A scheduler has two modes. *Scheduling*, each command goes to the lane that the planner picks. *Direct*,
commands go untracked to `home`, one in-order driver queue outside the ring. A join separates the two, so an
untracked event always stands for everything before it.

`_loose` names a driver queue that may hold work the planner has not seen: `home` after direct mode, or a lane
whose enqueue was cut short by Ctrl-C. The next command first puts a fence behind it.
"""

from __future__ import annotations

import contextlib
import threading
import time
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import attrs
import pyopencl as cl

from clsched._core.pace import Pace
from clsched._core.planner import LANE_BITS, LANE_MASK, Planner
from clsched._driver import calls, devices
from clsched._errors import Error
from clsched._runtime.backlog import SAMPLE_MASK, Backlog
from clsched._runtime.command import Command
from clsched._runtime.flight import LIVE, CommandFailed, Flight, wait_briefly, wait_for_all
from clsched._runtime.holds import Holds
from clsched._runtime.ring import Ring

MAX_IN_FLIGHT = 1024
_POLL_EVERY = 64
_RETIRE_AT = 384

LOCK: Any = threading.RLock()
"""For all queues. Never held while blocking, except by a destructor or signal handler that interrupts us."""

SCHEDULERS: weakref.WeakSet[Scheduler] = weakref.WeakSet()


class Watcher:
    """Is told of all that a queue does. By itself it only keeps the queue scheduling."""

    def attached(self, scheduler: Scheduler) -> None: ...
    def submitted(self, command: Command) -> None: ...
    def retired(self, commands: list[Command]) -> None: ...
    def host_waited(self, scheduler: Scheduler, upto: int, started: float, by_drop: bool) -> None: ...
    def interrupted(self, scheduler: Scheduler, what: str) -> None: ...


WATCH_ALL: list[Watcher] = []
WATCHED: set[Scheduler] = set()


@attrs.frozen
class Statistics:
    """Counts since the queue was made."""

    commands: int
    waits: int  # events that one lane waited for on another
    fences: int  # commands ordered against everything
    in_flight: int  # scheduled commands that have not retired
    flushes: int
    passed_through: int  # commands sent straight to one driver queue


@attrs.define
class Counts:
    scheduled: int = 0
    waits: int = 0
    fences: int = 0
    flushes: int = 0
    passed_through: int = 0


class Scheduler:
    can_replay = True  # whether a tick may go round `submit`
    totals: list[Counts] | None = None  # if a list, it gets the counts of every queue
    refusal: str | None = None  # why nothing may be enqueued

    def __init__(self, ring: Ring) -> None:
        self.ring = ring
        self.entry = ring.home  # where direct commands go: home, or a wrapper of it that warns
        self.planner = Planner(ring.size)
        self.flight = Flight(self.planner)
        self.pace = Pace()
        self.counts = Counts()
        self.holds = Holds(ring.device.global_mem_size)
        self.watchers: list[Watcher] = []
        self.queue: weakref.ref[Any] | None = None
        self.direct = ring.size == 1
        self.is_pinned = False  # native code has `home`, for good
        self.frees_svm = False  # pyopencl's destructors enqueue frees on `home`
        self.has_svm = False
        self.replaying: Any = None  # what the ring holds since the last fence, if only replayed ticks
        self._anchors = 0  # reasons to stay direct for now
        self._loose: cl.CommandQueue | None = None
        self._is_torn = False  # every lane is loose
        self._unflushed: set[int] = set()  # lanes
        self.flushes_eagerly = not devices.starts_without_flush(ring.device)
        self._backlog = Backlog()
        self._failure: CommandFailed | None = None
        ring.owner = weakref.ref(self)
        with LOCK:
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

    def issue(self, command: Command, foreign: Any = ()) -> cl.Event:
        """Decide, enqueue, commit. The caller holds the lock."""
        planner, flight, counts = self.planner, self.flight, self.counts
        if command.uses_svm or command.is_opaque:
            self._order_svm(command)
        if command.fence:
            lane, waits = planner.decide_fence()
        else:
            lane, waits = planner.decide(command.reads, command.writes, command.after)
        queue = self.ring.lanes[lane] or self.ring.open(lane)
        unflushed = self._unflushed
        if self.flushes_eagerly and unflushed and lane not in unflushed:
            self._flush(list(unflushed))
        events = None
        if waits or foreign:
            if unflushed:  # a queue must be flushed before another waits on it
                self._flush([wait & LANE_MASK for wait in waits])
            # A wait is missing from the flight only after an interrupt, and then `foreign` covers it.
            events = [flight.commands[wait].event for wait in waits if wait in flight.commands]
            events += foreign

        call, command.call = command.call, None
        assert call is not None
        self._loose = queue
        unflushed.add(lane)
        try:
            event = call(queue, events)
        except (cl.Error, TypeError):
            self._loose = None
            raise
        command.event = event if type(event) is cl.Event else calls.plain_event(event)
        command.waits, command.scheduler = waits, self
        command.id = planner.commit(lane, waits, command.reads, command.writes)
        flight.commands[command.id] = LIVE[event.int_ptr] = command
        if waits:
            counts.waits += len(waits)
        if command.fence:
            planner.fence = command.id
            counts.fences += command.name != "join"
            if command.has_foreign_event:
                flight.gates.append((command.id, list(foreign)))
        if command.to_hold:
            self.holds.add(command.id, command.to_hold)
            command.to_hold = ()
        if self.frees_svm and (command.uses_svm or command.fence):
            self._home_follows([command.event])
        self._loose = None
        return event

    def _sort_events(self, command: Command, wait_for: Iterable[cl.Event]) -> list[cl.Event]:
        """Our own events become edges. The rest go to the driver, and hold back later commands if pending."""
        after, others = [], []
        if self.watchers:
            command.wait_for = wait_for = list(wait_for)
        for event in wait_for:
            if type(event) is not cl.Event and not isinstance(event, cl.Event):
                raise TypeError(f"wait_for takes events, not {type(event).__name__}")
            owner = LIVE.get(event.int_ptr)
            if owner is None:
                others.append(calls.plain_event(event) if type(event) is cl.NannyEvent else event)
            elif owner.scheduler is self:
                after.append(owner.id)
            else:
                others += owner.scheduler.export(owner)
        command.after = after
        for event in others:
            # Our untracked events precede the newest fence; so does all that an earlier gate awaits.
            if calls.status(event) and Ring.of(event) is not self.ring and not self._is_awaited(event):
                command.has_foreign_event = True
                command.fence = command.fence or "it waits for an event from outside the queue"
        return others

    def _is_awaited(self, event: cl.Event) -> bool:
        gates = self.flight.gates
        return bool(gates) and event in gates[-1][1] and not self.watchers

    def _order_svm(self, command: Command) -> None:
        """Once there is SVM, a kernel that we cannot read may reach it through a stored pointer."""
        if command.uses_svm and not self.has_svm:
            self.has_svm = True
            command.fence = command.fence or "it is the queue's first use of SVM"
        elif command.is_opaque and self.has_svm:
            command.fence = command.fence or "it may follow pointers into SVM"

    def _submit_direct(self, command: Command, wait_for: Iterable[cl.Event] | None) -> cl.Event:
        assert command.call is not None
        self.has_svm |= command.uses_svm
        event = command.call(self.entry, export(wait_for) if wait_for and LIVE else wait_for)
        self.counts.passed_through += 1
        if not self.counts.passed_through & SAMPLE_MASK:
            self.sample(calls.plain_event(event))
        return event

    def _submit_nested(self, command: Command, wait_for: Iterable[cl.Event] | None) -> cl.Event:
        """A destructor or signal handler enqueues while our state is half changed: fence at the driver alone."""
        assert command.call is not None
        event = command.call(self.ring.home, [*self.ring.markers(), *export(wait_for or ())])
        self.ring.hold_back(calls.plain_event(event))
        self.counts.passed_through += 1
        self.counts.fences += 1
        return event

    def rejoin(self) -> None:
        """A fence behind everything, the loose queue included. The caller holds the lock."""
        if self.refusal:
            raise Error(self.refusal)
        loose, self.replaying = self._loose, None
        join = Command("join", (), (), "the ring is rejoined")
        join.call = calls.marker
        markers = []
        if self._is_torn:
            markers = self.ring.markers()
        elif loose is not None:
            markers.append(calls.marker(loose, None))
            loose.flush()
            join.has_foreign_event = loose is self.ring.home  # who knows what it waits for
        try:
            self.issue(join, markers)
        except BaseException:
            self._loose = loose
            raise
        self._is_torn = False

    @property
    def is_tidy(self) -> bool:
        """Whether the hazard history covers all that is in flight."""
        return not self.direct and self._loose is None

    def begin_replay(self, tick: object) -> cl.Event | None:
        """The fence that a replay must follow; None straight after another replay of the same tick."""
        fence = None
        if self.replaying is not tick:
            self.rejoin()
            self.flush()
            fence = self.flight.commands[self.planner.fence].event
        self._is_torn, self._loose, self.replaying = True, self.ring.lanes[0], None
        return fence

    def end_replay(self, tick: object, tails: dict[int, cl.Event], commands: int, waits: int) -> Command:
        """Track a replay by the last event on each lane. Its hazards are not recorded, so the ring stays loose."""
        self.planner.skip(commands - len(tails))
        for lane, event in tails.items():
            command = Command("a replayed tick", (), ())
            command.event, command.waits, command.scheduler = event, (), self
            command.id = self.planner.commit(lane, (), (), ())
            self.flight.commands[command.id] = LIVE[event.int_ptr] = command
        self._unflushed.update(tails)
        if self.flushes_eagerly:
            self.flush()
        if self.frees_svm:
            self._home_follows(list(tails.values()))
        self.counts.scheduled += commands
        self.counts.waits += waits
        self.replaying, self._is_torn = tick, False
        return command

    def flush(self) -> None:
        """The caller holds the lock."""
        if self.refusal:
            raise Error(self.refusal)
        if self._unflushed:
            self._flush(list(self._unflushed))

    def _flush(self, lanes: list[int]) -> None:
        for lane in lanes:
            if lane in self._unflushed:
                self.ring.lanes[lane].flush()
                self.counts.flushes += 1
                if self._loose is not self.ring.lanes[lane]:  # else we interrupt an enqueue on it
                    self._unflushed.discard(lane)

    def _home_follows(self, events: list[cl.Event]) -> None:
        self.flush()
        calls.marker(self.ring.home, events)

    def export(self, command: Command) -> list[cl.Event]:
        """Driver events that together stand for everything up to the command."""
        with LOCK:
            self.flush()
            return [command.event, *(c.event for c in self.flight.frontier(command.id) if c is not command)]

    # Waiting

    def wait(self, upto: int) -> None:
        """The host waits for a command and all before it."""
        started = time.perf_counter()
        self.settle(upto)
        self.waited(upto, started)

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

    def waited(self, upto: int, started: float) -> None:
        """After any host wait on this queue."""
        if self.refusal:
            raise Error(self.refusal)
        counts = self.counts
        if self.pace.waited(started, time.perf_counter(), counts.scheduled + counts.passed_through):
            self.backlog_formed()
        for watcher in self.watchers:
            watcher.host_waited(self, upto, started, False)
        if self._failure is not None:
            failure, self._failure = self._failure, None
            raise failure

    def poll(self) -> None:
        """Retire what has ended. The caller holds the lock."""
        if upto := self.flight.completed():
            # A status is no synchronisation point, so really wait; it returns at once.
            self._retire(upto, wait_for_all([command.event for command in self.flight.frontier(upto)]))

    def _retire(self, upto: int, succeeded: bool) -> None:
        if self.flight.gates or not succeeded:
            self._failure = self._failure or self.flight.failure(upto)
        retired = self.flight.retire(upto)
        if self.holds.held:
            self.holds.release(upto)
        for watcher in self.watchers:
            watcher.retired(retired)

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

    def throttle(self, limit: int) -> None:
        """Back-pressure, but never on a command that the host itself may have to unblock."""
        planner = self.planner
        if planner.newest - planner.retired > limit << LANE_BITS:
            with LOCK:
                upto = planner.newest - ((limit - limit // 8) << LANE_BITS) | LANE_MASK
                gated = self.flight.first_gated()
            self.settle(upto if gated is None else min(upto, (gated & ~LANE_MASK) - 1))

    # Changing modes

    def sample(self, event: cl.Event) -> None:
        """Direct mode looks for a backlog now and then. The caller holds the lock."""
        if self.flight.commands:
            self.poll()
        if self._may_schedule() and self._backlog.is_slow(event):
            self.backlog_formed()

    def backlog_formed(self) -> None:
        if self.direct:
            with LOCK:
                if self.direct and self._may_schedule():
                    self.pace.backlog_formed(self.counts.scheduled + self.counts.passed_through)
                    self._resume()

    def _may_schedule(self) -> bool:
        return not self._anchors and (bool(self.watchers) or (self.ring.size > 1 and not self.is_pinned))

    def _resume(self) -> None:
        self._backlog.clear()
        self._loose = self.ring.home
        self.direct = False

    def _go_direct(self) -> None:
        if not self.direct:
            if self._loose is not None:
                self.rejoin()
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
            WATCHED.add(self)
            watcher.attached(self)
            self.ring.use_timers(True)

    def unwatch(self, watcher: Watcher) -> None:
        with LOCK, self.on_home():
            self.watchers = [other for other in self.watchers if other is not watcher]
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


def export(wait_for: Iterable[Any]) -> list[Any]:
    """A wait list for a driver queue: each event of ours stands for everything up to it."""
    events = []
    for event in wait_for:
        command = LIVE.get(getattr(event, "int_ptr", 0))
        events += command.scheduler.export(command) if command is not None else [event]
    return events


def retire_abandoned() -> None:
    """A dropped queue lives on through its events until they end, and nobody else would notice that."""
    for scheduler in list(SCHEDULERS):
        if scheduler.queue is not None and scheduler.queue() is None and not scheduler.refusal:
            scheduler.poll()
