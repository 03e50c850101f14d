"""Every graph shape and two examples, each way; microseconds per command."""

import pyopencl as cl

import clsched
from benchmarks.baselines import BASELINES, on_queue
from benchmarks.graphs import SHAPES
from benchmarks.harness import download, repeat
from examples.cholesky import Cholesky
from examples.ensemble import Ensemble

EXAMPLES = {"cholesky": (Cholesky, 221), "ensemble": (Ensemble, 64)}


def _measure(bench, name, mode, step, queues, commands, ticks, result):
    ticks = 1 if bench.quick else ticks

    def finish():
        for queue in queues:
            queue.finish()

    if mode == "replayed":
        tick = queues[0].capture(step)
        work = lambda: tick.replay(ticks)  # noqa: E731
    else:
        repeat(step, 2)()
        work = repeat(step, ticks)
    work()
    finish()
    bench.time(f"{name}: {mode}", work, finish, commands * ticks, repeats=5)
    bench.check(name, mode, result())


def _shape(bench, name, mode, run):
    make, ticks = SHAPES[name]
    launches = make(bench)
    step, queues = run(bench.context, launches)
    written = list({id(buffer): buffer for launch in launches for buffer in launch.writes}.values())
    _measure(bench, name, mode, step, queues, len(launches), ticks, lambda: download(queues[0], written))


def _example(bench, name, mode, queue):
    make, commands = EXAMPLES[name]
    problem = make(queue)
    _measure(bench, name, mode, problem.step, [queue], commands, 4, lambda: [problem.result()])


def plain(bench):
    for name in SHAPES:
        for mode, run in BASELINES.items():
            if name != "demo without const" or mode == "one queue":
                _shape(bench, name, mode, run)
    for name in EXAMPLES:
        _example(bench, name, "one queue", cl.CommandQueue(bench.context))


def scheduled(bench):
    for mode in ("clsched", "replayed"):
        for name in SHAPES:
            _shape(bench, name, mode, lambda context, launches: on_queue(clsched.CommandQueue(context), launches))
        for name in EXAMPLES:
            _example(bench, name, mode, clsched.CommandQueue(bench.context))
