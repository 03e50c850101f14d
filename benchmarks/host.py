"""Host microseconds per launch, with 3 buffers, 2 numpy scalars and a kernel that does next to nothing."""

import itertools
import math
import time

import numpy as np
import pyopencl as cl

import clsched
from benchmarks.harness import DECAY, repeat, resident_megabytes
from clsched._driver import raw

LAUNCHES = 4096


def _launches(bench, queue, typed, outputs=64, count=LAUNCHES):
    kernel, (a, b, *outs) = bench.kernel(typed), bench.buffers(outputs + 2, bench.items)
    size, rounds, outs = (bench.items,), np.int32(1), itertools.cycle(outs)

    def work():
        for out in itertools.islice(outs, count):
            kernel(queue, size, None, a, b, out, rounds, DECAY)

    return work


def _time(bench, name, work, queue, per=LAUNCHES):
    repeat(work, 3)()
    queue.finish()
    bench.time(f"host: {name}", work, queue.finish, per, repeats=15, host_only=True)


def _always_scheduling(bench):
    """Left alone, the queue would pass kernels this short straight through."""
    queue = clsched.CommandQueue(bench.context)
    queue._clsched.pace.patience = math.inf
    return queue


def plain(bench):
    queue = cl.CommandQueue(bench.context)
    _time(bench, "plain, untyped", _launches(bench, queue, False), queue)
    _time(bench, "plain, typed", _launches(bench, queue, True), queue)
    kernel, buffers, size = bench.kernel(), bench.buffers(3), (bench.items,)
    kernel.set_args(*buffers, np.int32(1), DECAY)

    def pre_bound():
        for _ in range(LAUNCHES):
            cl.enqueue_nd_range_kernel(queue, kernel, size, None)

    _time(bench, "plain, pre-bound", pre_bound, queue)
    enqueue, (arguments, _) = raw.nd_range(), raw.launch_arguments(queue, kernel, (None, size, None), 0)

    def without_event():
        for _ in range(LAUNCHES):
            enqueue(*arguments)

    _time(bench, "plain, ctypes, no event", without_event, queue)


def scheduled(bench):
    queue = cl.CommandQueue(bench.context)
    _time(bench, "plain, typed, patched", _launches(bench, queue, True), queue)
    queue = clsched.CommandQueue(bench.context)
    _time(bench, "passed through, typed", _launches(bench, queue, True), queue)
    tick = queue.capture(_launches(bench, queue, False, count=256))
    _time(bench, "replayed", lambda: tick.replay(2), queue, 512)

    queue = _always_scheduling(bench)
    _time(bench, "scheduled, typed", _launches(bench, queue, True), queue)
    work = _launches(bench, queue, False)
    _time(bench, "scheduled", work, queue)
    before = resident_megabytes()
    repeat(work, bench.scaled(1_000_000 // LAUNCHES + 1))()
    _time(bench, "scheduled, after 1,000,000", work, queue)
    bench.record("memory: growth over 1,000,000", [resident_megabytes() - before], "MB")
    work = _launches(bench, queue, False, outputs=bench.scaled(10_000))
    _time(bench, "scheduled, 10,000 buffers", work, queue)

    for commands in (1000, 10_000):
        step = _launches(bench, queue, False, outputs=50, count=bench.scaled(commands))
        _time_planning(bench, queue, step, commands)


def _time_planning(bench, queue, step, commands):
    """All that `capture` does once the step's second call is over."""
    samples, ended = [], [0.0]

    def timed_step():
        step()
        ended[0] = time.perf_counter()

    for _ in range(3):
        tick = queue.capture(timed_step)
        samples.append(time.perf_counter() - ended[0])
        tick.release()
    bench.record(f"planning: {commands:,} commands", samples, "s")
