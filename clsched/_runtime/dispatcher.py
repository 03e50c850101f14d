"""The bottom layer of a scheduler: puts commands on lanes, with the events and flushes that they need.

`_loose` names a driver queue that may hold work the planner has not seen: `home` after direct mode, or a lane
whose enqueue was cut short by Ctrl-C. The next command first puts a fence behind it.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import pyopencl as cl
from fastrlock.rlock import FastRLock

from clsched._core.access import Region
from clsched._core.planner import LANE_MASK, Planner
from clsched._driver import calls, devices
from clsched._errors import Error
from clsched._runtime.command import Command
from clsched._runtime.flight import LIVE, Flight
from clsched._runtime.holds import Holds
from clsched._runtime.memory import VIEWED
from clsched._runtime.ring import Ring
from clsched._runtime.statistics import Counts
from clsched._runtime.watcher import Watcher

_REMEMBERED_EVENTS = 256

LOCK = FastRLock()
"""For all queues. Never held while blocking, except by a destructor or signal handler that interrupts us."""


class Dispatcher:
    refusal: str | None = None  # why nothing may be enqueued, on any queue

    def __init__(self, ring: Ring) -> None:
        self.ring = ring
        self.planner = Planner(ring.size)
        self.flight = Flight(self.planner)
        self.counts = Counts()
        self.holds = Holds(ring.device.global_mem_size)
        self.watchers: list[Watcher] = []
        self.needs_uses = False  # whether any of them does
        self.flushes_eagerly = not devices.starts_without_flush(ring.device)
        self.era = object()  # for `Views`
        self.moves_views = not devices.has_unified_memory(ring.device)
        self.frees_svm = False  # pyopencl's destructors enqueue frees on `home`
        self.has_svm = False
        self.replaying: object = None  # the tick, if the ring has run nothing else since the last fence
        self._loose: cl.CommandQueue | None = None
        self._complete: dict[int, cl.Event] = {}  # by handle, which holding the event keeps from recurring
        self._is_torn = False  # every lane is loose
        self._unflushed: set[int] = set()  # lanes

    def issue(self, command: Command, foreign: Any = ()) -> cl.Event:
        """Decide, enqueue, commit. The caller holds the lock."""
        planner, flight, counts = self.planner, self.flight, self.counts
        if command.uses_svm or command.is_opaque:
            self._order_svm(command)
        writes = self._with_moves(command) if VIEWED and self.moves_views else command.writes
        if command.fence:
            lane, waits = planner.decide_fence()
        else:
            lane, waits = planner.decide(command.reads, writes, command.after)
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
            self.era = object()
            raise
        command.event = event if type(event) is cl.Event else calls.plain_event(event)
        command.waits, command.scheduler = waits, self
        command.id = planner.commit(lane, waits, command.reads, writes)
        flight.commands[command.id] = LIVE[event.int_ptr] = command
        if waits:
            counts.waits += len(waits)
        if command.fence:
            planner.fence = command.id
            self.era = object()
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

    def _with_moves(self, command: Command) -> list[Region]:
        memories = [use.memory for use in command.uses] or [*command.reads, *command.writes]
        command.moves = moves = []
        for memory in memories:
            views = reference() if (reference := VIEWED.get(memory.key)) else None
            if views and memory.kind not in ("host", "svm") and (moved := views.use(memory, memory.handle, self.era)):
                moves.append(moved)
        return [*command.writes, *moves] if moves else command.writes

    def _sort_events(self, command: Command, wait_for: Iterable[cl.Event]) -> list[cl.Event]:
        """Our own events become edges. The rest go to the driver, and hold back later commands if pending."""
        after, others = [], []
        if self.watchers:
            command.wait_for = wait_for = list(wait_for)
        for event in wait_for:
            if type(event) is not cl.Event and not isinstance(event, cl.Event):
                raise TypeError(f"wait_for takes events, not {type(event).__name__}")
            handle = event.int_ptr
            owner = LIVE.get(handle)
            if owner is None:
                if handle in self._complete:
                    continue
                others.append(calls.plain_event(event) if type(event) is cl.NannyEvent else event)
            elif owner.scheduler is self:
                after.append(owner.id)
            else:
                others += owner.scheduler.export(owner)
        command.after = after
        for event in others:
            if calls.status(event) == 0:
                self._note_complete(event)
            # Our untracked events precede the newest fence; so does all that an earlier gate awaits.
            elif Ring.of(event) is not self.ring and not self._is_awaited(event):
                command.has_foreign_event = True
                command.fence = command.fence or "it waits for an event from outside the queue"
        return others

    def _note_complete(self, event: cl.Event) -> None:
        """An array brings its old events to every operation, and asking the driver about each is dear."""
        calls.event_wait(event)  # a status is no synchronisation point
        if len(self._complete) >= _REMEMBERED_EVENTS:
            self._complete.clear()
        self._complete[event.int_ptr] = event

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

    def tidy(self) -> None:
        """Make the hazard history cover all that is in flight. The caller holds the lock."""
        if self._loose is not None:
            self.rejoin()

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
            self._is_torn, self._loose = True, loose or self.ring.home  # the join may be half recorded
            raise
        self._is_torn = False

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


def export(wait_for: Iterable[Any]) -> list[Any]:
    """A wait list for a driver queue: each event of ours stands for everything up to it."""
    events: list[Any] = []
    for event in wait_for:
        command = LIVE.get(getattr(event, "int_ptr", 0))
        events += command.scheduler.export(command) if command is not None else [event]
    return events
