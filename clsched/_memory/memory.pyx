"""What is known of each memory object: above all, the region that it stands for.

A cl_mem's storage is its root's handle. A driver may reuse a handle, which can only add order. Everything with a host
address (SVM, USE_HOST_PTR buffers, the arrays of copies) is one storage, ranged by address.
"""

cimport cython
from cpython.buffer cimport PyBUF_ANY_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from cpython.object cimport PyObject_GenericGetDict, PyObject_GenericSetDict, PyObject_TypeCheck, PyTypeObject
from libc.stdint cimport UINT64_MAX, uint32_t

from clsched._core.hazards cimport region_of
from clsched._driver cimport opencl
from clsched._driver.opencl cimport driver

import array as array_module
import weakref

import numpy as np
import pyopencl as cl

from clsched._core.views import Views
from clsched._driver import calls

cdef extern from "Python.h":
    Py_ssize_t Py_REFCNT(PyObject *)

VIEWED = viewed = {}  # by key, a weak reference to the Views of each storage that has a sub-buffer or an image on it

cdef uint64_t _clock = 0
cdef uint64_t _releases = 0
cdef Span ALL_HOST_MEMORY = Span(HOST, 0, UINT64_MAX)
cdef object Holder = cl.MemoryObjectHolder, PooledBuffer = calls.PooledBuffer, SVMPointer = calls.SVMPointer
cdef object ndarray = np.ndarray, memory_handle = calls.memory_handle
# The bytes of these have one address. Those of any other owner, such as a mapped file, may have several.
cdef tuple _PRIVATE = (np.generic, bytes, bytearray, array_module.array, cl.MemoryMap, SVMPointer)


cdef uint64_t _tick() noexcept:
    global _clock
    _clock += 1
    return _clock


@cython.final
@cython.no_gc
cdef class Memory:
    """Describes one Python wrapper, and does not keep it alive."""

    @property
    def region(self):
        return region_of(self.span)

    @property
    def is_ranged(self):
        """Whether a part of it can be told from the rest."""
        return self.kind not in (IMAGE, PIPE) and not (self.span.key == HOST and self.span.end == UINT64_MAX)

    @property
    def value(self):
        """The wrapper, or None if that was dropped or released."""
        return <object>self.wrapper if self.wrapper != NULL and Py_REFCNT(self.wrapper) > 0 else None


@cython.final
@cython.no_gc_clear
cdef class _Attributes(dict):
    """Becomes a wrapper's `__dict__`, and dies with it. pyopencl's wrappers take no weak references.

    Finding the description by an attribute's name would be a tenth of a launch.
    """

    cdef Memory memory

    def __dealloc__(self):
        if self.memory is not None:
            self.memory.wrapper = NULL
            self.memory.died, self.memory.views = self.memory.died or _tick(), None


cdef Memory _known(object value):
    attributes = PyObject_GenericGetDict(value, NULL)
    cdef Memory memory = (<_Attributes>attributes).memory if type(attributes) is _Attributes else None
    return memory if memory is not None and (memory.wrapper == <PyObject *>value or memory.is_released) else None


cdef Memory _tagged(object value, Memory memory):
    cdef _Attributes attributes = _Attributes(PyObject_GenericGetDict(value, NULL))
    attributes.memory = memory
    memory.wrapper, memory.born = <PyObject *>value, _tick()
    PyObject_GenericSetDict(value, attributes, NULL)
    return memory


cpdef bint is_memory(object value) noexcept:
    """Whether `describe` takes it. `isinstance` is slow on pyopencl's classes."""
    return PyObject_TypeCheck(value, <PyTypeObject *>Holder) or PyObject_TypeCheck(value, <PyTypeObject *>SVMPointer)


cdef Memory describe(object value):
    """For a buffer, an image, a pipe or an SVM pointer. The driver is asked once for each wrapper."""
    cdef Memory memory = _known(value)
    if memory is None:
        is_svm = PyObject_TypeCheck(value, <PyTypeObject *>SVMPointer)
        memory = _describe_svm(value) if is_svm else _describe_object(value, None)
        known = _known(value)  # another thread may have been quicker
        memory = known or _tagged(value, memory)
    return memory


