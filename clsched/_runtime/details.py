"""All that a call said, kept only while a profile, a capture or a check is watching."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import pyopencl as cl

from clsched._runtime.programs import Function

Sizes = tuple[int, ...]


class Launch(NamedTuple):
    kernel: cl.Kernel
    function: Function
    values: dict[int, Any]  # the binding's own: copy it to keep it
    objects: tuple[Any, ...]  # the memory objects of this call, where it passed them
    sizes: tuple[Any, Any, Any]  # global, local and offset, as given
    g_times_l: bool

    def work_items(self) -> int:
        return int(math.prod(self.geometry()[1] if self.g_times_l else self.sizes[0]))

    def geometry(self) -> tuple[Sizes | None, Sizes, Sizes | None]:
        """Offset, global size and local size as the driver gets them."""
        total, local, offset = (None if size is None else tuple(map(int, size)) for size in self.sizes)
        assert total is not None
        if self.g_times_l and local:
            dimensions = max(len(total), len(local))
            total, local = ((*size, *[1] * (dimensions - len(size))) for size in (total, local))
            total = tuple(map(operator.mul, total, local))
            offset = offset and tuple(map(operator.mul, offset, local))
        return offset, total, local


class Transfer(NamedTuple):
    """Any command that is not a launch."""

    function: Callable[..., Any]
    arguments: dict[str, Any]  # by name, without the queue and the wait list
    size: int
    is_pageable: bool
    can_repeat: bool
