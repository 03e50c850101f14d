"""Conjugate gradients on a variable-coefficient Poisson matrix (CSR) for 16 right-hand sides, with pyopencl.array."""

import argparse
import hashlib
import time

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pyopencl.tools as cl_tools

SRC = """
__kernel void spmv(int n, __global const int *ptr, __global const int *col, __global const float *val,
                   __global const float *x, __global float *y) {
    int row = get_global_id(0);
    if (row >= n) return;
    float sum = 0;
    for (int k = ptr[row]; k < ptr[row + 1]; k++) sum += val[k] * x[col[k]];
    y[row] = sum;
}
"""

parser = argparse.ArgumentParser()
parser.add_argument("--small", action="store_true")
args = parser.parse_args()
NRHS = 16
M, ITERATIONS = (48, 8) if args.small else (512, 40)
n = M * M

rng = np.random.default_rng(1)
index = np.arange(n).reshape(M, M)
columns = np.stack([index] + [np.roll(index, s, a) for a in (0, 1) for s in (1, -1)], -1).reshape(n, 5)
values = np.full((n, 5), -1, np.float32)
values[:, 0] = 4 + 0.01 * rng.random(n)

ctx = cl.create_some_context(interactive=False)
queue = cl.CommandQueue(ctx)
pool = cl_tools.MemoryPool(cl_tools.ImmediateAllocator(queue))
spmv = cl.Program(ctx, SRC).build().spmv
spmv.set_scalar_arg_dtypes([np.int32] + [None] * 5)

ptr = cla.to_device(queue, np.arange(0, 5 * n + 1, 5, dtype=np.int32))
col = cla.to_device(queue, columns.ravel().astype(np.int32))
val = cla.to_device(queue, values.ravel())
rhs = [cla.to_device(queue, rng.standard_normal(n).astype(np.float32), allocator=pool) for _ in range(NRHS)]


def matvec(x):
    y = cla.empty_like(x)
    spmv(queue, ((n + 127) // 128 * 128,), (128,), n, ptr.data, col.data, val.data, x.data, y.data)
    return y


def solve(iterations, tol=1e-12):
    """Advance all systems together; returns the solutions and the number of array operations."""
    x = [cla.zeros_like(b) for b in rhs]
    r = [b.copy() for b in rhs]
    p = [b.copy() for b in rhs]
    rr = [float(cla.dot(b, b).get()) for b in rhs]
    operations = 4 * NRHS
    for _ in range(iterations):
        for k in range(NRHS):
            if rr[k] < tol:
                continue
            ap = matvec(p[k])
            alpha = np.float32(rr[k] / float(cla.dot(p[k], ap).get()))
            x[k] += alpha * p[k]
            r[k] = r[k] - alpha * ap
            rr_new = float(cla.dot(r[k], r[k]).get())
            p[k] = r[k] + np.float32(rr_new / rr[k]) * p[k]
            rr[k] = rr_new
            operations += 11
    return x, operations


solve(1)  # warm-up: compiles pyopencl's kernels
queue.finish()

start = time.perf_counter()
solutions, operations = solve(ITERATIONS)
queue.finish()
elapsed = time.perf_counter() - start

digest = hashlib.sha256()
for x in solutions:
    host = x.get()
    assert np.isfinite(host).all()
    digest.update(host.tobytes())
print("cg_multi_rhs", f"{elapsed:.4f}", operations, digest.hexdigest()[:16])
