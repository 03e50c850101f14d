"""The arguments bound to a kernel, and the regions that a launch touches."""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
from fastrlock.rlock import FastRLock

from clsched._core.access import Access, Region
from clsched._driver import calls
from clsched._runtime.command import Command
from clsched._runtime.marks import Claim, Mark, Parameter
from clsched._runtime.memory import DESCRIBERS, HOST, Memory, describe, is_memory
from clsched._runtime.programs import Function, function_of

UNSEEN = object()


class Bytes(NamedTuple):
    """A scalar that was set as its bytes."""

    value: Any


class Number(NamedTuple):
    """A scalar that pyopencl converted to a declared type."""

    type_char: bytes
    value: Any


class Binding:
    """What a cl_kernel's arguments were last set to.

    pyopencl's invokers set arguments in up to three flat tuples. Storing those is all that a launch on a plain
    queue pays; they are merged into `values` only on demand. `values` holds no memory object, since kernels
    do not keep their arguments alive.
    """

    __slots__ = (
        "lock",
        "is_passing",
        "function",
        "values",
        "objects",
        "bytes",
        "numbers",
        "to_hold",
        "parameters",
        "untyped",
        "__weakref__",
    )

    def __init__(self, kernel: cl.Kernel) -> None:
        self.lock = FastRLock()
        self.is_passing = False  # whether calls try to go round the scheduler, and round `lock`
        self.function: Function | None = None
        self.values: dict[int, Any] = {}
        self.objects: tuple[Any, ...] = ()  # index, value, ...
        self.bytes: tuple[Any, ...] = ()  # index, value, ...
        self.numbers: tuple[Any, ...] = ()  # index, type character, value, ...
        self.to_hold: tuple[Any, ...] = ()  # objects for the next launch to keep alive
        self.parameters = False  # whether a Parameter was bound ahead of a launch
        self.untyped = 2 * kernel.num_args  # the length of `objects` when scalars come that way too

    def set(self, index: int, value: Any) -> None:
        if self.objects or self.bytes or self.numbers:
            self.merge()
        self.values[index] = self._note(value)
        if isinstance(value, Parameter):
            self.parameters = True

    def forget(self) -> None:
        self.objects = self.bytes = self.numbers = self.to_hold = ()
        self.values.clear()

    def refresh_parameters(self, kernel: cl.Kernel) -> None:
        """A Parameter bound earlier has its value at the launch, as it has in a replay."""
        self.merge()
        for index, value in self.values.items():
            if parameter_in(value) is not None:
                set_scalar(kernel, index, value)

    def merge(self) -> None:
        values, objects, as_bytes, numbers = self.values, self.objects, self.bytes, self.numbers
        for at in range(0, len(objects), 2):
            values[objects[at]] = self._note(objects[at + 1])
        for at in range(0, len(as_bytes), 2):
            values[as_bytes[at]] = Bytes(as_bytes[at + 1])
        for at in range(0, len(numbers), 3):
            values[numbers[at]] = Number(numbers[at + 1], numbers[at + 2])
        self.objects = self.bytes = self.numbers = ()

    def _note(self, value: Any) -> Any:
        claim = None
        if type(value) is Mark:
            claim, value = value.claim, value.value
        if not is_memory(value):
            return value
        memory = describe(value)
        if memory.holds:
            memory.holds -= 1
            self.to_hold = (*self.to_hold[-self.untyped :], value)
        return claim or memory

    def command(self, kernel: cl.Kernel, detailed: bool) -> Command:
        """The launch, with everything but its call."""
        function = self.function
        if function is None:
            function = self.function = function_of(kernel)
        if detailed or not function.is_plain:
            return self._full_command(function)

        # The usual launch: plain buffers, and no marks. `_note` and `describe` are inlined for speed.
        values, to_hold, pairs = self.values, self.to_hold, iter(self.objects)
        for index in pairs:
            value = next(pairs)
            if (describer := DESCRIBERS[type(value)]) is None:
                if type(value) is Mark:
                    self.objects, self.to_hold = (index, value, *pairs), to_hold  # those before it are noted
                    return self._full_command(function)
                values[index] = value
                continue
            memory = getattr(value, "_clsched", None)
            if memory is None:
                memory = value._clsched = describer(value)
            if memory.holds:
                memory.holds -= 1
                to_hold += (value,)
            values[index] = memory
        self.objects, self.to_hold = (), to_hold
        reads, writes = [], []
        for index in function.reads:
            memory = values.get(index)
            if type(memory) is not Memory or memory.key == HOST:
                return self._full_command(function)
            reads.append(memory)
        for index in function.writes:
            memory = values.get(index)
            if type(memory) is not Memory or not memory.is_plain:
                return self._full_command(function)
            writes.append(memory)
        command = Command(function.name, reads, writes)
        if to_hold:
            command.to_hold, self.to_hold = to_hold, ()
        return command

    def _full_command(self, function: Function) -> Command:
        self.merge()
        command = Command(function.name, [], [], function.beyond and f"it {function.beyond}")
        command.uses = uses = []
        for index in function.memory:
            value = self.values.get(index, UNSEEN)
            if type(value) is Memory or type(value) is Claim:
                use = _use(function, index, value)
                uses.append(use)
                (command.reads if use.access is Access.READ else command.writes).append(use.region)
                if use.memory.kind == "pipe":
                    command.fence = "it takes a pipe"
                elif use.memory.kind == "svm":
                    command.uses_svm = True
                    if function.failure:
                        command.fence = "it may follow pointers stored in SVM"
            elif value is UNSEEN:
                command.fence = f"{function.labels[index]} was set before clsched could see it"
            elif isinstance(value, calls.Queue):
                command.fence = "it takes a device queue"
            elif value is not None and (not function.failure or _is_address(value)):
                command.fence = f"{function.labels[index]} is a raw handle or address"
        command.is_opaque = bool(function.failure)
        command.to_hold, self.to_hold = self.to_hold, ()
        return command


