"""Records the two calls of a step, and says whether one can stand for all later calls."""

from __future__ import annotations

import gc
import threading
from collections.abc import Iterator
from typing import Any, NoReturn

import attrs
import pyopencl as cl

from clsched._core.access import Access
from clsched._core.edges import Use
from clsched._driver import calls
from clsched._errors import Error
from clsched._runtime.arguments import UNSEEN, Bytes, Number, parameter_in, plain_value
from clsched._runtime.command import Command
from clsched._runtime.details import Launch, Transfer
from clsched._runtime.marks import Claim, Parameter
from clsched._runtime.memory import HOST, Memory, describe, host_region, is_memory, known
from clsched._runtime.ring import Ring
from clsched._runtime.scheduler import Scheduler
from clsched._runtime.watcher import Watcher

MAX_COMMANDS = 100_000

_OUTSIDE = "Do that before or after the step"
_SAME_BUFFERS = "Use the same buffers each time: update arrays in place, and put both halves of a ping-pong in one step"
_SAME_SCALARS = "Pass a clsched.Parameter, and set its value between replays"


@attrs.define
class Recorded:
    """One command, with its operands frozen: by argument index for a launch, by name for any other."""

    name: str
    detail: Launch | Transfer
    operands: dict[Any, Any]
    uses: list[Use]
    fence: str | None
    after: list[int]
    foreign: list[cl.Event]
    event: cl.Event
    geometry: Any = None

    def label(self, operand: Any) -> str:
        return self.detail.function.labels[operand] if isinstance(self.detail, Launch) else f"`{operand}`"


