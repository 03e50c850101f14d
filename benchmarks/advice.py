"""A program for each piece of the profiler's advice, timed as it is and with the advice followed.

Each case takes a queue and whether to follow the advice. It gives one step, and the buffers that hold its result.
"""

import warnings
from functools import partial

import numpy as np
import pyopencl as cl
import pyopencl.array as cla

import clsched
from benchmarks import turns
from benchmarks.harness import DECAY, download, repeat, time_once

SOURCE = """
float churn(float x, int rounds) { for (int r = 0; r < rounds; r++) x = fma(x, 0.99999f, 0.001f); return x; }
kernel void work(global float *in, global float *out, int rounds) {
    out[get_global_id(0)] = churn(in[get_global_id(0)], rounds);
}
kernel void measure(global float *x, global float *size) { size[0] = x[0] + 1; }
kernel void shrink(global float *x, float size) { x[get_global_id(0)] /= size; }
kernel void shrink_by(global float *x, global float *size) { x[get_global_id(0)] /= size[0]; }
kernel void count(global float *x) { atomic_inc((global int *)x + get_global_id(0)); }
"""
WIDTH, STEPS, TURNS = 16, 24, 7  # independent pieces of work in a step, steps in a timing, and timings
PROFILES = 3
MICROSECONDS = 100  # of a long kernel


def _kernels(bench, *names):
    program = cl.Program(bench.context, SOURCE).build()
    return [cl.Kernel(program, name) for name in names]


def _fan_out(bench, queue, after_each=None, kernel=None):
    kernel, rounds, (shared, *outs) = kernel or bench.kernel(), bench.rounds(MICROSECONDS), bench.buffers(WIDTH + 1)

    def step():
        for out in outs:
            event = kernel(queue, (bench.items,), None, shared, shared, out, rounds, DECAY)
            if after_each:
                after_each(event)

    return step, outs


def scalars(bench, queue, follows):
    measure, shrink, shrink_by = _kernels(bench, "measure", "shrink", "shrink_by")
    vectors, sizes, size = bench.buffers(WIDTH), bench.buffers(WIDTH, 1), np.empty(1, np.float32)

    def step():
        for x, on_device in zip(vectors, sizes, strict=True):
            measure(queue, (1,), None, x, on_device)
            if follows:
                shrink_by(queue, (bench.items,), None, x, on_device)
            else:
                cl.enqueue_copy(queue, size, on_device)
                shrink(queue, (bench.items,), None, x, size[0])

    return step, vectors


def waits(bench, queue, follows):
    return _fan_out(bench, queue, None if follows else cl.Event.wait)


def fence(bench, queue, follows):
    return _fan_out(bench, queue, None if follows else lambda _: cl.enqueue_barrier(queue))


def unknown(bench, queue, follows):
    """A program from a binary has no source to analyse."""
    binary = bench.program.binaries[0] + b"\n" * ("NVIDIA" in bench.device.vendor)
    kernel = cl.Kernel(cl.Program(bench.context, [bench.device], [binary]).build(), "spin")
    if follows:
        clsched.declare(kernel, {0: "read", 1: "read"})
    return _fan_out(bench, queue, kernel=kernel)


def int_ptr(bench, queue, follows):
    launch, outs = _fan_out(bench, queue)

    def step():
        launch()
        if follows:
            with queue.native() as plain:
                return plain.int_ptr
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", clsched.Warning)
            return queue.int_ptr

    return step, outs


def scratch(bench, queue, follows):
    (work,), rounds, fields = _kernels(bench, "work"), bench.rounds(MICROSECONDS), bench.buffers(WIDTH)
    spares = bench.buffers(WIDTH) if follows else bench.buffers(1) * WIDTH

    def step():
        for field, spare in zip(fields, spares, strict=True):
            work(queue, (bench.items,), None, field, spare, rounds)
            work(queue, (bench.items,), None, spare, field, rounds)

    return step, fields


def _stream(bench, queue, is_blocking, is_pinned, sets):
    (work,), items, rounds = _kernels(bench, "work"), 128 * bench.items, bench.rounds(MICROSECONDS) // 8
    make = partial(clsched.pinned_empty, queue) if is_pinned else np.empty
    slots = [(*bench.buffers(2, items), make(items, np.float32), make(items, np.float32), []) for _ in range(sets)]
    for slot in slots:
        slot[2][:] = 1

    def step():
        for image, result, incoming, outgoing, events in slots * (4 // sets):
            events.clear()  # which waits for the frame that had this slot
            events.append(cl.enqueue_copy(queue, image, incoming, is_blocking=is_blocking))
            work(queue, (items,), None, image, result, rounds)
            events.append(cl.enqueue_copy(queue, outgoing, result, is_blocking=is_blocking))

    return step, [slots[0][1]]


def frames(bench, queue, follows):
    return _stream(bench, queue, is_blocking=not follows, is_pinned=follows, sets=4 if follows else 1)


def pageable(bench, queue, follows):
    return _stream(bench, queue, is_blocking=False, is_pinned=follows, sets=4)


def merging(bench, queue, follows):
    (count,), counters = _kernels(bench, "count"), bench.buffers(16 * WIDTH, 16)

    def step():
        for counter in counters:
            count(queue, (16,), (16,) if follows else None, counter)

    return step, counters


def capture(bench, queue, follows):
    arrays = [cla.to_device(queue, np.ones(16, np.float32)) for _ in range(WIDTH)]

    def step():
        for array in arrays:
            array *= 0.5
            array += 0.25

    if follows:
        return queue.capture(step).replay, [array.data for array in arrays]
    repeat(step, 2)()
    return step, [array.data for array in arrays]


CASES = {  # and words of the advice that each should get first
    scalars: "reads a scalar back",
    waits: "--lazy-waits",
    fence: "is a fence",
    unknown: "clsched.declare",
    int_ptr: "queue.native()",
    scratch: "scratch buffer",
    frames: "is_blocking=False",
    pageable: "pageable array",
    merging: "cannot merge",
    capture: "queue.capture",
}


def profiled(bench, case, follows=False):
    queue = clsched.CommandQueue(bench.context, merge=True)  # so that a CPU gets the same advice
    step, _ = case(bench, queue, follows)
    with clsched.profile() as profile:
        repeat(step, STEPS)()
    return profile


def _trial(bench, case, follows):
    queue = clsched.CommandQueue(bench.context, merge=True)  # so that a CPU gets the same advice
    step, buffers = case(bench, queue, follows)
    steps = bench.scaled(STEPS)
    return turns.Trial(partial(time_once, repeat(step, steps), queue.finish, steps), partial(download, queue, buffers))


def run(bench):
    for case, words in CASES.items():
        row = f"advice, {case.__name__}"
        if bench.wants(row):
            firsts = [advice for _ in range(PROFILES) for advice in profiled(bench, case).summary().advice[:1]]
            given = [advice for advice in firsts if words in advice.text]
            bench.record(f"{row}: is given first", [len(given) / PROFILES], "")
            if gains := [advice.gain for advice in given if advice.gain]:
                bench.record(f"{row}: predicted", gains, "x")
            sides = {"as it is": turns.patched(_trial, case, False), "followed": turns.patched(_trial, case, True)}
            turns.compare(bench, row, sides, TURNS)
