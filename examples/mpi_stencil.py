"""Heat on a ring of rows, split over MPI ranks: `mpiexec -n 2 python mpi_stencil.py`.

Each rank has one queue. Its edge rows travel through pinned arrays while its interior is computed.
"""

import hashlib

import numpy as np
import pyopencl as cl
from mpi4py import MPI

import clsched

SOURCE = """
kernel void heat(global float *u, global float *next) {  // rows 0 and last of u are halos
    int x = get_global_id(0), w = get_global_size(0), at = get_global_id(1) * w + x;
    float around = (u[at - w] + u[at + w]) + (u[at - x + (x + 1) % w] + u[at - x + (x + w - 1) % w]);
    next[at] = fma(0.2f, around - 4.0f * u[at], u[at]);
}
"""
ROWS, WIDTH, STEPS = 240, 256, 40
ROW = 4 * WIDTH  # bytes


def simulate(communicator, initial):
    rank, size = communicator.rank, communicator.size
    mine = np.array_split(initial, size)[rank]
    rows = len(mine)
    devices = cl.choose_devices(interactive=False)[0].platform.get_devices()
    context = cl.Context([devices[rank % len(devices)]])
    queue = clsched.CommandQueue(context)
    heat = cl.Program(context, SOURCE).build().heat
    padded = np.pad(mine, ((1, 1), (0, 0)))
    u, following = (cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=padded) for _ in range(2))
    top, bottom, above, below = (clsched.pinned_empty(queue, WIDTH, np.float32) for _ in range(4))

    for _ in range(STEPS):
        edges = [
            cl.enqueue_copy(queue, top, u, src_offset=ROW, is_blocking=False),
            cl.enqueue_copy(queue, bottom, u, src_offset=rows * ROW, is_blocking=False),
        ]
        heat(queue, (WIDTH, rows - 2), None, u, following, global_offset=(0, 2))
        edges[1].wait()  # for the two copies and all before them, but not for the interior
        communicator.Sendrecv(top, (rank - 1) % size, 0, below, (rank + 1) % size, 0)
        communicator.Sendrecv(bottom, (rank + 1) % size, 1, above, (rank - 1) % size, 1)
        halos = [  # noqa: F841  (pyopencl waits for a copy whose event is dropped)
            cl.enqueue_copy(queue, u, above, is_blocking=False),
            cl.enqueue_copy(queue, u, below, dst_offset=(rows + 1) * ROW, is_blocking=False),
        ]
        for row in (1, rows):
            heat(queue, (WIDTH, 1), None, u, following, global_offset=(0, row))
        u, following = following, u

    result = np.empty_like(mine)
    cl.enqueue_copy(queue, result, u, src_offset=ROW)
    return np.concatenate(communicator.allgather(result))


initial = np.random.default_rng(0).random((ROWS, WIDTH), np.float32)
result = simulate(MPI.COMM_WORLD, initial)
if MPI.COMM_WORLD.rank == 0:
    assert result.tobytes() == simulate(MPI.COMM_SELF, initial).tobytes()
    exact = initial.astype(float)
    for _ in range(STEPS):
        exact += 0.2 * (sum(np.roll(exact, shift, axis) for shift in (1, -1) for axis in (0, 1)) - 4 * exact)
    np.testing.assert_allclose(result, exact, atol=1e-5)
    digest = hashlib.sha256(result).hexdigest()[:16]
    print(f"{MPI.COMM_WORLD.size} ranks give the same bits as one process: {digest}")
