"""Copies, fills, maps and markers: one wrapper, driven by the table of entry points."""

from __future__ import annotations

from typing import Any

import pyopencl as cl

from clsched._driver import calls
from clsched._engine.engine import Engine
from clsched._engine.entry_points import ENTRY_POINTS, EntryPoint
from clsched._engine.event import export, ticket_of
from clsched._engine.gates import poll_until_ended
from clsched._engine.transfer import transfer
from clsched._intercept import maps
from clsched._intercept.events import DropGuard
from clsched._memory import staging
from clsched._memory.marks import is_memory
from clsched._memory.memory import HOST, Memory, host_memory, memory_of


class _Wrapper:
    def __init__(self, entry: EntryPoint) -> None:
        self.entry = entry
        self.can_stage = entry.original in (calls.read_buffer, calls.write_buffer)
        self.sources = [(name, role == "R") for name, role in entry.roles if role in "rR"]

    def enqueue(self, *args: Any, **kwargs: Any) -> Any:
        entry = self.entry
        named = dict(zip(entry.parameters, args, strict=False), **kwargs)
        if len(named) != len(args) + len(kwargs):
            return entry.original(*args, **kwargs)  # for its complaint
        engine = getattr(named.get("queue"), "_clsched", None)
        if engine is None:
            if "wait_for" in named:
                named["wait_for"] = export(named["wait_for"])
            return entry.original(**named)
        del named["queue"]
        wait_for = named.pop("wait_for", None) if entry.takes_waits else None
        wait_for = None if wait_for is None else list(wait_for)
        is_blocking = entry.can_block and bool(named.get("is_blocking", True))
        is_staged = self.can_stage and engine.staging.suits(named.get("hostbuf"))
        event = self._stage(engine, named, wait_for, is_blocking) if is_staged else None
        return event or self._submit(engine, named, wait_for, is_blocking)

    def _submit(self, engine: Engine, named: dict[str, Any], wait_for: Any, is_blocking: bool) -> Any:
        """The driver never blocks for us: a blocking call is a non-blocking one and a wait."""
        if is_blocking:
            named["is_blocking"] = False
            self._await_sources(engine, named, wait_for)
        result = transfer(engine, self.entry, named, wait_for)
        event = result[1] if type(result) is tuple else result
        if is_blocking or type(event) is cl.NannyEvent:
            ticket = ticket_of(event)
            assert ticket is not None
            if is_blocking:
                engine.wait(ticket.record.number)
            else:
                vars(event)["_clsched_guard"] = DropGuard(ticket)
        if type(result) is tuple:
            mapped = memory_of(named[self.entry.roles[0][0]])
            return (maps.adopt(engine, result[0], mapped, is_pending=not is_blocking), *result[1:])
        return result if self.entry.gives_event else None

    def _await_sources(self, engine: Engine, named: dict[str, Any], wait_for: Any) -> None:
        """Wait for what could hold up or change a blocking copy, since NVIDIA runs a pageable one inside the call."""
        sources = []
        for name, is_array in self.sources:
            value = named.get(name)
            if is_array or (is_memory(value) and memory_of(value).region.key == HOST):
                sources.append(host_memory(value) if is_array else memory_of(value))
        if engine.flight.gates.entries or ((sources or wait_for) and not _is_settled(engine, sources, wait_for)):
            engine.settle(engine.flight.newest)
            events = export([event for event in wait_for or () if isinstance(event, cl.Event)])
            poll_until_ended(events)

    def _stage(self, engine: Engine, named: dict[str, Any], wait_for: Any, is_blocking: bool) -> Any:
        """Copy through pinned memory. None where the array cannot be read now, or be written before we return."""
        host, is_upload = named["hostbuf"], self.entry.name == "upload"
        if engine.flight.watchers or engine.loans:
            return None
        if not (_is_settled(engine, [host_memory(host)], wait_for) if is_upload else is_blocking):
            return None
        engine.flight.poll()
        block = engine.staging.borrow(host.nbytes, engine.flight.retired) if is_upload or host.flags.writeable else None
        if block is None:
            return None
        try:
            pinned = block.array[: host.nbytes]
            if is_upload:
                staging.copy_bytes(pinned, staging.as_bytes(host))
            event = self._submit(engine, named | {"hostbuf": pinned}, wait_for, is_blocking)
            if not is_upload:
                staging.copy_bytes(staging.as_bytes(host), pinned)
        finally:
            block.last_command = engine.flight.newest
        event.get_ward = lambda: host
        return event


def _is_settled(engine: Engine, sources: list[Memory], wait_for: Any) -> bool:
    """Whether no earlier command, here or behind a foreign event, can still change these host memories."""
    for event in wait_for or ():
        ticket = ticket_of(event)
        if ticket is None and not (isinstance(event, cl.Event) and calls.status(event) == 0):
            return False
        if ticket is not None and ticket.engine is not engine and ticket.engine.flight.retired < ticket.record.number:
            return False
    if not sources:
        return True
    flight = engine.flight
    writer = max(engine.newest_fence, *(flight.hazards.newest_writer(memory.region) for memory in sources))
    if writer > flight.retired:
        flight.poll()
    return writer <= flight.retired and not engine.loans


def patch() -> None:
    for entry in ENTRY_POINTS.values():
        if entry.original is not None:
            entry.original.redirect(_Wrapper(entry).enqueue)
