"""The graph shapes. Each is one tick's launches, with what a person would know to place them by hand."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from benchmarks.harness import DECAY
from clsched._cli import simulation

STENCIL = """
kernel void patch(global float *u, global float *west, global float *east, global float *north,
                  global float *south, global float *next, int n, float rate) {
    int x = get_global_id(0), y = get_global_id(1), at = y * n + x;
    float around = (x ? u[at - 1] : west[at + n - 1]) + (x < n - 1 ? u[at + 1] : east[at - n + 1])
                 + (y ? u[at - n] : north[(n - 1) * n + x]) + (y < n - 1 ? u[at + n] : south[x]);
    next[at] = u[at] + rate * (around - 4.0f * u[at]) + 0.001f * x;
}
"""


class Launch(NamedTuple):
    kernel: cl.Kernel
    size: tuple
    arguments: tuple
    reads: list
    writes: list
    lane: int


def launch_all(queue, launches):
    """Enqueue one tick, as users write it."""
    for launch in launches:
        launch.kernel(queue, launch.size, None, *launch.arguments)


def written(launches):
    """The buffers that hold a shape's result."""
    return list({id(buffer): buffer for launch in launches for buffer in launch.writes}.values())


def _spin(bench, kernel, microseconds, shared, other, out, lane, items=None):
    arguments = (shared, other, out, bench.rounds(microseconds), DECAY)
    return Launch(kernel, (items or bench.items,), arguments, [shared, other], [out], lane)


def fan_out(bench, microseconds, typed=False):
    kernel, (shared, *outs) = bench.kernel(typed), bench.buffers(129)
    return [_spin(bench, kernel, microseconds, shared, shared, out, lane) for lane, out in enumerate(outs)]


def chains(bench, count, length, microseconds):
    kernel, (shared, *outs) = bench.kernel(), bench.buffers(count + 1)
    links = [_spin(bench, kernel, microseconds, shared, shared, out, lane) for lane, out in enumerate(outs)]
    return [link for link in links for _ in range(length)]


def fork_join(bench):
    """One kernel feeds eight, which are joined in pairs."""
    kernel, launches = bench.kernel(), []
    root, shared, *outs = bench.buffers(10)
    for _ in range(8):
        launches += [_spin(bench, kernel, 200, root, shared, out, lane) for lane, out in enumerate(outs)]
        launches += [_spin(bench, kernel, 15, *outs[at : at + 2], root, 0) for at in range(0, 8, 2)]
    return launches


def stencil(bench, typed=False):
    """Two steps on 8 x 8 patches of 128 x 128 cells."""
    kernel, n = cl.Program(bench.context, STENCIL).build().patch, 128
    if typed:
        kernel.set_scalar_arg_dtypes([*[None] * 6, np.int32, np.float32])
    grids = [np.array(bench.buffers(64, n * n), object).reshape(8, 8) for _ in range(2)]
    launches = []
    for old, new in (grids, grids[::-1]):
        for y, x in np.ndindex(8, 8):
            reads = [old[y, x], old[y, x - 1], old[y, (x + 1) % 8], old[y - 1, x], old[(y + 1) % 8, x]]
            arguments = (*reads, new[y, x], np.int32(n), np.float32(0.2))
            launches.append(Launch(kernel, (n, n), arguments, reads, [new[y, x]], y // 2))
    return launches


def chip_filling(bench):
    items = 256 * bench.items
    kernel, (shared, *outs) = bench.kernel(), bench.buffers(33, items)
    return [_spin(bench, kernel, 15, shared, shared, out, lane % 2, items) for lane, out in enumerate(outs)]


def demo(bench, source=simulation.SOURCE):
    plume = simulation.Simulation.plume(bench.context, 32 if bench.quick else 256, source=source)
    launches = []
    for number, (kernel, size, arguments) in enumerate(plume.launches):
        buffers = [argument for argument in arguments if isinstance(argument, cl.Buffer)]
        species = number // (2 * simulation.SUBSTEPS + 1)
        launches.append(Launch(kernel, size, arguments, buffers[:-2], buffers[-2:], species))
    return launches


def demo_without_const(bench):
    """The demo, where only the analysis can tell which arguments are read-only."""
    return demo(bench, simulation.SOURCE.replace("const ", ""))


SHAPES = {  # name: (launches, ticks in one timing)
    "fan-out 200": (partial(fan_out, microseconds=200), 8),
    "fan-out 60": (partial(fan_out, microseconds=60), 16),
    "fan-out 15, typed": (partial(fan_out, microseconds=15, typed=True), 48),
    "one chain": (partial(chains, count=1, length=128, microseconds=60), 6),
    "16 chains": (partial(chains, count=16, length=16, microseconds=200), 4),
    "fork-join": (fork_join, 4),
    "stencil": (stencil, 24),
    "stencil, typed": (partial(stencil, typed=True), 48),
    "chip-filling": (chip_filling, 6),
    "demo": (demo, 4),
}
