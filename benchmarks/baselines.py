"""Other ways to overlap a shape in plain pyopencl, beside clsched; microseconds per command.

Each way gives (run one tick, the queues to finish).
"""

from collections import defaultdict
from functools import partial

import pyopencl as cl

import clsched
from benchmarks import shapes, turns
from benchmarks.graphs import SHAPES, written
from benchmarks.harness import download, repeat, time_once


def _with_hazards(queues, launches, flush):
    """Deals the launches out in turn, and makes each wait for the events that it conflicts with."""
    writer, readers, turn = {}, defaultdict(list), 0

    def tick():
        nonlocal turn
        for launch in launches:
            queue, turn = queues[turn], (turn + 1) % len(queues)
            reads, writes = {id(buffer) for buffer in launch.reads}, {id(buffer) for buffer in launch.writes}
            waits = [writer[key] for key in reads | writes if key in writer]
            waits += [event for key in writes for event in readers.pop(key, ())]
            event = launch.kernel(queue, launch.size, None, *launch.arguments, wait_for=waits)
            for key in reads:
                readers[key].append(event)
            writer.update(dict.fromkeys(writes, event))
            if flush:
                queue.flush()

    return tick, queues


def out_of_order(context, launches):
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE)
    return _with_hazards([queue], launches, flush=False)


def round_robin(context, launches):
    return _with_hazards([cl.CommandQueue(context) for _ in range(16)], launches, flush=True)


def by_hand(context, launches):
    """Pre-bound kernels on chosen queues, with the waits between queues worked out beforehand."""
    count = len(launches)
    lanes = [launch.lane % 32 for launch in launches]
    queues = [cl.CommandQueue(context) for _ in range(max(lanes) + 1)]
    writer, readers, steps = {}, defaultdict(list), []
    for number, launch in enumerate(launches * 2):
        parents = [writer[id(buffer)] for buffer in launch.reads + launch.writes if id(buffer) in writer]
        parents += [reader for buffer in launch.writes for reader in readers.pop(id(buffer), ())]
        for buffer in launch.reads:
            readers[id(buffer)].append(number)
        writer.update(dict.fromkeys(map(id, launch.writes), number))
        if number >= count:
            lane = lanes[number - count]
            newest = {lanes[parent % count]: parent for parent in sorted(parents)}
            kernel = cl.Kernel(launch.kernel.program, launch.kernel.function_name)
            kernel.set_args(*launch.arguments)
            waits = [parent for other, parent in newest.items() if other != lane]
            steps.append((queues[lane], kernel, launch.size, waits))
    events = [None] * (2 * count)

    def tick():
        events[:count] = events[count:]
        for number, (queue, kernel, size, waits) in enumerate(steps, count):
            wait_for = [events[wait] for wait in waits if events[wait]] if waits else None
            events[number] = cl.enqueue_nd_range_kernel(queue, kernel, size, None, None, wait_for)
            queue.flush()

    return tick, queues


BASELINES = {
    "out-of-order": out_of_order,
    "round-robin": round_robin,
    "by hand": by_hand,
}


def _trial(bench, name, way):
    make, ticks = SHAPES[name]
    launches, ticks = make(bench), 1 if bench.quick else ticks
    step, queues = way(bench.context, launches)

    def finish():
        for queue in queues:
            queue.finish()

    repeat(step, shapes.CAPTURED_STEPS)()
    sample = partial(time_once, repeat(step, ticks), finish, len(launches) * ticks)
    return turns.Trial(sample, lambda: download(queues[0], written(launches)))


def run(bench):
    for name in SHAPES:
        sides = {side: turns.plain(_trial, name, way) for side, way in BASELINES.items()}
        sides["clsched, beside baselines"] = turns.patched(shapes.shape, clsched.CommandQueue, *SHAPES[name])
        turns.compare(bench, name, sides, turns=5)
