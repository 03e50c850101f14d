"""A streaming image pipeline. With pinned arrays, one frame uploads while another is filtered or downloaded."""

import numpy as np
import pyopencl as cl

import clsched

SOURCE = """
kernel void blur(global uchar *in, global ushort *sums) {
    int x = get_global_id(0), y = get_global_id(1), w = get_global_size(0), h = get_global_size(1);
    ushort sum = 0;
    for (int dy = -1; dy <= 1; dy++)
        for (int dx = -1; dx <= 1; dx++) sum += in[clamp(y + dy, 0, h - 1) * w + clamp(x + dx, 0, w - 1)];
    sums[y * w + x] = sum;
}
kernel void threshold(global ushort *sums, global uchar *out) {
    out[get_global_id(0)] = sums[get_global_id(0)] > 9 * 128 ? 255 : 0;
}
"""
HEIGHT, WIDTH, FRAMES, SLOTS = 720, 1280, 12, 3


def frame(number):
    return np.random.default_rng(number).integers(0, 256, (HEIGHT, WIDTH), np.uint8)


def expected(image):
    padded = np.pad(image.astype(int), 1, "edge")
    return 255 * (sum(padded[y : y + HEIGHT, x : x + WIDTH] for y, x in np.ndindex(3, 3)) > 9 * 128)


context = cl.create_some_context(interactive=False)
queue = clsched.CommandQueue(context)
program = cl.Program(context, SOURCE).build()
blur, threshold = program.blur, program.threshold
hosts = [[clsched.pinned_empty(queue, (HEIGHT, WIDTH), np.uint8) for _ in "io"] for _ in range(SLOTS)]
buffers = [[cl.Buffer(context, cl.mem_flags.READ_WRITE, n * HEIGHT * WIDTH) for n in (1, 2, 1)] for _ in hosts]
copies = [None] * SLOTS  # pyopencl waits for a copy whose event is dropped, so keep both

for number in range(FRAMES + SLOTS):
    slot = number % SLOTS
    (incoming, outgoing), (image, sums, mask) = hosts[slot], buffers[slot]
    if number >= SLOTS:
        copies[slot][1].wait()
        np.testing.assert_array_equal(outgoing, expected(frame(number - SLOTS)))
    if number < FRAMES:
        incoming[:] = frame(number)
        upload = cl.enqueue_copy(queue, image, incoming, is_blocking=False)
        blur(queue, (WIDTH, HEIGHT), None, image, sums)
        threshold(queue, (WIDTH * HEIGHT,), None, sums, mask)
        copies[slot] = upload, cl.enqueue_copy(queue, outgoing, mask, is_blocking=False)
        queue.flush()
print(f"All {FRAMES} frames match numpy's.", queue.statistics())
