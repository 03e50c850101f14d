"""`pyopencl.array` without its hidden waits, and with less of the host time that limits overlap."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import pyopencl as cl

from clsched._driver import calls
from clsched._engine.event import Ticket, ticket_of

_MAX_ARRAY_EVENTS = 12  # pyopencl waits beyond this many


def _trimming(add_event: Callable[[Any, cl.Event], None]) -> Callable[[Any, cl.Event], None]:
    """Let `Array.add_event` forget old events. It would wait for them, which drains the ring."""

    def wrapper(self: Any, evt: cl.Event) -> None:
        if len(self.events) < _MAX_ARRAY_EVENTS:
            return self.events.append(evt)
        if (newest := ticket_of(evt)) is not None:
            self.events[:] = [event for event in self.events if not _is_covered(event, newest)]
        return add_event(self, evt)

    wrapper.__doc__ = add_event.__doc__
    return wrapper


def _is_covered(event: Any, newest: Ticket) -> bool:
    """Whether an array loses nothing by forgetting the event: hazards order it, and waits include it."""
    ticket = ticket_of(event)
    if ticket is None:
        return calls.status(event) == 0
    if ticket.engine is not newest.engine or ticket.record.number > newest.record.number:
        return False
    if type(event) is cl.NannyEvent:
        ticket.engine.flight.keep(ticket.record.number, event)  # dropping it now would wait
    return True


def _memoised(make_flags: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Remember whether a layout is contiguous. Working that out costs pyopencl as much as a launch."""

    @functools.lru_cache(maxsize=4096)
    def flags(shape: Any, strides: Any, dtype: Any) -> Any:
        return make_flags(SimpleNamespace(shape=shape, strides=strides, dtype=dtype))

    return lambda array: flags(array.shape, array.strides, array.dtype)


def patch() -> None:
    import pyopencl.array

    pyopencl.array.Array.add_event = _trimming(pyopencl.array.Array.add_event)  # type: ignore[method-assign, assignment]
    calls.wrap_array_flags(_memoised)