cdef Memory _describe_object(object value, Memory parent):
    cdef Memory memory = Memory.__new__(Memory)
    cdef Handle handle = <Handle><size_t>memory_handle(value), below = NULL
    cdef uint32_t kind = 0
    cdef size_t size = 0
    driver.clGetMemObjectInfo(handle, opencl.MEM_SIZE, sizeof(size), &size, NULL)
    driver.clGetMemObjectInfo(handle, opencl.MEM_FLAGS, sizeof(memory.flags), &memory.flags, NULL)
    driver.clGetMemObjectInfo(handle, opencl.MEM_CONTEXT, sizeof(Handle), &memory.context, NULL)
    memory.handle, memory.size = <size_t>handle, size
    memory.span = Span(memory.handle, 0, UINT64_MAX)  # rule: storage, not wrappers
    if type(value) is PooledBuffer:
        memory.kind = POOLED
        return memory
    memory.is_early = "_clsched_is_early" in PyObject_GenericGetDict(value, NULL)
    driver.clGetMemObjectInfo(handle, opencl.MEM_TYPE, sizeof(kind), &kind, NULL)
    driver.clGetMemObjectInfo(handle, opencl.MEM_ASSOCIATED_MEMOBJECT, sizeof(Handle), &below, NULL)
    memory.kind = BUFFER if kind == opencl.MEM_OBJECT_BUFFER else PIPE if isinstance(value, cl.Pipe) else IMAGE
    if parent is None and (below != NULL or memory.kind == IMAGE):
        try:
            under = value.associated_memobject or _buffer_under(value)
        except cl.Error:  # Intel's runtime disowns a parent that the program has dropped
            memory.is_unplaced = True
            return memory
        parent = None if under is None else describe(under)
    if parent is not None:
        _make_view(memory, parent, value)
    elif memory.flags & opencl.MEM_USE_HOST_PTR:
        memory.span = ALL_HOST_MEMORY if value.hostbuf is None else describe_host(value.hostbuf).span
        if memory.kind == BUFFER and memory.is_ranged:
            memory.span.end = memory.span.start + size
    return memory


cdef object _buffer_under(object image):
    try:
        return image.get_image_info(cl.image_info.BUFFER)
    except cl.Error:  # some drivers answer only for images that have one
        return None


cdef _make_view(Memory memory, Memory parent, object value):
    memory.parent = parent
    if memory.kind == IMAGE:
        memory.span = parent.span  # rule: an image is its buffer's storage
    else:
        memory.span.key = parent.span.key  # rule: a sub-buffer is its parent's storage
        if parent.is_ranged:
            memory.span.start = parent.span.start + <uint64_t>value.offset
            memory.span.end = memory.span.start + memory.size
    key, fresh = memory.span.key, Views()
    reference = weakref.ref(fresh, lambda gone: viewed.pop(key) if viewed.get(key) is gone else None)
    views = viewed.setdefault(key, reference)()
    if views is None:  # it died a moment ago
        views, viewed[key] = fresh, reference
    memory.views = parent.views = views


cdef Memory _describe_svm(object pointer):
    """A view stands for its whole allocation, as a kernel can index past it."""
    cdef Memory memory = Memory.__new__(Memory)
    memory.kind, memory.handle, memory.size = SVM, pointer.svm_ptr, pointer.size or 0
    memory.synchronises = True  # unless we saw it allocated without atomics
    whole = owner(pointer.mem) if isinstance(pointer, calls.SVM) else pointer
    if whole is pointer:
        memory.span = Span(HOST, memory.handle, UINT64_MAX if pointer.size is None else memory.handle + memory.size)
    elif isinstance(whole, SVMPointer):
        memory.parent = describe(whole)
        memory.span = memory.parent.span  # rule: a view of SVM is its allocation
        memory.synchronises = memory.parent.synchronises
    else:
        memory.span = describe_host(whole).span
    return memory


cdef Memory describe_host(object array):
    """For the host array of a copy. What cannot be placed stands for all host memory."""
    cdef Memory memory = Memory.__new__(Memory)
    cdef Py_buffer view
    memory.kind, memory.span = HOST_ARRAY, ALL_HOST_MEMORY
    try:
        PyObject_GetBuffer(array, &view, PyBUF_ANY_CONTIGUOUS)
    except (BufferError, TypeError, ValueError):  # pyopencl is about to refuse it
        return memory
    memory.handle, memory.size = <size_t>view.buf, view.len
    PyBuffer_Release(&view)
    whole = owner(array)
    if whole.flags.owndata if isinstance(whole, ndarray) else isinstance(whole, _PRIVATE):
        memory.span = Span(HOST, memory.handle, memory.handle + memory.size)
    return memory


cpdef object owner(object array):
    """The object at the bottom of a stack of views."""
    while True:
        below = array.obj if type(array) is memoryview else getattr(array, "base", None)
        if below is None:
            return array
        array = below


def memory_of(value):
    return describe(value)


def host_memory(array):
    return describe_host(array)


def note_view(view, parent):
    """Describe a new sub-buffer while its parent's own wrapper, which may own host memory, is at hand."""
    _tagged(view, _describe_object(view, describe(parent)))


def note_release(value):
    """Mark an object as released by hand, without asking the driver about it."""
    global _releases
    cdef Memory memory = _known(value) or _tagged(value, Memory.__new__(Memory))
    memory.wrapper = NULL
    memory.died, memory.is_released = _tick(), True
    _releases += 1


def releases():
    """How many objects have been released by hand."""
    return _releases
