"""What the profiler costs, and the gain that it predicts for each shape."""

import contextlib
import time

import pyopencl as cl

import clsched
from benchmarks import host, turns, untuned
from benchmarks.graphs import SHAPES, launch_all
from benchmarks.harness import repeat, time_once


def _timed_queue(bench):
    return clsched.CommandQueue(bench.context, properties=cl.command_queue_properties.PROFILING_ENABLE)


def _launches(bench, surroundings):
    queue = _timed_queue(bench)  # timers make the driver's own launch dearer, so both sides have them
    burst, _ = host.launches(bench, queue, typed=True)

    def sample():
        with surroundings():
            return host.time_bursts(bench, queue, burst)

    return turns.Trial(sample)


def _demo(bench, make_queue, surroundings):
    make, ticks = SHAPES["demo"]
    queue, launches = make_queue(bench), make(bench)
    work = repeat(lambda: launch_all(queue, launches), ticks)

    def sample():
        with surroundings():
            return time_once(work, queue.finish, len(launches) * ticks)

    return turns.Trial(sample)


def _analysis(bench):
    queue = _timed_queue(bench)
    for commands in (1000, 10_000, 100_000):  # the first pays for the imports
        work, _ = host.launches(bench, queue, typed=True, count=bench.scaled(commands))
        with clsched.profile() as profile:
            work()
        started = time.perf_counter()
        profile.summary(), profile.graph()
        bench.record(f"profiler: analysis of {commands:,}", [time.perf_counter() - started], "s")


def _prediction(bench, name):
    make, ticks = SHAPES[name]
    queue, launches = clsched.CommandQueue(bench.context), make(bench)
    launch_all(queue, launches)
    with clsched.profile() as profile:
        for _ in range(1 if bench.quick else ticks):
            launch_all(queue, launches)
    summary = profile.summary()
    bound = ", upper bound" if summary.upper_bound_because else ""
    bench.record(f"{name}: predicted{bound}", [summary.best_speedup], "x")


def run(bench):
    if bench.wants("profiler"):
        sides = {
            "off, timed queue": turns.patched(_launches, contextlib.nullcontext),
            "on": turns.patched(_launches, clsched.profile),
        }
        turns.compare(bench, "profiler", sides, host.TURNS)
        _analysis(bench)
    sides = {
        "off, timed queue": turns.patched(_demo, _timed_queue, contextlib.nullcontext),
        "on": turns.patched(_demo, lambda bench: clsched.CommandQueue(bench.context), clsched.profile),
    }
    turns.compare(bench, "profiled demo", sides, host.TURNS)
    untuned.compare(
        bench, "profiled nr_rk4", untuned.PROGRAMS["nr_rk4"], contextlib.nullcontext, untuned.PROFILER_SIDES
    )
    for name in filter(bench.wants, SHAPES):
        _prediction(bench, name)
