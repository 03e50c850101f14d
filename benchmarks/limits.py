"""Each stated limit at a usual size and at ten times that, in a child process under a memory cap.

python -m benchmarks.limits
"""

import resource
import subprocess
import sys
import time
import warnings

import numpy as np
import pyopencl as cl

import clsched
from benchmarks.harness import DECAY, Bench, resident_megabytes
from clsched._cli import pocl
from clsched._cli.common import best_device

CAP = 4 << 30
SLACK = 1.5  # on the tenfold growth that the work allows
NOISE = (0.05, 5)  # seconds and MB


def lanes(bench, queue, launch, size):
    queue = clsched.CommandQueue(bench.context, lanes=size)
    for _ in range(1000):
        launch(queue)
    queue.finish()


def in_flight(bench, queue, launch, size):
    """A user event switches back-pressure off."""
    gate = cl.UserEvent(bench.context)
    cl.enqueue_marker(queue, [gate])
    for _ in range(size):
        launch(queue)
    gate.set_status(cl.command_execution_status.COMPLETE)


def tick(bench, queue, launch, size):
    queue.capture(lambda: [launch(queue) for _ in range(size)]).replay(2)


def segments(bench, queue, launch, size):
    (buffer,) = bench.buffers(1, size)
    for at in range(size):
        launch(queue, clsched.write(buffer, offset=4 * at, size=4), (at,))


def trace(bench, queue, launch, size):
    with warnings.catch_warnings(), clsched.profile() as profile:
        warnings.simplefilter("ignore", clsched.Warning)
        for _ in range(size):
            launch(queue)
    profile.summary()


USUAL = {lanes: 6, in_flight: 4000, tick: 10_000, segments: 4096, trace: 50_000}


def measure(name, size):
    bench = Bench(best_device(), quick=False)
    kernel = bench.kernel()  # starts the driver, ahead of the cap
    resource.setrlimit(resource.RLIMIT_DATA, (CAP, CAP))
    queue = clsched.CommandQueue(bench.context)
    shared, *outs = bench.buffers(9, 1 << 16)

    def launch(queue, out=None, offset=None):
        outs.append(outs.pop(0))
        kernel(queue, (1,), None, shared, shared, out or outs[0], np.int32(1), DECAY, global_offset=offset)

    for offset in (None, (1,)):
        launch(queue, None, offset), queue.finish()
    before, started = resident_megabytes(), time.perf_counter()
    globals()[name](bench, queue, launch, size)
    queue.finish()
    print(time.perf_counter() - started, max(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3 - before, 0))


def main():
    pocl.use_driver(fetch=True)
    grew_too_fast = False
    for case, usual in USUAL.items():
        results = []
        for size in (usual, 10 * usual):
            command = [sys.executable, "-m", "benchmarks.limits", case.__name__, str(size)]
            results.append([float(word) for word in subprocess.check_output(command).split()])
            print(f"{case.__name__:<10} {size:>8,} {results[-1][0]:8.2f} s {results[-1][1]:8.0f} MB", flush=True)
        if any(large > 10 * SLACK * (small + noise) for small, large, noise in zip(*results, NOISE, strict=True)):
            print("  that grew faster than the work")
            grew_too_fast = True
    return int(grew_too_fast)


if __name__ == "__main__":
    sys.exit(measure(sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else main())
