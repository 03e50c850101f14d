"""A widened program in a context."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from clsched._driver import calls
from clsched._kernels.widening.layout import Role, Widened


def build(context: cl.Context, device: cl.Device, code: bytes, is_binary: bool, options: str) -> Any:
    """Past pyopencl's cache and warnings, and past our own notes of programs."""
    program = calls.RawProgram(context, [device], [code]) if is_binary else calls.new_program(context, code)
    calls.build(program, os.fsencode(options), [device])
    return program


def binary_of(program: Any, device: cl.Device) -> bytes:
    return program.get_info(cl.program_info.BINARIES)[program.get_info(cl.program_info.DEVICES).index(device)]


class Built:
    """From `binary`, if the widened code has been compiled to one."""

    def __init__(self, widened: Widened, context: cl.Context, device: cl.Device, binary: bytes = b"") -> None:
        self.widened, self._context, self._device = widened, context, device
        self.program = build(
            context, device, binary or widened.code, bool(binary) or widened.is_binary, widened.options
        )
        self.kernels = [calls.new_kernel(self.program, width.name) for width in widened.widths]

    def try_group(self, group: Sequence[int]) -> None:
        """Launch each kernel for a member without work-items. The driver then compiles, or refuses, now."""
        layout, queue = self.widened.layout, calls.plain_queue(self._context, self._device)
        kernels = [calls.new_kernel(self.program, width.name) for width in self.widened.widths]
        shared = [
            None if index in self.widened.pointers else bytes(layout.sizes[index]) or cl.LocalMemory(16)
            for index in layout.having(Role.SHARED)
        ]
        for kernel, width in zip(kernels, self.widened.widths, strict=True):
            calls.set_args(kernel, bytes(width.members * layout.stride), *[None] * width.slots, *shared)
            calls.nd_range(queue, kernel, group, group, (0, 0, 1 << 2 | 3))
        calls.finish(queue)
