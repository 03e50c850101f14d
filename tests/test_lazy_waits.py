"""Waits that return early, and all that makes them good or forbids them."""

import threading

import numpy as np
import pyopencl as cl
import pytest

import clsched
from clsched._driver import calls
from clsched._engine import process
from tests.fuzz.run import MergeAll
from tests.helpers import Lab, N, build, in_threads, script

WAITS = {
    "wait": lambda lab, event: event.wait(),
    "wait_for_events": lambda lab, event: cl.wait_for_events([event]),
    "finish": lambda lab, event: lab.queue.finish(),
}


def lazy_lab(program, **options):
    return Lab(program, clsched.CommandQueue(program.context, **{"lanes": 4, "lazy_waits": True} | options))


@pytest.fixture
def lab(program):
    """Every launch counts as brief, and stays in the window until it is needed. So no test here depends on timing."""
    lab = lazy_lab(program)
    lab.queue._clsched.watch(MergeAll())
    lab.put(lab.buffer(), 0).wait()
    yield lab
    process.quiesce(lab.queue._clsched)


def is_owed(lab):
    flight = lab.queue._clsched.flight
    return flight.retired < flight.newest


def skipped(lab):
    return lab.queue._clsched.lazy.skipped


@pytest.mark.parametrize("how", WAITS)
def test_a_wait_for_work_on_the_device_alone_is_skipped(lab, how):
    a, b = lab.buffer(), lab.buffer()
    cl.enqueue_copy(lab.queue, b, a), cl.enqueue_fill_buffer(lab.queue, a, np.int32(0), 0, 4).wait()
    for command in (
        lambda: cl.enqueue_fill_buffer(lab.queue, a, np.int32(0), 0, 4),
        lambda: lab.put(a, 7),
        lambda: cl.enqueue_copy(lab.queue, b, a),
    ):
        WAITS[how](lab, command())
        assert is_owed(lab)
    assert skipped(lab) == 3 and lab.value(b) == 7


def native(lab, a, event):
    with lab.queue.native():
        pass


@pytest.mark.parametrize("tell", [
    lambda lab, a, event: lab.peek(a),
    lambda lab, a, event: lab.put(lab.buffer(), 1, queue=cl.CommandQueue(lab.context)),
    lambda lab, a, event: lab.put(lab.buffer(), 1, queue=clsched.CommandQueue(lab.context)),
    lambda lab, a, event: cl.enqueue_marker(cl.CommandQueue(lab.context)),
    lambda lab, a, event: cl.enqueue_map_buffer(lab.queue, a, cl.map_flags.READ, 0, N, np.int32, is_blocking=False),
    lambda lab, a, event: event.command_execution_status,
    lambda lab, a, event: event.int_ptr,
    lambda lab, a, event: event.set_callback(cl.command_execution_status.COMPLETE, lambda _: None),
    lambda lab, a, event: a.int_ptr,
    lambda lab, a, event: cl.UserEvent(lab.context).set_status(0),
    native,
])  # fmt: skip
def test_the_wait_is_made_good_before_the_program_could_tell(lab, tell):
    a = lab.buffer()
    event = lab.put(a, 7, slow=True)
    event.wait()
    flight = lab.queue._clsched.flight
    owed = flight.newest
    assert flight.retired < owed
    tell(lab, a, event)
    assert flight.retired >= owed and event.command_execution_status == 0


def test_an_events_times_are_there_after_a_skipped_wait(program):
    lab = lazy_lab(program, properties=cl.command_queue_properties.PROFILING_ENABLE)
    a = lab.buffer()
    for value in range(50):
        event = lab.put(a, value)
        event.wait()
        assert event.profile.end >= event.profile.start > 0
    assert skipped(lab)


def test_a_download_before_the_launch_has_ended_after_the_wait(lab):
    a, host = lab.buffer(), clsched.pinned_empty(lab.queue, N, np.int32)
    lab.put(a, 7, slow=True)
    download = cl.enqueue_copy(lab.queue, host, a, is_blocking=False)  # noqa: F841  (dropping it would wait)
    lab.put(lab.buffer(), 1).wait()
    assert (host == 7).all()


def over_host_memory(lab):
    return cl.Buffer(lab.context, cl.mem_flags.USE_HOST_PTR, hostbuf=np.zeros(N, np.int32))


def with_its_handle_read(lab):
    buffer = lab.buffer()
    assert buffer.int_ptr
    return buffer


def part_of_one_whose_handle_was_read(lab):
    return with_its_handle_read(lab).get_sub_region(0, 4 * N)


def from_a_handle(lab):
    owner = lab.buffer()
    return cl.Buffer.from_int_ptr(calls.memory_handle(owner))


def set_on_a_kernel_whose_handle_was_read(lab):
    kernel, buffer = lab.kernel("put"), lab.buffer()
    assert kernel.int_ptr
    kernel.set_arg(0, buffer)
    return buffer