def _is_address(value: Any) -> bool:
    return type(value).__name__ == "DevicePointerEXT"


class Use(NamedTuple):
    """One memory operand of a command."""

    label: str
    memory: Memory
    region: Region
    access: Access
    origin: str  # "mark", "declare", "source", "flag", "unknown", or "command" outside kernels


def plain_uses(function: Function, declared: dict[int, Access], reads: list[Memory], writes: list[Memory]) -> list[Use]:
    """The uses of a launch that took the short way, while `declared` held."""
    uses, unread, unwritten = [], iter(reads), iter(writes)
    for index in function.memory:
        access = declared.get(index) or function.arguments[index].access or Access.READ_WRITE
        memory = next(unread if access is Access.READ else unwritten)
        uses.append(Use(function.labels[index], memory, memory, access, "declare" if index in declared else "source"))
    return uses


def _use(function: Function, index: int, value: Memory | Claim) -> Use:
    label, argument = function.labels[index], function.arguments[index]
    if isinstance(value, Claim):
        function.check_claim(index, value.access)
        return Use(label, value.memory, value.region, value.access, "mark")
    if index in function.declared:
        return Use(label, value, value, function.declared[index], "declare")
    read_only = value.flags & cl.mem_flags.READ_ONLY
    if argument.access is not None:
        if argument.access is not Access.READ and (read_only or argument.casts_away_const):
            what = "its buffer is READ_ONLY" if read_only else "it is const"
            function.warn_once(index, f"{what}, but it is ordered as a write: {argument.evidence}")
        return Use(label, value, value, argument.access, "source")
    if read_only or value.flags & cl.mem_flags.WRITE_ONLY:
        return Use(label, value, value, Access.READ if read_only else Access.WRITE, "flag")
    return Use(label, value, value, Access.READ_WRITE, "unknown")


_bindings: weakref.WeakValueDictionary[int, Binding] = weakref.WeakValueDictionary()


def bind(kernel: Any) -> Binding:
    """All wrappers of one cl_kernel share a Binding, which lives exactly as long as they do."""
    binding = kernel._clsched = _bindings.setdefault(kernel.int_ptr, Binding(kernel))
    return binding


def plain_value(value: Any) -> Any:
    """What pyopencl should get in place of one of our own arguments."""
    return value.value if isinstance(value, (Mark, Parameter)) else value


def parameter_in(scalar: Any) -> Parameter | None:
    value = scalar.value if isinstance(scalar, (Bytes, Number)) else scalar
    return value if isinstance(value, Parameter) else None


def set_scalar(kernel: cl.Kernel, index: int, scalar: Any) -> None:
    """Set an entry of `Binding.values` that is not memory, as it was set the first time."""
    if isinstance(scalar, Number):
        calls.set_numbers(kernel, (index, scalar.type_char, plain_value(scalar.value)))
    elif isinstance(scalar, (Bytes, Parameter)):
        calls.set_arg_bytes(kernel, index, plain_value(scalar.value))
    else:
        set_plain(kernel, index, scalar)


def set_plain(kernel: cl.Kernel, index: int, value: Any) -> None:
    (calls.set_arg_bytes if isinstance(value, np.generic) else calls.set_arg)(kernel, index, value)
