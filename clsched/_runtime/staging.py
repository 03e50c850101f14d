"""Pinned host memory, and large pageable copies routed through it.

A driver copies a pageable array through its own small pinned buffer, on one thread. Several threads and one
transfer from pinned memory can be faster; whether they are is measured once for each device.
"""

from __future__ import annotations

import contextlib
import functools
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyopencl as cl

from clsched._driver import calls, devices
from clsched._errors import BadValue
from clsched._runtime.dispatcher import LOCK
from clsched._runtime.memory import owner
from clsched._runtime.ring import Ring
from clsched._runtime.scheduler import Scheduler

MIN_BYTES = 4 << 20
MAX_BYTES = 64 << 20
POOL_BYTES = 256 << 20
_THREADS = min(8, os.cpu_count() or 1)
_BYTES_PER_THREAD = 2 << 20

_is_faster: dict[str, bool] = {}  # by device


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


@functools.cache
def _workers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_THREADS, "clsched-copy")


def copy_bytes(target: Any, source: Any) -> None:
    """numpy releases the GIL while it copies."""
    step = max(_BYTES_PER_THREAD, -(-len(source) // _THREADS))
    jobs = []
    for at in range(step, len(source), step):
        try:
            jobs.append(_workers().submit(np.copyto, target[at : at + step], source[at : at + step]))
        except RuntimeError:  # the interpreter is exiting
            np.copyto(target[at : at + step], source[at : at + step])
    np.copyto(target[:step], source[:step])
    for job in jobs:
        job.result()


def as_bytes(host: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    return np.asarray(host).reshape(-1, order="A").view(np.uint8)


def _measures_faster(ring: Ring) -> bool:
    size, queue = 4 * MIN_BYTES, ring.idle_queue
    pageable, pinned = np.ones(size, np.uint8), pinned_array(queue, (size,), np.dtype(np.uint8))
    buffer = calls.Buffer(ring.context, cl.mem_flags.READ_WRITE, size)

    def round_trip(host: Any, copy: Callable[[Any, Any], None]) -> float:
        started = time.perf_counter()
        copy(pinned, pageable)
        calls.write_buffer(queue, buffer, host)
        calls.read_buffer(queue, buffer, host)
        copy(pageable, pinned)
        return time.perf_counter() - started

    plain = min(round_trip(pageable, lambda *_: None) for _ in range(3))
    return min(round_trip(pinned, copy_bytes) for _ in range(3)) < 0.9 * plain


class Block:
    def __init__(self, array: np.ndarray[Any, Any]) -> None:
        self.array = array
        self.is_lent = False
        self.last_command = 0


class Staging:
    """One queue's pool of pinned blocks."""

    def __init__(self, ring: Ring) -> None:
        self._ring = ring
        self._blocks: list[Block] = []
        # With profiling on, a copy's event must cover the whole copy.
        self.is_possible = not (devices.has_unified_memory(ring.device) or ring.always_timed)

    def suits(self, host: Any) -> bool:
        if not (self.is_possible and isinstance(host, np.ndarray) and MIN_BYTES <= host.nbytes <= MAX_BYTES):
            return False
        if not (host.flags.forc and is_pageable(host)) or host.dtype.hasobject or LOCK._is_owned():
            return False
        name = devices.identity(self._ring.device)
        if name not in _is_faster:
            try:
                _is_faster[name] = _measures_faster(self._ring)
            except cl.Error:  # no memory to spare
                _is_faster[name] = False
        return _is_faster[name]

    @contextlib.contextmanager
    def borrow(self, scheduler: Scheduler, size: int) -> Iterator[np.ndarray[Any, Any] | None]:
        """`size` pinned bytes, free again once the commands submitted meanwhile retire. None if all are busy."""
        with LOCK:
            scheduler.poll()
            retired = scheduler.planner.retired
            idle = [block for block in self._blocks if not block.is_lent and block.last_command <= retired]
            fitting = [block for block in idle if len(block.array) >= size]
            block = min(fitting, key=lambda block: len(block.array), default=None) or self._grow(size, idle)
            if block is not None:
                block.is_lent = True
        if block is None:
            yield None
            return
        try:
            yield block.array[:size]
        finally:
            block.last_command, block.is_lent = scheduler.planner.newest, False

    def _grow(self, size: int, idle: list[Block]) -> Block | None:
        size = 1 << (size - 1).bit_length()
        while sum(len(block.array) for block in self._blocks) + size > POOL_BYTES:
            if not idle:
                return None
            self._blocks.remove(idle.pop())
        try:
            self._blocks.append(Block(pinned_array(self._ring.idle_queue, (size,), np.dtype(np.uint8))))
        except cl.Error:
            return None
        return self._blocks[-1]
