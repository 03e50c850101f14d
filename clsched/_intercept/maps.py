"""Unmaps, whether asked for or caused by dropping the mapped array."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyopencl as cl

from clsched._core.access import Access
from clsched._driver import calls
from clsched._runtime.arguments import Use
from clsched._runtime.command import Command
from clsched._runtime.dispatcher import export
from clsched._runtime.memory import Memory, host_region
from clsched._runtime.scheduler import Scheduler


class MemoryMap(cl.MemoryMap):
    """The base of an array mapped on our queue. It owns pyopencl's map, whose destructor would unmap unseen."""

    def __init__(self, queue: Any, array: np.ndarray[Any, Any], regions: list[Memory]) -> None:
        self._queue = queue
        self._map: Any = array.base
        self._regions = regions
        self._is_mapped = True
        self.__array_interface__ = array.__array_interface__ | {"descr": array.dtype}  # its own loses padding

    def release(self, queue: Any = None, wait_for: Any = None) -> cl.Event:
        event = _unmap(self._map, queue or self._queue, wait_for, _writing("unmap", self._regions))
        self._is_mapped = False
        return event

    def __del__(self) -> None:
        if self._is_mapped and not Scheduler.refusal:
            self.release()


def _writing(name: str, regions: list[Memory]) -> Command:
    command = Command(name, (), regions)
    command.uses = [Use("the mapped memory", memory, memory, Access.WRITE, "command") for memory in regions]
    return command


def adopt(queue: Any, array: np.ndarray[Any, Any], mapping: Command, pending: cl.Event | None) -> Any:
    """The same array over a map of ours. Copies may use it, so the map and the unmap write its addresses too."""
    regions = [*mapping.writes, Memory(host_region(array), 0, 0, 0, "host")]
    result = np.asarray(MemoryMap(queue, array, regions))
    if pending is not None:  # the addresses were not known until the driver answered
        arrival = _writing("map", regions)
        arrival.call = calls.marker
        queue._clsched.submit(arrival, None)
    return result


def _unmap(memory_map: Any, queue: Any, wait_for: Any, command: Command) -> cl.Event:
    scheduler = getattr(queue, "_clsched", None)
    if scheduler is None:
        return calls.unmap(memory_map, queue, wait_for and export(wait_for))
    command.call = lambda lane, events: calls.unmap(memory_map, lane, events)
    return scheduler.submit(command, wait_for)


def release(self: Any, queue: Any = None, wait_for: Any = None) -> cl.Event:
    return _unmap(self, queue, wait_for, Command("unmap", (), (), "the memory was mapped on another queue"))


def patch() -> None:
    cl.MemoryMap.release = release  # type: ignore[method-assign]
