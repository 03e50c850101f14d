"""A captured step. A replay enqueues its commands again, the way every command goes, with their operands pre-bound."""

from __future__ import annotations

import functools
import gc
import operator
from collections.abc import Callable, Iterable
from typing import Any

import pyopencl as cl

from clsched._engine import arguments
from clsched._engine.details import Launch, MemoryArgument, ParameterArgument
from clsched._engine.engine import Engine
from clsched._engine.event import Number, event_for, ticket_of
from clsched._engine.launch import kernel_for, relaunch
from clsched._engine.transfer import transfer
from clsched._errors import BadType, BadValue, Error
from clsched._memory.marks import Mark
from clsched._memory.memory import HOST, Kind, Memory, host_memory, releases
from clsched._replay.comparison import is_released
from clsched._replay.recording import Recorded, Recording
from clsched._replay.rehearsal import Rehearsal

Enqueue = Callable[[Any], cl.Event]
"""Enqueues one command, with the given wait list."""

on_transfer: list[Callable[[Any, Any, dict[str, Any]], object]] = []
"""These are told the queue, the entry point and the arguments of each copy or fill that is about to be replayed."""


class Tick:
    """Made by `CommandQueue.capture`. It keeps its buffers alive until `release`."""

    __module__ = "clsched"

    def __init__(
        self,
        queue: Any,
        commands: list[Recorded],
        recording: Recording,
        before: Callable[[], object] | None,
        rehearsal: Rehearsal | None,
    ) -> None:
        self._queue = queue
        self._preparations = [call for call in (before, rehearsal.run if rehearsal else None) if call is not None]
        self._refusal: str | None = None
        self._users: dict[Memory, str] = {}  # of each object that the program may release by hand
        self._releases = releases()
        self._kept: list[Any] = []
        count = len(commands)
        awaited = {parent % count for command in commands for parent in command.after}
        # Each step: how to enqueue it, the steps in its `wait_for`, and its own index if it is in another's.
        self._steps = [
            (self._bind(command, recording), [parent % count for parent in command.after], at if at in awaited else -1)
            for at, command in enumerate(commands)
        ]
        self._kept += _host_owners(self._users)

    def _bind(self, command: Recorded, recording: Recording) -> Enqueue:
        operands = dict(command.operands)
        for operand, value in command.operands.items():
            if isinstance(value, MemoryArgument):
                memory, wrapper = value.memory, recording.wrappers[value.memory]
                self._kept.append(wrapper)  # even a released one may own host memory
                if memory.is_released:  # a temporary, by the step itself
                    wrapper = recording.spares[memory]
                    self._kept.append(wrapper)
                else:
                    self._users[memory] = command.where(operand)
                operands[operand] = wrapper if value.mark is None else Mark(wrapper, value.mark, value.region)
        detail = command.detail
        if not isinstance(detail, Launch):
            return functools.partial(_transfer, self._queue, detail.entry, operands)
        kernel = kernel_for(detail.function)
        for index, value in operands.items():
            if isinstance(value, ParameterArgument):
                arguments.set_numbers(kernel, (index, value.type_char, value.parameter))
            else:
                arguments.set_arg(kernel, index, value)
        return functools.partial(relaunch, self._queue, kernel, *detail.geometry)

    def replay(self, times: int = 1) -> cl.Event:
        """Run the step `times` more times, each after its `before`. The event stands for all of it, and all before."""
        if isinstance(times, bool) or not hasattr(times, "__index__"):
            raise BadType(f"times must be a whole number, not {times!r}")
        if times < 0:
            raise BadValue(f"times must not be negative, not {times}")
        self._check()
        engine = self._queue._clsched
        engine.replays += 1
        try:
            return self._repeat(operator.index(times)) or cl.enqueue_marker(self._queue)
        finally:
            engine.replays -= 1

    def _repeat(self, times: int) -> cl.Event | None:
        steps, event = self._steps, None
        numbers: dict[int, Number] = {}  # by step. A number, unlike a kept event, asks nothing of the driver.
        for _ in range(times):
            for prepare in self._preparations:
                prepare()
                self._check()
            for enqueue, after, index in steps:
                event = None  # or the planner would find the one before still held
                event = enqueue([numbers[step] for step in after if step in numbers] if after else None)
                if index >= 0:
                    numbers[index] = Number(event)
        return event

    def _check(self) -> None:
        if self._releases != releases():
            self._releases = releases()
            for memory, user in self._users.items():
                if is_released(memory):
                    self._refusal = f"the buffer of {user} was released by hand. Capture the step again."
        if self._refusal:
            raise Error(f"the tick cannot be replayed: {self._refusal}")

    def release(self) -> None:
        """Let go of the buffers. Replays in flight are not disturbed."""
        self._refusal = "it was released."
        flight = self._queue._clsched.flight
        flight.keep(flight.newest, [value for value in self._kept if _owns_host_memory(value)])
        self._steps, self._kept, self._users, self._preparations = [], [], {}, []


def _transfer(queue: Any, entry: Any, operands: dict[str, Any], wait_for: Any) -> cl.Event:
    for tell in on_transfer:
        tell(queue, entry, operands)
    engine: Engine = queue._clsched
    event = transfer(engine, entry, operands, wait_for)
    if type(event) is not cl.NannyEvent:
        return event
    ticket = ticket_of(event)
    assert ticket is not None
    engine.flight.keep(ticket.record.number, event)  # dropping it now would wait
    return event_for(engine, ticket.record)


def _owns_host_memory(value: Any) -> bool:
    return not isinstance(value, cl.MemoryObjectHolder) or getattr(value, "hostbuf", None) is not None


def _host_owners(memories: Iterable[Memory]) -> list[Any]:
    """The wrappers that own the arrays under these USE_HOST_PTR objects. A view or a second wrapper owns none."""
    regions = [memory.region for memory in memories if memory.region.key == HOST and memory.kind != Kind.SVM]
    owners = []
    for candidate in gc.get_objects() if regions else ():
        if issubclass(type(candidate), cl.MemoryObject) and candidate.hostbuf is not None:
            owned = host_memory(candidate.hostbuf).region
            if any(region.start < owned.end and owned.start < region.end for region in regions):
                owners.append(candidate)
    return owners
