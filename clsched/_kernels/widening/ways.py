"""Which way of widening keeps the bits on a device, if any."""

from __future__ import annotations

import pyopencl as cl

from clsched._driver import devices, tuning
from clsched._kernels.widening.built import binary_of
from clsched._kernels.widening.layout import MAX_ARGUMENTS, CannotMerge, Widener
from clsched._kernels.widening.ptx import PtxWidener
from clsched._kernels.widening.source import SourceWidener
from clsched._kernels.widening.subject import Subject

ON_TRIAL: set[cl.Device] = set()
"""Devices on which kernels merge so that their bits can be compared."""


def widener(subject: Subject, device: cl.Device) -> Widener:
    if subject.is_ours:
        return SourceWidener(subject, device)
    if subject.handle is None:
        raise CannotMerge("the driver no longer shows its program")
    if subject.arguments > MAX_ARGUMENTS:
        raise CannotMerge(f"it has more than {MAX_ARGUMENTS} arguments")
    verdict = device in ON_TRIAL or tuning.saved_merging(devices.identity(device), device.driver_version)
    if verdict is False:
        raise CannotMerge("`clsched doctor` found that merging changes bits on this device")
    if not verdict and not devices.is_known_to_merge(device):
        raise CannotMerge("merging has not been tried on this driver; `clsched doctor --save` does that")
    if not devices.compiles_to_ptx(device):
        return SourceWidener(subject, device)
    options = subject.handle.get_build_info(device, cl.program_build_info.OPTIONS)
    return PtxWidener(binary_of(subject.handle, device), subject.name, options, device.max_parameter_size)
