# What each kernel's arguments are set to. Every way to set one ends here.

cimport cython
from libcpp.string cimport string

from clsched._core.hazards cimport Span
from clsched._driver.opencl cimport Handle
from clsched._memory.memory cimport Memory

cdef enum Sort:
    UNSEEN  # it was set before we could see it, or never
    MEMORY
    VALUE  # a scalar, a struct or a sampler
    NULL_POINTER
    LOCAL
    OTHER  # only pyopencl knows how to set it


@cython.final
cdef class Argument:
    cdef Sort sort
    cdef string value  # the bytes of a VALUE, or of a NULL_POINTER
    cdef size_t local_size
    cdef Memory memory
    cdef object mark  # the Access that a mark claims for `span`, or None
    cdef Span span
    cdef object source  # the Parameter, sampler or other object that it came from, or None
    cdef bytes type_char  # how a Parameter is converted; see `assign`

    cdef void reset(self, Sort sort) noexcept
    cdef object detail(self)


@cython.final
@cython.no_gc
cdef class Binding:
    cdef Handle kernel
    cdef tuple arguments
    cdef public object function  # looked up at the first launch on one of our queues
    cdef bint keeps_to_views  # it is one of pyopencl.array's own
    cdef public bint is_exposed  # native code has the handle, and may set arguments unseen
    cdef bint has_parameters
    cdef unsigned long caller  # the thread that is inside `kernel(queue, ...)`
    cdef int callers  # how often it is

    cdef int enter(self) except -1
    cdef bint is_known(self) noexcept
    cdef int refresh_parameters(self, object kernel) except -1

cpdef Binding binding_of(object kernel)
cdef int assign(Binding binding, object kernel, Py_ssize_t index, bytes type_char, object value) except -1
