"""Every graph shape and two examples, on one plain queue, on clsched and replayed; microseconds per command."""

from functools import partial

import pyopencl as cl

import clsched
from benchmarks import turns
from benchmarks.graphs import SHAPES, demo_without_const, launch_all, written
from benchmarks.harness import download, repeat, time_once
from examples.cholesky import Cholesky
from examples.ensemble import Ensemble

EXAMPLES = {"cholesky": (Cholesky, 221), "ensemble": (Ensemble, 64)}  # name: (problem, commands in a step)
CAPTURED_STEPS = 2  # `capture` runs its step this often; the other sides do too, to end with the same bits
TURNS = 11


def _trial(bench, queue, step, commands, ticks, result, replay):
    ticks = 1 if bench.quick else ticks
    if replay:
        work = partial(queue.capture(step).replay, ticks)
    else:
        repeat(step, CAPTURED_STEPS)()
        work = repeat(step, ticks)
    queue.finish()
    return turns.Trial(partial(time_once, work, queue.finish, commands * ticks), result, queue)


def shape(bench, make_queue, make_launches, ticks, replay=False):
    queue, launches = make_queue(bench.context), make_launches(bench)
    step = partial(launch_all, queue, launches)
    return _trial(bench, queue, step, len(launches), ticks, lambda: download(queue, written(launches)), replay)


def _example(bench, make_queue, make_problem, commands, replay=False):
    queue = make_queue(bench.context)
    problem = make_problem(queue)
    return _trial(bench, queue, problem.step, commands, 4, lambda: [problem.result()], replay)


def _sides(make, *arguments):
    return {
        "one queue": turns.plain(make, cl.CommandQueue, *arguments),
        "clsched": turns.patched(make, clsched.CommandQueue, *arguments, count_waits=True),
        "merging off": turns.patched(make, turns.UNMERGED, *arguments),
        "replayed": turns.patched(partial(make, replay=True), clsched.CommandQueue, *arguments),
    }


def run(bench):
    rows = {name: _sides(shape, *how) for name, how in SHAPES.items()}
    rows |= {name: _sides(_example, *how) for name, how in EXAMPLES.items()}
    _, ticks = SHAPES["demo"]
    rows["demo"]["clsched, without const"] = turns.patched(shape, clsched.CommandQueue, demo_without_const, ticks)
    for name, sides in rows.items():
        turns.compare(bench, name, sides, TURNS)
