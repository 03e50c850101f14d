"""Copies, fills, maps and markers: one wrapper, driven by the table of entry points."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import pyopencl as cl

from clsched._core.access import Access, Region
from clsched._driver import calls
from clsched._intercept import maps
from clsched._intercept.entry_points import ENTRY_POINTS, EntryPoint
from clsched._intercept.events import guard, wait
from clsched._runtime import staging
from clsched._runtime.arguments import Use
from clsched._runtime.command import Command
from clsched._runtime.details import Transfer
from clsched._runtime.dispatcher import LOCK, export
from clsched._runtime.flight import LIVE, wait_for_all
from clsched._runtime.memory import HOST, Memory, describe, host_region, is_memory
from clsched._runtime.scheduler import Scheduler

_LINEAR_COPIES = ("_enqueue_read_buffer", "_enqueue_write_buffer")


class _Wrapper:
    def __init__(self, name: str, entry: EntryPoint) -> None:
        self.original = getattr(calls.native, name)
        self.entry = entry
        self.parameters = entry.parameters
        self.roles = entry.roles
        self.queue_at = self.parameters.index("queue")
        self.is_linear_copy = name in _LINEAR_COPIES

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        queue: Any = args[self.queue_at] if len(args) > self.queue_at else kwargs.get("queue")
        scheduler = getattr(queue, "_clsched", None)
        if scheduler is None and not LIVE:
            return self.original(*args, **kwargs)
        if scheduler is not None and scheduler.direct and self.is_linear_copy and len(args) == 3 and not LIVE:
            is_small = getattr(args[2], "nbytes", 0) < staging.MIN_BYTES
            is_blocking = kwargs.get("is_blocking", True)
            if is_small and (event := scheduler.call_directly(is_blocking, self.original, args[1:], kwargs)):
                return event
        named = dict(zip(self.parameters, args, strict=False), **kwargs)
        if len(named) != len(args) + len(kwargs):
            raise TypeError(f"{self.original.__name__}() got too many arguments, or one of them twice")
        if scheduler is None:
            if named.get("wait_for"):
                named["wait_for"] = export(named["wait_for"])
            return self.original(**named)

        del named["queue"]
        wait_for = named.pop("wait_for", None)
        is_blocking = "is_blocking" in self.parameters and bool(named.get("is_blocking", True))
        if self.is_linear_copy and queue._staging.suits(named.get("hostbuf")):
            wait_for = list(wait_for or ())
            if (event := self._staged(queue, named, wait_for, is_blocking)) is not None:
                return event
        return self._enqueue(queue, named, wait_for, is_blocking)

    def _enqueue(self, queue: Any, named: dict[str, Any], wait_for: Any, is_blocking: bool) -> Any:
        scheduler: Scheduler = queue._clsched
        entry, original = self.entry, self.original
        command = self._command(named, detailed=bool(scheduler.watchers))
        result: Any = None

        def call(lane: cl.CommandQueue, events: Any) -> cl.Event:
            nonlocal result
            waits = {"wait_for": events} if "wait_for" in self.parameters else {}
            if events and not waits:
                calls.marker(lane, events)
            result = original(queue=lane, **named, **waits)
            return result[1] if isinstance(result, tuple) else result or calls.marker(lane, None)

        event = None
        if is_blocking and scheduler.direct:  # the driver's own blocking call is the cheapest
            scheduler.has_svm |= command.uses_svm
            wait_for = wait_for and export(wait_for)
            event = scheduler.call_directly(True, call, [wait_for], {})
        if event is None:
            if is_blocking:
                named["is_blocking"] = False
                if sources := [region for region in command.reads if region.key == HOST]:
                    wait_for = list(wait_for or ())
                    _await_writers(scheduler, sources, wait_for)
            command.call = call
            event = scheduler.submit(command, wait_for)
            if is_blocking:
                wait(event)
            elif isinstance(event, cl.NannyEvent):
                guard(event)
        if entry.name == "map" and isinstance(result, tuple):
            return (maps.adopt(queue, result[0], command, None if is_blocking else event), *result[1:])
        return result

    def _command(self, named: dict[str, Any], detailed: bool) -> Command:
        command = Command(self.entry.name, [], [], self.entry.fence)
        command.uses, command.to_hold = uses, to_hold = [], []
        host = None
        for parameter, role in self.roles.items():
            value = named.get(parameter)
            if role in "RW":
                host = value
                memories = [Memory(host_region(value), 0, 0, 0, "host")]
            else:
                values = [value]
                if parameter in ("mem_objects", "svms"):
                    values = named[parameter] = list(value or ())
                values = list(filter(is_memory, values))  # pyopencl refuses the rest
                memories = list(map(describe, values))
                to_hold += [value for value, memory in zip(values, memories, strict=True) if memory.holds]
            for memory in memories:
                (command.reads if role in "rR" else command.writes).append(memory)
                command.uses_svm |= memory.kind == "svm"
                if detailed:
                    access = Access.READ if role in "rR" else Access.WRITE
                    label = "the host array" if role in "RW" else "the source" if role == "r" else "the target"
                    uses.append(Use(label, memory, memory, access, "command"))
        if detailed:
            is_pageable = host is not None and staging.is_pageable(host)
            size = _size(named, host, uses)
            command.detail = Transfer(self.original, dict(named), size, is_pageable, self.entry.can_repeat)
        return command

    def _staged(self, queue: Any, named: dict[str, Any], wait_for: list[Any], is_blocking: bool) -> Any:
        """None where the host array cannot be read now, or would have to be written behind the host's back."""
        scheduler, host = queue._clsched, named["hostbuf"]
        is_upload = self.entry.name == "upload"
        with LOCK:
            if scheduler.watchers or not scheduler.schedule_now():
                return None
            if is_upload and not _is_settled(scheduler, [host_region(host)], wait_for):
                return None
        if not is_upload and not (is_blocking and host.flags.writeable):
            return None
        with queue._staging.borrow(scheduler, host.nbytes) as pinned:
            if pinned is None:
                return None
            if is_upload:
                staging.copy_bytes(pinned, staging.as_bytes(host))
            event = self._enqueue(queue, named | {"hostbuf": pinned}, wait_for, is_blocking)
            if not is_upload:
                staging.copy_bytes(staging.as_bytes(host), pinned)
        if not is_blocking:
            event.get_ward = lambda: host
        return event


