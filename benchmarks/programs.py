"""Ordinary programs, on one plain queue and on clsched; microseconds per command, with the final wait."""

import itertools
from functools import partial

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
from pyopencl.elementwise import ElementwiseKernel
from pyopencl.tools import ImmediateAllocator, MemoryPool

import clsched
from benchmarks import turns
from benchmarks.harness import DECAY, download, time_once

_STAGE = "float v = x[i]; for (int r = 0; r < rounds; r++) v = fma(v, decay, 0.001f); y[i] = v"


def _tiny_chain(bench, queue):
    """Typed kernels that do next to nothing, each on the result of the one before."""
    kernel, (shared, out) = bench.kernel(typed=True), bench.buffers(2)
    size, rounds, count = (bench.items,), np.int32(1), bench.scaled(8000)

    def work():
        for _ in range(count):
            kernel(queue, size, None, shared, shared, out, rounds, DECAY)

    return work, count, lambda: download(queue, [out])


def _kernels(bench, queue, microseconds, count, wait=False, buffers=64):
    """Typed kernels that write their buffers in rotation. Those of 0 microseconds do next to nothing."""
    kernel, (shared, *outs) = bench.kernel(typed=True), bench.buffers(buffers + 1)
    size, rounds = (bench.items,), bench.rounds(microseconds) if microseconds else np.int32(1)

    def work():
        for out in itertools.islice(itertools.cycle(outs), count):
            event = kernel(queue, size, None, shared, shared, out, rounds, DECAY)
            if wait:
                event.wait()

    return work, count, lambda: download(queue, outs)


def _arithmetic(bench, queue, pooled):
    """One chain of operations on arrays of 1,024 numbers."""
    allocator = MemoryPool(ImmediateAllocator(queue)) if pooled else None
    a, b, c = (cla.to_device(queue, np.full(1024, v, np.float32), allocator) for v in (1, 0.5, 0.25))
    state, count = [a], bench.scaled(500)

    def work():
        for _ in range(count):
            state[0] = state[0] * b + c

    return work, 2 * count, lambda: [state[0].get()]


def _rows(bench, queue):
    """An ensemble in one array of 64 rows of 1,024 numbers, each updated in place."""
    ensemble = cla.to_device(queue, np.random.default_rng(0).random((64, 1024), np.float32))
    rows, source, steps = list(ensemble), cla.to_device(queue, np.full(1024, 0.25, np.float32)), bench.scaled(16)

    def work():
        for _ in range(steps):
            for row in rows:
                row *= DECAY
                row += source

    return work, 2 * len(rows) * steps, lambda: [ensemble.get()]


def _pipelines(bench, queue, pooled):
    """Sixteen independent chains of 200 us array operations, written one after the other."""
    allocator = MemoryPool(ImmediateAllocator(queue)) if pooled else None
    stage = ElementwiseKernel(bench.context, "float *y, float *x, int rounds, float decay", _STAGE, "stage")
    data = np.random.default_rng(0).random((16, bench.items), np.float32)
    arrays, rounds = [cla.to_device(queue, row, allocator) for row in data], bench.rounds(200)
    length = bench.scaled(16)

    def work():
        for index, array in enumerate(arrays):
            for _ in range(length):
                result = cla.empty_like(array)
                result.add_event(stage(result, array, rounds, DECAY))
                array = result
            arrays[index] = array

    return work, 16 * length, lambda: [array.get() for array in arrays]


PROGRAMS = {  # each gives (the work, its number of commands, a function that reads the result)
    "tiny chain": _tiny_chain,
    "tiny kernels": lambda bench, queue: _kernels(bench, queue, 0, bench.scaled(8000)),
    "5 us kernels": lambda bench, queue: _kernels(bench, queue, 5, bench.scaled(8000)),
    "15 us kernels": lambda bench, queue: _kernels(bench, queue, 15, bench.scaled(8000)),
    "wait after each": lambda bench, queue: _kernels(bench, queue, 5, bench.scaled(2000), wait=True),
    "lazy waits": lambda bench, queue: _kernels(bench, queue, 200, bench.scaled(1024), wait=True, buffers=32),
    "array rows": _rows,
    "small arrays": lambda bench, queue: _arithmetic(bench, queue, False),
    "small arrays, pool": lambda bench, queue: _arithmetic(bench, queue, True),
    "pipelines": lambda bench, queue: _pipelines(bench, queue, False),
    "pipelines, pool": lambda bench, queue: _pipelines(bench, queue, True),
}


def _trial(bench, make_queue, name):
    queue = make_queue(bench.context)
    work, count, result = PROGRAMS[name](bench, queue)
    finish = queue.finish if name != "lazy waits" else lambda: cl.enqueue_marker(queue).wait()  # which is never skipped
    return turns.Trial(partial(time_once, work, finish, count), result, queue)


def _phases(bench):
    """Time short and long kernels on one queue: right after the other kind, and after three runs of their own."""
    queue = clsched.CommandQueue(bench.context)
    phases = {name: _kernels(bench, queue, us, bench.scaled(4000)) for name, us in (("short", 5), ("long", 200))}
    runs = {name: [] for name in phases}
    for _ in range(2 if bench.quick else 6):
        for name, (work, count, _) in phases.items():
            runs[name].append([time_once(work, queue.finish, count) for _ in range(4)])
    for name, (_warm_up, *timed) in runs.items():
        bench.record(f"phases: {name}, alternating", [times[0] for times in timed], "us")
        bench.record(f"phases: {name}, steady", [times[-1] for times in timed], "us")


def run(bench):
    for name in PROGRAMS:
        lazy = {"lazy_waits": name == "lazy waits"}
        sides = {
            "one queue": turns.plain(_trial, cl.CommandQueue, name),
            "clsched": turns.patched(_trial, partial(clsched.CommandQueue, **lazy), name, count_waits=True),
            "merging off": turns.patched(_trial, partial(turns.UNMERGED, **lazy), name),
        }
        turns.compare(bench, name, sides, turns=11)
    if bench.wants("phases"):
        _phases(bench)
