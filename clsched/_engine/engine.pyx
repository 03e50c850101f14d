"""One queue's way from a record to the driver, and back to the host.

`submit` is the only way in. It publishes each record in one step that runs no Python, so a destructor, a signal handler
or another thread that enqueues meanwhile merely appends. The record then either gathers in the window, or the caller
drains the window and makes pyopencl's own call on the lane that the plan chose.
"""

cimport cython
from cpython.pythread cimport PyThread_get_thread_ident
from libc.stdint cimport UINT64_MAX
from libcpp.atomic cimport memory_order_relaxed

from clsched._core.hazards cimport Hazard, Span, Use
from clsched._core.plan cimport HOME, PLAIN, TIMED, Step
from clsched._core.views cimport Views
from clsched._driver.opencl cimport driver
from clsched._engine.event cimport Number, new_event, ticket_of
from clsched._engine.lazy cimport is_shared, make_good
from clsched._engine.record cimport CALL, Command, new_record
from clsched._engine.threads cimport now
from clsched._engine.window cimport CAPACITY
from clsched._memory.memory cimport HOST_ARRAY, SVM, Memory, viewed

import gc
import time
import warnings

import pyopencl as cl

from clsched._driver import calls, devices
from clsched._engine import reports
from clsched._engine.builder import BUILDER, mover_for
from clsched._engine.event import export
from clsched._engine.statistics import Statistics
from clsched._engine.watcher import Wait
from clsched._errors import Error, user_frame

cpdef enum:
    MAX_IN_FLIGHT = 1024

cdef enum:
    UPKEEP_INTERVAL = 64  # commands
    RETIRE_AT = 768  # commands in flight
    STAGE = 64  # commands
    FEW = 16  # commands since the last wait
    MAX_SHAPES = 65536

# Seconds without a launch, after which the next one goes at once. The short pause counts soon after a wait, where cores
# are scarce: a caller that waits often loses a time slice whenever the submitter is stopped in the middle of a launch.
cdef double PAUSE = 100e-6
cdef double SHORT_PAUSE = 8e-6
cdef float MIDDLING = 28e-6  # seconds; long enough to be spread over lanes, and brief enough to hold no batch up
cdef object Event = cl.Event, NannyEvent = cl.NannyEvent, event_handle = calls.event_handle, ASKED = Wait.ASKED


@cython.final
cdef class Shared:
    def __init__(self):
        self.engines, self.may_defer, self.captures = [], True, ()

    cpdef int note_use(self, Engine engine) except -1:
        """A command is about to be enqueued: on a plain queue, if there is no engine."""
        self.plain_uses += engine is None
        for tell in self.captures:
            tell(engine)
        return 0


SHARED = shared = Shared()


def is_same_queue(queue, other):
    """`==` for our queues, which pyopencl.array uses several times in each operation."""
    return other is queue or (type(other) is calls.Queue and other == queue._clsched.ring.home)


def wait(event):
    """Stands in for `Event.wait`."""
    cdef Ticket ticket = ticket_of(event)
    if ticket is not None:
        (<Engine>ticket.engine).wait_or_skip(ticket.record.command.step.number)
        if ticket.record.command.step.number <= (<Engine>ticket.engine).flight.retired and ticket.record.command.error:
            raise reports.left_out(ticket.record)
    if ticket is None or type(event) is NannyEvent:  # that one now lets go of its host array
        calls.event_wait(event)


