"""Sets the exit code from an exit handler. `os._exit` would too, but would lose what the program has not flushed."""

from libc.stdlib cimport exit

cdef extern from "Python.h":
    int Py_AtExit(void (*last)() noexcept)

cdef int _code = 0


cdef void _leave() noexcept:
    exit(_code)


def fail_at_exit(int code):
    """The process ends with this code, once Python has shut down as usual. The first call counts."""
    global _code
    if not _code:
        _code = code
        Py_AtExit(_leave)
