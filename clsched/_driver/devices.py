"""What is known of each driver, and how many lanes suit a device."""

from __future__ import annotations

import operator
import os
import sys
from typing import Any

import pyopencl as cl

from clsched._core.plan import MAX_LANES
from clsched._driver import tuning
from clsched._environment import nvidia_connections
from clsched._errors import BadType, BadValue

_NVIDIA = 0x10DE


def is_nvidia(device: cl.Device) -> bool:
    return device.vendor_id == _NVIDIA


def starts_without_flush(device: cl.Device) -> bool:
    """Measured: this driver submits each command as it is enqueued, and a flush costs a third of a launch."""
    return sys.platform == "linux" and compiles_to_ptx(device)


def compiles_to_ptx(device: cl.Device) -> bool:
    return is_nvidia(device) and "NVIDIA" in device.platform.name


def compiles_at_launch(device: cl.Device) -> bool:
    """Whether a kernel is compiled at its first launch with each group size."""
    return "Portable" in device.platform.name


def reports_added_options(device: cl.Device) -> bool:
    """Whether the options that it reports of a build include those that it took from the environment."""
    return "Portable" in device.platform.name


def is_tested(device: cl.Device) -> bool:
    """Whether it is one of the drivers that our tests and fuzzers run on."""
    is_tested_cpu = device.type & cl.device_type.CPU and any(w in device.platform.name for w in ("Portable", "Intel"))
    return bool(is_tested_cpu) or compiles_to_ptx(device)


def has_known_binaries(device: cl.Device) -> bool:
    """Whether its binaries name `printf` if they call it, and give no source.

    Other drivers may keep SPIR-V, compress, or show a source that was compiled with other options.
    """
    is_intels_cpu = "Intel" in device.platform.name and bool(device.type & cl.device_type.CPU)
    return is_intels_cpu or any(word in device.platform.name for word in ("Portable", "NVIDIA"))


def has_unified_memory(device: cl.Device) -> bool:
    return bool(device.type & cl.device_type.CPU or device.host_unified_memory)


def identity(device: cl.Device) -> str:
    return f"{device.platform.name.strip()}: {device.name.strip()}"


def model(device: cl.Device) -> str:
    """Equal for devices whose compilers are alike."""
    names = (device.platform.name, device.platform.version, device.name, device.version, device.driver_version)
    return " ".join([*names, device.opencl_c_version, device.profile, str(device.address_bits)])


def checked_lanes(lanes: Any, origin: str = "lanes") -> int:
    complaint = f"{origin} must be a whole number from 1 to {MAX_LANES}, not {lanes!r}"
    if isinstance(lanes, bool) or not hasattr(lanes, "__index__"):
        raise BadType(complaint)
    if not 1 <= lanes <= MAX_LANES:
        raise BadValue(complaint)
    return operator.index(lanes)


def lanes_from_environment() -> int | None:
    text = os.environ.get("CLSCHED_LANES", "").strip()
    if not text:
        return None
    if not text.isdecimal():
        raise BadValue(f"CLSCHED_LANES must be a whole number from 1 to {MAX_LANES}, not {text!r}")
    return checked_lanes(int(text), "CLSCHED_LANES")


def usual_lanes(device: cl.Device) -> int:
    return tuning.saved_lanes(identity(device)) or (nvidia_connections() if is_nvidia(device) else 4)


def default_lanes(device: cl.Device) -> int:
    return lanes_from_environment() or usual_lanes(device)
