"""However the host learns that one of our events is complete, all before it is complete too."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import pyopencl as cl

from clsched._driver import calls
from clsched._engine import lazy, loans, process, reports
from clsched._engine.engine import Engine, wait
from clsched._engine.event import Ticket, from_handle, handle_of, real_event, ticket_of
from clsched._engine.gates import is_pending
from clsched._engine.watcher import Wait

_COMPLETE, _RUNNING = cl.command_execution_status.COMPLETE, cl.command_execution_status.RUNNING
_QUEUE = cl.event_info.COMMAND_QUEUE

_equals = calls.original("Event.__eq__")
_hash = calls.original("Event.__hash__")


def wait_for_events(events: Iterable[cl.Event]) -> None:
    newest: dict[Engine, int] = {}
    others, records = [], []
    for event in events:
        if (ticket := ticket_of(event)) is None:
            others.append(event)
        else:
            newest[ticket.engine] = max(ticket.record.number, newest.get(ticket.engine, 0))
            records.append(ticket.record)
    for engine, upto in newest.items():
        engine.wait_or_skip(upto)
    for record in records:
        if record.error:
            raise reports.left_out(record)
    if others or not newest:
        calls.wait_for_events(others)


def get_info(event: cl.Event, param: int) -> Any:
    ticket = ticket_of(event)
    if ticket is not None and param == _QUEUE:
        return _queue_of(ticket.engine)
    value = calls.event_info(real_event(event), param)
    if param == _QUEUE:
        return users_queue(value)
    if param == cl.event_info.COMMAND_TYPE and ticket is not None and ticket.record.is_merged:
        return ticket.record.command_type
    if param == calls.STATUS and ticket is not None and ticket.record.error:
        return ticket.record.error
    if param == calls.STATUS and ticket is not None:
        engine, number = ticket.engine, ticket.record.number
        earlier = engine.export(number)  # also flushes, so that a polling loop ends
        if earlier and value == _COMPLETE:  # rule: a poll covers all before
            if any(map(is_pending, earlier)):
                return _RUNNING
            engine.wait(number)
    return value


def get_profiling_info(event: cl.Event, param: int) -> int:
    """A launch that we timed for our own sake has no more to tell than its neighbours."""
    ticket, real = ticket_of(event), real_event(event)
    if ticket and not ticket.engine.ring.always_timed and (ticket.record.is_sampled or ticket.record.is_merged):
        code = cl.status_code.PROFILING_INFO_NOT_AVAILABLE
        raise cl.RuntimeError(calls.error_record("clGetEventProfilingInfo", code, ""))
    return calls.event_time(real, param)


def users_queue(queue: cl.CommandQueue | None) -> Any:
    """Our queue in place of its `home`. Any other is left as it is."""
    for engine in process.engines():
        if queue is not None and queue == engine.ring.home:
            return _queue_of(engine)
    return queue


def _queue_of(engine: Engine) -> Any:
    queue = engine.queue and engine.queue()
    if queue is None:  # the user dropped it, and gets a real one in its place
        return loans.lend_for_good(engine)
    return queue


def set_callback(event: cl.Event, command_exec_callback_type: int, callback: Callable[[int], None]) -> None:
    ticket, target = ticket_of(event), real_event(event)
    if ticket is not None and command_exec_callback_type == _COMPLETE:
        events = ticket.engine.export(ticket.record.number)  # even on one lane, a member may have overtaken some
        if events not in ([], [target]):  # rule: a callback covers all before
            target = ticket.engine.ring.one_event(ticket.record.number, events)
    calls.set_callback(target, command_exec_callback_type, callback)


def set_status(event: cl.UserEvent, status: int) -> None:
    """That may start commands on another queue, which count on the waits so far."""
    lazy.make_good()  # rule: a user event makes waits good
    calls.set_status(event, status)


def _equal(event: cl.Event, other: object) -> Any:
    ours, theirs = ticket_of(event), ticket_of(other)
    if not isinstance(other, cl.Event):
        return NotImplemented
    if ours is None and theirs is None:
        return _equals(event, other)
    return ours is not None and theirs is not None and ours.record is theirs.record


def _digest(event: cl.Event) -> int:
    return _hash(event) if (ticket := ticket_of(event)) is None else hash(ticket.record)


class DropGuard:
    """Lives on a copy's NannyEvent, and dies just before its destructor waits for that copy alone."""

    def __init__(self, ticket: Ticket) -> None:
        self._engine, self._number = ticket.engine, ticket.record.number

    def __del__(self) -> None:
        self._engine.wait_quietly(self._number, Wait.DROP)  # rule: a dropped event waits


def patch() -> None:
    calls.event_wait.redirect(wait)
    calls.wait_for_events.redirect(wait_for_events)
    calls.event_info.redirect(get_info)
    calls.set_callback.redirect(set_callback)
    calls.set_status.redirect(set_status)
    calls.event_from_handle.redirect(from_handle)
    calls.event_time.redirect(get_profiling_info)
    calls.event_handle.redirect(handle_of)
    _hash.redirect(_digest)
    _equals.redirect(_equal)
