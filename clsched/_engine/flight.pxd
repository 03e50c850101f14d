# The records from their publishing until they are forgotten. All of this runs under the GIL.

cimport cython
from libc.stdint cimport uint64_t

from clsched._core.hazards cimport Hazards
from clsched._engine.costs cimport Costs
from clsched._engine.record cimport Record
from clsched._engine.window cimport Window


@cython.final
cdef class Flight:
    cdef Window window
    cdef readonly Hazards hazards
    cdef readonly Costs costs
    cdef readonly object gates
    cdef object gated  # its entries
    cdef list records  # those after `forgotten`
    cdef int lanes
    # Command numbers. forgotten <= cleared <= retired, and cleared <= unheld.
    cdef uint64_t forgotten
    cdef uint64_t cleared  # all up to this have given up what they kept
    cdef uint64_t unheld  # none up to this holds a wrapper
    cdef readonly uint64_t retired, newest
    cdef uint64_t fresh_bytes  # of the records after `unheld`
    cdef public uint64_t max_fresh_bytes
    cdef public tuple watchers
    cdef public object refusal  # the record that the driver refused, or its error, until a call raises that
    cdef public object failure  # the error for the next host wait to raise

    cdef int append(self, Record record) except -1
    cpdef Record record(self, uint64_t number)
    cpdef list frontier(self, uint64_t upto)
    cpdef settle(self, uint64_t upto)
    cpdef poll(self)
    cpdef let_go(self, uint64_t down_to)
    cpdef take_refusal(self)
    cdef int _note_refusal(self) except -1
    cdef int _retire(self, uint64_t upto, bint has_failed) except -1
    cdef int _let_go_of_next(self) except -1
    cdef int _forget(self) except -1
