"""Programs that a scheduler must not slow down, and array pipelines that it should speed up."""

import itertools
import time

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
from pyopencl.elementwise import ElementwiseKernel
from pyopencl.tools import ImmediateAllocator, MemoryPool

import clsched
from benchmarks.harness import DECAY, download

_STAGE = "float v = x[i]; for (int r = 0; r < rounds; r++) v = fma(v, decay, 0.001f); y[i] = v"


def _kernels(bench, queue, microseconds, count, wait=False):
    kernel, (shared, *outs) = bench.kernel(typed=True), bench.buffers(65)
    size, rounds = (bench.items,), bench.rounds(microseconds)

    def work():
        for out in itertools.islice(itertools.cycle(outs), count):
            event = kernel(queue, size, None, shared, shared, out, rounds, DECAY)
            if wait:
                event.wait()

    return work, count, lambda: download(queue, outs)


def _arithmetic(bench, queue, pooled):
    allocator = MemoryPool(ImmediateAllocator(queue)) if pooled else None
    a, b, c = (cla.to_device(queue, np.full(1024, v, np.float32), allocator) for v in (1, 0.5, 0.25))
    state, count = [a], bench.scaled(500)

    def work():
        for _ in range(count):
            state[0] = state[0] * b + c

    return work, 2 * count, lambda: [state[0].get()]


def _pipelines(bench, queue, pooled):
    allocator = MemoryPool(ImmediateAllocator(queue)) if pooled else None
    stage = ElementwiseKernel(bench.context, "float *y, float *x, int rounds, float decay", _STAGE, "stage")
    data = np.random.default_rng(0).random((16, bench.items), np.float32)
    arrays, rounds, length = [cla.to_device(queue, row, allocator) for row in data], bench.rounds(200), 16

    def work():
        for index, array in enumerate(arrays):
            for _ in range(length):
                result = cla.empty_like(array)
                result.add_event(stage(result, array, rounds, DECAY))
                array = result
            arrays[index] = array

    return work, 16 * length, lambda: [array.get() for array in arrays]


PROGRAMS = {
    "5 us kernels": lambda bench, queue: _kernels(bench, queue, 5, bench.scaled(8000)),
    "15 us kernels": lambda bench, queue: _kernels(bench, queue, 15, bench.scaled(8000)),
    "wait after each": lambda bench, queue: _kernels(bench, queue, 5, bench.scaled(2000), wait=True),
    "small arrays": lambda bench, queue: _arithmetic(bench, queue, False),
    "small arrays, pool": lambda bench, queue: _arithmetic(bench, queue, True),
    "pipelines": lambda bench, queue: _pipelines(bench, queue, False),
    "pipelines, pool": lambda bench, queue: _pipelines(bench, queue, True),
}


def _run(bench, mode, make_queue):
    for name, make in PROGRAMS.items():
        queue = make_queue(bench.context)
        work, count, result = make(bench, queue)
        work()
        queue.finish()
        bench.time(f"{name}: {mode}", work, queue.finish, count)
        bench.check(name, mode, result())
        if mode == "clsched":
            counts = queue.statistics()
            bench.record(f"{name}: passed through", [100 * counts.passed_through / counts.commands], "%")


def plain(bench):
    _run(bench, "one queue", cl.CommandQueue)


def scheduled(bench):
    bench.renew_context()  # or pyopencl would reuse array kernels from before the patch, as no real program does
    _run(bench, "clsched", clsched.CommandQueue)
    queue = clsched.CommandQueue(bench.context)
    phases = {
        "short": _kernels(bench, queue, 5, bench.scaled(4000)),
        "long": _kernels(bench, queue, 200, bench.scaled(4000)),
    }
    for name, (work, count, _) in phases.items():
        work()
        queue.finish()
        bench.time(f"{name} phase: steady", work, queue.finish, count)
    samples = {name: [] for name in phases}
    for name, (work, count, _) in list(phases.items()) * 7:
        started = time.perf_counter()
        work()
        queue.finish()
        samples[name].append((time.perf_counter() - started) * 1e6 / count)
    for name in phases:
        bench.record(f"{name} phase: alternating", samples[name], "us")
