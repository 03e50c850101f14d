# The events that our commands return.

cimport cython
from libc.stdint cimport uint64_t

from clsched._engine.record cimport Record


@cython.final
@cython.no_gc
cdef class Ticket:
    cdef readonly object engine
    cdef readonly Record record
    cdef object original  # for an array's copy of an event; else None
    cdef object __weakref__


@cython.final
cdef class Number:
    cdef uint64_t value

cdef object new_event(object engine, Record record)
cdef object array_event(object event)
cpdef Ticket ticket_of(object event)