@pytest.mark.parametrize("make", [
    over_host_memory,
    with_its_handle_read,
    part_of_one_whose_handle_was_read,
    from_a_handle,
    set_on_a_kernel_whose_handle_was_read,
])  # fmt: skip
def test_memory_that_is_shared_with_the_host_or_native_code_is_waited_for(lab, make):
    buffer = make(lab)
    for value in range(3):
        lab.put(buffer, value).wait()
        assert not is_owed(lab)
    lab.put(lab.buffer(), 1).wait()
    assert is_owed(lab)


def test_a_handle_that_is_read_between_the_launch_and_the_wait_counts(lab):
    a = lab.buffer()
    event = lab.put(a, 1)
    assert a.int_ptr
    event.wait()
    assert not is_owed(lab)
    event = lab.put(lab.buffer(), 1)
    assert event.int_ptr
    event.wait()
    assert not is_owed(lab)


def test_a_buffer_is_waited_for_while_it_is_mapped(lab):
    a, b = lab.buffer(), lab.buffer()
    lab.add(a, b).wait()
    mapped, _ = cl.enqueue_map_buffer(lab.queue, a, cl.map_flags.READ, 0, N, np.int32)
    lab.add(a, b).wait()
    assert not is_owed(lab)
    mapped.base.release().wait()
    lab.add(a, b).wait()
    assert is_owed(lab)


def test_a_kernel_that_prints_and_a_marker_are_waited_for(lab):
    kernel = build(lab.context, 'kernel void k(global int *a) { if (a[0]) printf("seen"); }')
    for _ in range(3):
        kernel(lab.queue, (1,), None, lab.buffer()).wait()
        assert not is_owed(lab)
    lab.put(lab.buffer(), 1)
    cl.enqueue_marker(lab.queue).wait()
    assert not is_owed(lab) and not skipped(lab)


def test_work_of_unknown_length_and_long_work_are_waited_for(program):
    lab = lazy_lab(program)
    a = lab.buffer()
    for value in range(50):
        lab.put(a, value).wait()
    assert skipped(lab)
    for value in range(5):  # the same kernel, with a far larger count
        lab.put(a, value, slow=True).wait()
        assert not is_owed(lab)


def test_a_skipped_wait_leaves_about_ten_milliseconds_at_most(program):
    lab = lazy_lab(program, properties=cl.command_queue_properties.PROFILING_ENABLE)
    a, kernel, flight = lab.buffer(), lab.kernel("put"), lab.queue._clsched.flight
    events, left = [], []
    for value in range(240):
        events.append(kernel(lab.queue, (1,), None, a, np.int32(value), np.uint32(lab.slow // 100)))
        events[-1].wait()
        left.append(flight.newest - flight.retired)
    least = min(event.profile.end - event.profile.start for event in events) * 1e-9
    assert len(events) * least > 0.020  # or the bound would never be reached
    assert 0.010 >= max(left) * least > 0


def test_a_capture_refuses_a_wait_though_it_could_be_skipped(lab):
    a = lab.buffer()
    with pytest.raises(clsched.Error, match="it waits for the device"):
        lab.queue.capture(lambda: lab.put(a, 1).wait())


def test_threads_that_hand_a_buffer_between_two_lazy_queues_see_each_others_work(program):
    labs = [lazy_lab(program), lazy_lab(program)]
    one, total, lock = labs[0].buffer(1), labs[0].buffer(), threading.Lock()

    def work(lab):
        kernel = lab.kernel("add")
        for _ in range(300):
            with lock:
                kernel(lab.queue, (1,), None, one, total, np.uint32(2000)).wait()

    in_threads(work, *[(lab,) for lab in labs], switch_interval=1e-5)
    assert labs[0].value(total) == 600 and sum(map(skipped, labs))


def test_it_is_off_unless_asked_for_and_on_one_lane(context, monkeypatch):
    def is_lazy(**options):
        return clsched.CommandQueue(context, **options)._clsched.lazy is not None

    assert (is_lazy(), is_lazy(lazy_waits=True), is_lazy(lazy_waits=True, lanes=1)) == (False, True, False)
    monkeypatch.setenv("CLSCHED_LAZY_WAITS", "1")
    assert (is_lazy(), is_lazy(lazy_waits=False)) == (True, False)
    monkeypatch.setenv("CLSCHED_LAZY_WAITS", "yes")
    with pytest.raises(ValueError, match="CLSCHED_LAZY_WAITS must be 0 or 1, not 'yes'"):
        is_lazy()
    with pytest.raises(TypeError, match="lazy_waits must be True, False or None"):
        is_lazy(lazy_waits="no")


def test_install_switches_it_on_and_the_exit_makes_it_good():
    done = script("""
        import atexit
        atexit.register(lambda: print(engine.flight.newest - engine.flight.retired))  # runs after ours
        clsched.install(lazy_waits=True)
        lab = Lab(program, cl.CommandQueue(context))
        a, engine = lab.buffer(), lab.queue._clsched
        while not engine.lazy.skipped:
            lab.put(a, 1).wait()
        print(engine.flight.newest - engine.flight.retired)
    """)
    assert done.stdout.split() == ["1", "0"]
