"""The caller's microseconds per launch, with 3 buffers, 2 numpy scalars and a kernel that does next to nothing.

Launches are timed in bursts, with the wait for the device outside the timer. A burst is too short for back-pressure,
which starts at about 1,000 commands in flight, so the figure is the call's own cost.
"""

import itertools
import statistics
import time
from functools import partial

import numpy as np
import pyopencl as cl

import clsched
from benchmarks import turns
from benchmarks.harness import DECAY, download, repeat, resident_megabytes, time_once

BURST, BURSTS, TURNS = 512, 6, 9  # launches in a burst, timed bursts in a turn, turns of each side
OUTPUTS = 64


def launches(bench, queue, typed, outputs=OUTPUTS, count=BURST):
    """Give a function that makes `count` launches, and the buffers that they write in rotation."""
    kernel, (a, b, *outs) = bench.kernel(typed), bench.buffers(outputs + 2, bench.items)
    size, rounds, rotation = (bench.items,), np.int32(1), itertools.cycle(outs)

    def work():
        for out in itertools.islice(rotation, count):
            kernel(queue, size, None, a, b, out, rounds, DECAY)

    return work, outs


def time_bursts(bench, queue, burst):
    """Give the mean over one turn's bursts. The first is left out: it wakes a process that slept between turns."""
    count = 1 + (1 if bench.quick else BURSTS)
    return statistics.mean([time_once(burst, queue.finish, BURST, host_only=True) for _ in range(count)][1:])


def _trial(bench, queue, burst, outs=None):
    return turns.Trial(partial(time_bursts, bench, queue, burst), outs and partial(download, queue, outs), queue)


def _calls(bench, make_queue, typed):
    queue = make_queue(bench.context)
    burst, outs = launches(bench, queue, typed)
    burst()  # as many launches as the replayed side's capture runs, to end with the same bits
    queue.finish()
    return _trial(bench, queue, burst, outs)


def _plain_queue_once_patched(context):
    clsched.CommandQueue(context).finish()
    assert hasattr(cl.Kernel, "_clsched")
    return cl.CommandQueue(context)


def _pre_bound(bench):
    queue, buffers = cl.CommandQueue(bench.context), bench.buffers(3, bench.items)
    kernel, size = bench.kernel(), (bench.items,)
    kernel.set_args(*buffers, np.int32(1), DECAY)

    def burst(_alive=buffers):  # a kernel does not keep its arguments
        for _ in range(BURST):
            cl.enqueue_nd_range_kernel(queue, kernel, size, None)

    return _trial(bench, queue, burst)


def _replayed(bench):
    queue = clsched.CommandQueue(bench.context)
    step, outs = launches(bench, queue, typed=False, count=BURST // 2)
    tick = queue.capture(step)
    queue.finish()
    return _trial(bench, queue, partial(tick.replay, 2), outs)


def _after(bench, commands, outputs=OUTPUTS, growth=None):
    """A scheduled queue that has run `commands` launches. `growth` names the figure for the memory that they took."""
    queue = clsched.CommandQueue(bench.context)
    burst, _ = launches(bench, queue, typed=False, outputs=outputs)
    repeat(burst, 4)()
    queue.finish()
    before = resident_megabytes()
    repeat(burst, -(-commands // BURST))()
    queue.finish()
    if growth:
        bench.record(growth, [resident_megabytes() - before], "MB")
    return _trial(bench, queue, burst)


def _planning(bench, commands):
    """Time all that `capture` does once the step's second call is over."""
    queue, samples, ended = clsched.CommandQueue(bench.context), [], [0.0]
    step, _ = launches(bench, queue, typed=False, outputs=50, count=bench.scaled(commands))

    def timed_step():
        step()
        ended[0] = time.perf_counter()

    for _ in range(3):
        tick = queue.capture(timed_step)
        samples.append(time.perf_counter() - ended[0])
        tick.release()
    queue.finish()
    bench.record(f"planning: {commands:,} commands", samples, "s")


def run(bench):
    plain_typed = turns.plain(_calls, cl.CommandQueue, True)
    buffers = bench.scaled(10_000)
    rows = {
        "host": {
            "plain, typed": plain_typed,
            "plain, untyped": turns.plain(_calls, cl.CommandQueue, False),
            "plain, pre-bound": turns.plain(_pre_bound),
            "plain, typed, patched": turns.patched(_calls, _plain_queue_once_patched, True),
            "lanes=1, typed": turns.patched(_calls, partial(clsched.CommandQueue, lanes=1), True),
            "scheduled, typed": turns.patched(_calls, clsched.CommandQueue, True, count_waits=True),
            "scheduled, untyped": turns.patched(_calls, clsched.CommandQueue, False),
            "replayed": turns.patched(_replayed),
        },
        "after 1,000,000": {
            "plain, typed": plain_typed,
            "scheduled": turns.patched(
                partial(_after, growth="after 1,000,000: memory growth"), bench.scaled(1_000_000)
            ),
            "new queue": turns.patched(_after, 0),
        },
        "10,000 buffers": {
            "plain, typed": plain_typed,
            "scheduled": turns.patched(partial(_after, outputs=buffers), buffers),  # each has been used before
            "64 buffers": turns.patched(_after, 0),
        },
    }
    for name, sides in rows.items():
        turns.compare(bench, name, sides, TURNS)
    if bench.wants("planning"):
        for commands in (1000, 10_000):
            _planning(bench, commands)