@cython.final
cdef class Engine:
    def __init__(self, ring, merge, bint has_lazy_waits):
        self.ring, self.context = ring, <Handle><size_t>ring.context.int_ptr
        self.window = Window(ring)
        self.flight = Flight(self.window, ring)
        self.is_serial, self.always_timed = ring.size == 1, ring.always_timed
        self.device, self.merges = ring.device, not (merge is False or self.is_serial or self.always_timed)
        self.merges_from_source = merge is True
        self.mover = mover_for(ring.context, ring.device) if self.merges else None
        self.shares_cores = ring.device.type & cl.device_type.CPU
        self.moves_views = not devices.has_unified_memory(ring.device)
        self.spreads = True
        self.lazy = LazyWaits(self.flight) if has_lazy_waits and not self.is_serial else None
        self.next_upkeep = UPKEEP_INTERVAL

    # From a record to the driver

    cdef object submit(self, Record record, object wait_for):
        """Take one command, and give its event, or all that pyopencl's call gave. Call `upkeep` afterwards."""
        self.raise_if_refused()
        self.warn_if_finalized()
        make_good(self)  # rule: another queue makes waits good
        shared.note_use(self)
        if record.is_narrowed and not (self.is_serial or self.ring.shares_buffers_by_range):
            record.widen()
        if wait_for is not None:
            self._follow(record, wait_for)
        self._order_svm(record)
        record.called = self._clock()
        if self._may_gather(record):
            record.call = None
            if record.command.merger != NULL:
                self._ask_for_kernel(record)
            record.command.is_held.store(True, memory_order_relaxed)
            self._gather(record)
            event = new_event(self, record)  # only now, as the device may be waiting for that launch
        else:
            record.command.merger = NULL
            event = self._call(record, new_event(self, record))
        for operand in record.command.operands:
            (<Memory>operand.memory).is_used = True
        self.commands += 1
        self.passed_through += self.is_serial or self.is_exposed
        self.fences += record.fence is not None
        for watcher in self.flight.watchers:
            watcher.recorded(self, record)
        record.detail = record.function = None
        return event

    cpdef warn_if_finalized(self):
        """As pyopencl does at each use of a queue after its `with` block."""
        if self.is_finalized:
            message = "Command queue used after exit of context manager."
            warnings.warn(message, cl.CommandQueueUsedAfterExit, user_frame()[1] + 1)

    cpdef int raise_if_refused(self) except -1:
        """Raise what went wrong since the last call. Commands run again whatever they depend on, from then on."""
        if shared.refusal is not None:
            raise Error(shared.refusal)
        if self.window.is_stalled.load() or self._has_refusal():
            self._drain(self.flight.newest)
            if (refusal := self.flight.take_refusal()) is not None:
                raise refusal
        return 0

    cdef bint _has_refusal(self) noexcept:
        return self.window.refused.load() or self.flight.refusal is not None

    cdef int _raise_if_failed(self) except -1:
        self.raise_if_refused()
        if self.flight.failure is not None:
            failure, self.flight.failure = self.flight.failure, None
            raise failure
        return 0

    cdef int _follow(self, Record record, object wait_for) except -1:
        """Make our own events parents, but for those of arrays. A pending one from elsewhere makes a fence."""
        cdef Ticket ticket
        for event in wait_for:
            ticket = ticket_of(event)
            if ticket is not None and ticket.engine is self and ticket.original is not None:
                continue  # the hazards order all that an array's event is there for
            if type(event) is Number or (ticket is not None and ticket.engine is self):
                number = (<Number>event).value if ticket is None else ticket.record.command.step.number
                record.command.step.parents.push_back(number)
                record.explicit_parents += 1
                continue
            if ticket is None and not isinstance(event, Event):
                raise TypeError(f"wait_for takes events, not {type(event).__name__}")
            if self._has_ended(event, ticket):
                continue
            for real in export([event]):
                real = real if isinstance(real, cl.UserEvent) else calls.plain_event(real)
                record.foreign = [*(record.foreign or ()), real]
                if self.flight.gates.holds_back(real):  # rule: foreign events hold back
                    record.is_gated = True
                    record.fence = record.fence or "it waits for an event from outside the queue"
        return 0

    cdef bint _has_ended(self, object event, Ticket ticket) except -1:
        """Whether a foreign event is known to be complete. An array brings its old events to every operation."""
        if ticket is None:
            return event_handle(event) in self.flight.gates.complete
        cdef Engine other = ticket.engine
        cdef bint is_retired = ticket.record.command.step.number <= other.flight.retired
        return is_retired and other.context == self.context and not other._has_refusal()

    cdef int _order_svm(self, Record record) except -1:
        """Once there is SVM, a kernel that we cannot read may reach it through a stored pointer."""
        if record.uses_svm and not self.has_svm:
            self.has_svm = True
            record.fence = record.fence or "it is the queue's first use of SVM"
        if record.is_opaque and self.has_svm:
            record.fence = record.fence or "it may follow pointers into SVM"
        return 0

    cdef bint _may_gather(self, Record record) noexcept:
        """Whether the record says all that the driver needs, and the driver has taken such a command before."""
        return (
            record.command.action != CALL
            and record.is_plain
            and record.fence is None
            and not self.wraps_calls
            and self.accepted.count(record.shape)
        )

    cdef int _ask_for_kernel(self, Record record) except -1:
        """Pass it on to the builder if launches of this function have missed their widened kernel often enough."""
        if self.merges_all:
            (<Merger>record.command.merger).insist(record.command)
        if not (<Merger>record.command.merger).is_due.load():
            return 0
        cdef Merger merger = <Merger>record.command.merger
        if merger.sample is None:
            merger.take_sample(record.command)
        if self.merges_all:
            BUILDER.serve_now(merger)
        elif shared.may_defer and not merger.is_queued:
            BUILDER.ask(merger)
        return 0

    cdef int _publish(self, Record record, bint gathers) except -1:
        """Number the record, find its parents and append it. No Python runs here."""
        cdef Step *step = &record.command.step
        cdef Hazard hazard
        step.number, step.is_fence = self.flight.newest + 1, record.fence is not None
        self._route(record)
        if self.moves_views and (viewed or record.fresh_bytes):
            self._note_moves(record)
        self.flight.hazards.add(step.number, record.command.uses)
        for hazard in self.flight.hazards.found:
            if hazard.parent > self.flight.retired and not hazard.is_implied:
                step.parents.push_back(hazard.parent)
        if step.is_fence:
            self.era, self.newest_fence = self.era + 1, step.number
        if self.lazy is not None:
            self.lazy.note(record, gathers)
        self.flight.append(record)
        self.window.publish(record.command)
        return 0

    cdef int _route(self, Record record) except -1:
        """Give the record its cost, and the kind of driver queue that it needs."""
        cdef Step *step = &record.command.step
        if self.spreads_all or self.needs_times or self.loans:
            record.command.merger = NULL
        if self.spreads_all:
            step.cost = 1.0
        elif self.merges_all:
            step.cost = record.length = MIDDLING
        elif record.work and not (self.is_serial or self.loans):
            self.flight.costs.price(record)
        step.signals = record.is_sampled or self.needs_times or self.always_timed
        if self.loans or (self.is_serial and not self.needs_times):
            step.lane, step.track = 0, HOME
        else:
            step.track = TIMED if step.signals and not self.always_timed else PLAIN
        if not self.spreads:
            step.lane = 0
        return 0

    cdef int _note_moves(self, Record record) except -1:
        """Count as written the bytes that the driver may move for this command, also after uses that we did not see."""
        cdef Memory memory
        cdef bint is_moved
        cdef Span span
        for operand in record.command.operands:
            memory = <Memory>operand.memory
            reference = viewed.get(memory.span.key)
            views = None if reference is None or memory.kind in (HOST_ARRAY, SVM) else reference()
            span = memory.span
            is_moved = views is not None and (<Views>views).moves(&span, memory.handle, self.era + shared.plain_uses)
            if is_moved or (memory.is_early and not memory.is_used) or (views is not None and is_shared(memory)):
                record.command.uses.push_back(Use(span, True, True))
        return 0

    cdef int _gather(self, Record record) except -1:
        """Leave the record to the submitter, or else submit it now."""
        while self.flight.newest - self.window.submitted.load() >= CAPACITY - 1:
            self._drain(self.flight.newest)
        cdef double called = now()
        cdef bint is_left = self._is_worth_deferring(called)
        self._publish(record, True)
        if is_left:
            self.last_launch = called
            return 0 if self.merges_all else self.window.offer()
        self._drain(record.command.step.number)
        self.last_launch = now()
        return self.raise_if_refused()

    cdef bint _is_worth_deferring(self, double called) noexcept:
        """Whether to leave a record to the submitter. This decides who submits it, and nothing else."""
        if self.is_serial or self.loans or not shared.may_defer:
            return False
        if self.merges_all or self.flight.newest > self.window.submitted.load():
            return True
        cdef uint64_t since_wait = self.flight.newest - self.window.waited_after.load()
        cdef bint is_risky = since_wait <= FEW and (self.shares_cores or called < self.window.crowded_until.load())
        return since_wait > 0 and called < self.last_launch + (SHORT_PAUSE if is_risky else PAUSE)

    cdef object _call(self, Record record, object event):
        """Make pyopencl's own call for the record, behind all that has gathered."""
        cdef Command *command = record.command
        call, record.call = record.call, None
        make_good()
        for watcher in self.flight.watchers:
            call = watcher.around(record, call)
        cdef bint is_outermost = self._drain(UINT64_MAX)
        cdef Step *confined = self.window.confined
        try:
            if self._has_refusal() and not record.is_join:
                raise self.flight.take_refusal()
            self._publish(record, False)
            self.window.plan_round()
            queue = self.window.lanes.wrappers[self.window.lanes.prepare(command)]
            handles = self.window.lanes.wait_list
            self.calling, self.caller = record, PyThread_get_thread_ident()
            # From here on Python runs, and may come back into this engine: see `_step_aside`.
            waits = [calls.event_from_handle(<size_t>handle) for handle in handles]
            result = call(queue, waits + record.foreign if record.is_gated else waits)
            real = result[1] if type(result) is tuple else result
            handle = NULL if real is None else <Handle><size_t>event_handle(real)
            if handle != NULL and self.calling is record:
                command.event = handle
                driver.clRetainEvent(handle)
        finally:
            try:
                if self.calling is record:
                    self._end_call()
                elif self.window.confined == &command.step:
                    event = self.join()
            finally:
                self.window.confined = confined
                if is_outermost:
                    self.caller = 0
                    self.window.end_turn()
        self._note_call(record)
        if type(real) is NannyEvent:  # it guards the host array, so the program must have that one
            real._clsched = ticket_of(event)
            return real
        return (result[0], event, *result[2:]) if type(result) is tuple else event

    cdef int _end_call(self) except -1:
        if self.calling.command.event == NULL:  # it was refused or interrupted, or it gives no event
            self.window.lanes.enqueue_marker(self.calling.command)
            self.era += 1
        self.calling = None
        self.window.end_round()
        return 0

    cdef int _step_aside(self) except -1:
        """Make way for code that interrupts our call into pyopencl and needs the driver itself.

        We cannot tell whether that call has reached the driver. So a marker takes its place, everything goes to its
        driver queue until it returns, and a fence follows.
        """
        if self.calling is not None:
            self.window.confined = &self.calling.command.step
            self._end_call()
        return 0

    cdef int _note_call(self, Record record) except -1:
        if record.is_gated:
            self.flight.gates.entries.append((record.command.step.number, record.foreign))
        if record.command.action != CALL and record.fence is None:
            if self.accepted.size() >= MAX_SHAPES:
                self.accepted.clear()
            self.accepted.insert(record.shape)
        if self.frees_svm and (record.uses_svm or record.fence is not None) and record.command.step.track != HOME:
            self._flush()
            calls.marker(self.ring.home, [record.event])
        return 0

    cdef bint _drain(self, uint64_t upto) except -1:
        """See that the driver has this command. UINT64_MAX means all, and then the caller keeps the turn.

        Gives whether the caller must end that turn. It need not if it interrupts a call of its own.
        """
        cdef bint is_nested = self.caller == PyThread_get_thread_ident(), is_through
        while self.window.submitted.load() < upto:
            if is_nested:
                self._step_aside()
            else:
                try:
                    if not self.window.take_turn(upto):
                        break
                except BaseException:  # Ctrl-C must not strand what has gathered
                    self.window.offer()
                    raise
            is_through = self.window.submit(min(upto, self.flight.newest))
            if is_through and upto == UINT64_MAX:
                return not is_nested
            if not is_nested:
                self.window.end_turn()
            if not is_through:
                self._collect()
        return False

    cdef int _collect(self) except -1:
        """Free what memory we can, as pyopencl does before it retries a command."""
        try:
            if not self.is_collecting:
                self.is_collecting = True
                gc.collect()
        finally:
            self.is_collecting = False
            self.window.is_stalled.store(False)
        return 0

    cdef int _flush(self) except -1:
        cdef bint must_end = self._drain(UINT64_MAX)
        self.window.lanes.flush()
        if must_end:
            self.window.end_turn()
        return 0

    cdef int upkeep(self) except -1:
        """Now and then, retire what has ended, and hold the host back if it is far ahead of the device."""
        cdef Flight flight = self.flight
        if flight.fresh_bytes > flight.max_fresh_bytes:
            self._drain(flight.newest)
            flight.let_go(flight.max_fresh_bytes)
        if flight.newest >= self.next_upkeep:
            since = self._clock()
            self._catch_up()
            self._tell_held(since)
        return 0

    cdef int _catch_up(self) except -1:
        cdef Flight flight = self.flight
        self.next_upkeep = flight.newest + UPKEEP_INTERVAL
        if BUILDER.is_busy:
            time.sleep(0)  # it needs the GIL a dozen times for each kernel, and Python would give it that every 5 ms
        cdef bint is_filling = flight.fresh_bytes > flight.max_fresh_bytes // 8
        flight.costs.learn(self.window.submitted.load())
        if flight.newest - flight.retired >= RETIRE_AT or is_filling:
            flight.poll()
        if flight.newest - flight.retired > MAX_IN_FLIGHT and not self.loans:
            upto = flight.newest - MAX_IN_FLIGHT // 2
            closed = flight.gates.first_closed() if flight.gated else None
            self.settle(upto if closed is None else min(upto, closed - 1))  # only the host may be able to open that
        return 0

    cpdef join(self):
        """Enqueue a fence of our own, and give its event."""
        if shared.refusal is not None:
            raise Error(shared.refusal)
        cdef Record record = new_record(self.context, "join")
        record.fence, record.call, record.is_join = "it joins the lanes", calls.marker, True
        since = self._clock()
        event = self._call(record, new_event(self, record))
        self._tell_held(since)
        return event

    # Back to the host

    cpdef drain(self):
        """Give the driver all that has gathered."""
        if shared.refusal is None:
            since = self._clock()
            self._drain(self.flight.newest)
            self._tell_held(since)

    cpdef flush(self):
        """Drain, and flush every driver queue. A refusal is left for the next call to raise."""
        if shared.refusal is not None:
            raise Error(shared.refusal)
        since = self._clock()
        self._flush()
        self._deliver(self.flight.newest)
        self._tell_held(since)

    cpdef settle(self, uint64_t upto):
        """Block until a command and all before it have ended. Errors are left for `wait` to raise."""
        cdef uint64_t stage
        while upto > self.flight.retired and shared.refusal is None:
            # A long wait goes by halves, so that most records are cleared away while the device still works.
            stage = upto - (upto - self.flight.retired) // 2 if upto - self.flight.retired > STAGE else upto
            self._deliver(stage)
            self.flight.settle(stage)

    cpdef wait(self, uint64_t upto, how=ASKED):
        """The program waits for a command and all before it."""
        self.wait_quietly(upto, how)
        self.window.waited_after.store(self.flight.newest)
        self._raise_if_failed()

    cpdef wait_quietly(self, uint64_t upto, how):
        """The same, for a destructor, which can raise no error."""
        cdef double started = self._clock()
        self.settle(upto)
        for watcher in self.flight.watchers:
            watcher.host_waited(self, upto, started or now(), how)

    cpdef wait_or_skip(self, uint64_t upto):
        """The same, for a wait that gives the program nothing. A capture must see every wait."""
        cdef uint64_t least = upto
        if self.lazy is not None and not (self.loans or self.needs_details or shared.refusal is not None):
            least = self.lazy.skip(self, upto)
        if least == upto:
            return self.wait(upto)
        self.settle(least)
        self._raise_if_failed()

    def finish(self):
        self.wait_or_skip(self.flight.newest)
        if self.loans or self.frees_svm:
            calls.finish(self.ring.home)

    def export(self, uint64_t number):
        """Driver events, flushed, that together stand for a command and all before it."""
        cdef Record record
        if number <= self.flight.retired and not self._has_refusal():
            return []
        self.raise_if_refused()
        if self.lazy is not None:
            self.lazy.must_end = max(self.lazy.must_end, number)
            make_good()  # rule: a query makes waits good
        since = self._clock()
        self._deliver(number)
        self._tell_held(since)
        self.raise_if_refused()
        frontier = self.flight.frontier(number)
        for record in frontier:
            self.window.lanes.flush_behind(record.command)
        return [record.event for record in frontier]

    cdef int _deliver(self, uint64_t upto) except -1:
        """Drain, because the host is about to need the results."""
        self._drain(upto)
        for watcher in self.flight.watchers:
            watcher.draining()
        return 0

    def statistics(self):
        if shared.refusal is None:
            self.drain()
            self.flight.poll()
        in_flight, lanes = self.flight.newest - self.flight.retired, self.window.lanes
        return Statistics(
            self.commands, self.window.planner.waits, self.fences, in_flight, lanes.flushes, self.passed_through,
            self.commands - min(lanes.merged - lanes.batches, self.commands), lanes.merged,
        )

    @property
    def events(self):
        """How many events the driver was asked for, apart from those of pyopencl's own calls."""
        return self.window.lanes.events

    def shed(self):
        """Hold no more than must be held. A collection may start anywhere, so this waits for no caller."""
        if not self.caller and self.window.take_turn(self.flight.newest):
            self.window.submit(self.flight.newest)
            self.window.end_turn()
        self.flight.let_go(0)

    def park(self):
        """Drain, and end the submitter. It starts again when it is next needed."""
        self.drain()
        self.window.stop()

    # Watchers

    cdef double _clock(self) noexcept:
        """The host's time, if anything watches."""
        return now() if self.flight.watchers else 0

    cdef int _tell_held(self, double since) except -1:
        for watcher in self.flight.watchers if since else ():
            watcher.held_back(now() - since)
        return 0

    def interrupt(self, what):
        """The program is about to do something that the queue cannot follow."""
        self.fences += 1
        shared.note_use(self)
        for watcher in self.flight.watchers:
            watcher.interrupted(self, what)

    def watch(self, watcher):
        watcher.attached(self)
        self.flight.watchers = (*self.flight.watchers, watcher)
        self.heed_watchers()

    def unwatch(self, watcher):
        self.flight.watchers = tuple([other for other in self.flight.watchers if other is not watcher])
        self.heed_watchers()

    def heed_watchers(self):
        """Take note of what they need."""
        watchers = self.flight.watchers
        self.needs_times = any([watcher.needs_times for watcher in watchers])
        self.needs_details = any([watcher.needs_details for watcher in watchers])
        self.spreads_all = any([watcher.spreads_all for watcher in watchers])
        self.merges_all = any([watcher.merges_all for watcher in watchers])
        self.wraps_calls = any([watcher.wraps_calls for watcher in watchers])
