"""A captured step: pre-bound kernels, planned as a whole, with an event only where another lane waits."""

from __future__ import annotations

import functools
import operator
from collections import deque
from collections.abc import Callable
from typing import Any

import pyopencl as cl

from clsched._core.tick_plan import Step, plan_tick
from clsched._driver import calls, raw
from clsched._errors import BadType, BadValue, Error
from clsched._runtime import memory
from clsched._runtime.arguments import bind, parameter_in, set_scalar
from clsched._runtime.command import Call
from clsched._runtime.details import Launch
from clsched._runtime.dispatcher import LOCK
from clsched._runtime.marks import Claim, Parameter
from clsched._runtime.memory import Memory, is_memory, known
from clsched._runtime.recording import Recorded, Recording
from clsched._runtime.scheduler import Scheduler
from clsched._runtime.waiter import MAX_IN_FLIGHT

_UNTIMED = 20e-6  # seconds, for a command that the driver did not time

Action = tuple[Any, Callable[[], None] | None]
"""Either the arguments of a bare launch, or a function that does more."""


class Tick:
    """Made by `CommandQueue.capture`. It keeps its buffers alive until `release`."""

    def __init__(self, queue: Any, recording: Recording) -> None:
        commands = recording.check()
        self._queue = queue
        self._scheduler: Scheduler = queue._clsched
        self._commands = commands
        self._refusal: str | None = None
        self._objects: dict[int, Any] = {}
        self._users: dict[int, str] = {}  # by handle
        self._parameters: dict[Parameter, list[tuple[cl.Kernel, int, Any]]] = {}
        self._values: dict[Parameter, Any] = {}
        self._bound = [self._bind(command, recording.objects) for command in commands]
        self._copies: deque[cl.Event] = deque()  # dropping the event of a host copy would wait for it

        count = len(commands)
        edges = [(parent, count + child) for child, command in enumerate(commands) for parent in command.after]
        edges += [(parent - count, child - count) for parent, child in edges if parent >= count]
        self._scheduler.drain()
        durations = [min(map(_duration, pair)) for pair in zip(*recording.calls, strict=True)]
        uses = [(command.uses, bool(command.fence)) for command in commands]
        self._steps = plan_tick(uses, edges, durations, queue.lanes)
        self._waits = sum(len(step.waits) + len(step.waits_on_previous) for step in self._steps)
        self._tails = {step.lane: step.command for step in self._steps}
        self._events: list[Any] = [None] * (2 * count + 1)  # this tick's, the previous tick's, and the fence
        self._programs: dict[tuple[bool, bool], list[Action]] = {}
        memory.on_release.add(self)

    def _bind(self, command: Recorded, objects: dict[int, Any]) -> Any:
        """A kernel of our own with all its arguments set, or the arguments of a transfer."""
        detail = command.detail
        kernel = cl.Kernel(detail.function.program.handle, detail.function.name) if isinstance(detail, Launch) else None
        arguments = {}
        for operand, value in command.operands.items():
            described = value.memory if isinstance(value, Claim) else known(value) if is_memory(value) else value
            if isinstance(described, Memory):
                self._users[described.handle] = f"{command.name}, {command.label(operand)}"
                owner = self._objects[described.handle] = objects[described.handle]
                arguments[operand] = value if described.kind == "svm" and kernel is None else owner
                if kernel is not None:
                    calls.set_arg(kernel, operand, owner)
            elif kernel is not None:
                set_scalar(kernel, operand, value)
                if (parameter := parameter_in(value)) is not None:
                    self._parameters.setdefault(parameter, []).append((kernel, operand, value))
            else:
                arguments[operand] = value
        if isinstance(detail, Launch):
            binding = bind(kernel)  # for a replay that must go through the scheduler
            binding.values, binding.function = dict(command.operands), detail.function
            command.detail = detail._replace(kernel=kernel, objects=())  # type: ignore[arg-type]
        return kernel or arguments

    def released(self, value: Any) -> None:
        described = known(value)
        handle = described.handle if described is not None else getattr(value, "int_ptr", None)
        if handle in self._users:
            self._refusal = f"the buffer of {self._users[handle]}, was released by hand. Capture the step again."

    def replay(self, times: int = 1) -> cl.Event:
        """Run the step `times` more times. The event stands for all of it, and all before."""
        if isinstance(times, bool) or not hasattr(times, "__index__"):
            raise BadType(f"times must be a whole number, not {times!r}")
        if times < 0:
            raise BadValue(f"times must not be negative, not {times}")
        if self._refusal:
            raise Error(f"the tick cannot be replayed: {self._refusal}")
        scheduler, count, left = self._scheduler, len(self._commands), operator.index(times)
        event = None if left else cl.enqueue_marker(self._queue)
        while left:
            batch = min(left, max(1, MAX_IN_FLIGHT // count))
            left -= batch
            with LOCK:
                self._update()
                is_free = scheduler.can_replay and not (scheduler.watchers or scheduler.is_pinned)
                event = self._run(batch) if is_free and scheduler.schedule_now() else None
            if event is None:
                event = self._run_eagerly(batch)
            scheduler.throttle(3 * max(MAX_IN_FLIGHT, count))
        assert event is not None
        return event

    def release(self) -> None:
        """Let go of the buffers. Replays in flight are not disturbed."""
        self._refusal = "it was released."
        with LOCK:
            if newest := self._scheduler.flight.frontier(self._scheduler.planner.newest):
                last = max(newest, key=lambda command: command.id)
                last.kept = (last.kept, self._objects, self._copies)
            self._objects, self._copies, self._commands, self._bound = {}, deque(), [], []
            self._programs, self._parameters, self._users, self._events = {}, {}, {}, []

    def _update(self) -> None:
        for parameter, users in self._parameters.items():
            value = parameter.value
            if self._values.get(parameter) is not value:
                for user in users:
                    set_scalar(*user)
                self._values[parameter] = value
        while self._copies and calls.status(self._copies[0]) <= 0:
            self._copies.popleft()

    def _run(self, times: int) -> cl.Event:
        scheduler, events, count = self._scheduler, self._events, len(self._commands)
        enqueue = raw.nd_range()
        fence = events[-1] = scheduler.begin_replay(self)
        for index in range(times):
            key = (fence is not None and index == 0, index == times - 1)
            if key not in self._programs:
                self._programs[key] = self._compile(*key)
            if self._waits:
                events[count:-1] = events[:count]
            for arguments, action in self._programs[key]:
                if action is not None:
                    action()
                elif code := enqueue(*arguments):
                    raise raw.error(code)
        tails = {lane: events[command] for lane, command in self._tails.items()}
        return scheduler.end_replay(self, tails, times * count, times * self._waits).event

    def _compile(self, is_first: bool, is_last: bool) -> list[Action]:
        """One tick. The first follows a fence and not a tick; the last ends each lane with an event."""
        ring, count = self._scheduler.ring, len(self._commands)
        awaited = {wait for step in self._steps for wait in step.waits + step.waits_on_previous}
        signals = awaited | set(self._tails.values() if is_last else ())
        started = {0}  # the fence is on lane 0
        program: list[Action] = []
        for step in self._steps:
            waits = list(step.waits)
            if not is_first:
                waits += [count + wait for wait in step.waits_on_previous]
            elif step.lane not in started and not waits:
                waits.append(-1)
            started.add(step.lane)
            lane = ring.lanes[step.lane] or ring.open(step.lane)
            program.append(self._action(step, lane, waits, step.command in signals))
            if step.command in awaited:
                program.append((None, lane.flush))
        return program

    def _action(self, step: Step, lane: cl.CommandQueue, waits: list[int], signals: bool) -> Action:
        command, events, slot = self._commands[step.command], self._events, step.command
        if isinstance(command.detail, Launch) and not signals and all(command.geometry[1]):
            arguments, wait_list = raw.launch_arguments(lane, self._bound[slot], command.geometry, len(waits))
            if not waits:
                return arguments, None
            enqueue = raw.nd_range()

            def wait_and_launch() -> None:
                wait_list[:] = [events[wait].int_ptr for wait in waits]
                if code := enqueue(*arguments):
                    raise raw.error(code)

            return None, wait_and_launch
        call = self._call(slot)

        def with_event() -> None:
            events[slot] = call(lane, [events[wait] for wait in waits] if waits else None)

        return None, with_event

    def _call(self, slot: int) -> Call:
        command, bound = self._commands[slot], self._bound[slot]
        if isinstance(command.detail, Launch):
            offset, total, local = command.geometry
            return lambda lane, waits: calls.nd_range(lane, bound, total, local, offset, waits, False, True)
        return functools.partial(_transfer, command.detail.function, bound, self._copies) if bound else calls.marker

    def _run_eagerly(self, times: int) -> cl.Event:
        """Through the queue, as ordinary commands: it has one lane, or someone is watching."""
        queue, count = self._queue, len(self._commands)
        events: list[Any] = [None] * (2 * count)
        for _ in range(times):
            events[:count] = events[count:]
            for slot, (command, bound) in enumerate(zip(self._commands, self._bound, strict=True)):
                waits = [events[parent] for parent in command.after if events[parent] is not None]
                if isinstance(command.detail, Launch):
                    offset, total, local = command.geometry
                    event = calls.native.enqueue_nd_range_kernel(queue, bound, total, local, offset, waits, False, True)
                elif bound:
                    patched = getattr(calls.native, command.detail.function.__name__)
                    event = _transfer(patched, bound, self._copies, queue, waits)
                else:
                    event = cl.enqueue_marker(queue)
                events[count + slot] = event
        return events[-1]


def _transfer(function: Any, arguments: Any, copies: deque[cl.Event], queue: Any, waits: Any) -> cl.Event:
    event = function(queue=queue, wait_for=waits, **arguments)
    if type(event) is cl.Event:
        return event
    copies.append(event)
    return calls.plain_event(event)


def _duration(command: Recorded) -> float:
    try:
        start, end = (calls.event_time(command.event, at) for at in (cl.profiling_info.START, cl.profiling_info.END))
    except cl.Error:
        return _UNTIMED
    return (end - start) * 1e-9
