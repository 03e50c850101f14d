# From a kernel's arguments and a launch's sizes to a record.

cimport cython
from libc.stdint cimport uint64_t
from libcpp.vector cimport vector

from clsched._driver.opencl cimport Handle
from clsched._engine.merger cimport Merger
from clsched._engine.record cimport Origin
from clsched._engine.threads cimport Mutex


cdef struct Rule:  # for one argument, before marks
    bint is_memory, reads, writes
    Origin origin
    bint is_const
    int element_size  # of an array that the kernel uses only within its view; else 0


@cython.final
cdef class Launcher:
    cdef str name, fence
    cdef list labels
    cdef vector[Rule] rules
    cdef uint64_t serial  # of its function
    cdef bint is_opaque  # its source was not followed
    cdef bint has_required_group
    cdef int start, stop  # as `ArrayViews` has them, or -1
    cdef object kernel  # the submitter's own, made on first need
    cdef Handle handle
    cdef Mutex lock
    cdef Merger merger  # the function's, for the device of the last launch
