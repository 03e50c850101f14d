# Sends every call of one of pyopencl's C++ functions to one of ours.

from cpython.object cimport PyObject

ctypedef PyObject *(*Vectorcall)(PyObject *, PyObject *const *, size_t, PyObject *) noexcept


cdef class Original:
    cdef readonly object function
    cdef Vectorcall code
    cdef object replacement

    cdef object call(self, tuple values, tuple names)
