"""What each kernel's arguments are set to. These functions stand in for all of pyopencl's setters.

Each argument is set on the user's kernel at once, so the driver checks it at the call, and a plain queue, a clone or
native code finds it there. Whatever we cannot set ourselves is left to pyopencl, which then raises its own error.
"""

cimport cython
from cpython.buffer cimport PyBUF_ANY_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from cpython.float cimport PyFloat_AsDouble
from cpython.number cimport PyNumber_Index
from cpython.object cimport PyObject
from cpython.pythread cimport PyThread_get_thread_ident
from libc.stdint cimport int16_t, int32_t, int64_t, uint64_t
from libc.string cimport memcpy
from libcpp.unordered_map cimport unordered_map

from clsched._core.hazards cimport region_of, span_of
from clsched._driver.opencl cimport driver
from clsched._engine.lazy cimport share
from clsched._memory.memory cimport SVM, describe

import time

import pyopencl as cl

from clsched._driver import calls
from clsched._engine import details
from clsched._memory.marks import Mark, Parameter

cdef extern from "Python.h":
    Py_ssize_t PyNumber_AsSsize_t(object number, PyObject *overflow) except? -1

cdef enum Category:
    IS_BYTES, IS_MEMORY, IS_MARK, IS_PARAMETER, IS_NONE, IS_LOCAL, IS_SAMPLER, IS_OTHER

cdef union Number:
    char as_char
    int16_t as_short
    int32_t as_int
    int64_t as_long
    float as_float
    double as_double

cdef bytes AS_BYTES = b"V"
cdef object Buffer = calls.Buffer
cdef dict _categories = {}  # by type; `isinstance` is slow on pyopencl's classes
cdef unordered_map[size_t, PyObject *] _bindings  # by handle; borrowed


cdef inline Category _category(object value) except? IS_OTHER:
    if type(value) is Buffer:
        return IS_MEMORY
    found = _categories.get(type(value))
    if found is None:
        found = IS_BYTES
        for classes, category in (
            ((cl.MemoryObjectHolder, calls.SVMPointer), IS_MEMORY),
            (Mark, IS_MARK),
            (Parameter, IS_PARAMETER),
            (type(None), IS_NONE),
            (cl.LocalMemory, IS_LOCAL),
            (cl.Sampler, IS_SAMPLER),
            ((calls.Queue, calls.DevicePointer), IS_OTHER),
        ):
            if isinstance(value, classes):
                found = category
        _categories[type(value)] = found
    return <Category><int>found


@cython.final
cdef class Argument:
    cdef void reset(self, Sort sort) noexcept:
        self.sort = sort
        if self.memory is not None:
            self.memory = None
        if self.mark is not None or self.source is not None:
            self.mark, self.type_char, self.source = None, None, None

    cdef object detail(self):
        """As `details.Launch` has it."""
        if self.sort == MEMORY:
            return details.MemoryArgument(self.memory, self.mark, region_of(self.span))
        if isinstance(self.source, Parameter):
            return details.ParameterArgument(self.source, self.type_char)
        if self.sort == LOCAL:
            return cl.LocalMemory(self.local_size)
        if self.sort == VALUE and self.source is None:
            return <bytes>self.value
        return details.UNSEEN if self.sort == UNSEEN else self.source


@cython.final
@cython.no_gc
cdef class Binding:
    """It holds no memory object, since kernels do not keep their arguments alive."""

    def __init__(self, kernel):
        self.kernel = <Handle><size_t>calls.kernel_handle(kernel)
        driver.clRetainKernel(self.kernel)  # so no other kernel gets the handle, even if a debugger keeps us alive
        self.arguments = tuple([Argument() for _ in range(kernel.num_args)])
        self.is_exposed = getattr(kernel, "_clsched_is_exposed", False)

    def __dealloc__(self):
        if _bindings.count(<size_t>self.kernel) and _bindings[<size_t>self.kernel] == <PyObject *>self:
            _bindings.erase(<size_t>self.kernel)
        if self.kernel != NULL:
            driver.clReleaseKernel(self.kernel)

    cdef int enter(self) except -1:
        """Keep other threads' calls out until `callers` is lowered. The GIL guards both fields, and a clash is rare."""
        cdef unsigned long thread = PyThread_get_thread_ident()
        while self.callers and self.caller != thread:
            time.sleep(20e-6)
        self.caller = thread
        self.callers += 1
        return 0

    cdef bint is_known(self) noexcept:
        """Whether the kernel's arguments are as we noted them. `kernel(queue, ...)` has only just set them all."""
        return not self.is_exposed or (self.callers and self.caller == PyThread_get_thread_ident())

    cdef int refresh_parameters(self, object kernel) except -1:
        """A Parameter counts with the value that it has at the launch, however it was bound."""
        cdef Argument argument
        cdef Py_ssize_t index
        self.has_parameters = False
        for index, argument in enumerate(self.arguments):
            if argument.source is not None and _category(argument.source) == IS_PARAMETER:
                assign(self, kernel, index, argument.type_char, argument.source)
        return 0


