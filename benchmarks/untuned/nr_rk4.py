"""Numerical-relativity style method of lines: 25 coupled fields, 4th-order derivatives per field and direction, RK4."""

import argparse
import hashlib
import time

import numpy as np
import pyopencl as cl

SRC = """
#define IDX(x, y, z) ((((z) + N) % N * N + ((y) + N) % N) * N + ((x) + N) % N)
#define XYZ int x = get_global_id(0), y = get_global_id(1), z = get_global_id(2), i = IDX(x, y, z)

__kernel void derivative(__global float *f, __global float *df, int dir, float inv_h) {
    XYZ;
    int a = dir == 0, b = dir == 1, c = dir == 2;
    df[i] = inv_h * (8 * (f[IDX(x + a, y + b, z + c)] - f[IDX(x - a, y - b, z - c)])
                       - (f[IDX(x + 2*a, y + 2*b, z + 2*c)] - f[IDX(x - 2*a, y - 2*b, z - 2*c)])) / 12;
}
__kernel void rhs(__global float *k, __global float *f, __global float *dx, __global float *dy, __global float *dz,
                  __global float *partner_dx, __global float *lapse,
                  __global float *bx, __global float *by, __global float *bz, float t) {
    XYZ;
    float advection = bx[i] * dx[i] + by[i] * dy[i] + bz[i] * dz[i];
    k[i] = advection + exp(-lapse[i] * lapse[i]) * partner_dx[i] - 0.1f * f[i] + 0.01f * sin(t + 0.1f * x);
}
__kernel void rk_stage(__global float *stage, __global float *sum, __global float *f, __global float *k,
                       float a_dt, float b_dt, int first) {
    int i = get_global_id(0);
    sum[i] = (first ? f[i] : sum[i]) + b_dt * k[i];
    stage[i] = f[i] + a_dt * k[i];
}
"""

parser = argparse.ArgumentParser()
parser.add_argument("--small", action="store_true")
args = parser.parse_args()
N, STEPS = (16, 8) if args.small else (48, 60)
NAMES = ["lapse", "beta0", "beta1", "beta2", "chi", "K", "B0", "B1", "B2", "G0", "G1", "G2", "Theta"] + [
    f"{tensor}{ij}" for tensor in "gA" for ij in ("00", "01", "02", "11", "12", "22")
]
h = 2 * np.pi / N
dt = 0.25 * h

ctx = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(ctx)
mf = cl.mem_flags
prg = cl.Program(ctx, SRC).build(options=f"-D N={N} -cl-mad-enable")
derivative, rhs, rk_stage = prg.derivative, prg.rhs, prg.rk_stage

Z, Y, X = np.mgrid[:N, :N, :N] * h
state = {}
for m, name in enumerate(NAMES):
    initial = (0.05 * np.sin(X + m) * np.cos(Y - 2 * m) * np.sin(Z + 0.5 * m)).astype(np.float32)
    state[name] = cl.Buffer(ctx, mf.READ_WRITE | mf.COPY_HOST_PTR, hostbuf=initial)
stage, total, k = ({name: cl.Buffer(ctx, mf.READ_WRITE, initial.nbytes) for name in NAMES} for _ in range(3))
d = {(name, axis): cl.Buffer(ctx, mf.READ_WRITE, initial.nbytes) for name in NAMES for axis in range(3)}
grid, group = (N, N, N), (8, 8, 2)


def rk4_step(t):
    global state, total
    for s, (c, a, b) in enumerate([(0, 0.5, 1 / 6), (0.5, 0.5, 1 / 3), (0.5, 1, 1 / 3), (1, 0, 1 / 6)]):
        u = state if s == 0 else stage
        for name in NAMES:
            for axis in range(3):
                derivative(queue, grid, group, u[name], d[name, axis], np.int32(axis), np.float32(1 / h))
        for m, name in enumerate(NAMES):
            rhs(
                queue,
                grid,
                group,
                k[name],
                u[name],
                d[name, 0],
                d[name, 1],
                d[name, 2],
                d[NAMES[-1 - m], 0],
                u["lapse"],
                u["beta0"],
                u["beta1"],
                u["beta2"],
                np.float32(t + c * dt),
            )
        for name in NAMES:
            rk_stage(
                queue,
                (N**3,),
                None,
                stage[name],
                total[name],
                state[name],
                k[name],
                np.float32(a * dt),
                np.float32(b * dt),
                np.int32(s == 0),
            )
    state, total = total, state


host = np.empty_like(initial)
rk4_step(0.0)  # warm-up
queue.finish()

history = []
start = time.perf_counter()
for n in range(1, STEPS + 1):
    rk4_step(n * dt)
    if n % 5 == 0:  # watch the constraint violation
        cl.enqueue_copy(queue, host, state["Theta"])
        history.append(np.abs(host).max())
queue.finish()
elapsed = time.perf_counter() - start

digest = hashlib.sha256(np.float32(history).tobytes())
for name in NAMES:
    cl.enqueue_copy(queue, host, state[name])
    assert np.isfinite(host).all()
    digest.update(host.tobytes())
print("nr_rk4", f"{elapsed:.4f}", STEPS * 4 * 5 * len(NAMES) + len(history), digest.hexdigest()[:16])
