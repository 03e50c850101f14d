"""Asks a device's own compiler what it predefines."""

from __future__ import annotations

import os
from collections.abc import Sequence

import numpy as np
import pyopencl as cl

from clsched._driver import calls
from clsched._errors import Error

_EXTRA_OPTIONS = ("POCL_EXTRA_BUILD_FLAGS", "AMD_OCL_BUILD_OPTIONS", "AMD_OCL_BUILD_OPTIONS_APPEND")
_ROOM = 256  # bytes for each answer, on average


class DeviceCompiler:
    """The compilers of the devices that a program was built for."""

    def __init__(self, context: cl.Context, devices: Sequence[cl.Device]) -> None:
        self._context = context
        self._devices = list({_model(device): device for device in devices}.values())
        self.address_bits: int = devices[0].address_bits
        self.hidden_options = " ".join(os.environ.get(name, "") for name in _EXTRA_OPTIONS).strip()
        self.identity = "\n".join(map(_model, self._devices))

    def macros(self, names: Sequence[str], options: Sequence[str]) -> dict[str, str | None]:
        """What each name expands to, or None where it is not a macro."""
        try:
            first, *others = (self._ask(device, names, options) for device in self._devices)
        except cl.Error as error:
            raise Error(f"the device could not report its macros ({error})") from error
        if any(other != first for other in others):
            raise Error("the program's devices predefine different macros")
        return first

    def _ask(self, device: cl.Device, names: Sequence[str], options: Sequence[str]) -> dict[str, str | None]:
        lines = ["#define CLSCHED_TEXT(x) #x", "#define CLSCHED_VALUE(x) CLSCHED_TEXT(x)"]
        lines.append("__constant char clsched_answers[] =")
        for name in names:
            lines += [f"#ifdef {name}", f"CLSCHED_VALUE(({name}))", "#endif", '"\\n"']
        room = _ROOM * (len(names) + 4)
        lines.append(
            "; __kernel void clsched_macros(__global char *out) {"
            f" for (int i = 0; i < sizeof(clsched_answers) && i < {room}; i++) out[i] = clsched_answers[i]; }}"
        )
        program = calls.RawProgram(self._context, "\n".join(lines))
        calls.build(program, " ".join(options).encode(), [device])
        kernel = cl.Kernel(program, "clsched_macros")
        text = np.zeros(room, np.uint8)
        out = calls.Buffer(self._context, cl.mem_flags.COPY_HOST_PTR, hostbuf=text)
        queue = calls.plain_queue(self._context, device)
        calls.set_arg(kernel, 0, out)
        calls.nd_range(queue, kernel, (1,), (1,))
        calls.read_buffer(queue, out, text)
        *answers, _ = text.tobytes().decode("latin-1").split("\n")
        if len(answers) != len(names):
            raise Error("the device's macros are too long to report")
        return {name: answer[1:-1].strip() if answer else None for name, answer in zip(names, answers, strict=True)}


def _model(device: cl.Device) -> str:
    return f"{device.platform.version} {device.name} {device.version} {device.driver_version}"
