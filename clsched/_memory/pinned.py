"""Host arrays in pinned memory, which the device can copy at full speed and without blocking the host."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyopencl as cl

from clsched._driver import calls
from clsched._errors import BadValue
from clsched._memory.memory import owner


def pinned_array(queue: cl.CommandQueue, shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    """Mapped for life, on an idle queue. A copy's event keeps the array, and so the mapping, alive."""
    size = int(np.prod(shape, dtype=object)) * dtype.itemsize
    if size == 0:
        return np.empty(shape, dtype)
    if size > queue.device.max_mem_alloc_size:
        raise BadValue(f"cannot pin {size:,} bytes: the device allocates at most {queue.device.max_mem_alloc_size:,}")
    buffer = calls.Buffer(queue.context, cl.mem_flags.READ_WRITE | cl.mem_flags.ALLOC_HOST_PTR, size)
    flags = cl.map_flags.READ | cl.map_flags.WRITE
    return calls.map_buffer(queue, buffer, flags, 0, shape, dtype)[0]


def is_pageable(host: Any) -> bool:
    return not isinstance(owner(host), (cl.MemoryMap, calls.SVMPointer))
