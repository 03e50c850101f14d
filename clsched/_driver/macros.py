"""Asks a device's own compiler what it predefines."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Mapping, Sequence

import numpy as np
import pyopencl as cl

from clsched._driver import calls
from clsched._driver.devices import model
from clsched._environment import AT_IMPORT
from clsched._errors import Error

# By a word in the platform's name: the variables that may add build options, and how its other settings begin.
_VARIABLES = {
    "Portable": ("POCL_EXTRA_BUILD_FLAGS", "POCL_"),
    "AMD": (r"AMD_OCL_\w*OPTIONS\w*|AMD_COMGR_DRIVER_OPTIONS_APPEND", "AMD_OCL_|AMD_COMGR_|GPU_|HSA_"),
    "Intel": (r"\w*Inject\w*BuildOptions|IGC_ExtraOCL\w*Options|NEOReadDebugKeys", "CL_CONFIG_|IGC_|NEO|Override"),
    "rusticl": (None, "RUSTICL_"),
    "Clover": (r"CLOVER_EXTRA_\w+_OPTIONS", "CLOVER_"),
    "Oclgrind": ("OCLGRIND_BUILD_OPTIONS", "OCLGRIND_"),
    "": ("CLI_Append(Build|Link)Options", None),  # Intel's intercept layer, if it is installed, on any driver
}
_REPORTED = "POCL_EXTRA_BUILD_FLAGS"  # it is read at each build, and shows among the options that the driver reports

_ever_adding: dict[str, set[tuple[str, str]]] = {}  # by platform; a driver may keep what it read as it started


def _read(environment: Mapping[str, str], platform: str, column: int) -> dict[str, str]:
    """The variables that are set, of one column of `_VARIABLES`."""
    pattern = re.compile("|".join(row[column] or "$" for word, row in _VARIABLES.items() if word in platform))
    return {name: environment[name] for name in sorted(filter(pattern.match, environment)) if environment[name].strip()}


def ever_adding(device: cl.Device) -> list[tuple[str, str]]:
    """The names and values of the variables that could add options to a build, now or when we looked before."""
    platform = device.platform.name
    found = _ever_adding.setdefault(platform, set(_read(AT_IMPORT, platform, 0).items()))
    found.update(_read(os.environ, platform, 0).items())
    return sorted(found)


class DeviceCompiler:
    """The compilers of the devices that a program was built for, in the environment of this moment."""

    def __init__(self, context: cl.Context, devices: Sequence[cl.Device]) -> None:
        self._context = context
        models = {model(device): device for device in devices}
        self._devices = list(models.values())
        self.address_bits: int = devices[0].address_bits
        self.extensions = frozenset(name for device in self._devices for name in _extensions(device))

        self._platform = devices[0].platform.name
        self._adding = _read(os.environ, self._platform, 0)
        self.added_options = self._adding.get(_REPORTED, "")
        # Nothing shows whether the driver read any other.
        self.doubtful_variable = next((name for name, _ in ever_adding(devices[0]) if name != _REPORTED), None)
        settings = [_read(environment, self._platform, 1) for environment in (os.environ, AT_IMPORT)]
        self.identity = repr((list(models), sorted(self.extensions), settings))

    def has_other_options(self) -> bool:
        """Whether the environment would now add other build options."""
        return _read(os.environ, self._platform, 0) != self._adding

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
