# When a read is really a write, because the driver moves the bytes first.

from libc.stdint cimport uint64_t
from libcpp.map cimport map

from clsched._core.hazards cimport Span


cdef struct View:
    uint64_t end, handle, era


cdef class Views:
    cdef map[uint64_t, View] current  # disjoint, by first byte
    cdef object __weakref__

    cdef bint moves(self, Span *span, uint64_t handle, uint64_t era) except -1
