"""Large pageable copies, routed through pinned memory.

A driver copies a pageable array through its own small pinned buffer, on one thread. Several threads and one
transfer from pinned memory can be faster; whether they are is measured once for each device.
"""

from __future__ import annotations

import functools
import math
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyopencl as cl

from clsched._driver import calls, devices
from clsched._memory.pinned import is_pageable, pinned_array

MIN_BYTES = 4 << 20
MAX_BYTES = 64 << 20
POOL_BYTES = 256 << 20
_THREADS = min(8, os.cpu_count() or 1)
_BYTES_PER_THREAD = 2 << 20

_is_faster: dict[str, bool] = {}  # by device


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


def _measures_faster(queue: cl.CommandQueue) -> bool:
    size = 4 * MIN_BYTES
    pageable, pinned = np.ones(size, np.uint8), pinned_array(queue, (size,), np.dtype(np.uint8))
    buffer = calls.Buffer(queue.context, cl.mem_flags.READ_WRITE, size)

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
        self.last_command: float = 0  # infinite while it is lent; the borrower then sets it


class Staging:
    """One queue's pool of pinned blocks."""

    def __init__(self, context: cl.Context, device: cl.Device, is_allowed: bool) -> None:
        self._context, self._device = context, device
        self._blocks: list[Block] = []
        self._lock = threading.Lock()
        self.is_possible = is_allowed and not devices.has_unified_memory(device)

    @functools.cached_property
    def _queue(self) -> cl.CommandQueue:
        return calls.plain_queue(self._context, self._device)

    def suits(self, host: Any) -> bool:
        if not (self.is_possible and isinstance(host, np.ndarray) and MIN_BYTES <= host.nbytes <= MAX_BYTES):
            return False
        if not (host.flags.forc and is_pageable(host)) or host.dtype.hasobject:
            return False
        name = devices.identity(self._device)
        if name not in _is_faster:
            try:
                _is_faster[name] = _measures_faster(self._queue)
            except cl.Error:  # no memory to spare
                _is_faster[name] = False
        return _is_faster[name]

    def borrow(self, size: int, retired: int) -> Block | None:
        """A block that no command after `retired` uses. None if all are busy, or another caller is in here."""
        if not self._lock.acquire(blocking=False):
            return None
        try:
            idle = [block for block in self._blocks if block.last_command <= retired]
            fitting = [block for block in idle if len(block.array) >= size]
            block = min(fitting, key=lambda block: len(block.array), default=None) or self._grow(size, idle)
            if block is not None:
                block.last_command = math.inf
            return block
        finally:
            self._lock.release()

    def _grow(self, size: int, idle: list[Block]) -> Block | None:
        size = 1 << (size - 1).bit_length()
        while sum(len(block.array) for block in self._blocks) + size > POOL_BYTES:
            if not idle:
                return None
            self._blocks.remove(idle.pop())
        try:
            self._blocks.append(Block(pinned_array(self._queue, (size,), np.dtype(np.uint8))))
        except cl.Error:
            return None
        return self._blocks[-1]
