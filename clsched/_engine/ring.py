"""The driver queues behind one of ours."""

from __future__ import annotations

import functools
from typing import Any

import pyopencl as cl

from clsched._driver import calls, devices, ranges
from clsched._errors import BadValue
from clsched._kernels.inference import cache

_PROPERTIES = cl.command_queue_properties
_PROPERTIES_KEY = 0x1093  # CL_QUEUE_PROPERTIES
_ON_DEVICE = 1 << 2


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
    """Each lane has a plain and a timed driver queue. `home` is a third for lane 0, which is lent to native code."""

    def __init__(self, context: cl.Context, device: cl.Device | None, properties: Any, lanes: int | None) -> None:
        if is_on_device(properties):
            raise BadValue("an ON_DEVICE queue takes no commands from the host; make it with pyopencl.CommandQueue")
        self.properties, self._more_properties = split_properties(properties)
        self.context = context
        self.home = self._open(device, timed=False)
        self.device: cl.Device = self.home.device
        self.size = lanes or devices.default_lanes(self.device)
        self.always_timed = bool(self.properties & _PROPERTIES.PROFILING_ENABLE)
        # NVIDIA deals its connections out in turn, so each set is opened in one go.
        self.plain = [self._open(self.device, timed=False) for _ in range(self.size)]
        self.timed = self.plain if self.always_timed else [self._open(self.device, timed=True) for _ in self.plain]
        self.needs_flushes = not devices.starts_without_flush(self.device)
        self._callback_queue: tuple[int, Any] = (0, None)

    def _open(self, device: cl.Device | None, timed: bool) -> cl.CommandQueue:
        bits = self.properties & ~_PROPERTIES.OUT_OF_ORDER_EXEC_MODE_ENABLE
        bits |= _PROPERTIES.PROFILING_ENABLE if timed else 0
        properties = (_PROPERTIES_KEY, bits, *self._more_properties) if self._more_properties else bits
        return calls.plain_queue(self.context, device, properties)

    def info(self, param: int) -> Any:
        """What the driver says of `home`, with the properties that the user asked for."""
        if param == cl.command_queue_info.PROPERTIES:
            return self.properties
        value = calls.queue_info(self.home, param)
        if param == getattr(cl.command_queue_info, "PROPERTIES_ARRAY", None):
            value = list(value)
            for at in range(0, len(value) - 1, 2):
                if value[at] == _PROPERTIES_KEY:
                    value[at + 1] = self.properties
        return value

    @functools.cached_property
    def idle_queue(self) -> cl.CommandQueue:
        """For our own housekeeping. Nothing on it ever waits for the ring."""
        return calls.plain_queue(self.context, self.device)

    @functools.cached_property
    def shares_buffers_by_range(self) -> bool:
        """On a driver that our tests run on, and once a trial has shown it for this device and version."""
        if not devices.is_tested(self.device):
            return False
        key = cache.key(ranges.SOURCE, devices.model(self.device))
        if (is_safe := cache.ACCESS.load(key)) is None:
            try:
                is_safe = ranges.writes_survive(self.context, self.device)
            except cl.Error:
                return False
            cache.ACCESS.store(key, is_safe)
        return is_safe

    def one_event(self, number: int, events: list[cl.Event]) -> cl.Event:
        """A marker behind the events that stand for a command, on a queue where no later one's marker precedes it."""
        newest, queue = self._callback_queue
        self._callback_queue = (0, None)  # another thread opens its own meanwhile
        if queue is None or newest > number:
            queue = calls.plain_queue(self.context, self.device)
        marker = calls.marker(queue, events)
        calls.flush(queue)
        self._callback_queue = (number, queue)
        return marker
