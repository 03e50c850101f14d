"""`pyopencl.array` without its hidden waits, and with less of the host time that limits overlap."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pyopencl as cl

from clsched._driver import calls
from clsched._runtime.command import Command
from clsched._runtime.flight import LIVE
from clsched._runtime.ring import Ring

_MAX_ARRAY_EVENTS = 12  # pyopencl waits beyond this many
_MAX_LAYOUTS = 4096


def _trimming(add_event: Callable[[Any, cl.Event], None]) -> Callable[[Any, cl.Event], None]:
    """`Array.add_event` waits for old writes every few new ones, which would drain the ring."""

    def wrapper(self: Any, evt: cl.Event) -> None:
        if len(self.events) < _MAX_ARRAY_EVENTS:
            return self.events.append(evt)
        if (newest := LIVE.get(getattr(evt, "int_ptr", 0))) is not None:
            self.events[:] = [event for event in self.events if not _is_covered(event, newest)]
        return add_event(self, evt)

    wrapper.__doc__ = add_event.__doc__
    return wrapper


def _is_covered(event: Any, newest: Command) -> bool:
    """Whether an array loses nothing by forgetting the event: hazards order it, and waits include it."""
    command = LIVE.get(event.int_ptr)
    if command is None:
        is_plain = type(event) is cl.Event
        return calls.status(event) == 0 or (is_plain and Ring.of(event) is newest.scheduler.ring)
    if command.scheduler is not newest.scheduler or command.id > newest.id:
        return False
    if isinstance(event, cl.NannyEvent):
        command.kept = event  # dropping it now would wait
    return True


def _memoised(make_flags: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Working out whether a new array is contiguous costs pyopencl as much as a launch. It shares flags itself."""
    known: dict[tuple[Any, ...], Any] = {}

    def wrapper(array: Any) -> Any:
        layout = (*array.shape, *array.strides, array.dtype.itemsize)
        flags = known.get(layout)
        if flags is None:
            if len(known) >= _MAX_LAYOUTS:
                known.clear()
            flags = known[layout] = make_flags(array)
        return flags

    return wrapper


def patch() -> None:
    import pyopencl.array

    module: Any = pyopencl.array
    module.Array.add_event = _trimming(module.Array.add_event)
    if hasattr(module, "_ArrayFlags"):
        module._ArrayFlags = _memoised(module._ArrayFlags)
