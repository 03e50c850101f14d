"""When the host waits, it waits for all that came before and for nothing after."""

import threading

import numpy as np
import pyopencl as cl
import pytest

import clsched
from clsched._engine.engine import MAX_IN_FLIGHT
from tests.fuzz.waits import COMPLETE, EVENT_WAITS, callback
from tests.helpers import Lab, N, in_threads, orders

QUEUE_WAITS = {
    "finish": lambda lab, b: lab.queue.finish(),
    "download": lambda lab, b: lab.value(b),
    "upload": lambda lab, b: cl.enqueue_copy(lab.queue, b, np.zeros(N, np.int32)),
    "map": lambda lab, b: cl.enqueue_map_buffer(lab.queue, b, cl.map_flags.READ, 0, (N,), np.int32),
    "dropped event": lambda lab, b: bool(cl.enqueue_copy(lab.queue, np.zeros(N, np.int32), b, is_blocking=False)),
}


@pytest.mark.parametrize("how", EVENT_WAITS)
def test_an_event_stands_for_all_before_it_and_nothing_after(lab, how):
    slow, quick, gate = lab.buffer(), lab.buffer(), cl.UserEvent(lab.context)
    lab.put(slow, 1, slow=True)
    event = lab.put(quick, 1)
    lab.put(quick, 2, wait_for=[gate])
    EVENT_WAITS[how](event)
    seen = lab.peek(slow)
    gate.set_status(COMPLETE)
    assert (seen, lab.value(quick)) == (1, 2)


@pytest.mark.parametrize("how", QUEUE_WAITS)
def test_a_blocking_call_waits_for_all_before_it(lab, how):
    slow, other = lab.buffer(), lab.buffer()
    lab.put(slow, 1, slow=True)
    QUEUE_WAITS[how](lab, other)
    assert lab.peek(slow) == 1


def test_a_callback_is_not_held_up_by_a_later_one(lab):
    a, b, gate = lab.buffer(), lab.buffer(), cl.UserEvent(lab.context)
    lab.put(a, 1, slow=True)
    early = lab.put(b, 1)
    lab.put(b, 2, wait_for=[gate]).set_callback(COMPLETE, lambda _: None)
    callback(early)
    gate.set_status(COMPLETE)
    assert lab.value(b) == 2


def test_our_own_event_is_an_edge_and_no_fence(lab):
    a, b, c = (lab.buffer() for _ in range(3))
    with clsched.profile() as profile:
        first = lab.put(a, 1, slow=True)
        lab.put(b, 1)
        lab.put(c, 1, wait_for=iter([first]))
    graph = profile.graph()
    assert list(graph.edges.data("reasons")) == [(0, 2, {"event"})]
    assert graph.nodes[2]["start"] >= graph.nodes[0]["end"]
    assert lab.queue.statistics().fences == 0


def test_a_foreign_event_holds_back_every_later_command(lab):
    plain, a, b, out = cl.CommandQueue(lab.context), lab.buffer(), lab.buffer(), lab.buffer()
    foreign = lab.put(a, 5, slow=True, queue=plain)
    plain.flush()
    lab.put(b, 1, wait_for=[foreign])
    lab.add(a, out)
    assert lab.value(out) == 5


@pytest.mark.parametrize("make", [cl.CommandQueue, clsched.CommandQueue])
@pytest.mark.parametrize("command", ["kernel", "typed kernel", "copy"])
def test_our_event_on_another_queue_stands_for_all_before_it(lab, make, command):
    other, a, b, out = make(lab.context), lab.buffer(), lab.buffer(), lab.buffer()
    kernel = lab.kernel("add")
    if command == "typed kernel":
        kernel.set_scalar_arg_dtypes([None, None, np.uint32])
    lab.put(a, 5, slow=True)
    waits = [lab.put(b, 1)]
    if command == "copy":
        cl.enqueue_copy(other, out, a, wait_for=waits)
    else:
        kernel(other, (1,), None, a, out, np.uint32(0), wait_for=waits)
    assert lab.value(out, other) == 5


