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


def launches(bench, queue, typed, outputs=64, count=LAUNCHES):
    kernel, (a, b, *outs) = bench.kernel(typed), bench.buffers(outputs + 2, bench.items)
    size, rounds, outs = (bench.items,), np.int32(1), itertools.cycle(outs)

    def work():
        for out in itertools.islice(outs, count):
            kernel(queue, size, None, a, b, out, rounds, DECAY)

    return work


def time_launches(bench, name, work, queue, per=LAUNCHES):
    repeat(work, 3)()
    queue.finish()
    bench.time(name, work, queue.finish, per, repeats=15, host_only=True)


def always_scheduling(bench, properties=None):
    """Left alone, the queue would pass kernels this short straight through."""
    queue = clsched.CommandQueue(bench.context, properties=properties)
    queue._clsched.pace.patience = math.inf
    return queue


def plain(bench):
    queue = cl.CommandQueue(bench.context)
    time_launches(bench, "host: plain, untyped", launches(bench, queue, False), queue)
    time_launches(bench, "host: plain, typed", launches(bench, queue, True), queue)
    kernel, buffers, size = bench.kernel(), bench.buffers(3), (bench.items,)
    kernel.set_args(*buffers, np.int32(1), DECAY)

    def pre_bound():
        for _ in range(LAUNCHES):
            cl.enqueue_nd_range_kernel(queue, kernel, size, None)

    time_launches(bench, "host: plain, pre-bound", pre_bound, queue)
    enqueue, (arguments, _) = raw.nd_range(), raw.launch_arguments(queue, kernel, (None, size, None), 0)

    def without_event():
        for _ in range(LAUNCHES):
            enqueue(*arguments)

    time_launches(bench, "host: plain, ctypes, no event", without_event, queue)


def scheduled(bench):
    queue = cl.CommandQueue(bench.context)
    time_launches(bench, "host: plain, typed, patched", launches(bench, queue, True), queue)
    queue = clsched.CommandQueue(bench.context)
    time_launches(bench, "host: passed through, typed", launches(bench, queue, True), queue)
    tick = queue.capture(launches(bench, queue, False, count=256))
    time_launches(bench, "host: replayed", lambda: tick.replay(2), queue, 512)

    queue = always_scheduling(bench)
    time_launches(bench, "host: scheduled, typed", launches(bench, queue, True), queue)
    work = launches(bench, queue, False)
    time_launches(bench, "host: scheduled", work, queue)
    before = resident_megabytes()
    repeat(work, bench.scaled(1_000_000 // LAUNCHES + 1))()
    time_launches(bench, "host: scheduled, after 1,000,000", work, queue)
    bench.record("memory: growth over 1,000,000", [resident_megabytes() - before], "MB")
    work = launches(bench, queue, False, outputs=bench.scaled(10_000))
    time_launches(bench, "host: scheduled, 10,000 buffers", work, queue)

    for commands in (1000, 10_000):
        step = launches(bench, queue, False, outputs=50, count=bench.scaled(commands))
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
