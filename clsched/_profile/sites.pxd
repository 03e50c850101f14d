# Numbers the places in a program that call a queue.

cimport cython
from libc.stdint cimport uint32_t, uint64_t
from libcpp.unordered_map cimport unordered_map

cdef enum Role:  # of a piece of Python code
    LAUNCHER  # it starts the program, so all that called it is ours
    PLUMBING  # clsched's or pyopencl's
    WRAPPER  # a small function, or generated code
    LIBRARY  # installed, or Python's own
    PROGRAM


@cython.final
cdef class Sites:
    cdef readonly list places  # by number: the line, and the program's line that called it or ""
    cdef unordered_map[uint64_t, uint32_t] numbers  # by a digest of the two instructions
    cdef unordered_map[size_t, Role] roles  # by the address of a code object
    cdef list codes  # those objects, so that no address is used again

    cdef uint32_t here(self) except? 0
    cdef Role _role(self, object frame) except *