@pytest.mark.parametrize("join", [cl.enqueue_marker, cl.enqueue_barrier])
def test_markers_and_barriers_are_joins(lab, join):
    a, b = lab.buffer(), lab.buffer()
    assert orders(lambda: lab.put(a, 1), lambda: (join(lab.queue), lab.put(b, 1)))


def test_an_event_names_the_queue_and_not_a_lane(lab):
    events = [lab.put(buffer, 1) for buffer in [lab.buffer() for _ in range(3)]]
    assert all(event.command_queue is lab.queue for event in events)
    lab.queue.finish()
    assert all(event.get_info(cl.event_info.COMMAND_QUEUE) is lab.queue for event in events)
    assert cl.UserEvent(lab.context).command_queue is None


def test_back_pressure_bounds_the_commands_in_flight(lab):
    a, one, most = lab.buffer(), lab.buffer(1), 0
    for _ in range(8):
        lab.put(a, 0, slow=True)
    kernel = lab.kernel("add")
    for _ in range(3 * MAX_IN_FLIGHT):
        kernel(lab.queue, (1,), None, one, a, np.uint32(0))
        most = max(most, len(lab.queue._clsched.flight.in_flight()))
    assert most <= MAX_IN_FLIGHT + 64
    assert lab.value(a) == 3 * MAX_IN_FLIGHT


def test_there_is_no_back_pressure_behind_a_user_event(lab, needs_pocl):
    a, one, gate, kernel = lab.buffer(), lab.buffer(1), cl.UserEvent(lab.context), lab.kernel("add")
    cl.enqueue_marker(lab.queue, [gate])
    for _ in range(10 * MAX_IN_FLIGHT):
        kernel(lab.queue, (1,), None, one, a, np.uint32(0))
    in_flight = lab.queue.statistics().in_flight
    gate.set_status(COMPLETE)
    assert lab.value(a) == in_flight - 1 == 10 * MAX_IN_FLIGHT


@pytest.mark.parametrize("typed", [False, True])
def test_threads_may_share_a_queue_and_a_kernel(lab, typed):
    kernel, one, total = lab.kernel("add"), lab.buffer(1), lab.buffer()
    if typed:
        kernel.set_scalar_arg_dtypes([None, None, np.uint32])
    own, seen = [lab.buffer() for _ in range(4)], []

    def work(mine):
        for count in range(1, 501):
            for target in (mine, total):
                kernel(lab.queue, (1,), None, one, target, np.uint32(0))
            if count % 100 == 0:
                seen.append(lab.value(mine) - count)

    in_threads(work, *zip(own))
    assert (seen, lab.value(total)) == ([0] * 20, 2000)


def test_threads_may_share_a_kernel_between_queues_that_schedule_and_queues_that_do_not(lab):
    kernel, one, totals = lab.kernel("add"), lab.buffer(1), [lab.buffer() for _ in range(3)]
    kernel.set_scalar_arg_dtypes([None, None, np.uint32])
    queues = [lab.queue, clsched.CommandQueue(lab.context, lanes=1), cl.CommandQueue(lab.context)]

    def work(queue, total):
        for _ in range(3000):
            kernel(queue, (1,), None, one, total, np.uint32(0))

    in_threads(work, *zip(queues, totals, strict=True), switch_interval=1e-6)
    assert list(map(lab.value, totals, queues)) == [3000] * 3


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize("how", ["finish", "download"])
def test_a_blocked_thread_does_not_hold_the_lock(program, context, how, lanes):
    lab = Lab(program, clsched.CommandQueue(context, lanes=lanes))
    a, b, gate = lab.buffer(), lab.buffer(), cl.UserEvent(context)
    lab.put(a, 1, wait_for=[gate])
    waiter = threading.Thread(target=QUEUE_WAITS[how], args=(lab, a))
    waiter.start()
    waiter.join(0.1)
    assert waiter.is_alive()
    lab.put(b, 2)
    gate.set_status(COMPLETE)
    waiter.join()
    assert lab.value(b) == 2
