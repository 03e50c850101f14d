"""Numbers the places in a program that call a queue. Python finds a line's number slowly, so that is done once."""

cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport Py_XDECREF

from clsched._engine.record cimport mix

import os
import site
import sysconfig

from clsched._errors import is_plumbing

cdef extern from "frameobject.h":
    """
    #define code_of(frame) ((PyObject *)PyFrame_GetCode((PyFrameObject *)(frame)))
    #define back_of(frame) ((PyObject *)PyFrame_GetBack((PyFrameObject *)(frame)))
    #define top_frame() ((PyObject *)PyEval_GetFrame())
    """
    object code_of(object frame)
    PyObject *back_of(object frame)  # owned, or NULL
    PyObject *top_frame()  # borrowed, or NULL

cdef int SMALL = 8  # lines of a wrapper
cdef int MOST_FRAMES = 32  # above the call, to find the program's own

COMMANDS = os.path.join(os.path.dirname(os.path.dirname(__file__)), "_cli", "")
INSTALLED = tuple(
    os.path.join(folder, "")
    for folder in (*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), site.getusersitepackages())
    if folder
)


cdef Role _classify(object code) except *:
    file = code.co_filename
    if file == os.path.join(COMMANDS, "launcher.py"):
        return LAUNCHER
    if is_plumbing(file) and not file.startswith(COMMANDS):  # the demo is a program like any other
        return PLUMBING
    if file.startswith("<") and not file.startswith(("<stdin", "<ipython", "<python-input")):
        return WRAPPER
    last = max([line or 0 for _, _, line in code.co_lines()], default=0)
    if code.co_name != "<module>" and last - code.co_firstlineno < SMALL:
        return WRAPPER
    is_installed = file.startswith(INSTALLED) or {"site-packages", "dist-packages"} & set(file.split(os.sep))
    return LIBRARY if is_installed else PROGRAM


cdef object _back(object frame):
    cdef PyObject *back = back_of(frame)
    frame = None if back == NULL else <object>back
    Py_XDECREF(back)
    return frame


cdef uint64_t _fold(uint64_t digest, object frame) except? 0:
    if frame is None:
        return digest
    code = code_of(frame)
    return mix(mix(digest, <size_t><PyObject *>code), <Py_ssize_t>frame.f_lasti)


cdef str _line(object frame):
    return "" if frame is None else f"{frame.f_code.co_filename}:{frame.f_lineno}"


@cython.final
cdef class Sites:
    def __init__(self):
        self.places, self.codes = [], []

    cdef uint32_t here(self) except? 0:
        """The number of the place that the calling thread is at."""
        frame = caller = None
        if top_frame() != NULL:
            frame = <object>top_frame()
            while self._role(frame) == PLUMBING and (back := _back(frame)) is not None:
                frame = back
        cdef Role role, best = PROGRAM if frame is None else self._role(frame)
        above = frame
        for _ in range(MOST_FRAMES):  # a program that is installed has only a library's lines to give
            if best == PROGRAM or (above := _back(above)) is None:
                break
            role = self._role(above)
            if role == LAUNCHER:
                break
            if role > max(best, WRAPPER):
                caller, best = above, role

        cdef uint64_t digest = _fold(_fold(0, frame), caller)
        if not self.numbers.count(digest):
            line, called_from = _line(frame), _line(caller)
            self.places.append((line, "" if called_from == line else called_from))
            self.numbers[digest] = len(self.places) - 1
        return self.numbers[digest]

    cdef Role _role(self, object frame) except *:
        code = code_of(frame)
        cdef size_t address = <size_t><PyObject *>code
        cdef Role role
        if not self.roles.count(address):
            role = _classify(code)
            self.codes.append(code)
            self.roles[address] = role
        return self.roles[address]
