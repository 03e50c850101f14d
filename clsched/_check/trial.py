"""Copies memory before and after a kernel, to see whether it wrote what it was said not to."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyopencl as cl

from clsched._core.access import Access
from clsched._driver import calls
from clsched._engine.details import MemoryUse
from clsched._engine.record import Record
from clsched._memory.marks import first_byte
from clsched._memory.memory import Kind, Memory

_ORIGINS = {
    "mark": "a mark at the call",
    "declare": "clsched.declare",
    "source": "the source analysis",
}
_RETAINED = (Kind.BUFFER, Kind.IMAGE)


class Trial:
    """One launch. The copies stay on the device until `findings`, so nothing here blocks."""

    def __init__(self, record: Record, line: str, lane: cl.CommandQueue) -> None:
        self._kernel, self._line, uses = record.name, line, record.memory_uses
        self._writes = [use for use in uses if use.access is not Access.READ]
        claims = (use for use in uses if use.access is Access.READ or use.region != use.memory.region)
        self._claims = [use for use in claims if use.memory.size and use.memory.kind != Kind.PIPE]
        # NVIDIA's driver blocks when a buffer in use is released, and a gated launch would never end.
        self._in_use = [calls.memory_from_handle(u.memory.handle) for u in uses if u.memory.kind in _RETAINED]
        self._before = [_copy(lane, use.memory) for use in self._claims]

    def excuse(self, other: Record) -> None:
        """A command on another queue may run between our two copies, and what it writes is not the kernel's doing."""
        self._writes += [use for use in other.memory_uses if use.access is not Access.READ]

    def finish(self, lane: cl.CommandQueue) -> None:
        self._after = [_copy(lane, use.memory) for use in self._claims]
        self.copied: cl.Event = calls.marker(lane, None)

    def findings(self, queue: cl.CommandQueue) -> Iterator[tuple[tuple[str, str, str], str]]:
        try:
            calls.event_wait(self.copied)
        except cl.Error:  # the program hears of that by itself
            return
        for use, before, after in zip(self._claims, self._before, self._after, strict=True):
            changed = _read(queue, before) != _read(queue, after)
            base = first_byte(use.memory)
            for write in self._writes:  # its own range, or the same storage passed again
                if write.region.key == use.memory.region.key:
                    first, last = (
                        min(max(at - base, 0), len(changed)) for at in (write.region.start, write.region.end)
                    )
                    changed[first:last] = False
            if changed.any():
                yield (
                    (self._kernel, use.label, self._line),
                    self._describe(use, base, np.flatnonzero(changed)),
                )

    def _describe(self, use: MemoryUse, base: int, offsets: Any) -> str:
        claim = "only read"
        if use.access is not Access.READ:
            claim = f"written only in bytes {use.region.start - base} to {use.region.end - base}"
        return (
            f"{self._line}: kernel {self._kernel}, {use.label}, is {claim} according to {_ORIGINS[use.origin]}, "
            f"but {len(offsets)} {'' if use.access is Access.READ else 'other '}bytes changed, "
            f"the first at offset {offsets[0]}"
        )


def _copy(lane: cl.CommandQueue, memory: Memory) -> Any:
    """Through a buffer, since the host may have no access to the original."""
    if memory.kind == Kind.SVM:
        array = np.empty(memory.size, np.uint8)
        source = (ctypes.c_ubyte * memory.size).from_address(memory.handle)
        calls.svm_memcpy(lane, False, calls.SVM(array), calls.SVM(source))
        _in_use.append((calls.marker(lane, None), array))
        return array
    original = calls.memory_from_handle(memory.handle)
    if memory.kind == Kind.IMAGE:
        region = [extent for extent in (original.width, original.height, original.depth, original.array_size) if extent]
        copy = calls.Buffer(lane.context, 0, math.prod(region) * original.element_size)
        calls.image_to_buffer(lane, original, copy, (0,) * len(region), region, 0)
    else:
        copy = calls.Buffer(lane.context, 0, memory.size)
        calls.copy_buffer(lane, original, copy, memory.size)
    return copy


_in_use: list[tuple[cl.Event, Any]] = []  # arrays that the driver still writes, should their Trial be dropped


def _read(queue: cl.CommandQueue, copy: Any) -> Any:
    if isinstance(copy, np.ndarray):
        _in_use[:] = [entry for entry in _in_use if calls.status(entry[0]) > 0]
        return copy
    array = np.empty(copy.size, np.uint8)
    calls.read_buffer(queue, copy, array)
    return array
