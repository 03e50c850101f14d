"""Unmaps, whether asked for or caused by dropping the mapped array."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import pyopencl as cl

from clsched._driver import calls
from clsched._engine import lazy
from clsched._engine.engine import SHARED, Engine
from clsched._engine.event import export
from clsched._engine.transfer import submit_call
from clsched._errors import Error
from clsched._memory.memory import Memory, host_memory


class MemoryMap(cl.MemoryMap):
    """The base of an array mapped on our queue. It owns pyopencl's map, whose destructor would unmap unseen."""

    _is_mapped = False

    def __init__(self, queue: Any, array: np.ndarray[Any, Any], written: list[Memory]) -> None:
        self._queue = queue
        self._map: Any = array.base
        self._written = written
        self.__array_interface__ = array.__array_interface__ | {"descr": array.dtype}  # its own loses padding
        self._is_mapped = True

    def __del__(self) -> None:
        if self._is_mapped and SHARED.refusal is None:
            try:
                self.release()
            except Error as refusal:  # of an earlier command. Nobody would hear it from here.
                self.release()
                self._queue._clsched.flight.refusal = refusal


def adopt(engine: Engine, array: np.ndarray[Any, Any], mapped: Memory, is_pending: bool) -> Any:
    """The same array over a map of ours. Copies may use it, so the map and the unmap write its addresses too."""
    written = [mapped, host_memory(array)]
    lazy.share(mapped)
    result = np.asarray(MemoryMap(engine.queue and engine.queue(), array, written))
    if is_pending:  # the addresses were not known until the driver answered
        submit_call(engine, "map", calls.marker, None, written)
    return result


def release(memory_map: Any, queue: Any = None, wait_for: Any = None) -> cl.Event:
    if not isinstance(memory_map, MemoryMap):
        return _unmap(memory_map, queue, wait_for, [], "the memory was mapped on another queue")
    # Cleared first: after Ctrl-C pyopencl's map unmaps itself if need be, but a second unmap would be fatal.
    was_mapped, memory_map._is_mapped = memory_map._is_mapped, False
    try:
        event = _unmap(memory_map._map, queue or memory_map._queue, wait_for, memory_map._written, None)
    except Exception:
        memory_map._is_mapped = was_mapped
        raise
    if was_mapped:
        lazy.unshare(memory_map._written[0])
    return event


def _unmap(memory_map: Any, queue: Any, wait_for: Any, written: list[Memory], fence: str | None) -> cl.Event:
    engine = getattr(queue, "_clsched", None)
    if engine is None:
        lazy.make_good()
        SHARED.note_use(None)
        return calls.unmap(memory_map, queue, export(wait_for))
    return submit_call(engine, "unmap", functools.partial(calls.unmap, memory_map), wait_for, written, fence)


def patch() -> None:
    calls.unmap.redirect(release)