cpdef Binding binding_of(object kernel):
    """All wrappers of one cl_kernel share a Binding, which lives exactly as long as they do."""
    binding = getattr(kernel, "_clsched", None)
    if binding is None:
        binding = Binding(kernel)
        handle = <size_t>(<Binding>binding).kernel
        if _bindings.count(handle):
            binding = <object>_bindings[handle]
        _bindings[handle] = <PyObject *>binding
        kernel._clsched = binding
    return binding


def expose(kernel):
    """Stands in for `Kernel.int_ptr`. Native code may now set arguments unseen, and launch with those that we set."""
    cdef Binding binding = binding_of(kernel)
    cdef Argument argument
    binding.is_exposed = True
    for argument in binding.arguments:
        if argument.memory is not None:
            share(argument.memory)
    return <size_t>binding.kernel


cdef Argument _set(Binding binding, Py_ssize_t index, Sort sort, const void *value, size_t size):
    """Give the driver one argument, and note it. None if that was refused."""
    if not 0 <= index < len(binding.arguments) or driver.clSetKernelArg(binding.kernel, index, size, value):
        return None
    cdef Argument argument = <Argument>binding.arguments[index]
    argument.reset(sort)
    if sort == VALUE or sort == NULL_POINTER:
        if argument.value.size() != size:
            argument.value.resize(size)
        memcpy(&argument.value[0], value, size)
    return argument


cdef Argument _set_bytes(Binding binding, Py_ssize_t index, object value):
    cdef Py_buffer view
    try:
        PyObject_GetBuffer(value, &view, PyBUF_ANY_CONTIGUOUS)
    except (BufferError, TypeError, ValueError):
        return None
    try:
        return _set(binding, index, VALUE, view.buf, view.len)
    finally:
        PyBuffer_Release(&view)


cdef Argument _set_number(Binding binding, Py_ssize_t index, bytes type_char, object value):
    """Convert as pyopencl does. An unusual or misfitting value is left to it."""
    cdef char code = type_char[0]
    cdef Number number
    cdef size_t size
    cdef int64_t whole
    try:
        if code == b"d":
            number.as_double, size = PyFloat_AsDouble(value), 8
        elif code == b"f":
            number.as_float, size = <float>PyFloat_AsDouble(value), 4
        elif code in b"cbB":  # pyopencl goes through an int, and drops the high bits
            number.as_char, size = <char><int32_t>PyNumber_Index(value), 1
        elif code == b"L" and sizeof(long) == 8:
            number.as_long, size = <int64_t><uint64_t>PyNumber_Index(value), 8
        else:
            whole, size = PyNumber_Index(value), 2 if code in b"hH" else 4 if code in b"iI" else sizeof(long)
            if size < 8 and not 0 <= whole + (<int64_t>(code in b"hil") << (8 * size - 1)) < <int64_t>1 << 8 * size:
                return None
            if size == 2:
                number.as_short = <int16_t>whole
            elif size == 4:
                number.as_int = <int32_t>whole
            else:
                number.as_long = whole
    except (TypeError, OverflowError):
        return None
    return _set(binding, index, VALUE, &number, size)


