"""The driver queues behind one of ours."""

from __future__ import annotations

import functools
import weakref
from typing import Any

import pyopencl as cl

from clsched._driver import calls
from clsched._errors import BadValue

_PROPERTIES = cl.command_queue_properties
_PROPERTIES_KEY = 0x1093  # CL_QUEUE_PROPERTIES
_ON_DEVICE = 1 << 2

_rings: weakref.WeakValueDictionary[int, Ring] = weakref.WeakValueDictionary()


def split_properties(properties: Any) -> tuple[int, tuple[int, ...]]:
    """pyopencl takes a bit field, or a flat list of keys and values. Gives the bits and the other pairs."""
    if properties is None or hasattr(properties, "__index__"):
        return int(properties or 0), ()
    flat = list(properties)
    pairs = dict(zip(flat[::2], flat[1::2], strict=False))
    return pairs.pop(_PROPERTIES_KEY, 0), tuple(item for pair in pairs.items() for item in pair)


def is_on_device(properties: Any) -> bool:
    return bool(split_properties(properties)[0] & _ON_DEVICE)


class Ring:
    owner: weakref.ref[Any]

    def __init__(self, context: cl.Context, device: cl.Device | None, properties: Any) -> None:
        if is_on_device(properties):
            raise BadValue("an ON_DEVICE queue takes no commands from the host; make it with pyopencl.CommandQueue")
        self.properties, self._more_properties = split_properties(properties)
        self.context = context
        self.home = self._make(device, False)
        self.device: cl.Device = self.home.device
        self.size = 0
        self.lanes: list[Any] = []  # None until first used
        self._sets: dict[bool, list[Any]] = {}  # the lanes, by whether they time their commands
        self._timed = self.always_timed = bool(self.properties & _PROPERTIES.PROFILING_ENABLE)
        self._barrier: cl.Event | None = None

    def resize(self, size: int) -> None:
        self.size = size
        self._sets = {timed: [None] * size for timed in (False, True)}
        self.lanes = self._sets[self._timed]

    def properties_array(self) -> list[int]:
        """What the driver says of `home`, with the bits that the user asked for."""
        array: list[int] = list(self.home.properties_array)
        for at in range(0, len(array) - 1, 2):
            if array[at] == _PROPERTIES_KEY:
                array[at + 1] = self.properties
        return array

    def _make(self, device: cl.Device | None, timed: bool) -> cl.CommandQueue:
        bits = self.properties & ~_PROPERTIES.OUT_OF_ORDER_EXEC_MODE_ENABLE
        bits |= _PROPERTIES.PROFILING_ENABLE if timed else 0
        properties = (_PROPERTIES_KEY, bits, *self._more_properties) if self._more_properties else bits
        queue = calls.Queue(self.context, device, properties)
        _rings[queue.int_ptr] = self
        return queue

    def open(self, lane: int) -> cl.CommandQueue:
        queue = self.lanes[lane] = self._make(self.device, self._timed)
        if self._barrier is not None:
            calls.marker(queue, [self._barrier])
        return queue

    def use_timers(self, timed: bool) -> None:
        """Swap the lanes. The caller puts a fence between the two sets."""
        self._timed = timed or self.always_timed
        self.lanes = self._sets[self._timed]

    def collapse(self) -> None:
        """From now on every lane is `home`."""
        self.lanes = [self.home] * self.size
        self._sets = dict.fromkeys(self._sets, self.lanes)

    def markers(self) -> list[cl.Event]:
        """An event at the end of every driver queue, whatever the planner knows."""
        events = []
        for queue in filter(None, [self.home, *self.lanes]):
            events.append(calls.marker(queue, None))
            queue.flush()
        return events

    def hold_back(self, event: cl.Event) -> None:
        """Make every lane wait for an event on `home`."""
        self.home.flush()
        self._barrier = event
        for queue in filter(None, self.lanes):
            calls.marker(queue, [event])

    @functools.cached_property
    def idle_queue(self) -> cl.CommandQueue:
        """For our own housekeeping. Nothing on it ever waits for the ring."""
        return calls.Queue(self.context, self.device)

    @staticmethod
    def around(queue: cl.CommandQueue | None) -> Ring | None:
        return None if queue is None else _rings.get(queue.int_ptr)

    @staticmethod
    def of(event: cl.Event) -> Ring | None:
        """The ring that an event was enqueued on."""
        return Ring.around(calls.event_info(event, cl.event_info.COMMAND_QUEUE))
