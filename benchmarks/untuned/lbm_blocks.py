"""D2Q9 lattice Boltzmann channel flow past cylinders, on a 4x4 grid of blocks with one-cell halos."""

import argparse
import hashlib
import time

import numpy as np
import pyopencl as cl

SRC = """
#define W (N + 2)
#define AT(q, x, y) (((q) * W + (y)) * W + (x))
__constant int cx[9] = {0, 1, 0, -1, 0, 1, -1, -1, 1};
__constant int cy[9] = {0, 0, 1, 0, -1, 1, 1, -1, -1};
__constant int opp[9] = {0, 3, 4, 1, 2, 7, 8, 5, 6};
__constant float w[9] = {4.f/9, 1.f/9, 1.f/9, 1.f/9, 1.f/9, 1.f/36, 1.f/36, 1.f/36, 1.f/36};

__kernel void stream_collide(__global float *f, __global float *g, __global uchar *solid, float omega, float force) {
    int x = get_global_id(0) + 1, y = get_global_id(1) + 1;
    float p[9], rho = 0, ux = 0, uy = 0;
    for (int q = 0; q < 9; q++) {
        p[q] = f[AT(q, x - cx[q], y - cy[q])];
        rho += p[q]; ux += cx[q] * p[q]; uy += cy[q] * p[q];
    }
    if (solid[(y - 1) * N + x - 1]) {
        for (int q = 0; q < 9; q++) g[AT(q, x, y)] = p[opp[q]];
        return;
    }
    ux = ux / rho + force / omega; uy /= rho;
    for (int q = 0; q < 9; q++) {
        float cu = 3 * (cx[q] * ux + cy[q] * uy);
        float eq = w[q] * rho * (1 + cu + 0.5f * cu * cu - 1.5f * (ux * ux + uy * uy));
        g[AT(q, x, y)] = p[q] + omega * (eq - p[q]);
    }
}
__kernel void halo_x(__global float *me, __global float *west, __global float *east) {
    int y = get_global_id(0) + 1, q = get_global_id(1);
    me[AT(q, 0, y)] = west[AT(q, N, y)];
    me[AT(q, N + 1, y)] = east[AT(q, 1, y)];
}
"""

parser = argparse.ArgumentParser()
parser.add_argument("--small", action="store_true")
args = parser.parse_args()
B = 4
N, STEPS = (32, 60) if args.small else (256, 400)
W = N + 2

ctx = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(ctx)
mf = cl.mem_flags
prg = cl.Program(ctx, SRC).build(options=[f"-DN={N}"])
stream_collide, halo_x = prg.stream_collide, prg.halo_x

weights = np.float32([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4)
f0 = np.ascontiguousarray(np.broadcast_to(weights[:, None, None], (9, W, W)))
yy, xx = np.mgrid[:N, :N]


class Block:
    def __init__(self, i, j):
        mask = (xx - N / 2) ** 2 + (yy - N * (0.3 + 0.1 * i)) ** 2 < (N / (6 + j)) ** 2
        self.solid = cl.Buffer(ctx, mf.READ_ONLY | mf.COPY_HOST_PTR, hostbuf=mask.astype(np.uint8))
        self.f = cl.Buffer(ctx, mf.READ_WRITE | mf.COPY_HOST_PTR, hostbuf=f0)
        self.g = cl.Buffer(ctx, mf.READ_WRITE | mf.COPY_HOST_PTR, hostbuf=f0)


blocks = {(i, j): Block(i, j) for i in range(B) for j in range(B)}
pitches = (4 * W, 4 * W * W)


def copy_row(dst, dst_row, src, src_row):
    cl.enqueue_copy(
        queue,
        dst,
        src,
        src_origin=(0, src_row, 0),
        dst_origin=(0, dst_row, 0),
        region=(4 * W, 1, 9),
        src_pitches=pitches,
        dst_pitches=pitches,
    )


def step(t):
    force = np.float32(1e-5 * min(1.0, t / 50))  # ramp the body force up
    for (i, j), b in blocks.items():
        halo_x(queue, (N, 9), None, b.f, blocks[(i - 1) % B, j].f, blocks[(i + 1) % B, j].f)
    for (i, j), b in blocks.items():
        copy_row(b.f, 0, blocks[i, (j - 1) % B].f, N)
        copy_row(b.f, N + 1, blocks[i, (j + 1) % B].f, 1)
    for b in blocks.values():
        stream_collide(queue, (N, N), (16, 16), b.f, b.g, b.solid, np.float32(1.7), force)
        b.f, b.g = b.g, b.f


for t in range(2):  # warm-up
    step(t)
queue.finish()

start = time.perf_counter()
for t in range(2, 2 + STEPS):
    step(t)
queue.finish()
elapsed = time.perf_counter() - start

digest = hashlib.sha256()
out = np.empty_like(f0)
for b in blocks.values():
    cl.enqueue_copy(queue, out, b.f)
    assert np.isfinite(out).all()
    digest.update(out.tobytes())
print("lbm_blocks", f"{elapsed:.4f}", STEPS * 4 * B * B, digest.hexdigest()[:16])
