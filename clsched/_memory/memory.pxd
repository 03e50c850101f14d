# What is known of each memory object.

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from clsched._core.hazards cimport Span
from clsched._driver.opencl cimport Handle

cpdef enum:
    HOST = 0  # the key of all that has a host address

cpdef enum Kind:
    BUFFER, POOLED, IMAGE, PIPE, SVM, HOST_ARRAY


@cython.final
@cython.no_gc
cdef class Memory:
    cdef Span span
    cdef Handle context
    cdef PyObject *wrapper  # borrowed; NULL once that is dropped or released
    cdef readonly Kind kind
    cdef readonly size_t handle  # a cl_mem, or the address of SVM
    cdef readonly uint64_t size, flags
    cdef readonly Memory parent  # what it is a view of
    cdef readonly bint is_released
    cdef readonly uint64_t born, died  # on a clock that only orders these moments; 0 while it lives
    cdef public bint synchronises  # SVM through which a kernel and the host may signal with atomics
    cdef public object views  # keeps the storage's entry in `VIEWED` alive
    cdef bint is_unplaced  # a view of storage that the driver does not name
    cdef uint64_t sharers  # its maps and its views', and the times that a handle crossed to or from native code
    cdef bint is_early  # it is older than our patches, so it may have sub-buffers that we never saw
    cdef bint is_used  # by a command that the driver took

cdef dict viewed
cpdef bint is_memory(object value) noexcept
cdef Memory describe(object value)
cdef Memory describe_host(object array)
