"""What the profiler costs, and how its prediction compares with what each shape really gains."""

import time

import pyopencl as cl

import clsched
from benchmarks import host
from benchmarks.baselines import on_queue
from benchmarks.graphs import SHAPES
from benchmarks.harness import repeat


def scheduled(bench):
    # Timers make the driver's own launch dearer, so they are on in both runs.
    queue = host.always_scheduling(bench, cl.command_queue_properties.PROFILING_ENABLE)
    work = host.launches(bench, queue, typed=True)
    host.time_launches(bench, "profiler: off, timed queue", work, queue)
    with clsched.profile():
        host.time_launches(bench, "profiler: on", work, queue)

    for commands in (1000, 10_000, 100_000):  # the first pays for the imports
        with clsched.profile() as profile:
            host.launches(bench, queue, typed=True, count=bench.scaled(commands))()
        started = time.perf_counter()
        profile.summary(), profile.graph()
        bench.record(f"profiler: analysis of {commands:,}", [time.perf_counter() - started], "s")

    for name, (make, ticks) in SHAPES.items():
        tick, (queue,) = on_queue(clsched.CommandQueue(bench.context), make(bench))
        tick()
        with clsched.profile() as profile:
            repeat(tick, 1 if bench.quick else ticks)()
        summary = profile.summary()
        bound = ", upper bound" if summary.upper_bound_because else ""
        bench.record(f"{name}: predicted{bound}", [summary.best_speedup], "x")