class Recording(Watcher):
    """A fault is only noted, so that the step always runs whole and its data stay valid."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._thread = threading.get_ident()
        self.calls: list[list[Recorded]] = []
        self.objects: dict[int, Any] = {}  # by handle; keeping them also keeps the handles apart
        self._made: list[set[tuple[int, int]]] = []  # the storage allocated in each call
        self._numbers: dict[int, int] = {}  # by event handle, counted over both calls
        self._first_id = 0
        self._parameters: dict[Parameter, bytes] = {}
        self._fault: str | None = None

    def begin_call(self) -> None:
        self.calls.append([])
        self._made.append(set())
        self._first_id = self._scheduler.planner.newest
        self._scheduler.era = object()  # any command may come between two replays

    def _note(self, fault: str, remedy: str) -> None:
        self._fault = self._fault or f"{fault}. {remedy}."

    def allocated(self, block: Any) -> None:
        if threading.get_ident() == self._thread:
            memory = describe(block)
            self._made[-1].add(_root(memory))
            self.objects[memory.handle] = _keep(block)

    def released(self, value: Any) -> None:
        memory = known(value)
        if isinstance(value, _UNRETAINABLE) and memory is not None and memory.handle in self.objects:
            self._note(
                "it releases a pooled block or SVM by hand",
                "Drop the object instead, so the tick can keep it",
            )

    def interrupted(self, scheduler: Scheduler, what: str) -> None:
        self._note(f"it {what}", _OUTSIDE)

    def host_waited(self, scheduler: Scheduler, upto: int, started: float, by_drop: bool) -> None:
        if threading.get_ident() != self._thread or (by_drop and upto <= self._first_id):
            return
        where = f" after {self.calls[-1][-1].name}" if self.calls[-1] else ""
        if by_drop:
            self._note(f"it drops the event of a non-blocking copy{where}, which waits", "Keep that event")
        else:
            self._note(f"it waits for the device{where}", "Wait, and make blocking copies, between replays")

    def submitted(self, command: Command) -> None:
        detail = command.detail
        if threading.get_ident() != self._thread:
            self._note("another thread used the queue meanwhile", "Capture while only this thread uses it")
        elif detail is None or (isinstance(detail, Transfer) and not detail.can_repeat):
            self._note(f"it has a command that cannot repeat: {command.name}", _OUTSIDE)
        elif len(self.calls[-1]) >= MAX_COMMANDS:
            self._note(
                f"it has more than {MAX_COMMANDS:,} commands",
                "Capture a shorter step, and replay it more often",
            )
        elif self._fault is None:
            self.calls[-1].append(self._record(command, detail))
            self._numbers[command.event.int_ptr] = len(self._numbers)

    def _record(self, command: Command, detail: Launch | Transfer) -> Recorded:
        ring = self._scheduler.ring
        name = f"kernel {command.name}" if isinstance(detail, Launch) else f"a {command.name}"
        uses = [Use(u.region, u.access is not Access.WRITE, u.access is not Access.READ) for u in command.uses]
        uses += [Use(region, True, True) for region in command.moves]
        after = [self._numbers[e.int_ptr] for e in command.wait_for if e.int_ptr in self._numbers]
        foreign = [event for event in command.wait_for if Ring.of(event) is not ring]
        recorded = Recorded(name, detail, {}, uses, command.fence, after, foreign, command.event)
        if command.has_foreign_event or any(isinstance(event, cl.UserEvent) for event in foreign):
            self._note(f"{name} waits for a foreign event", "Wait for it with a marker before the replay")
        operands: dict[Any, Any]
        if isinstance(detail, Launch):
            recorded.geometry = detail.geometry()
            operands = {i: detail.values.get(i, UNSEEN) for i in range(len(detail.function.arguments))}
            objects = [plain_value(value) for value in detail.objects]
        else:
            operands, objects = dict(detail.arguments), list(detail.arguments.values())
        for value in filter(is_memory, objects):
            if (handle := describe(value).handle) not in self.objects:
                self.objects[handle] = _keep(value)
        for operand, value in operands.items():
            recorded.operands[operand] = self._freeze(recorded, operand, value)
        return recorded

    def _freeze(self, recorded: Recorded, operand: Any, value: Any) -> Any:
        where = f"{recorded.name}, {recorded.label(operand)},"
        if value is UNSEEN:
            self._note(f"{where} was set before clsched could see it", "Set it again, or pass it in the launch")
        elif (parameter := parameter_in(value)) is not None:
            if self._parameters.setdefault(parameter, parameter.value.tobytes()) != parameter.value.tobytes():
                self._note(f"{where} is a Parameter that the step itself changes", "Set its value between replays")
        elif isinstance(value, (Memory, Claim)):
            memory = value.memory if isinstance(value, Claim) else value
            if memory.handle not in self.objects:
                self.objects[memory.handle] = self._find(memory, where)
        elif operand in ("pattern", "color") or (isinstance(operand, int) and _has_bytes(value)):
            return _bytes(value)
        elif isinstance(value, Bytes):
            return _bytes(value.value)
        return value

    def _find(self, memory: Memory, where: str) -> Any:
        """The object of an argument that was bound before the capture."""
        if memory.kind not in ("pooled", "svm"):
            return cl.MemoryObject.from_int_ptr(memory.handle)
        for candidate in gc.get_objects():
            if issubclass(type(candidate), _UNRETAINABLE) and known(candidate) is memory:
                return candidate
        return self._note(f"{where} is memory whose object is gone", "Keep it, or pass it in the launch")

    def check(self) -> list[Recorded]:
        """The second call's commands, if replaying them is the same as calling the step again."""
        first, second = self.calls
        if self._fault is not None:
            _refuse(self._fault)
        if not second:
            _refuse("it enqueues nothing on this queue. Capture on the queue that the step uses.")
        twins: dict[tuple[int, int], tuple[int, int]] = {}
        for number, (a, b) in enumerate(zip(first, second, strict=False)):
            for difference in self._differences(a, b, twins):
                _refuse(f"its two calls differ at command {number}: {difference}.")
        if len(first) != len(second):
            extra = max(first, second, key=len)[min(len(first), len(second))]
            _refuse(
                f"one call made {len(first)} commands and the next {len(second)}, from {extra.name} on. "
                "Make the same commands in every call, and do one-off work before the capture."
            )
        return second

    def _differences(self, a: Recorded, b: Recorded, twins: dict[Any, Any]) -> Iterator[str]:
        if (a.name, a.operands.keys()) != (b.name, b.operands.keys()) or not _is_same_call(a.detail, b.detail):
            yield f"first {a.name}, then another: {b.name}. Make the same commands in every call"
        if a.geometry != b.geometry:
            yield f"{a.name} has another size or offset. Capture one tick for each size"
        if a.foreign != b.foreign:
            yield f"{a.name} waits for a foreign event. Wait for it with a marker before the replay"
        for operand, x in a.operands.items():
            y, where = b.operands[operand], f"{a.name}, {a.label(operand)},"
            m, n = _memory(x), _memory(y)
            if m is None or n is None:
                if m is not n or _identity(operand, x) != _identity(operand, y):
                    remedy = _SAME_SCALARS if isinstance(operand, int) else "Use the same value or array in every call"
                    yield f"{where} has another value. {remedy}"
            elif _extent(x) != _extent(y):
                yield f"{where} is other memory, or marked otherwise. {_SAME_BUFFERS}"
            elif _root(m) != _root(n):
                are_temporary = _root(m) in self._made[0] and _root(n) in self._made[1]
                is_paired = twins.setdefault(_root(m), _root(n)) == _root(n)
                if not (are_temporary and is_paired and twins.setdefault(_root(n), _root(m)) == _root(m)):
                    yield f"{where} is another buffer. {_SAME_BUFFERS}"
                if n.flags & (cl.mem_flags.COPY_HOST_PTR | cl.mem_flags.USE_HOST_PTR):
                    yield f"{where} is made from host data in each call. Make it once, and upload to it"


