"""Copies, fills, maps and markers: one stand-in for all of them, driven by the table of entry points."""

from clsched._engine.engine cimport Engine, shared
from clsched._engine.event cimport Ticket, ticket_of
from clsched._engine.lazy cimport make_good, share
from clsched._engine.transfer cimport transfer
from clsched._memory.memory cimport HOST, Memory, describe, describe_host, is_memory

import pyopencl as cl

from clsched._driver import calls
from clsched._driver.entry_points import ENTRY_POINTS
from clsched._engine.event import export
from clsched._engine.gates import await_events
from clsched._engine.watcher import Wait
from clsched._intercept import maps
from clsched._intercept.events import DropGuard
from clsched._memory import staging

cdef object NannyEvent = cl.NannyEvent, COPY = Wait.COPY


cdef class _StandIn:
    cdef object entry
    cdef list parameters, sources
    cdef bint can_block, can_stage, takes_waits, is_map

    def __init__(self, entry):
        self.entry, self.parameters = entry, entry.parameters
        self.can_block, self.takes_waits = entry.can_block, entry.takes_waits
        self.can_stage = entry.original in (calls.read_buffer, calls.write_buffer)
        self.is_map = entry.name == "map"
        self.sources = [(name, role == "R") for name, role in entry.roles if role in "rR"]

    def __call__(self, *args, **kwargs):
        cdef dict named = {self.parameters[at]: args[at] for at in range(min(len(args), len(self.parameters)))}
        named.update(kwargs)
        if len(named) != len(args) + len(kwargs):
            return self.entry.original(*args, **kwargs)  # for its complaint
        cdef Engine engine = getattr(named.get("queue"), "_clsched", None)
        if engine is None:
            make_good()  # rule: a plain queue's copy makes waits good
            shared.note_use(None)
            for name, _ in self.entry.roles:
                if is_memory(named.get(name)):
                    describe(named[name])  # it may be a sub-buffer that we have not seen
            if self.is_map and is_memory(named.get(self.entry.roles[0][0])):  # for good, as we do not follow its end
                share(describe(named[self.entry.roles[0][0]]))
            if named.get("wait_for") is None:
                return self.entry.original(*args, **kwargs)
            return self.entry.original(**named | {"wait_for": export(named["wait_for"])})
        del named["queue"]
        wait_for = named.pop("wait_for", None) if self.takes_waits else None
        wait_for = None if wait_for is None else list(wait_for)
        cdef bint is_blocking = self.can_block and named.get("is_blocking", True)
        event = None
        if self.can_stage and getattr(named.get("hostbuf"), "nbytes", 0) >= staging.MIN_BYTES:
            event = self._stage(engine, named, wait_for, is_blocking)
        return self._submit(engine, named, wait_for, is_blocking) if event is None else event

    cdef object _submit(self, Engine engine, dict named, list wait_for, bint is_blocking):
        """A blocking call blocks for its own lane, and a wait for the others follows."""
        if is_blocking:
            self._await_sources(engine, named, wait_for)
            if engine.loans:  # native code may have left `home` waiting for another thread, which needs the turn
                named["is_blocking"] = False
        result = transfer(engine, self.entry, named, wait_for)
        event = result[1] if type(result) is tuple else result
        if is_blocking:
            engine.wait(ticket_of(event).record.command.step.number, COPY)
        elif type(event) is NannyEvent:
            event._clsched_guard = DropGuard(ticket_of(event))
        if type(result) is tuple:
            mapped = describe(named[self.entry.roles[0][0]])
            return (maps.adopt(engine, result[0], mapped, is_pending=not is_blocking), *result[1:])
        return result if self.entry.gives_event else None

    cdef int _await_sources(self, Engine engine, dict named, list wait_for) except -1:
        """Wait for what could change a blocking copy's host memory, or hold it up for good.

        NVIDIA reads a small pageable source at once, and other threads cannot submit while the driver blocks.
        """
        cdef list sources = []
        for name, is_array in self.sources:
            value = named.get(name)
            if is_array:
                sources.append(describe_host(value))
            elif is_memory(value) and describe(value).span.key == HOST:
                sources.append(describe(value))
        if engine.flight.gated or not _is_settled(engine, sources, wait_for):
            engine.settle(engine.flight.newest)
            await_events(export([event for event in wait_for or () if isinstance(event, cl.Event)]))
        return 0

    cdef object _stage(self, Engine engine, dict named, list wait_for, bint is_blocking):
        """Copy through pinned memory. None where the array cannot be read now, or be written before we return."""
        host, is_upload = named["hostbuf"], self.entry.name == "upload"
        if engine.flight.watchers or engine.loans or not engine.staging.suits(host):
            return None
        if is_upload and not _is_settled(engine, [describe_host(host)], wait_for):
            return None
        if not is_upload and not (is_blocking and host.flags.writeable):
            return None
        engine.flight.poll()
        block = engine.staging.borrow(host.nbytes, engine.flight.retired)
        if block is None:
            return None
        try:
            pinned = block.array[:host.nbytes]
            if is_upload:
                staging.copy_bytes(pinned, staging.as_bytes(host))
            event = self._submit(engine, named | {"hostbuf": pinned}, wait_for, is_blocking)
            if not is_upload:
                staging.copy_bytes(staging.as_bytes(host), pinned)
        finally:
            block.last_command = engine.flight.newest
        event.get_ward = _giving(host)
        return event


def _giving(value):
    return lambda: value


cdef bint _is_settled(Engine engine, list sources, list wait_for) except -1:
    """Whether no foreign event is pending, and no earlier command can still change these host memories."""
    cdef Ticket ticket
    cdef Memory memory
    cdef object writer
    for event in wait_for or ():
        ticket = ticket_of(event)
        if ticket is None:
            if not (isinstance(event, cl.Event) and calls.status(event) == 0):
                return False
        elif ticket.engine is not engine and ticket.engine.flight.retired < ticket.record.number:
            return False
    if not sources:
        return True
    writer = engine.newest_fence
    for memory in sources:
        writer = max(writer, engine.flight.hazards.newest_writer(memory.region))
    if writer > engine.flight.retired:
        engine.flight.poll()
    return writer <= engine.flight.retired and not engine.loans


def patch():
    for entry in ENTRY_POINTS.values():
        if entry.original is not None:
            entry.original.redirect(_StandIn(entry))
