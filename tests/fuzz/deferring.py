"""Steps that change or drop a command's operands, or use its event, as soon as the call returns.

Every `do_` function is one kind of step. Other launches go before, because a first one is not deferred.
"""

import numpy as np
import pyopencl as cl

from .bursts import use_event
from .machine import BYTES, SALT, N


def do_drop(run):
    """Drop or release memory straight after its last command. The next round may get the same memory."""
    run.open_gates()  # NVIDIA's release of a buffer waits for its commands
    for _ in range(run.random.randint(2, 4)):
        is_pooled, (a, out) = run.random.random() < 0.5, run.pick(2)
        memory = run.pool.allocate(BYTES) if is_pooled else run.buffer()
        run.backlog()
        if is_pooled:
            cl.enqueue_fill_buffer(run.queue, memory, run.values()[0], 0, BYTES)
        place = ("dropped", memory, 0)
        if run.random.random() < 0.5:
            run.mix(run.queue, (1,), None, *run.arguments([a, a, place]))
        last = run.random.choice(["read", "read", "copy", "write"])
        if last == "copy":
            cl.enqueue_copy(run.queue, out[1], memory, byte_count=BYTES // 4, dst_offset=4 * out[2])
        else:
            run.mix(run.queue, (1,), None, *run.arguments([place, a, out if last == "read" else place]))
        if run.random.random() < 0.5:
            memory.release()
        del memory, place
        if is_pooled and run.random.random() < 0.3:
            run.pool.free_held()


def do_change_scalar(run):
    """Change a scalar after it was passed: after the launch, or between setting it and the launch."""
    kernel = run.machine.untyped_mix
    for _ in range(run.random.randint(2, 4)):
        arguments, store = run.arguments(), bytearray(run.random.randbytes(4))
        zero_d, struct = np.ndarray((), np.uint32, store), np.ndarray(1, [("salt", np.uint32)], store)[0]
        arguments[SALT] = run.random.choice([store, zero_d, struct])
        run.backlog()
        if run.random.random() < 0.6:
            kernel(run.queue, (1,), None, *arguments)
        else:
            kernel.set_args(*arguments)
            zero_d += np.uint32(1)
            if run.random.random() < 0.5:
                kernel.set_arg(SALT, arguments[SALT])
                zero_d += np.uint32(1)
            cl.enqueue_nd_range_kernel(run.queue, kernel, (1,), None)
        zero_d += np.uint32(1)


def do_change_operands(run):
    """Change a fill's pattern, the lists that shape a copy, and their wait list."""
    for _ in range(run.random.randint(2, 4)):
        (source, target), waits = run.pick(2), run.events[-1:]
        run.backlog()
        if source is target or run.random.random() < 0.5:
            store = bytearray(run.random.randbytes(run.random.choice([1, 4, 16, 128])))
            pattern = run.random.choice([store, np.frombuffer(store, np.uint8)])
            cl.enqueue_fill_buffer(run.queue, target[1], pattern, 4 * target[2] + 128, 128, wait_for=waits)
            store[:] = bytes(len(store))
        else:
            shape = {"src_origin": [0, 1], "dst_origin": [16, 2], "region": [16, 4]}
            shape |= {"src_pitches": [64], "dst_pitches": [128]}
            cl.enqueue_copy(run.queue, target[1], source[1], wait_for=waits, **shape)
            for numbers in shape.values():
                numbers[0] += 16
        waits.clear()


def do_fresh_event(run):
    """Use the event of a short launch at once. It stands for the slow, unrelated launch before it too."""
    proof, unrelated = run.buffer(), run.buffer()
    run.open_gates()
    if run.random.random() < 0.5:  # the short launch can merge with this one, and so overtake the slow one on its lane
        run.add(run.queue, (1,), None, proof, np.uint32(1), np.uint32(0))
    run.add(run.queue, (1,), None, proof, np.uint32(1), np.uint32(2 * run.machine.slow))
    use_event(run, run.note(run.add(run.queue, (1,), None, unrelated, np.uint32(1), np.uint32(0))), proof)


def do_dropped_event(run):
    """Drop the event of a download, which waits for it, and so for the slow, unrelated launch before it too."""
    proof, unrelated = run.buffer(), run.buffer()
    run.open_gates()
    run.add(run.queue, (1,), None, proof, np.uint32(1), np.uint32(2 * run.machine.slow))
    cl.enqueue_copy(run.queue, np.empty(N, np.uint32), unrelated, is_blocking=False)
    run.read_elsewhere(proof)


def do_raw_event(run):
    """Wait for a marker through its handle alone, as native code would."""
    how = run.random.choice(["host", "own queue", "other queue"])
    run.backlog()
    run.mix(run.queue, (1,), None, *run.arguments())
    marker = cl.enqueue_marker(run.queue)
    raw = cl.Event.from_int_ptr(marker.int_ptr)
    if run.random.random() < 0.5:
        del marker
    run.queue.flush()
    if how == "own queue":
        run.note(run.mix(run.queue, (1,), None, *run.arguments(), wait_for=[raw]))
    elif how == "other queue":
        run.mix(run.other, (1,), None, *run.arguments(), wait_for=[raw])
        theirs = cl.enqueue_marker(run.other)
        run.other.flush()
        run.note(cl.enqueue_barrier(run.queue, wait_for=[cl.Event.from_int_ptr(theirs.int_ptr)]))
    else:
        run.open_gates()
        raw.wait()
        run.read_elsewhere(run.random.choice(run.places)[1])
        run.waited_for(len(run.events))
