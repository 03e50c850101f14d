"""A tiled Cholesky factorisation. The tiles are sub-buffers of one allocation, and independent ones overlap."""

import numpy as np
import pyopencl as cl

import clsched

SOURCE = """
#define AT(tile, row, column) tile[(column) * T + (row)]

kernel void factor(global float *a) {  // one work-group, with a work-item for each row
    int row = get_local_id(0);
    for (int j = 0; j < T; j++) {
        float sum = AT(a, row, j);
        for (int k = 0; k < j; k++) sum -= AT(a, row, k) * AT(a, j, k);
        if (row == j) AT(a, j, j) = sqrt(sum);
        barrier(CLK_GLOBAL_MEM_FENCE);
        if (row != j) AT(a, row, j) = row > j ? sum / AT(a, j, j) : 0.0f;
        barrier(CLK_GLOBAL_MEM_FENCE);
    }
}
kernel void solve(global float *diagonal, global float *a) {
    int row = get_global_id(0);
    for (int j = 0; j < T; j++) {
        float sum = AT(a, row, j);
        for (int k = 0; k < j; k++) sum -= AT(a, row, k) * AT(diagonal, j, k);
        AT(a, row, j) = sum / AT(diagonal, j, j);
    }
}
kernel void update(global float *left, global float *right, global float *a) {
    int row = get_global_id(0);
    for (int j = 0; j < T; j++) {
        float sum = 0.0f;
        for (int k = 0; k < T; k++) sum += AT(left, row, k) * AT(right, j, k);
        AT(a, row, j) -= sum;
    }
}
"""


class Cholesky:
    def __init__(self, queue, count=10, tile=64):
        self.queue, self.count, self.tile = queue, count, tile
        n = count * tile
        noise = np.random.default_rng(0).standard_normal((n, n))
        self.matrix = (noise @ noise.T / n + np.eye(n)).astype(np.float32)
        tiled = self.matrix.reshape(count, tile, count, tile).transpose(0, 2, 3, 1).copy()
        self.original = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=tiled)
        self.work = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, tiled.nbytes)
        size = tiled[0, 0].nbytes
        self.tiles = {
            (i, j): self.work.get_sub_region((i * count + j) * size, size) for i, j in np.ndindex(count, count)
        }
        program = cl.Program(queue.context, SOURCE).build(f"-DT={tile}")
        self.factor, self.solve, self.update = program.factor, program.solve, program.update

    def step(self):
        queue, tiles, rows = self.queue, self.tiles, (self.tile,)
        cl.enqueue_copy(queue, self.work, self.original)
        for k in range(self.count):
            self.factor(queue, rows, rows, tiles[k, k])
            for i in range(k + 1, self.count):
                self.solve(queue, rows, None, tiles[k, k], tiles[i, k])
            for i in range(k + 1, self.count):
                for j in range(k + 1, i + 1):
                    self.update(queue, rows, None, tiles[i, k], tiles[j, k], tiles[i, j])

    def result(self):
        tiled = np.empty((self.count, self.count, self.tile, self.tile), np.float32)
        cl.enqueue_copy(self.queue, tiled, self.work)
        return np.tril(tiled.transpose(0, 3, 1, 2).reshape(self.matrix.shape))


if __name__ == "__main__":
    problem = Cholesky(clsched.CommandQueue(cl.create_some_context(interactive=False)))
    problem.step()
    np.testing.assert_allclose(problem.result(), np.linalg.cholesky(problem.matrix), atol=1e-4)
    print("The factor matches numpy's.", problem.queue.statistics())
