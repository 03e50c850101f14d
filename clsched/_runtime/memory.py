"""From Python objects to the storage behind them.

A cl_mem's storage is its root's handle. A driver may reuse a handle, which can only add order. Everything
with a host address (SVM, USE_HOST_PTR buffers, the arrays of copies) is one storage, ranged by address.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import pyopencl as cl

from clsched._core.access import END, Region
from clsched._core.views import Views
from clsched._driver import calls

HOST = 0
ALL_HOST_MEMORY = Region(HOST)

_YOUNG = 4
_MAX_BLOCKS = 4096
_INFO = cl.mem_info
_SIZE, _FLAGS, _PARENT = _INFO.SIZE, _INFO.FLAGS, _INFO.ASSOCIATED_MEMOBJECT
_READ_ONLY, _USE_HOST_PTR = cl.mem_flags.READ_ONLY, cl.mem_flags.USE_HOST_PTR
_get_info: Any = cl.MemoryObjectHolder.get_info

_blocks: dict[int, Memory] = {}  # by handle: a pool puts a new wrapper round the same few

_views: weakref.WeakValueDictionary[int, Views] = weakref.WeakValueDictionary()
VIEWED: dict[int, Callable[[], Views | None]] = _views.data  # type: ignore[attr-defined]
"""By storage, for those with a sub-buffer or an image on them. The bare dict, because every command looks at it."""

on_new_storage: list[Callable[[int], None]] = []
"""Told of each handle that seems newly made. A guess, good enough for reports and never used to order."""

on_allocation: list[Callable[[Any], None]] = []
"""Told of each block that an allocator or a pool hands out."""

on_release: weakref.WeakSet[Any] = weakref.WeakSet()
"""Their `released` method is told of each object that is released by hand."""


class Memory(Region):
    """What we know of a memory object. It is stored on the object, and does not keep it alive."""

    __slots__ = ("handle", "size", "flags", "kind", "is_plain", "holds", "views")

    views: Views  # set on views and their parents, to keep it alive

    def __init__(self, region: Region, handle: int, size: int, flags: int, kind: str) -> None:
        self.key, self.start, self.end, self.name = region.key, region.start, region.end, region.name
        self.handle = handle
        self.size = size
        self.flags = flags
        self.kind = kind  # "buffer", "pooled", "image", "svm", "pipe" or "host"
        self.is_plain = kind != "pipe" and region.key != HOST and not flags & _READ_ONLY
        # How many more commands should hold the object. A buffer that outlasts a few is no temporary.
        self.holds = math.inf if kind in ("pooled", "svm") else _YOUNG


def is_memory(value: object) -> bool:
    return DESCRIBERS[type(value)] is not None


def describe(value: Any) -> Memory:
    """For a buffer, an image, a pipe or an SVM pointer."""
    memory = getattr(value, "_clsched", None)
    if memory is None:
        memory = value._clsched = (DESCRIBERS[type(value)] or _describe_object)(value)
    return memory


def known(value: Any) -> Memory | None:
    return getattr(value, "_clsched", None)


def note_release(value: Any) -> None:
    for listener in list(on_release):
        listener.released(value)
    if type(value) is calls.PooledBuffer:
        value._clsched = None  # it belongs to the block's next wrapper


def _describe_block(value: Any) -> Memory:
    handle = value.int_ptr
    if not handle:
        return Memory(Region(HOST, 0, 0), 0, 0, 0, "pooled")
    size, memory = _get_info(value, _SIZE), _blocks.get(handle)
    if memory is None or memory.size != size:
        memory = Memory(Region(handle), handle, size, _get_info(value, _FLAGS), "pooled")
        if memory.flags == cl.mem_flags.READ_WRITE:  # if the handle recurs with others, these only add order
            if len(_blocks) >= _MAX_BLOCKS:
                _blocks.clear()
            _blocks[handle] = memory
    return memory


def _describe_object(value: Any) -> Memory:
    handle, size, flags = value.int_ptr, _get_info(value, _SIZE), _get_info(value, _FLAGS)
    kind = "buffer"
    if type(value) is not calls.Buffer:
        if isinstance(value, cl.Pipe):
            return Memory(Region(handle), handle, size, flags, "pipe")
        kind = "image" if isinstance(value, cl.Image) else kind

    parent = _get_info(value, _PARENT)
    if parent is None and kind == "image":
        parent = _buffer_under(value)
    if parent is not None:
        region: Region = describe(parent)
        if kind == "buffer":
            start = region.start + _get_info(value, _INFO.OFFSET)
            region = Region(region.key, start, start + size)
    elif flags & _USE_HOST_PTR:
        start = value.get_host_array((1,), np.uint8).ctypes.data
        if value.hostbuf is not None and kind == "image":  # its rows may be padded
            size = max(size, memoryview(value.hostbuf).nbytes)
        region = Region(HOST, start, start + size)
    else:
        region = Region(handle)
        if on_new_storage and _get_info(value, _INFO.REFERENCE_COUNT) == 1:
            for tell in on_new_storage:
                tell(handle)
    memory = Memory(region, handle, size, flags, kind)
    if parent is not None:
        memory.views = _views.setdefault(memory.key, Views())
        memory.holds = 0  # or it might be released after its parent, against the program's order
    return memory


def _buffer_under(image: cl.Image) -> Any:
    try:
        return image.get_image_info(cl.image_info.BUFFER)
    except cl.Error:  # some drivers answer only for images that have one
        return None


def _describe_svm(pointer: Any) -> Memory:
    """A view stands for its whole allocation, as a kernel can index past it."""
    whole = owner(pointer.mem) if isinstance(pointer, calls.SVM) else pointer
    if isinstance(whole, calls.SVMPointer):
        region = Region(HOST, whole.svm_ptr, END if whole.size is None else whole.svm_ptr + whole.size)
    elif isinstance(whole, (np.ndarray, bytearray)):
        region = host_region(whole)
    else:
        region = ALL_HOST_MEMORY
    return Memory(region, pointer.svm_ptr, pointer.size or 0, 0, "svm")


class _Describers(dict[type, Callable[[Any], Memory] | None]):
    """By type, and None for what is not memory. `isinstance` is slow on pyopencl's classes."""

    def __missing__(self, kind: type) -> Callable[[Any], Memory] | None:
        describer: Callable[[Any], Memory] | None = None
        if issubclass(kind, calls.SVMPointer):
            describer = _describe_svm
        elif issubclass(kind, cl.MemoryObjectHolder):
            describer = _describe_block if kind is calls.PooledBuffer else _describe_object
        self[kind] = describer
        return describer


DESCRIBERS = _Describers()


def owner(array: Any) -> Any:
    """The object at the bottom of a stack of views."""
    while True:
        below = array.obj if isinstance(array, memoryview) else getattr(array, "base", None)
        if below is None:
            return array
        array = below


def host_region(host: Any) -> Region:
    """The bytes of a contiguous object with the buffer interface; pyopencl refuses any other."""
    if not isinstance(host, np.ndarray):
        try:
            view = memoryview(host)
            host = np.frombuffer(view, np.uint8) if view.c_contiguous else np.asarray(view)
        except (TypeError, ValueError):
            return ALL_HOST_MEMORY
    start = host.ctypes.data
    return Region(HOST, start, start + host.nbytes)
