"""Other ways to run a shape, in plain pyopencl. Each gives (run one tick, the queues to finish)."""

from collections import defaultdict

import pyopencl as cl


def on_queue(queue, launches):
    """As users write it."""

    def tick():
        for launch in launches:
            launch.kernel(queue, launch.size, None, *launch.arguments)

    return tick, [queue]


def in_order(context, launches):
    return on_queue(cl.CommandQueue(context), launches)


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
    "one queue": in_order,
    "out-of-order": out_of_order,
    "round-robin": round_robin,
    "by hand": by_hand,
}
