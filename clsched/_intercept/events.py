"""However the host learns that one of our events is complete, all before it is complete too."""

from __future__ import annotations

import time
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import pyopencl as cl

from clsched._core.pace import LONG_WAIT
from clsched._driver import calls
from clsched._runtime.command import Command
from clsched._runtime.dispatcher import LOCK
from clsched._runtime.flight import LIVE
from clsched._runtime.ring import Ring
from clsched._runtime.scheduler import LAST_WAITED, Scheduler
from clsched._runtime.watcher import WATCHED

_RUNNING = cl.command_execution_status.RUNNING
_QUEUE = cl.event_info.COMMAND_QUEUE

_callback_queues: weakref.WeakKeyDictionary[Scheduler, tuple[int, cl.CommandQueue]] = weakref.WeakKeyDictionary()


def wait(self: cl.Event) -> None:
    command = LIVE.get(self.int_ptr) if LIVE else None
    if command is not None:
        command.scheduler.wait(command.id)
        if type(self) is not cl.Event:
            calls.event_wait(self)  # lets go of a copy's host array
    else:
        started = time.perf_counter()
        calls.event_wait(self)
        _waited_untracked(self, started)


def wait_for_events(events: Iterable[cl.Event]) -> None:
    started, events = time.perf_counter(), list(events)
    newest: dict[Scheduler, int] = {}
    for event in events:
        if (command := LIVE.get(getattr(event, "int_ptr", 0))) is not None:
            newest[command.scheduler] = max(command.id, newest.get(command.scheduler, 0))
    for scheduler, upto in newest.items():
        scheduler.wait(upto)
    calls.wait_for_events(events)
    if not newest:
        _waited_untracked(events[-1], started)


def _waited_untracked(event: cl.Event, started: float) -> None:
    """An event of direct mode, or one that has retired. Finding its queue is too dear for every short wait."""
    if WATCHED or time.perf_counter() - started > LONG_WAIT:
        ring = Ring.of(event)
        if ring is not None and (scheduler := ring.owner()) is not None:
            scheduler.waited(0, started)
    elif (scheduler := LAST_WAITED[0]()) is not None and scheduler.direct:
        scheduler.pace.at_short_wait = scheduler.counts.scheduled + scheduler.counts.passed_through


def get_info(self: cl.Event, param: int) -> Any:
    value = calls.event_info(self, param)
    if param == _QUEUE:
        return users_queue(value)
    if param == calls.STATUS and (command := LIVE.get(self.int_ptr)) is not None:
        scheduler = command.scheduler
        earlier = scheduler.export(command)  # also flushes, so that a polling loop ends
        if value == 0:
            if any(calls.status(event) > 0 for event in earlier):
                return _RUNNING
            scheduler.wait(command.id)
    return value


def users_queue(queue: cl.CommandQueue | None) -> Any:
    """Our queue in place of one of its lanes."""
    ring = Ring.around(queue)
    scheduler = None if ring is None else ring.owner()
    if ring is None or scheduler is None:
        return queue
    if (ours := scheduler.queue()) is not None:
        return ours
    scheduler.pin()  # the user dropped it, and has got it back through an event
    return ring.home


def set_callback(self: cl.Event, command_exec_callback_type: int, callback: Callable[[int], None]) -> None:
    command = LIVE.get(self.int_ptr)
    if command is not None and command_exec_callback_type == cl.command_execution_status.COMPLETE:
        self = _single_event(command)
    calls.set_callback(self, command_exec_callback_type, callback)


def _single_event(command: Command) -> cl.Event:
    """A marker behind everything up to the command, on a queue where no later command's marker precedes it."""
    scheduler = command.scheduler
    with LOCK:
        events = scheduler.export(command)
        if len(events) == 1:
            return events[0]
        newest, queue = _callback_queues.get(scheduler, (0, None))
        if queue is None or newest > command.id:
            queue = calls.Queue(scheduler.ring.context, scheduler.ring.device)
        _callback_queues[scheduler] = (command.id, queue)
        marker = calls.marker(queue, events)
        queue.flush()
        return marker


class _Guard:
    """Lives on a copy's NannyEvent, and dies just before its destructor waits for that copy alone."""

    def __init__(self, command: Command) -> None:
        self._scheduler, self._id = command.scheduler, command.id

    def __del__(self) -> None:
        scheduler, started = self._scheduler, time.perf_counter()
        scheduler.settle(self._id)
        if not LOCK._is_owned():
            for watcher in scheduler.watchers:
                watcher.host_waited(scheduler, self._id, started, True)


def guard(event: Any) -> None:
    if (command := LIVE.get(event.int_ptr)) is not None:
        event._clsched_guard = _Guard(command)


def patch() -> list[tuple[Any, Any]]:
    event: Any = cl.Event
    event.wait, event.get_info, event.set_callback = wait, get_info, set_callback
    event.command_execution_status = property(lambda self: get_info(self, calls.STATUS))
    event.command_queue = property(lambda self: get_info(self, _QUEUE))
    return [(calls.wait_for_events, wait_for_events)]
