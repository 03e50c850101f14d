# Which of the program's waits may return early, and making them good before it could tell.

cimport cython
from libc.stdint cimport uint64_t

from clsched._engine.flight cimport Flight
from clsched._engine.record cimport Record
from clsched._memory.memory cimport Memory


@cython.final
cdef class LazyWaits:
    cdef Flight flight
    cdef uint64_t work  # nanoseconds, of all commands so far
    cdef uint64_t sharings  # of any memory, as last seen
    # Command numbers.
    cdef uint64_t must_end  # no wait is skipped for this one or any before it
    cdef uint64_t owed  # the program takes this one and all before it for ended
    cdef readonly uint64_t skipped

    cdef void note(self, Record record, bint gathers) noexcept
    cdef uint64_t skip(self, object engine, uint64_t upto) except? 0
    cdef void _note_sharings(self) noexcept
    cdef uint64_t _least(self, uint64_t upto) except? 0

cpdef int make_good(object unless_of=*) except -1
cdef bint is_shared(Memory memory) except -1
cpdef int share(Memory memory) except -1
