"""Which of a profile's commands could share a launch, were they not timed. The engine's own rules are asked."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Hashable
from typing import NamedTuple

import pyopencl as cl

from clsched._driver import devices
from clsched._engine.builder import NO_GROUP
from clsched._engine.engine import Engine
from clsched._engine.merger import UNKNOWN_GROUP, Merger
from clsched._kernels.function import Function
from clsched._kernels.inference.report import Space
from clsched._kernels.widening import ptx, source, ways
from clsched._kernels.widening.layout import CannotMerge
from clsched._profile.log import Shape


class Chance(NamedTuple):
    kind: Hashable  # equal for commands that may share a launch, if their constant buffers are too; None for none
    limit: str | None = None
    constants: frozenset[str] = frozenset()  # the labels of those buffers


class _Kernel(NamedTuple):
    merger: Merger
    held_equal: tuple[int, ...]
    constants: frozenset[str]


def room(device: cl.Device) -> tuple[int, int]:
    """The most buffers and members in a batch."""
    return (ptx if devices.compiles_to_ptx(device) else source).WIDTHS[-1]


class Chances:
    """For the commands of one queue."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._kernel = functools.cache(self._examine)

    def of(self, shape: Shape, seconds: float) -> Chance:
        engine, function = self._engine, shape.function
        if engine.ring.size == 1 or not shape.grid or shape.fence:
            return Chance(None)
        if function is None:
            assert engine.mover is not None  # only such a queue gives a copy a grid
            return Chance(("move", engine.mover.geometry(shape.grid)) if shape.can_gather else None)
        if not engine.flight.costs.is_brief(seconds, shape.size):
            return Chance(None)
        if not engine.merges:
            return Chance(None, f"their queue has {'PROFILING_ENABLE' if engine.ring.always_timed else 'merging off'}")
        kernel = self._kernel(function)
        if isinstance(kernel, str):
            return Chance(None, kernel)
        if not shape.can_gather:
            return Chance(None, "they take host memory, or a view or a large buffer that is new")
        group, geometry = kernel.merger.geometry(shape.grid)
        if group in NO_GROUP:
            return Chance(None, NO_GROUP[group] + "; give them a group size" * (group == UNKNOWN_GROUP))
        starts = [0, *itertools.accumulate(-(-max(size, 0) // 8) * 8 for size in shape.sizes)]
        shared = [shape.values[starts[index] : starts[index + 1]] for index in kernel.held_equal]
        kind = (function.serial, geometry, *shared, *(size for size in shape.sizes if size < 0))
        return Chance(kind, _limit(function, kernel), kernel.constants)

    def _examine(self, function: Function) -> _Kernel | str:
        device, from_source = self._engine.ring.device, self._engine.merges_from_source
        try:
            held_equal = ways.widener(function.subject, device, from_source).held_equal
        except (CannotMerge, cl.Error, OSError) as reason:
            return str(reason)
        labelled = zip(function.labels, function.arguments, strict=True)
        constants = frozenset(label for label, argument in labelled if argument.space is Space.CONSTANT)
        return _Kernel(Merger(function.subject, device, from_source), held_equal, constants)


def _limit(function: Function, kernel: _Kernel) -> str | None:
    """What could keep two of its launches apart, beyond what keeps any kernel's."""
    if kernel.held_equal:
        labels = " and ".join(function.labels[index] for index in kernel.held_equal)
        return f"they differ in {labels}, and could then round differently"
    if kernel.constants:
        return f"they differ in {' and '.join(sorted(kernel.constants))}, which is in constant memory"
    return "they differ in their global size, which the kernel asks for" if function.subject.sees_size else None
