"""clEnqueueNDRangeKernel itself: pyopencl always asks for an event, which is a fifth of a launch."""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from clsched._driver import calls


@functools.cache
def nd_range() -> Any:
    """The function of the loader that pyopencl is linked to. Without argtypes, a call converts nothing."""
    library = "OpenCL.dll" if sys.platform == "win32" else calls.native.__file__
    return ctypes.PyDLL(library).clEnqueueNDRangeKernel


def launch_arguments(
    queue: cl.CommandQueue,
    kernel: cl.Kernel,
    sizes: tuple[Sequence[int] | None, Sequence[int], Sequence[int] | None],
    waits: int,
) -> tuple[tuple[Any, ...], Any]:
    """Arguments for `nd_range()` from (offset, global, local), and the wait list to fill before a call."""
    arrays = [None if size is None else (ctypes.c_size_t * len(size))(*size) for size in sizes]
    wait_list = (ctypes.c_void_p * waits)() if waits else None
    handles = [ctypes.c_void_p.from_param(handle.int_ptr) for handle in (queue, kernel)]
    pointers = [None if array is None else ctypes.byref(array) for array in (*arrays, wait_list)]
    return (*handles, len(sizes[1]), *pointers[:3], waits, pointers[3], None), wait_list


def error(code: int) -> Exception:
    """What pyopencl would have raised."""
    record = calls.native._ErrorRecord(routine="clEnqueueNDRangeKernel", code=code, msg="")
    if code == cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE:
        return cl.MemoryError(record)
    return (cl.LogicError if code <= cl.status_code.INVALID_VALUE else cl.RuntimeError)(record)
