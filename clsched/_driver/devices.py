"""What is known of each driver, and how many lanes suit a device."""

from __future__ import annotations

import ctypes
import operator
import os
import re
import sys
from typing import Any

import pyopencl as cl

from clsched._core.plan import MAX_LANES
from clsched._driver import tuning
from clsched._errors import BadType, BadValue

_CONNECTIONS = "CUDA_DEVICE_MAX_CONNECTIONS"
_NVIDIA = 0x10DE


def _nvidia_driver_is_loaded() -> bool:
    if sys.platform == "win32":
        return bool(ctypes.windll.kernel32.GetModuleHandleW("nvopencl64.dll"))
    try:
        ctypes.CDLL("libnvidia-opencl.so.1", mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


# NVIDIA's driver reads the variable once, as it starts, and otherwise runs 8 queues at a time.
_is_ours = _CONNECTIONS not in os.environ
raised_too_late = _is_ours and _nvidia_driver_is_loaded()
os.environ.setdefault(_CONNECTIONS, "32")


def restore_environment() -> None:
    """Take that back, for a process that is to run as it would without clsched."""
    if _is_ours:
        os.environ.pop(_CONNECTIONS, None)


def nvidia_connections() -> int:
    value = os.environ.get(_CONNECTIONS, "")
    return 8 if raised_too_late or not value.isdecimal() else min(max(int(value), 1), 32)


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


def merging_verdict(device: cl.Device) -> bool | None:
    """Whether merged kernels keep their bits, by `clsched doctor` or else by our own trials. None if neither knows."""
    if (saved := tuning.saved_merging(identity(device), device.driver_version)) is not None:
        return saved
    return True if _is_tried(device) else None


def shares_buffers_by_range(device: cl.Device) -> bool:
    """Whether two queues may write disjoint bytes of one buffer at once. OpenCL does not promise that."""
    return _is_tried(device)


def _is_tried(device: cl.Device) -> bool:
    is_tried_cpu = bool(device.type & cl.device_type.CPU) and re.search("Portable|Intel", device.platform.name)
    return bool(is_tried_cpu) or compiles_to_ptx(device)


def has_two_maths_libraries(device: cl.Device) -> bool:
    """Whether a function may round one way in vectorised code and another in scalar code, as Intel's `acos` does."""
    return bool(device.type & cl.device_type.CPU) and "Portable" not in device.platform.name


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
