"""The device for commands that run kernels of their own."""

from __future__ import annotations

import os

import pyopencl as cl

from clsched._cli import pocl
from clsched._errors import Error


def best_device() -> cl.Device:
    """The one that PYOPENCL_CTX names, else a GPU, else any."""
    try:
        platforms = cl.get_platforms()
    except cl.Error as error:
        raise Error(f"{pocl.NO_DRIVER} ({error})") from error
    if "PYOPENCL_CTX" in os.environ:
        try:
            return cl.choose_devices(interactive=False)[0]
        except (cl.Error, RuntimeError) as error:
            raise Error(f"PYOPENCL_CTX={os.environ['PYOPENCL_CTX']} names no device: {error}") from error
    devices = [device for platform in platforms for device in platform.get_devices()]
    if not devices:
        raise Error(pocl.NO_DRIVER)
    return max(devices, key=lambda d: (bool(d.type & cl.device_type.GPU), not d.host_unified_memory))
