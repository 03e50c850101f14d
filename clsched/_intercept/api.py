"""The public functions that are about kernels' arguments and host memory."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import DTypeLike, NDArray

from clsched._core.access import Access
from clsched._driver import calls
from clsched._engine.launch import function_of
from clsched._errors import BadType, BadValue
from clsched._intercept.patching import patch
from clsched._kernels import programs
from clsched._memory import marks
from clsched._memory.pinned import pinned_array


def read(memory: Any, *, offset: int = 0, size: int | None = None) -> Any:
    """Mark a kernel argument as only read; optionally, only these bytes of it."""
    patch()
    return marks.mark(memory, Access.READ, offset, size)


def write(memory: Any, *, offset: int = 0, size: int | None = None) -> Any:
    """Mark a kernel argument as written; optionally, only these bytes of it."""
    patch()
    return marks.mark(memory, Access.WRITE, offset, size)


def read_write(memory: Any, *, offset: int = 0, size: int | None = None) -> Any:
    """Mark a kernel argument as read and written; optionally, only these bytes of it."""
    patch()
    return marks.mark(memory, Access.READ_WRITE, offset, size)


class Parameter(marks.Parameter):
    """A scalar kernel argument, on any queue, whose `value` may change between replays of a tick."""

    __module__ = "clsched"
    __slots__ = ()

    def __init__(self, value: np.generic) -> None:
        patch()
        super().__init__(value)


def declare(kernel: cl.Kernel, accesses: Mapping[Any, Access | str]) -> None:
    """Say how arguments, by name or index, are used. It holds for that function of that program."""
    function_of(kernel).declare(accesses)
    programs.spread(kernel)


def kernel_access(kernel: cl.Kernel) -> dict[int, Access]:
    """How each global, constant or image argument is ordered, short of marks."""
    function = function_of(kernel)
    return {index: function.access(index) for index in function.memory}


def pinned_empty(queue: cl.CommandQueue, shape: Any, dtype: DTypeLike) -> NDArray[Any]:
    """An uninitialised array in pinned memory, which copies can use at full speed and without blocking."""
    if not isinstance(queue, calls.Queue):
        raise BadType(f"pinned_empty takes a queue first, not {type(queue).__name__}")
    try:
        extents = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
    except TypeError:
        raise BadType(f"a shape is a whole number or a sequence of them, not {shape!r}") from None
    dtype = np.dtype(dtype)
    if min(extents, default=0) < 0 or dtype.hasobject:
        raise BadValue(f"cannot pin an array of shape {extents} and type {dtype}")
    engine = getattr(queue, "_clsched", None)
    idle_queue = engine.ring.idle_queue if engine else calls.plain_queue(queue.context, queue.device)
    return pinned_array(idle_queue, extents, dtype)