def _is_settled(scheduler: Scheduler, sources: list[Region], wait_for: list[Any]) -> bool:
    """Whether no earlier command, here or behind a foreign event, can still change the host memory."""

    def is_ours_or_done(event: cl.Event) -> bool:
        command = LIVE.get(event.int_ptr)
        return command.scheduler is scheduler if command is not None else calls.status(event) == 0

    with LOCK:
        scheduler.tidy()
        scheduler.flush()
        scheduler.poll()
        planner = scheduler.planner
        is_written = max([planner.fence, *planner.hazards.parents(sources, ())]) > planner.retired
        return not is_written and all(isinstance(event, cl.Event) and is_ours_or_done(event) for event in wait_for)


def _await_writers(scheduler: Scheduler, sources: list[Region], wait_for: list[Any]) -> None:
    """We make blocking copies non-blocking, and NVIDIA reads a small pageable source inside such a call."""
    if LOCK._is_owned():
        scheduler.finish()
    elif _is_settled(scheduler, sources, wait_for):
        return
    scheduler.settle(scheduler.planner.newest)
    events = export(event for event in wait_for if isinstance(event, cl.Event))
    wait_for_all(events, [event for event in events if isinstance(event, cl.UserEvent)])


def _size(named: dict[str, Any], host: Any, uses: list[Use]) -> int:
    """The bytes that a command moves, as far as its arguments say. Only reports use this."""
    try:
        if "region" in named:
            images = [value for value in named.values() if isinstance(value, cl.Image)]
            return int(math.prod(named["region"]) * (images[0].element_size if images else 1))
        for name in ("byte_count", "size"):
            if named.get(name) not in (None, -1):
                return int(named[name])
        if host is not None:
            return memoryview(host).nbytes
    except (TypeError, ValueError):  # pyopencl is about to refuse it
        return 0
    return min((use.memory.size for use in uses), default=0)


def _present() -> dict[str, EntryPoint]:
    """Some exist only in builds with OpenGL, or with newer headers."""
    return {name: entry for name, entry in ENTRY_POINTS.items() if hasattr(calls.native, name)}


def expectations() -> None:
    for name, entry in _present().items():
        calls.expect_parameters(name, entry.parameters)


def patch() -> list[tuple[Any, Callable[..., Any]]]:
    return [(getattr(calls.native, name), _Wrapper(name, entry)) for name, entry in _present().items()]
