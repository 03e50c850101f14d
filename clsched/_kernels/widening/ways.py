"""Which way a kernel is widened on a device, if any. Only PTX fixes the result, so source needs `from_source`."""

from __future__ import annotations

from collections.abc import Sequence

import pyopencl as cl

from clsched._driver import devices
from clsched._kernels.inference import cache
from clsched._kernels.widening.built import binary_of
from clsched._kernels.widening.layout import MAX_ARGUMENTS, CannotMerge, Widened, Widener
from clsched._kernels.widening.ptx import PtxWidener
from clsched._kernels.widening.source import SourceWidener
from clsched._kernels.widening.subject import Subject

_NEEDS_CONSENT = "this driver would compile it again, which could change its last bits; merge=True allows that"


def widener(subject: Subject, device: cl.Device, from_source: bool) -> Widener:
    ptx = _ptx(subject, device, from_source)
    return SourceWidener(subject, device) if ptx is None else PtxWidener(*ptx)


def widen(subject: Subject, device: cl.Device, from_source: bool, sizes: Sequence[int]) -> Widened:
    """Reading PTX holds the GIL for as long as thousands of launches take, so that result is kept on disk."""
    ptx = _ptx(subject, device, from_source)
    if ptx is None:
        return SourceWidener(subject, device).widen(sizes)
    key = cache.key(ptx, sizes)
    if (stored := cache.WIDENED.load(key)) is not None:
        return Widened.from_json(stored)
    widened = PtxWidener(*ptx).widen(sizes)
    cache.WIDENED.store(key, widened.to_json())
    return widened


def _ptx(subject: Subject, device: cl.Device, from_source: bool) -> tuple[bytes, str, str, int] | None:
    """What to widen from PTX, or None to widen the source."""
    if subject.is_ours:
        return None
    if subject.handle is None:
        raise CannotMerge("the driver no longer shows its program")
    if subject.arguments > MAX_ARGUMENTS:
        raise CannotMerge(f"it has more than {MAX_ARGUMENTS} arguments")
    if not devices.compiles_to_ptx(device):
        if not from_source:
            raise CannotMerge(_NEEDS_CONSENT)
        return None
    options = subject.handle.get_build_info(device, cl.program_build_info.OPTIONS)
    return binary_of(subject.handle, device), subject.name, options, device.max_parameter_size
