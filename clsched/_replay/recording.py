"""Notes the commands of a step's two calls, with every operand frozen and every memory object kept."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np
import pyopencl as cl

from clsched._driver import calls
from clsched._engine.details import UNSEEN, Launch, MemoryArgument, ParameterArgument, Transfer
from clsched._engine.engine import SHARED, Engine
from clsched._engine.record import Record
from clsched._engine.watcher import Wait, Watcher
from clsched._memory import allocations
from clsched._memory.marks import Parameter
from clsched._memory.memory import HOST, Kind, Memory, is_memory, memory_of

MAX_COMMANDS = 100_000

_OUTSIDE = "Do that before or after the step"

Root = tuple[int, int]


def root(memory: Memory) -> Root:
    """Equal for all views of one allocation."""
    region = memory.region
    return region.key, region.start if region.key == HOST else 0


def is_being_captured(engine: Engine) -> bool:
    return any(isinstance(watcher, Recording) for watcher in engine.flight.watchers)


@attrs.define
class Recorded:
    """One command. Its operands go by argument index for a launch, and by name for any other."""

    name: str
    detail: Launch | Transfer
    operands: dict[Any, Any]
    after: list[int]  # commands in its `wait_for`, by their position in the two calls
    foreign: list[cl.Event]

    def where(self, operand: Any) -> str:
        label = self.detail.function.labels[operand] if isinstance(self.detail, Launch) else f"`{operand}`"
        return f"{self.name}, {label},"


class Recording(Watcher):
    """A fault is only noted, so that the step always runs whole and its data stay valid."""

    needs_details = True

    def __init__(self) -> None:
        self.calls: list[list[Recorded]] = []
        self.made: list[set[Root]] = []  # the storage allocated in each call
        self.wrappers: dict[Memory, Any] = {}  # keeping them also keeps the handles apart
        self.spares: dict[Memory, Any] = {}  # second references, which a `release` of the first leaves intact
        self.fault: str | None = None
        self._thread = threading.get_ident()
        self._positions: dict[int, int] = {}  # by command number
        self._began_after = 0
        self._parameters: dict[Parameter, tuple[bytes, str]] = {}  # its value in this call, and a use of it

    def call(self, engine: Engine, step: Callable[[], object]) -> None:
        self.calls.append([])
        self.made.append(set())
        self._began_after = engine.flight.newest
        self._parameters = {known: (known.value.tobytes(), use) for known, (_, use) in self._parameters.items()}

        def note_use(used: Engine | None) -> None:
            if used is not engine and self.is_own_thread():
                self.note("it enqueues on another queue or through a handle, and a replay would drop that", _OUTSIDE)

        engine.watch(self)
        SHARED.captures += (note_use,)
        try:
            with allocations.listening(self.allocated):
                step()
        finally:
            SHARED.captures = tuple(other for other in SHARED.captures if other is not note_use)
            engine.unwatch(self)
        for parameter, (_, use) in list(self._parameters.items()):
            self._note_parameter(parameter, use)

    def is_own_thread(self) -> bool:
        return threading.get_ident() == self._thread

    def _note_parameter(self, parameter: Parameter, use: str) -> None:
        now = parameter.value.tobytes()
        if self._parameters.setdefault(parameter, (now, use))[0] != now:
            remedy = "Set its value between replays, or in a function that you give to capture as `before`"
            self.note(f"{use} is a Parameter that the step itself changes", remedy)

    def note(self, fault: str, remedy: str) -> None:
        self.fault = self.fault or f"{fault}. {remedy}."

    def allocated(self, block: Any) -> None:
        if self.is_own_thread():
            memory = memory_of(block)
            self.made[-1].add(root(memory))
            self._keep(memory)

    def _keep(self, memory: Memory) -> None:
        if memory not in self.wrappers and memory.value is not None:
            self.wrappers[memory] = memory.value
            if memory.kind not in (Kind.POOLED, Kind.SVM):
                self.spares[memory] = calls.memory_from_handle(memory.handle)

    def interrupted(self, engine: Engine, what: str) -> None:
        self.note(f"it {what}", _OUTSIDE)

    def host_waited(self, engine: Engine, upto: int, started: float, how: Wait) -> None:
        by_drop = how is Wait.DROP
        if not self.is_own_thread() or (by_drop and upto <= self._began_after):
            return
        where = f" after {self.calls[-1][-1].name}" if self.calls[-1] else ""
        if by_drop:
            self.note(f"it drops the event of a non-blocking copy{where}, which waits", "Keep that event")
        else:
            self.note(f"it waits for the device{where}", "Wait, and make blocking copies, between replays")

    def recorded(self, engine: Engine, record: Record) -> None:
        detail = record.detail
        if not self.is_own_thread():
            self.note("another thread used the queue meanwhile", "Capture while only this thread uses it")
        elif detail is None or (isinstance(detail, Transfer) and not detail.entry.can_repeat):
            self.note(f"it has a command that cannot repeat: {record.name}", _OUTSIDE)
        elif len(self.calls[-1]) >= MAX_COMMANDS:
            self.note(f"it has more than {MAX_COMMANDS:,} commands", "Capture a shorter step, and replay it more often")
        elif self.fault is None:
            self.calls[-1].append(self._record(record, detail))
            self._positions[record.number] = len(self._positions)

    def _record(self, record: Record, detail: Launch | Transfer) -> Recorded:
        name = f"kernel {record.name}" if isinstance(detail, Launch) else f"a {record.name}"
        after = [self._positions[number] for number in record.after if number in self._positions]
        recorded = Recorded(name, detail, {}, after, record.foreign or [])
        if record.is_gated or any(isinstance(event, cl.UserEvent) for event in recorded.foreign):
            self.note(f"{name} waits for a foreign event", "Wait for it with a marker before the replay")
        operands = enumerate(detail.arguments) if isinstance(detail, Launch) else detail.arguments.items()
        for operand, value in operands:
            recorded.operands[operand] = self._freeze(recorded, operand, value)
        return recorded

    def _freeze(self, recorded: Recorded, operand: Any, value: Any) -> Any:
        """The operand as it is now, whatever the program does to it later."""
        if isinstance(operand, str) and is_memory(value):
            value = MemoryArgument(memory_of(value), None, memory_of(value).region)
        if value is UNSEEN:
            fault = f"{recorded.where(operand)} may have been set where clsched could not see it"
            self.note(fault, "Pass it in the launch")
        elif isinstance(value, ParameterArgument):
            self._note_parameter(value.parameter, recorded.where(operand))
        elif isinstance(value, MemoryArgument):
            self._keep(value.memory)
            if value.memory not in self.wrappers:
                fault = f"{recorded.where(operand)} is memory whose object is gone"
                self.note(fault, "Keep it, or pass it in the launch")
        elif operand in ("pattern", "color"):
            return memoryview(value).tobytes("A")
        elif isinstance(operand, str) and operand != "hostbuf" and value is not None:
            return _numbers(value)
        return value


def _numbers(value: Any) -> Any:
    """A size, an offset or a sequence of them, which may have been given as a list or an array."""
    return tuple(map(int, value)) if np.iterable(value) else value if isinstance(value, bool) else int(value)
