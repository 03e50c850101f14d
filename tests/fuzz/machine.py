"""The kernels, and what all the programs of one process share."""

import ctypes
import warnings

import numpy as np
import pyopencl as cl

import clsched
from clsched._driver import devices

N = 256
BYTES = 4 * N
FLAGS = cl.mem_flags
SALT = 6  # the index of that argument of `mix3`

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
        self.slow = 40_000 if device.type & cl.device_type.GPU else 300_000
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            self.program = cl.Program(self.context, SOURCE).build("-DIMAGES" if self.has_images else "")
        self.stall, self.idle = cl.Kernel(self.program, "add"), cl.Buffer(self.context, FLAGS.READ_WRITE, BYTES)
        self.stall.set_args(self.idle, np.uint32(0), np.uint32(3 * self.slow))