_UNRETAINABLE = (calls.PooledBuffer, calls.SVMPointer)


def _refuse(reason: str) -> NoReturn:
    raise Error(f"the step cannot be replayed: {reason} Both calls ran, and the queue is still usable.")


def _keep(value: Any) -> Any:
    """A reference of our own, which a `release` of the user's wrapper leaves intact, unless that owns the memory."""
    owns_memory = isinstance(value, _UNRETAINABLE) or describe(value).key == HOST
    return value if owns_memory else cl.MemoryObject.from_int_ptr(value.int_ptr)


def _is_same_call(a: Launch | Transfer, b: Launch | Transfer) -> bool:
    return a.function is b.function


def _has_bytes(value: Any) -> bool:
    return not (value is None or isinstance(value, (Bytes, Number, cl.LocalMemory, cl.Sampler, calls.Queue)))


def _bytes(value: Any) -> Any:
    try:
        return memoryview(value).tobytes("A")
    except TypeError:  # a handle of some extension
        return value


def _memory(operand: Any) -> Memory | None:
    if isinstance(operand, Claim):
        return operand.memory
    return operand if isinstance(operand, Memory) else describe(operand) if is_memory(operand) else None


def _root(memory: Memory) -> tuple[int, int]:
    return memory.key, memory.start if memory.key == HOST else 0


def _extent(operand: Any) -> tuple[Any, ...]:
    """Where in its storage an operand lies, and how it is marked."""
    memory = _memory(operand)
    assert memory is not None
    base = _root(memory)[1]
    start = memory.handle if memory.kind == "svm" else memory.start
    mark = (
        (operand.access, operand.region.start - base, operand.region.end - base) if isinstance(operand, Claim) else ()
    )
    return memory.size, start - base, mark


def _identity(name: Any, value: Any) -> Any:
    if name == "hostbuf":
        region = host_region(value)
        return region.start, region.end
    if (parameter := parameter_in(value)) is not None:
        return parameter
    if isinstance(value, cl.LocalMemory):
        return value.size
    if isinstance(value, cl.Sampler):
        return value.normalized_coords, value.addressing_mode, value.filter_mode
    return repr(value)  # tells 0.0 from -0.0, and takes NaN for NaN
