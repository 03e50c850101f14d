"""Asks a device's own compiler what it predefines."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence

import numpy as np
import pyopencl as cl

from clsched._driver import calls
from clsched._driver.devices import model
from clsched._errors import Error

# By a word in the platform's name: the variables that add build options, and how the driver's other settings begin.
_VARIABLES = {
    "Portable": (["POCL_EXTRA_BUILD_FLAGS"], ("POCL_",)),
    "AMD": (["AMD_OCL_BUILD_OPTIONS", "AMD_OCL_BUILD_OPTIONS_APPEND"], ("AMD_OCL_", "GPU_", "HSA_")),
    "Intel": (["InjectApiBuildOptions", "NEO_InjectApiBuildOptions"], ("CL_CONFIG_", "IGC_", "NEO", "OverrideDefault")),
    "rusticl": ([], ("RUSTICL_",)),
    "Clover": (["CLOVER_EXTRA_BUILD_OPTIONS", "CLOVER_EXTRA_COMPILE_OPTIONS"], ("CLOVER_",)),
    "Oclgrind": (["OCLGRIND_BUILD_OPTIONS"], ("OCLGRIND_",)),
    "": (["CLI_AppendBuildOptions"], ()),  # Intel's intercept layer, on any driver
}
_AT_IMPORT = dict(os.environ)


class DeviceCompiler:
    """The compilers of the devices that a program was built for, in the environment of this moment."""

    def __init__(self, context: cl.Context, devices: Sequence[cl.Device]) -> None:
        self._context = context
        models = {model(device): device for device in devices}
        self._devices = list(models.values())
        self.address_bits: int = devices[0].address_bits
        self.extensions = frozenset(name for device in self._devices for name in _extensions(device))

        rows = [row for word, row in _VARIABLES.items() if word in devices[0].platform.name]
        self._adding = [name for adding, _ in rows for name in adding]
        self._prefixes = (*self._adding, *(prefix for _, prefixes in rows for prefix in prefixes))
        self._settings = self._read_settings(os.environ)
        self.hidden_options = " ".join(self._settings.get(name, "") for name in self._adding).strip()
        # A driver may have read its settings at any time since it started.
        self.identity = repr((list(models), sorted(self.extensions), self._settings, self._read_settings(_AT_IMPORT)))

    def _read_settings(self, environment: Mapping[str, str]) -> dict[str, str]:
        return {name: environment[name] for name in sorted(environment) if name.startswith(self._prefixes)}

    def has_other_options(self) -> bool:
        """Whether the environment would now add other build options."""
        return any(os.environ.get(name) != self._settings.get(name) for name in self._adding)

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
