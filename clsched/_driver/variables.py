"""The environment variables that change what a driver's compiler does."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

import pyopencl as cl

from clsched._environment import AT_IMPORT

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
REPORTED = "POCL_EXTRA_BUILD_FLAGS"  # it is read at each build, and shows among the options that the driver reports

_ever_adding: dict[str, set[tuple[str, str]]] = {}  # by platform; a driver may keep what it read as it started


def _read(environment: Mapping[str, str], platform: str, column: int) -> dict[str, str]:
    pattern = re.compile("|".join(row[column] or "$" for word, row in _VARIABLES.items() if word in platform))
    return {name: environment[name] for name in sorted(filter(pattern.match, environment)) if environment[name].strip()}


def adding(environment: Mapping[str, str], platform: str) -> dict[str, str]:
    """Those that are set, and may add build options."""
    return _read(environment, platform, 0)


def settings(environment: Mapping[str, str], platform: str) -> dict[str, str]:
    """Those that are set, and belong to this driver."""
    return _read(environment, platform, 1)


def ever_adding(device: cl.Device) -> list[tuple[str, str]]:
    """The names and values of the variables that could add options to a build, now or when we looked before."""
    platform = device.platform.name
    found = _ever_adding.setdefault(platform, set(adding(AT_IMPORT, platform).items()))
    found.update(adding(os.environ, platform).items())
    return sorted(found)
