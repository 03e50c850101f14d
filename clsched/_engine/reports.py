"""Words for the commands in flight, and errors for those that failed."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pyopencl as cl

from clsched._driver import calls
from clsched._engine.gates import Gates, is_pending
from clsched._errors import Error

if TYPE_CHECKING:
    from clsched._engine.flight import Flight
    from clsched._engine.record import Record

_STATES = {1: "running", 2: "submitted", 3: "queued"}
_UNDEFINED = "Commands after it may not have run, so what they write is undefined."


class CommandFailed(Error, cl.RuntimeError):
    """pyopencl's error for a failed command, with that command's name."""


class CommandInvalid(Error, cl.LogicError):
    """The same, where pyopencl would blame the program."""


class CommandOutOfMemory(Error, cl.MemoryError):
    """The same, where the device had no room."""


def _title(record: Record) -> str:
    return f"{record.name} (command {record.number}, lane {record.lane})"


def failure(records: list[Record], gates: Gates) -> CommandFailed | None:
    """The error for the first of these commands that failed on the device. One with no event cannot be asked."""
    for record in records:
        gate = min(map(calls.status, gates.of(record.number)), default=0)  # Intel's runtime shows only this one
        if (status := record.status) < 0 or (status := gate) < 0:
            cause = " because an event in its wait_for failed" if gate < 0 else ""
            unasked = [other.name for other in records if other.cover == record.number != other.number]
            others = f", or one before it on its lane ({', '.join(dict.fromkeys(unasked))})," if unasked else ""
            message = f"{_title(record)}{others} failed with status {status}{cause}. {_UNDEFINED}"
            code = cl.status_code.EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST
            return CommandFailed(calls.error_record("clWaitForEvents", code, message))
    return None


def refusal(record: Record, others: int) -> Error:
    """The error for a command that the driver refused after its call had returned. So many others did not run."""
    code = record.error
    kind: type[Error] = CommandInvalid if code <= cl.status_code.INVALID_VALUE else CommandFailed
    if code == cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE:
        kind = CommandOutOfMemory
    routine = "clEnqueueNDRangeKernel" if record.is_launch else f"clEnqueue{record.name.title()}Buffer"
    message = f"the driver refused {_title(record)}, so it did not run."
    message += f" Nor did {others:,} more, which depended on it or were refused too." * bool(others)
    return kind(calls.error_record(routine, code, message))


def left_out(record: Record) -> CommandFailed:
    """The error for a wait for one of those commands, once the program has been told of the first."""
    message = f"{_title(record)} did not run, as the driver refused it or a command that it depended on."
    return CommandFailed(calls.error_record("clWaitForEvents", record.error, message))


def pending(flight: Flight) -> str:
    """A line for each command that has not ended. It only reads, so it is safe while another thread waits."""
    submitted, records = flight.submitted, {record.number: record for record in flight.in_flight()}
    covers = {number: records.get(record.cover) for number, record in records.items() if number <= submitted}
    statuses = {number: cover.status if cover else 0 for number, cover in covers.items()}  # a leader may have retired
    newest: dict[int, int] = {}  # by lane
    lines = []
    for number, record in records.items():
        if number > submitted:
            lines.append(f"{record.name} (command {number}): not yet submitted")
        elif statuses[number] and record.leader in records and record.leader != number:
            lines.append(f"{_title(record)}: shares a launch with {_title(records[record.leader])}")
        elif status := statuses[number]:
            parents = [newest.get(record.lane, 0), *record.waits]
            newest[record.lane] = number
            waits = [_title(records[parent]) for parent in dict.fromkeys(parents) if statuses.get(parent, 0) > 0]
            for event in filter(is_pending, flight.gates.of(number)):
                waits.append("a user event" if isinstance(event, cl.UserEvent) else "work outside the ring")
            state = _STATES.get(status, f"failed with status {status}")
            if record.cover != number and status > 0:
                state = "submitted, and may have ended"
            lines.append(f"{_title(record)}: {state}" + (f"; waits for {', '.join(waits)}" if waits else ""))
    return "\n".join(lines) or "no scheduled command is in flight"
