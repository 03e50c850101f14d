# One queue's way from a record to the driver, and back to the host.

cimport cython
from libc.stdint cimport uint64_t
from libcpp.unordered_set cimport unordered_set

from clsched._driver.opencl cimport Handle
from clsched._engine.event cimport Ticket
from clsched._engine.flight cimport Flight
from clsched._engine.lazy cimport LazyWaits
from clsched._engine.merger cimport Merger
from clsched._engine.record cimport Record
from clsched._engine.window cimport Window


@cython.final
cdef class Shared:  # by all engines
    cdef readonly list engines  # those whose queue is alive or whose work goes on
    cdef public str refusal  # why nothing may be enqueued
    cdef public bint may_defer  # not around a fork, nor at exit
    cdef public tuple captures  # each is called with the engine of any queue that is used, or None for a plain one
    cdef uint64_t plain_uses

    cpdef int note_use(self, Engine engine) except -1

cdef Shared shared


@cython.final
cdef class Engine:
    cdef readonly object ring
    cdef readonly Flight flight
    cdef Window window
    cdef readonly LazyWaits lazy  # None unless waits may be skipped
    cdef Handle context
    cdef object device
    cdef readonly Merger mover  # for copies and fills
    cdef readonly bint merges, merges_from_source
    cdef public object queue  # a weak reference to the user's; None once that is dropped
    cdef public object staging
    cdef unordered_set[uint64_t] accepted  # the shapes that the driver has taken
    cdef Record calling  # the record whose call into pyopencl is under way
    cdef unsigned long caller  # the thread that makes that call, and so has the turn; else 0
    cdef bint is_collecting
    cdef double last_launch  # on the host's clock
    cdef uint64_t next_upkeep  # a command number
    cdef readonly uint64_t newest_fence
    cdef uint64_t era  # for `Views`
    cdef public bint moves_views
    cdef public bint spreads  # commands may go to any lane, and not only to the first
    cdef bint is_serial  # it has one lane
    cdef public bint shares_cores  # its device is the host's CPU
    cdef bint always_timed, needs_times, needs_details, spreads_all, merges_all, wraps_calls
    cdef public int loans  # while there are any, native code may use `home`, and every command goes there
    cdef public int replays  # under way
    cdef public bint is_exposed  # one loan is for good
    cdef public bint is_finalized  # its `with` block is over
    cdef public bint has_svm
    cdef public bint frees_svm  # pyopencl's destructors enqueue frees on `home`
    cdef readonly uint64_t commands, passed_through, fences
    cdef object __weakref__

    cdef object submit(self, Record record, object wait_for)
    cdef int upkeep(self) except -1
    cpdef drain(self)
    cpdef flush(self)
    cpdef wait(self, uint64_t upto, how=*)
    cpdef wait_quietly(self, uint64_t upto, how)
    cpdef wait_or_skip(self, uint64_t upto)
    cpdef settle(self, uint64_t upto)
    cpdef join(self)
    cpdef warn_if_finalized(self)
    cpdef int raise_if_refused(self) except -1

    cdef int _raise_if_failed(self) except -1
    cdef int _follow(self, Record record, object wait_for) except -1
    cdef bint _has_ended(self, object event, Ticket ticket) except -1
    cdef int _order_svm(self, Record record) except -1
    cdef bint _may_gather(self, Record record) noexcept
    cdef int _ask_for_kernel(self, Record record) except -1
    cdef int _publish(self, Record record, bint gathers) except -1
    cdef int _route(self, Record record) except -1
    cdef int _note_moves(self, Record record) except -1
    cdef bint _has_refusal(self) noexcept
    cdef int _gather(self, Record record) except -1
    cdef bint _is_worth_deferring(self, double called) noexcept
    cdef object _call(self, Record record, object event)
    cdef int _end_call(self) except -1
    cdef int _step_aside(self) except -1
    cdef int _note_call(self, Record record) except -1
    cdef bint _drain(self, uint64_t upto) except -1
    cdef int _deliver(self, uint64_t upto) except -1
    cdef int _catch_up(self) except -1
    cdef double _clock(self) noexcept
    cdef int _tell_held(self, double since) except -1
    cdef int _collect(self) except -1
    cdef int _flush(self) except -1
