"""The kernels, and what all the programs of one process share."""

import ctypes
import warnings

import numpy as np
import pyopencl as cl
from pyopencl import cltypes

import clsched
from clsched._driver import devices

N = 256
BYTES = 4 * N
FLAGS = cl.mem_flags
SALT = 6  # the index of that argument of `mix3`
MIX_TYPES = [None, np.uint32] * 3 + [np.uint32] * 2
STRUCT = np.dtype([("tag", np.uint8), ("big", np.int64), ("small", np.int16)], align=True)
FOLD_SCALARS = [
    np.int8,
    np.int64,
    np.uint8,
    np.int16,
    np.float32,
    np.uint16,
    cltypes.uint4,
    np.int32,
    STRUCT,
    np.uint64,
]

SOURCE = """
uint spin(uint rounds) {
    uint x = rounds;
    for (uint r = 0; r < rounds; r++) x = (x ^ x >> 7) * 1664525u + 1u;
    return x == 1u;  // 0 for the counts that we use, but the compiler cannot know
}
kernel void mix3(global uint *a, uint at_a, global uint *b, uint at_b, global uint *out, uint at_out,
                 uint salt, uint rounds) {
    for (uint i = spin(rounds); i < 256; i++)
        out[at_out + i] = 31u * out[at_out + i] + (a[at_a + i] ^ salt) * 7u + (b[at_b + i] >> 1);
}
kernel void add(global uint *out, uint amount, uint rounds) {
    uint before = out[0];
    out[spin(rounds)] = before + amount;
}
#ifdef DOUBLES
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
typedef struct { uchar tag; long big; short small; } Struct;
uint stir(uint hash, ulong value) { return ((hash ^ (uint)value) * 16777619u ^ (uint)(value >> 32)) * 2654435761u; }
kernel void fold(global uint *out, uint at_out, global uint *maybe, uint at_maybe, constant uint *table,
                 local uint *left, local uint *right, uint words, uint rounds,
                 char c, long l, uchar uc, short s, float f, ushort us, uint4 v, int i, Struct t, ulong ul
#ifdef DOUBLES
                 , double d
#endif
) {
    uint hash = get_work_dim() + table[0], item = 0, member = 0;
    for (uint n = 0; n < get_work_dim(); n++) {
        item = item * get_global_size(n) + get_global_id(n) - get_global_offset(n);
        member = member * get_local_size(n) + get_local_id(n);
        hash = stir(stir(stir(hash, get_global_id(n)), get_global_size(n)), get_local_size(n));
    }
    ulong scalars[] = {c, l, uc, s, as_uint(f), us, v.x, v.y, v.z, v.w, i, t.tag, t.big, t.small, ul};
    for (int n = 0; n < 15; n++) hash = stir(hash, scalars[n]);
#ifdef DOUBLES
    hash = stir(hash, as_ulong(d));
#endif
    if (member == 0)  // the two arrays overlap if either was given too few bytes
        for (uint n = spin(rounds); n < words; n++) left[n] = hash + n, right[n] = hash - n;
    barrier(CLK_LOCAL_MEM_FENCE);
    hash = stir(stir(hash, left[words - 1 - member]), right[member]);
    out[at_out + item] = stir(stir(hash, maybe ? maybe[at_maybe + item] : 7u) >> 1, out[at_out + item]);
}
#ifdef IMAGES
kernel void paint(global uint *a, write_only image2d_t image, uint rounds) {
    for (uint i = spin(rounds); i < 256; i++) write_imageui(image, (int2)(i % 16, i / 16), (uint4)(a[i]));
}
kernel void sample(read_only image1d_buffer_t row, read_only image2d_t image, global uint *out, uint rounds) {
    const sampler_t exact = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_NONE | CLK_FILTER_NEAREST;
    for (uint i = spin(rounds); i < 256; i++)
        out[i] = 3u * out[i] + read_imageui(image, exact, (int2)(i % 16, i / 16)).x + read_imageui(row, (int)i).x;
}
#endif
"""


def overlapping(parent, offsets, size):
    """Sub-buffers that may overlap. They are leaked on NVIDIA, whose driver can crash as it releases them."""
    buffers = [parent.get_sub_region(at, size) for at in offsets]
    if devices.is_nvidia(parent.context.devices[0]):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object([*buffers, parent]))
    return buffers


def plain_pinned(queue):
    """Pinned memory without clsched: a buffer that stays mapped."""
    buffer = cl.Buffer(queue.context, FLAGS.READ_WRITE | FLAGS.ALLOC_HOST_PTR, BYTES)
    return cl.enqueue_map_buffer(queue, buffer, cl.map_flags.READ | cl.map_flags.WRITE, 0, (N,), np.uint32)[0]


class Machine:
    """A context and its kernels, for one side. Unless it is `scheduled`, nothing that it runs patches pyopencl."""

    def __init__(self, device, scheduled=True):
        self.context, self.scheduled = cl.Context([device]), scheduled
        version = tuple(map(int, device.version.split()[1].split(".")))
        self.has_clone = version >= (2, 1)
        self.has_images = bool(device.image_support)
        self.has_svm = version >= (2, 0) and bool(device.svm_capabilities)
        self.is_nvidia = devices.is_nvidia(device)
        queue = cl.CommandQueue(self.context)
        self.pinned = clsched.pinned_empty(queue, N, np.uint32) if scheduled else plain_pinned(queue)
        self.keeper = scheduled and clsched.CommandQueue(self.context)  # of the kernel through which copies merge
        self.slow = 40_000 if device.type & cl.device_type.GPU else 300_000
        if not scheduled:
            self.slow = 8  # no result depends on it, and an in-order queue has no race to show
        has_doubles = "cl_khr_fp64" in device.extensions
        options = ["-DIMAGES"] * self.has_images + ["-DDOUBLES"] * has_doubles
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            self.program = cl.Program(self.context, SOURCE).build(options)
        self.stall, self.idle = cl.Kernel(self.program, "add"), cl.Buffer(self.context, FLAGS.READ_WRITE, BYTES)
        self.stall.set_args(self.idle, np.uint32(0), np.uint32(3 * self.slow))

        # Kernels are slow to make, so programs share these. Every use sets all their arguments.
        self.typed_mix, self.untyped_mix = (cl.Kernel(self.program, "mix3") for _ in range(2))
        self.typed_fold, self.untyped_fold = (cl.Kernel(self.program, "fold") for _ in range(2))
        self.fold_scalars = [np.dtype(each) for each in FOLD_SCALARS + [np.float64] * has_doubles]
        self.typed_mix.set_scalar_arg_dtypes(MIX_TYPES)
        self.typed_fold.set_scalar_arg_dtypes([*MIX_TYPES[:4], *[None] * 3, np.uint32, np.uint32, *self.fold_scalars])
