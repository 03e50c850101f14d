# Gives planned commands to the driver. Only the thread that has the window's turn may call these.

cimport cython
from libc.stdint cimport uint64_t
from libcpp.deque cimport deque
from libcpp.vector cimport vector

from clsched._core.batches cimport Batcher
from clsched._driver.opencl cimport Handle
from clsched._engine.record cimport Command


@cython.final
cdef class Lanes:
    cdef list wrappers  # pyopencl's queues, by `queue_of`
    cdef vector[Handle] queues
    cdef vector[char] is_unflushed
    cdef deque[Command *] commands  # planned, and newer than `forgotten`
    cdef uint64_t forgotten
    cdef vector[Handle] wait_list  # of the command at hand
    cdef bint needs_flushes  # the driver starts nothing without one
    cdef size_t last_queue
    cdef readonly uint64_t flushes, events  # so far; `events` leaves out pyopencl's own calls
    cdef readonly uint64_t batches, merged  # so far: launches that stood for several commands, and those commands

    cdef void forget(self, uint64_t retired) noexcept nogil
    cdef size_t prepare(self, Command *command) noexcept nogil
    cdef int enqueue(self, Command *command) noexcept nogil
    cdef bint enqueue_batch(self, Command *leader, Batcher batcher) noexcept nogil
    cdef void enqueue_marker(self, Command *command) noexcept nogil
    cdef void start(self) noexcept nogil
    cdef void flush(self) noexcept nogil
    cdef void flush_behind(self, Command *command) noexcept nogil  # this one needs no turn
    cdef void _flush(self, size_t queue) noexcept nogil
