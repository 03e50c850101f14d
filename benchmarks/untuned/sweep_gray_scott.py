"""Gray-Scott reaction-diffusion: a sweep over 8x8 (feed, kill) pairs, one run at a time, waiting on each kernel."""

import argparse
import hashlib
import itertools
import time

import numpy as np
import pyopencl as cl

SRC = """
inline float laplacian(__global float *a, int x, int y, int n) {
    return a[y * n + (x + 1) % n] + a[y * n + (x + n - 1) % n]
         + a[((y + 1) % n) * n + x] + a[((y + n - 1) % n) * n + x] - 4.0f * a[y * n + x];
}
__kernel void diffuse(__global float *a, __global float *out, float d, int n) {
    int x = get_global_id(0), y = get_global_id(1);
    out[y * n + x] = a[y * n + x] + d * laplacian(a, x, y, n);
}
__kernel void react(__global float *u, __global float *v, float feed, float kill, int substeps) {
    int i = get_global_id(0);
    float a = u[i], b = v[i], h = 1.0f / substeps;
    for (int s = 0; s < substeps; s++) {
        float rate = a * b * b;
        a += h * (feed * (1.0f - a) - rate);
        b += h * (rate - (feed + kill) * b);
    }
    u[i] = a; v[i] = b;
}
"""

parser = argparse.ArgumentParser()
parser.add_argument("--small", action="store_true")
args = parser.parse_args()
N, STEPS = (32, 20) if args.small else (128, 120)
FEEDS = np.linspace(0.02, 0.06, 8)
KILLS = np.linspace(0.05, 0.066, 8)

ctx = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(ctx)
mf = cl.mem_flags
prg = cl.Program(ctx, SRC).build()
diffuse, react = prg.diffuse, prg.react

u0 = np.ones((N, N), np.float32)
v0 = np.zeros((N, N), np.float32)
seed = slice(N // 2 - N // 8, N // 2 + N // 8)
u0[seed, seed], v0[seed, seed] = 0.5, 0.25
v0 += 0.01 * np.random.default_rng(2).random((N, N), dtype=np.float32)


def simulate(feed, kill, steps):
    u = cl.Buffer(ctx, mf.READ_WRITE | mf.COPY_HOST_PTR, hostbuf=u0)
    v = cl.Buffer(ctx, mf.READ_WRITE | mf.COPY_HOST_PTR, hostbuf=v0)
    u_new = cl.Buffer(ctx, mf.READ_WRITE, u0.nbytes)
    v_new = cl.Buffer(ctx, mf.READ_WRITE, v0.nbytes)
    for _ in range(steps):
        diffuse(queue, (N, N), None, u, u_new, np.float32(0.16), np.int32(N)).wait()
        diffuse(queue, (N, N), None, v, v_new, np.float32(0.08), np.int32(N)).wait()
        react(queue, (N * N,), None, u_new, v_new, np.float32(feed), np.float32(kill), np.int32(16)).wait()
        u, u_new = u_new, u
        v, v_new = v_new, v
    result = np.empty_like(v0)
    cl.enqueue_copy(queue, result, v).wait()
    return result


simulate(FEEDS[0], KILLS[0], 2)  # warm-up

start = time.perf_counter()
patterns = {(f, k): simulate(f, k, STEPS) for f, k in itertools.product(FEEDS, KILLS)}
elapsed = time.perf_counter() - start

digest = hashlib.sha256()
for pattern in patterns.values():
    assert np.isfinite(pattern).all()
    digest.update(pattern.tobytes())
print("sweep_gray_scott", f"{elapsed:.4f}", len(patterns) * (3 * STEPS + 1), digest.hexdigest()[:16])
