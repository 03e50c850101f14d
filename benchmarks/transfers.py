"""Streaming: 16 MB up, a kernel, 16 MB down; microseconds per frame."""

from functools import partial

import numpy as np
import pyopencl as cl

import clsched
from benchmarks import turns
from benchmarks.harness import time_once

SOURCE = "kernel void scale(global float *in, global float *out) { out[get_global_id(0)] = 2 * in[get_global_id(0)]; }"
SLOTS, FRAMES = 4, 24


def _stream(bench, make_queue, pinned, blocking):
    queue = make_queue(bench.context)
    allocate = partial(clsched.pinned_empty, queue) if pinned else np.empty
    items = (1 << 14) if bench.quick else (4 << 20)
    kernel = cl.Program(bench.context, SOURCE).build().scale
    hosts = [(allocate(items, np.float32), allocate(items, np.float32)) for _ in range(SLOTS)]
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

    return turns.Trial(partial(time_once, work, finish, FRAMES), lambda: [target for _, target in hosts])


def run(bench):
    sides = {}
    for name, how in (("pageable", (False, False)), ("pageable, blocking", (False, True)), ("pinned", (True, False))):
        sides[f"{name}, one queue"] = turns.plain(_stream, cl.CommandQueue, *how)
        sides[f"{name}, clsched"] = turns.patched(_stream, clsched.CommandQueue, *how)
    turns.compare(bench, "stream", sides, turns=5)