cdef Argument _set_object(Binding binding, Py_ssize_t index, Category category, object value):
    """None if pyopencl must set it."""
    cdef Argument argument = None
    cdef Memory memory
    cdef size_t handle = 0
    if category == IS_BYTES:
        return _set_bytes(binding, index, value)
    if category == IS_MEMORY:
        memory = describe(value)
        if memory.kind != SVM and not memory.is_released:
            argument = _set(binding, index, MEMORY, &memory.handle, sizeof(Handle))
        if argument is not None:
            argument.memory, argument.span = memory, memory.span
            if binding.is_exposed:
                share(memory)
    elif category == IS_NONE:
        argument = _set(binding, index, NULL_POINTER, &handle, sizeof(Handle))
    elif category == IS_LOCAL:
        handle = value.size
        argument = _set(binding, index, LOCAL, NULL, handle)
        if argument is not None:
            argument.local_size = handle
    elif category == IS_SAMPLER:
        handle = value.int_ptr
        argument = _set(binding, index, VALUE, &handle, sizeof(Handle))
        if argument is not None:
            argument.source = value
    return argument


cdef int _note_other(Binding binding, Py_ssize_t index, object value) except -1:
    """Note an argument that pyopencl has set."""
    cdef Argument argument = binding.arguments[index]
    cdef Memory memory = describe(value) if _category(value) == IS_MEMORY else None
    argument.reset(OTHER if memory is None else MEMORY)
    if memory is None:
        argument.source = value
    else:
        argument.memory, argument.span = memory, memory.span
    return 0


def set_arg(kernel, arg_index, arg):
    cdef Binding binding = binding_of(kernel)
    cdef Py_ssize_t index = PyNumber_AsSsize_t(arg_index, NULL)
    cdef Category category = _category(arg)
    if category == IS_MARK or category == IS_PARAMETER:
        assign(binding, kernel, index, None, arg)
    elif _set_object(binding, index, category, arg) is None:
        calls.set_arg(kernel, index, arg)  # its errors are worded otherwise than those of the other setters
        _note_other(binding, index, arg)


def set_arg_null(kernel, index):
    set_arg(kernel, index, None)


def set_arg_bytes(kernel, index, value):
    set_bytes(kernel, (PyNumber_AsSsize_t(index, NULL), value))


def set_objects(kernel, tuple items):
    """For index, value, index, value, and so on."""
    cdef Binding binding = binding_of(kernel)
    cdef Py_ssize_t at
    for at in range(0, len(items), 2):
        assign(binding, kernel, items[at], None, items[at + 1])


def set_bytes(kernel, tuple items):
    """The same, for values that are passed as their bytes."""
    cdef Binding binding = binding_of(kernel)
    cdef Py_ssize_t at
    for at in range(0, len(items), 2):
        assign(binding, kernel, items[at], AS_BYTES, items[at + 1])


def set_numbers(kernel, tuple items):
    """For index, type character, value, and so on."""
    cdef Binding binding = binding_of(kernel)
    cdef Py_ssize_t at
    for at in range(0, len(items), 3):
        assign(binding, kernel, items[at], items[at + 1], items[at + 2])


cdef int assign(Binding binding, object kernel, Py_ssize_t index, bytes type_char, object value) except -1:
    """Set one argument: as whatever it is if `type_char` is None, as its bytes if that is "V", else as that number."""
    cdef Argument argument
    cdef Category category = _category(value)
    if category == IS_PARAMETER:
        assign(binding, kernel, index, type_char, value.value)
        argument = binding.arguments[index]
        argument.source, argument.type_char, binding.has_parameters = value, type_char, True
    elif type_char is None:
        if category == IS_MARK:
            assign(binding, kernel, index, None, value.value)
            argument = binding.arguments[index]
            argument.mark, argument.span = value.access, span_of(value.region)
        elif _set_object(binding, index, category, value) is None:
            calls.set_objects(kernel, (index, value))
            _note_other(binding, index, value)
    elif type_char[0] == b"V":
        if _set_bytes(binding, index, value) is None:
            calls.set_bytes(kernel, (index, value))
            _note_other(binding, index, value)
    elif _set_number(binding, index, type_char, value) is None:
        calls.set_numbers(kernel, (index, type_char, value))
        if _set_number(binding, index, type_char, int(value)) is None:  # it truncates what is no whole number
            (<Argument>binding.arguments[index]).reset(UNSEEN)
    return 0
