"""Tries on the device whether a kernel that is widened from PTX gets the right answer from every work-item function."""

from __future__ import annotations

import math

import numpy as np
import pyopencl as cl

from clsched._driver import calls
from clsched._kernels.widening.built import Built, binary_of, build
from clsched._kernels.widening.layout import DEPTH_BITS
from clsched._kernels.widening.ptx import PtxWidener

SOURCE = """
#define STIR(value) hash = (hash ^ (uint)(value)) * 16777619u + 1;
#define ANSWERS(axis) STIR(get_work_dim()) STIR(get_global_id(axis)) STIR(get_global_size(axis)) \\
    STIR(get_global_offset(axis)) STIR(get_group_id(axis)) STIR(get_num_groups(axis)) STIR(get_local_id(axis)) \\
    STIR(get_local_size(axis))
__attribute__((noinline)) uint helper(uint hash, uint axis) { ANSWERS(axis) return hash; }
kernel void trial(global uint *sum, uint hash) {
    for (uint axis = 0; axis < 4; axis++) { hash = helper(hash, axis); ANSWERS(axis) }
    atomic_add(sum, hash);
}
"""
_GRIDS = [  # sizes, groups and offsets
    ((96,), (32,), (5,)),
    ((8, 15), (4, 5), (7, 2)),
    ((4, 6, 12), (2, 3, 4), (1, 9, 11)),
    ((70_000,), (1,), (0,)),  # more groups than old devices take in one launch
]
_MEMBERS = 3


def answers_agree(context: cl.Context, device: cl.Device) -> bool:
    program, queue = build(context, device, SOURCE.encode(), False, ""), calls.plain_queue(context, device)
    widened = PtxWidener(binary_of(program, device), "trial", "", device.max_parameter_size).widen([8, 4])
    built, layout, width = Built(widened, context, device), widened.layout, widened.widths[0]
    single, wide = calls.new_kernel(program, "trial"), built.kernels[0]
    for size, group, offset in _GRIDS:
        sums = np.zeros((2, _MEMBERS, 1), np.uint32)
        alone, merged = ([calls.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=s) for s in side] for side in sums)
        table, dimensions = np.zeros((width.members, layout.stride), np.uint8), len(size)
        (x, y, z), whole_group, start = (*size, 1, 1)[:3], (*group, 1, 1)[:3], (*offset, 0, 0)[:3]
        for member, row in enumerate(table[:_MEMBERS]):
            calls.set_args(single, alone[member], np.uint32(member))
            calls.nd_range(queue, single, size, group, offset)
            row[:12].view(np.uint32)[:] = x, y, z
            row[layout.offsets[0]] = row[layout.offsets[1]] = member
        calls.set_args(wide, table.tobytes(), *merged, *[None] * (width.slots - _MEMBERS))
        code = (start[2] << DEPTH_BITS | z // whole_group[2]) << 2 | dimensions
        calls.nd_range(queue, wide, (x, y, z * _MEMBERS), whole_group, (*start[:2], code))
        for buffer, target in zip([*alone, *merged], sums.reshape(math.prod(sums.shape), 1), strict=True):
            calls.read_buffer(queue, buffer, target)
        if not sums.all() or (sums[0] != sums[1]).any():
            return False
    return True
