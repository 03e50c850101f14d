"""The kernel through which copies and fills merge. `_engine/transfer.pyx` gives it its arguments."""

from __future__ import annotations

import pyopencl as cl

from clsched._driver.macros import DeviceCompiler
from clsched._kernels.inference.report import Argument, KernelReport, ProgramReport, Space
from clsched._kernels.inference.source import gather
from clsched._kernels.widening.subject import Recipe, Subject

_SOURCE = """
// `from` and `to` hold a first byte, a row's pitch and a slice's; `to.w` is the bytes that a work-item moves.
// Without a source, `from` is a pattern.
kernel void move(uint4 from, uint4 to, global const uchar *source, global uchar *target) {
    size_t x = get_global_id(0) * to.w, y = get_global_id(1), z = get_global_id(2);
    global uchar *out = target + to.x + x + y * to.y + z * to.z;
    if (source) {
        global const uchar *in = source + from.x + x + y * from.y + z * from.z;
        if (to.w == 16) *(global uint4 *)out = *(global const uint4 *)in;
        else if (to.w == 4) *(global uint *)out = *(global const uint *)in;
        else *out = *in;
        return;
    }
    uint word = x & 8 ? (x & 4 ? from.w : from.z) : (x & 4 ? from.y : from.x);
    uchar4 bytes = as_uchar4(word);
    if (to.w == 16) *(global uint4 *)out = from;
    else if (to.w == 4) *(global uint *)out = word;
    else *out = x & 2 ? (x & 1 ? bytes.w : bytes.z) : (x & 1 ? bytes.y : bytes.x);
}
"""
_ARGUMENTS = (
    Argument("from", False, space=Space.VALUE, type="uint4"),
    Argument("to", False, space=Space.VALUE, type="uint4"),
    Argument("source", True, space=Space.GLOBAL, type="__global const uchar *"),
    Argument("target", True, space=Space.GLOBAL, type="__global uchar *"),
)


def subject(context: cl.Context, device: cl.Device) -> Subject:
    recipe = Recipe(gather(_SOURCE, ""), "", DeviceCompiler(context, [device]))
    kernel = KernelReport(_ARGUMENTS, calls=("get_global_id",))
    return Subject("move", len(_ARGUMENTS), context, None, recipe, ProgramReport(), kernel, is_ours=True)
