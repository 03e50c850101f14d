"""Programs that a scheduler must not slow down, and array pipelines that it should speed up."""

import itertools
import multiprocessing

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
from pyopencl.elementwise import ElementwiseKernel
from pyopencl.tools import ImmediateAllocator, MemoryPool

import clsched
from benchmarks.harness import DECAY, Bench, download, time_once
from clsched._cli.common import best_device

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


class _Program:
    def __init__(self, bench, name, make_queue):
        self.queue = make_queue(bench.context)
        self._work, self._count, self.result = PROGRAMS[name](bench, self.queue)
        self.sample()

    def sample(self):
        return time_once(self._work, self.queue.finish, self._count)


def _serve_baselines(pipe, device_name, quick, calibration):
    bench = Bench(best_device(), quick)
    assert bench.device.name == device_name
    bench.calibration = calibration
    for name in PROGRAMS:
        program = _Program(bench, name, cl.CommandQueue)
        pipe.send(None)
        while pipe.recv():
            pipe.send(program.sample())
        assert not hasattr(cl.Kernel, "_clsched"), "a baseline ran on a patched pyopencl"
        pipe.send(program.result())
        pipe.recv()


def _compare(bench):
    """The host's speed drifts by more than these differ, so ours take turns with a process that is not patched."""
    for microseconds in (5, 15, 200):
        bench.rounds(microseconds)
    spawn = multiprocessing.get_context("spawn")
    pipe, theirs = spawn.Pipe()
    arguments = (theirs, bench.device.name, bench.quick, bench.calibration)
    baselines = spawn.Process(target=_serve_baselines, args=arguments, daemon=True)
    baselines.start()
    theirs.close()
    for name in PROGRAMS:
        pipe.recv()
        program = _Program(bench, name, clsched.CommandQueue)
        plain, ours = [], []
        for _ in range(2 if bench.quick else 21):
            pipe.send(True)
            plain.append(pipe.recv())
            ours.append(program.sample())
        pipe.send(False)
        for mode, samples, result in (("one queue", plain, pipe.recv()), ("clsched", ours, program.result())):
            bench.record(f"{name}: {mode}", samples, "us")
            bench.check(name, mode, result)
        counts = program.queue.statistics()
        bench.record(f"{name}: passed through", [100 * counts.passed_through / counts.commands], "%")
        pipe.send(None)
    baselines.join()


def scheduled(bench):
    _compare(bench)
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
        samples[name].append(time_once(work, queue.finish, count))
    for name in phases:
        bench.record(f"{name} phase: alternating", samples[name], "us")
