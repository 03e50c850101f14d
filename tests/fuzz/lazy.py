"""Steps that wait for a slow launch, and then look at its result in a way that its queue does not order.

Every `do_` function is one kind of step. On a queue with lazy waits, each way must make the wait good.
"""

import numpy as np
import pyopencl as cl

from clsched._driver import calls

from .machine import N

ONE = np.uint32(1)


def write_slowly_and_wait(run, proof):
    event = run.add(run.queue, (1,), None, proof, ONE, np.uint32(2 * run.machine.slow))
    run.random.choice([event.wait, run.queue.finish, lambda: cl.wait_for_events([event])])()
    return event


def read_natively(run, handle):
    """Through pyopencl's original calls, which clsched sees no more than it sees a C library's."""
    run.seen.append(np.empty(N, np.uint32))
    calls.read_buffer(calls.plain_queue(run.context), calls.memory_from_handle(handle), run.seen[-1])


def by_launch(run, proof):
    out = ("out", run.buffer(), 0)
    run.mix(run.other, (1,), None, *run.arguments([out] * 3, 0))  # a first launch would go another way
    run.other.finish()
    write_slowly_and_wait(run, proof)
    run.mix(run.other, (1,), None, *run.arguments([("proof", proof, 0), out, out], 0))
    run.other.flush()
    run.read_elsewhere(out[1])


def by_copy(run, proof):
    write_slowly_and_wait(run, proof)
    run.read_elsewhere(proof)


def by_status(run, proof):
    run.seen.append(np.int32(write_slowly_and_wait(run, proof).command_execution_status))


def by_handle(run, proof):
    early = proof.int_ptr if run.random.random() < 0.7 else None
    write_slowly_and_wait(run, proof)
    read_natively(run, early or proof.int_ptr)


def by_user_event(run, proof):
    if run.machine.is_nvidia:  # there, setting one can crash a plain queue's next enqueue
        return
    out, gate = run.buffer(), cl.UserEvent(run.context)
    run.gates.append(gate)
    cl.enqueue_copy(run.other, out, proof, wait_for=[gate])
    run.other.flush()
    write_slowly_and_wait(run, proof)
    run.open_gates()
    run.read_elsewhere(out)


def look(run, ways):
    run.open_gates()
    for way in run.random.sample(ways, len(ways)):
        way(run, run.buffer())


def do_wait_and_use_another_queue(run):
    look(run, [by_launch, by_copy, by_user_event])


def do_wait_and_ask_the_driver(run):
    look(run, [by_status, by_handle])
