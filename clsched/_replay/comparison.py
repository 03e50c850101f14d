"""Says whether one call of a step can stand for all later calls."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NoReturn

import pyopencl as cl

from clsched._engine.details import Launch, MemoryArgument, ParameterArgument
from clsched._errors import Error
from clsched._memory.marks import first_byte
from clsched._memory.memory import Kind, Memory, host_memory
from clsched._replay.recording import Recorded, Recording, Root, root

_SAME_BUFFERS = "Use the same buffers each time: update arrays in place, and put both halves of a ping-pong in one step"
_SAME_SCALARS = "Pass a clsched.Parameter, and set its value between replays or in capture's `before`"


def check(recording: Recording) -> list[Recorded]:
    """The second call's commands, if replaying them is the same as calling the step again."""
    first, second = recording.calls
    if any(is_released(memory) for memory in recording.wrappers if memory not in recording.spares):
        recording.note("it releases a pooled block or SVM by hand", "Drop the object instead, so the tick can keep it")
    if recording.fault is not None:
        _refuse(recording.fault)
    if not second:
        _refuse("it enqueues nothing on this queue. Capture on the queue that the step uses.")
    for difference in differences(first, second, recording.made):
        _refuse(f"its two calls differ {difference}")
    return second


def differences(first: list[Recorded], second: list[Recorded], made: list[set[Root]]) -> Iterator[str]:
    """How two calls of a step differ, with the remedy. `made` has the storage that each allocated."""
    twins: dict[Root, Root] = {}
    for number, (a, b) in enumerate(zip(first, second, strict=False)):
        for difference in _differences(a, b, made, twins):
            yield f"at command {number}: {difference}."
    if len(first) != len(second):
        extra = max(first, second, key=len)[min(len(first), len(second))]
        yield (
            f"in length: one call made {len(first)} commands and the next {len(second)}, from {extra.name} on. "
            "Make the same commands in every call, and do one-off work before the capture."
        )


def is_released(memory: Memory) -> bool:
    """A sub-buffer outlives its parent's release, but a view of SVM does not."""
    return memory.is_released or (memory.kind == Kind.SVM and memory.parent is not None and memory.parent.is_released)


def _refuse(reason: str) -> NoReturn:
    raise Error(f"the step cannot be replayed: {reason} Both calls ran, and the queue is still usable.")


def _differences(a: Recorded, b: Recorded, made: list[set[Root]], twins: dict[Root, Root]) -> Iterator[str]:
    """`twins` pairs each temporary of the first call with one of the second."""
    if a.detail[0] is not b.detail[0] or a.operands.keys() != b.operands.keys():
        yield f"first {a.name}, then another: {b.name}. Make the same commands in every call"
    if isinstance(a.detail, Launch) and isinstance(b.detail, Launch) and a.detail.geometry != b.detail.geometry:
        yield f"{a.name} has another size or offset. Capture one tick for each size"
    if a.foreign != b.foreign:
        yield f"{a.name} waits for a foreign event. Wait for it with a marker before the replay"
    for operand, x in a.operands.items():
        y = b.operands[operand]
        if not (isinstance(x, MemoryArgument) and isinstance(y, MemoryArgument)):
            if _identity(operand, x) != _identity(operand, y):
                remedy = _SAME_SCALARS if isinstance(operand, int) else "Use the same value or array in every call"
                yield f"{a.where(operand)} has another value. {remedy}"
        elif x != y and _extent(x) != _extent(y):
            yield f"{a.where(operand)} is other memory, or marked otherwise. {_SAME_BUFFERS}"
        elif x != y and (old := root(x.memory)) != (new := root(y.memory)):
            is_paired = twins.setdefault(old, new) == new and twins.setdefault(new, old) == old
            if not (old in made[0] and new in made[1] and is_paired):
                yield f"{a.where(operand)} is another buffer. {_SAME_BUFFERS}"
            if y.memory.flags & (cl.mem_flags.COPY_HOST_PTR | cl.mem_flags.USE_HOST_PTR):
                yield f"{a.where(operand)} is made from host data in each call. Make it once, and upload to it"


def _extent(operand: MemoryArgument) -> tuple[Any, ...]:
    """Where in its storage an operand lies, and how it is marked."""
    memory, access, region = operand
    base = root(memory)[1]
    mark = () if access is None else (access, region.start - base, region.end - base)
    return memory.size, first_byte(memory) - base, mark


def _identity(name: Any, value: Any) -> Any:
    if name == "hostbuf":
        memory = host_memory(value)
        return memory.handle, memory.size
    if isinstance(value, ParameterArgument):
        return value.parameter, value.type_char or value.parameter.value.dtype.char.encode()
    if isinstance(value, cl.LocalMemory):
        return value.size
    if isinstance(value, cl.Sampler):
        return value.normalized_coords, value.addressing_mode, value.filter_mode
    return value
