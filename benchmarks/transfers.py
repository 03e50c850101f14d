"""Streaming: 16 MB up, a kernel, 16 MB down; microseconds per frame."""

import numpy as np
import pyopencl as cl

import clsched

SOURCE = "kernel void scale(global float *in, global float *out) { out[get_global_id(0)] = 2 * in[get_global_id(0)]; }"
SLOTS, FRAMES = 4, 24


def _stream(bench, name, queue, allocate, blocking):
    items = (1 << 14) if bench.quick else (4 << 20)
    kernel = cl.Program(bench.context, SOURCE).build().scale
    hosts = [(allocate(items), allocate(items)) for _ in range(SLOTS)]
    for slot, (source, target) in enumerate(hosts):
        source[:], target[:] = np.arange(items) + slot, 0
    slots = [(*pair, *bench.buffers(2, items)) for pair in hosts]
    events = []

    def work():
        for source, target, incoming, outgoing in slots * (FRAMES // SLOTS):
            events.append(cl.enqueue_copy(queue, incoming, source, is_blocking=blocking))
            kernel(queue, (items,), None, incoming, outgoing)
            events.append(cl.enqueue_copy(queue, target, outgoing, is_blocking=blocking))

    def finish():
        queue.finish()
        events.clear()

    work()
    finish()
    bench.time(f"stream, {name}", work, finish, FRAMES, repeats=5)
    bench.check("stream", name, [target for _, target in hosts])


def _run(bench, mode, queue):
    for blocking, name in ((False, "pageable"), (True, "pageable, blocking")):
        _stream(bench, f"{name}: {mode}", queue, lambda items: np.empty(items, np.float32), blocking)
    _stream(bench, f"pinned: {mode}", queue, lambda items: clsched.pinned_empty(queue, items, np.float32), False)


def plain(bench):
    _run(bench, "one queue", cl.CommandQueue(bench.context))


def scheduled(bench):
    _run(bench, "clsched", clsched.CommandQueue(bench.context))
