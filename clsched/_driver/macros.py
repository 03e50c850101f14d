"""Asks a device's own compiler what it predefines."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence

import numpy as np
import pyopencl as cl

from clsched._driver import calls, variables
from clsched._driver.devices import model
from clsched._environment import AT_IMPORT
from clsched._errors import Error


class DeviceCompiler:
    """The compilers of the devices that a program was built for, in the environment of this moment."""

    def __init__(self, context: cl.Context, devices: Sequence[cl.Device]) -> None:
        self._context = context
        models = {model(device): device for device in devices}
        self._devices = list(models.values())
        self.address_bits: int = devices[0].address_bits
        self.extensions = frozenset(name for device in self._devices for name in _extensions(device))

        self._platform = devices[0].platform.name
        self._adding = variables.adding(os.environ, self._platform)
        self.added_options = self._adding.get(variables.REPORTED, "")
        # Nothing shows whether the driver read any other.
        ever_adding = variables.ever_adding(devices[0])
        self.doubtful_variable = next((name for name, _ in ever_adding if name != variables.REPORTED), None)
        settings = [variables.settings(environment, self._platform) for environment in (os.environ, AT_IMPORT)]
        self.identity = repr((list(models), sorted(self.extensions), settings))

    def has_other_options(self) -> bool:
        """Whether the environment would now add other build options."""
        return variables.adding(os.environ, self._platform) != self._adding

    def print(self, text: str, options: Sequence[str], room: int) -> str:
        """The value of the string literals that `text` preprocesses to, up to `room` bytes."""
        if self.has_other_options():
            raise Error("the build options in the environment have changed since the program was built")
        try:
            first, *others = (self._print(device, text, options, room) for device in self._devices)
        except cl.Error as error:
            raise Error(f"the device could not report its macros ({error})") from error
        if any(other != first for other in others):
            raise Error("the program's devices predefine different macros")
        return first

    def _print(self, device: cl.Device, text: str, options: Sequence[str], room: int) -> str:
        source = (
            f"__constant char clsched_answers[] =\n{text}; __kernel void clsched_macros(__global char *clsched_out) {{"
            f" for (int clsched_at = 0; clsched_at < sizeof(clsched_answers) && clsched_at < {room}; clsched_at++)"
            " clsched_out[clsched_at] = clsched_answers[clsched_at]; }"
        )
        program = calls.RawProgram(self._context, source)
        calls.build(program, " ".join(options).encode(), [device])
        kernel = calls.new_kernel(program, "clsched_macros")
        answer = np.zeros(room, np.uint8)
        out = calls.Buffer(self._context, cl.mem_flags.COPY_HOST_PTR, hostbuf=answer)
        queue = calls.plain_queue(self._context, device)
        calls.set_arg(kernel, 0, out)
        calls.nd_range(queue, kernel, (1,), (1,))
        calls.read_buffer(queue, out, answer)
        return answer.tobytes().decode("latin-1")


def _extensions(device: cl.Device) -> list[str]:
    names = device.extensions.split()
    with contextlib.suppress(cl.Error, AttributeError):  # before OpenCL 3.0 there are no features
        names += [feature.name for feature in device.opencl_c_features]
    return names
