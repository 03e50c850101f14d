"""The commands that may still be running. They retire in submission order, with no callbacks or threads."""

from __future__ import annotations

import contextlib
import itertools
import operator
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Sequence

import pyopencl as cl

from clsched._core.planner import LANE_BITS, LANE_MASK, Planner
from clsched._driver import calls
from clsched._errors import Error
from clsched._runtime.command import Command

LIVE: dict[int, Command] = {}
"""Every queue's commands in flight, by event handle. Events take no attributes, so this is how we know ours."""


class CommandFailed(Error, cl.RuntimeError):
    """pyopencl's error for a failed wait, with the command that caused it."""


class Flight:
    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self.commands: dict[int, Command] = {}
        self.gates: deque[tuple[int, list[cl.Event]]] = deque()  # commands that wait on events not ours

    def frontier(self, upto: int) -> list[Command]:
        """The newest command on each lane up to `upto`. Once these are complete, so is all before."""
        commands = self.commands
        if upto >= self._planner.newest:
            return [commands[tail] for tail in self._planner.tails if tail in commands]
        newest = {}
        for command in commands.values():
            if command.id > upto:
                break
            newest[command.id & LANE_MASK] = command
        return list(newest.values())

    def completed(self) -> int:
        """The newest command that has ended along with all before it.

        A query costs a quarter of a launch, so each lane is searched from its end, where the answer usually is.
        """
        if not self.commands or _is_pending(next(iter(self.commands.values()))):
            return 0
        lanes: dict[int, list[Command]] = {}
        for command in self.commands.values():
            lanes.setdefault(command.id & LANE_MASK, []).append(command)
        pending = self._planner.newest + 1  # the oldest that has not ended
        for commands in reversed(lanes.values()):
            end = bisect_left(commands, pending, key=_id)
            if end and _is_pending(commands[end - 1]):
                pending = commands[bisect_left(commands, True, hi=end - 1, key=_is_pending)].id
        return pending - 1

    def retire(self, upto: int) -> list[Command]:
        self._planner.retire(upto)
        retired = []
        for command in self.commands.values():
            if command.id > upto:
                break
            retired.append(command)
        for command in retired:
            LIVE.pop(command.event.int_ptr, None)
            del self.commands[command.id]
        while self.gates and self.gates[0][0] <= upto:
            self.gates.popleft()
        return retired

    def first_gated(self) -> int | None:
        """The first command that waits on something outside this queue, which only the host may unblock."""
        gates = self.gates
        while gates and all(calls.status(event) == 0 for event in gates[0][1]):
            gates.popleft()
        return next((command for command, events in gates if any(calls.status(e) > 0 for e in events)), None)

    def _gates_upto(self, upto: int) -> list[cl.Event]:
        gates = itertools.takewhile(lambda gate: gate[0] <= upto, self.gates)
        return [event for _, events in gates for event in events]

    def user_events(self, upto: int) -> list[cl.UserEvent]:
        return [event for event in self._gates_upto(upto) if isinstance(event, cl.UserEvent)]

    def has_failed_gate(self, upto: int) -> bool:
        """Drivers go on after a failed user event, so the ends of the lanes do not show one."""
        return any(calls.status(event) < 0 for event in self._gates_upto(upto))

    def failure(self, upto: int) -> CommandFailed | None:
        """The first command up to `upto` that ended in an error."""
        for command in self.commands.values():
            if command.id <= upto and (code := calls.status(command.event)) < 0:
                gate = next((events for gated, events in self.gates if gated == command.id), [])
                cause = " because an event in its wait_for failed" if any(calls.status(e) < 0 for e in gate) else ""
                message = (
                    f"{_title(command)} failed with status {code}{cause}. "
                    "Commands after it may not have run, so what they write is undefined."
                )
                code = cl.status_code.EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST
                return CommandFailed(calls.native._ErrorRecord(routine="clWaitForEvents", code=code, msg=message))
        return None

    def describe(self) -> str:
        states = {1: "running", 2: "submitted", 3: "queued"}
        gates = dict(self.gates)
        lines = []
        newest: dict[int, Command] = {}  # by lane
        for command in list(self.commands.values()):
            status = calls.status(command.event)
            if status == 0:
                continue
            parents = [newest.get(command.id & LANE_MASK), *map(self.commands.get, command.waits)]
            newest[command.id & LANE_MASK] = command
            waits = [_title(parent) for parent in parents if parent and calls.status(parent.event) > 0]
            for event in gates.get(command.id, ()):
                if calls.status(event) > 0:
                    waits.append("a user event" if isinstance(event, cl.UserEvent) else "work outside the ring")
            state = states.get(status, f"failed with status {status}")
            lines.append(f"{_title(command)}: {state}" + (f"; waits for {', '.join(waits)}" if waits else ""))
        return "\n".join(lines)


_id = operator.attrgetter("id")


def _is_pending(command: Command) -> bool:
    return calls.status(command.event) > 0


def _title(command: Command) -> str:
    return f"{command.name} (command {command.id >> LANE_BITS}, lane {command.id & LANE_MASK})"


def wait_for_all(events: Sequence[cl.Event], user_events: Sequence[cl.Event] = ()) -> bool:
    """Whether all succeeded. Ctrl-C cannot break into the driver, so we poll what may never be set."""
    started = time.perf_counter() if user_events else 0.0
    while user_events and any(calls.status(event) > 0 for event in user_events):
        time.sleep(min((time.perf_counter() - started) / 10, 0.005))
    try:
        if events:
            calls.wait_for_events(events)
    except cl.Error:
        for event in events:  # the driver may have given up at the first failure
            with contextlib.suppress(cl.Error):
                calls.event_wait(event)
        return False
    return True


def wait_briefly(events: Sequence[cl.Event], seconds: float = 5.0) -> None:
    """For events that may hang on a user event which we cannot see."""
    deadline = time.perf_counter() + seconds
    while any(calls.status(event) > 0 for event in events) and time.perf_counter() < deadline:
        time.sleep(0.001)
