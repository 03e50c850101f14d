"""Makes and drops buffers, sub-buffers, kernels, ticks and queues all along, and watches what the process holds.

python -m benchmarks.soak --commands 100000000
"""

import argparse
import gc
import itertools
import random
import sys
import threading
import time

import numpy as np
import pyopencl as cl
import pyopencl.tools

import clsched
from benchmarks.harness import resident_megabytes
from clsched._cli import pocl
from clsched._cli.common import best_device

SOURCE = "kernel void count(global int *one, global int *total) { total[0] += one[0]; }"
BYTES, CHECKPOINTS = 1024, 10
KERNELS, SOURCES, LAUNCHES = 4, 5, 500  # kernels in a churn, new buffers for each kernel, launches for each buffer
MAX_GROWTH = 20  # MB, from the third checkpoint on
MAX_MORE_IN_FLIGHT = 1000  # commands; finished ones may retire late, but not pile up


def churn(queue, program, chance, capture):
    """Run about 10,000 commands on objects that are all gone afterwards. Every launch adds 1 somewhere."""
    context, pool = queue.context, cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue))
    one = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=np.ones(BYTES // 4, np.int32))
    totals = np.zeros((8, BYTES // 4), np.int32)
    parent = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=totals)
    parts = [parent.get_sub_region(at * BYTES, BYTES) for at in range(8)]
    for _ in range(KERNELS):
        kernel = cl.Kernel(program, "count")
        if chance.random() < 0.5:
            kernel.set_scalar_arg_dtypes([None, None])
        for _ in range(SOURCES):
            source = pool(BYTES) if chance.random() < 0.5 else cl.Buffer(context, cl.mem_flags.READ_WRITE, BYTES)
            cl.enqueue_copy(queue, source, one)
            for part in chance.choices(parts, k=LAUNCHES):
                kernel(queue, (1,), None, source, part)
    expected = KERNELS * SOURCES * LAUNCHES
    if capture:
        queue.capture(lambda: [kernel(queue, (1,), None, one, part) for part in parts]).replay(3)
        expected += 5 * len(parts)
    cl.enqueue_copy(queue, totals, parent)
    assert totals.sum() == expected


def threads():
    try:
        with open("/proc/self/status") as file:
            return next(int(line.split()[1]) for line in file if line.startswith("Threads"))
    except OSError:
        return threading.active_count()


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.soak")
    parser.add_argument("--commands", type=int, default=10_000_000)
    wanted = parser.parse_args().commands
    pocl.use_driver(fetch=True)
    context, chance = cl.Context([best_device()]), random.Random(0)
    program = cl.Program(context, SOURCE).build()
    lasting = clsched.CommandQueue(context)
    churns = itertools.count()
    rows, done, started = [], 0, time.perf_counter()
    print(f"{context.devices[0].name}\n    commands  seconds      MB  threads    in flight  Python objects")
    for checkpoint in range(1, CHECKPOINTS + 1):
        while done < wanted * checkpoint / CHECKPOINTS:
            number = next(churns)
            queue = clsched.CommandQueue(context) if number % 5 == 1 else lasting
            before = queue.statistics().commands
            churn(queue, program, chance, capture=number % 9 == 0)
            done += queue.statistics().commands - before
        queue = None
        gc.collect()
        rows.append((resident_megabytes(), threads(), lasting.statistics().in_flight, len(gc.get_objects())))
        print(
            f"{done:12,} {time.perf_counter() - started:8.1f}",
            "{:7.1f} {:8} {:12} {:15,}".format(*rows[-1]),
            flush=True,
        )
    memory, extra_threads, in_flight, _ = (max(column[2:]) - column[2] for column in zip(*rows, strict=True))
    is_flat = memory < MAX_GROWTH and extra_threads <= 0 and in_flight <= MAX_MORE_IN_FLIGHT
    verdict = "flat" if is_flat else "GROWING"
    print(f"{verdict}: memory {memory:+.1f} MB, threads {extra_threads:+}, in flight {in_flight:+}")
    return 0 if is_flat else 1


if __name__ == "__main__":
    sys.exit(main())
