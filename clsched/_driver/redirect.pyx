"""Sends every call of one of pyopencl's C++ functions to one of ours.

Each of its functions, methods and constructors has a slot of its own that points at the code to run. Replacing that
also reaches the references that a program took earlier, which rebinding a name cannot.
"""

from cython.operator cimport dereference
from libc.stdint cimport UINT32_MAX
from libcpp.unordered_map cimport unordered_map

cdef extern from "Python.h":
    """
    static void *call_slot(PyObject *function) {
        Py_ssize_t offset = Py_TYPE(function)->tp_vectorcall_offset;
        return offset > 0 ? (char *)function + offset : NULL;
    }
    """
    const size_t PY_VECTORCALL_ARGUMENTS_OFFSET
    void *call_slot(object function)
    PyObject *PyObject_Vectorcall(PyObject *, PyObject *const *, size_t, PyObject *)

cdef extern from *:
    """
    static PyObject *call_code(void *code, PyObject *function, PyObject *values, Py_ssize_t count, PyObject *names) {
        return ((vectorcallfunc)code)(function, &PyTuple_GET_ITEM(values, 0), count, names == Py_None ? NULL : names);
    }
    """
    object call_code(void *code, object function, tuple values, Py_ssize_t count, tuple names)

cdef unordered_map[size_t, size_t] _replacements  # addresses, of a function and of what stands in for it
cdef list _redirected = []  # keeps both alive


cdef PyObject *_detour(PyObject *function, PyObject *const *values, size_t count, PyObject *names) noexcept:
    cdef PyObject *replacement = <PyObject *>dereference(_replacements.find(<size_t>function)).second
    # nanobind keeps a flag of its own among the high bits of the count, beside Python's.
    return PyObject_Vectorcall(replacement, values, count & (UINT32_MAX | PY_VECTORCALL_ARGUMENTS_OFFSET), names)


cdef class Original:
    """Calls a function as it was before any redirection."""

    def __init__(self, function):
        cdef Vectorcall *slot = <Vectorcall *>call_slot(function)
        if not type(function).__name__.startswith("nb_") or slot == NULL or slot[0] == NULL:
            raise TypeError(f"{function!r} is not a function of pyopencl's extension")
        self.function = function
        self.code = slot[0]
        assert self.code != _detour, "it is redirected already"

    def __call__(self, *args, **kwargs):
        return self.call(args + tuple(kwargs.values()), tuple(kwargs)) if kwargs else self.call(args, ())

    cdef object call(self, tuple values, tuple names):
        """The last of the values have these names."""
        return call_code(<void *>self.code, self.function, values, len(values) - len(names), names or None)

    def redirect(self, replacement):
        """From now on every call but ours goes to `replacement`; None undoes that."""
        if self not in _redirected:
            _redirected.append(self)
        _replacements[<size_t><PyObject *>self.function] = <size_t><PyObject *>replacement
        (<Vectorcall *>call_slot(self.function))[0] = self.code if replacement is None else _detour
        self.replacement = replacement


def is_redirected(function):
    return _replacements.count(<size_t><PyObject *>function) and (<Vectorcall *>call_slot(function))[0] == _detour
