"""Each fault gives a clear error, no hang, and a queue that works or says why not."""

import functools
import gc
import linecache
import os
import signal
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl as cl
import pytest

import clsched
from clsched._engine.watcher import Watcher
from tests.helpers import Lab, N, python, script

REFUSED = {
    "bad size": lambda lab, a, q: lab.kernel("put")(q, (2,), (1 << 20,), a, np.int32(9), np.uint32(0)),
    "wrong scalar": lambda lab, a, q: lab.kernel("put")(q, (1,), None, a, np.int64(9), np.uint32(0)),
    "python scalar": lambda lab, a, q: lab.kernel("put")(q, (1,), None, a, 9, np.uint32(0)),
    "unset arguments": lambda lab, a, q: cl.enqueue_nd_range_kernel(q, lab.kernel("put"), (1,), None),
    "too few arguments": lambda lab, a, q: lab.kernel("put")(q, (1,), None, a),
    "copy too long": lambda lab, a, q: cl.enqueue_copy(q, a, np.zeros(2 * N, np.int32)),
    "strided array": lambda lab, a, q: cl.enqueue_copy(q, a, np.zeros(2 * N, np.int32)[::2]),
    "unknown keyword": lambda lab, a, q: cl.enqueue_copy(q, a, np.zeros(N, np.int32), nonsense=1),
    "out of memory": lambda lab, a, q: cl.tools.MemoryPool(cl.tools.ImmediateAllocator(q))(1 << 50),
}


@pytest.mark.parametrize("fault", REFUSED)
def test_a_refused_command_raises_what_pyopencl_raises_and_leaves_the_queue_right(lab, fault):
    a, b = lab.buffer(), lab.buffer()
    with pytest.raises(Exception) as plain:
        REFUSED[fault](lab, a, cl.CommandQueue(lab.context))
    lab.put(a, 1, slow=True)
    with pytest.raises(plain.type) as ours:
        REFUSED[fault](lab, a, lab.queue)
    assert plain.type is TypeError or str(ours.value) == str(plain.value)
    lab.put(b, 1), lab.add(a, b)
    assert (lab.value(b), lab.queue.statistics().commands) == (2, 4)


def test_a_failed_command_is_named_with_its_kernel_and_lane():
    done = script("""
        lab = Lab(program, clsched.CommandQueue(context))
        a, b, gate = lab.buffer(), lab.buffer(), cl.UserEvent(context)
        lab.put(b, 1).wait()
        event = lab.add(b, a, wait_for=[gate])
        gate.set_status(-5)
        try:
            event.wait()
        except cl.RuntimeError as error:
            assert isinstance(error, clsched.Error)
            print(error)
        lab.put(a, 7)
        print(lab.value(a))
    """)
    assert "add (command 2, lane 0) failed" in done.stdout and "an event in its wait_for failed" in done.stdout
    assert done.stdout.endswith("\n7\n")


def test_a_buffer_may_be_released_in_flight(lab):
    a, b = lab.buffer(3), lab.buffer()
    lab.add(a, b, slow=True)
    a.release()
    others = [lab.buffer() for _ in range(8)]  # one may get the same handle
    for other in others:
        lab.put(other, 1)
    assert lab.value(b) == 3


def interrupt_at(count, action):
    """Raise KeyboardInterrupt at the count-th line that clsched runs; whether it got that far."""
    package, left = os.path.dirname(clsched.__file__), [count]

    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(package) or frame.f_code.co_name in (
            "__del__",
            "_on_collection",
        ):
            return None
        # Python never takes a signal between a `with` block's last line and its exit, as a trace function can.
        is_with = event == "line" and linecache.getline(frame.f_code.co_filename, frame.f_lineno).strip().startswith(
            "with "
        )
        left[0] -= event == "line" and not is_with
        if left[0] == 0:
            left[0] = -1
            raise KeyboardInterrupt
        return trace

    sys.settrace(trace)
    try:
        action()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return False


def interrupted_work(lab, what):
    """An action, and a function that surrounds its interruption with commands and checks their results."""
    lab.slow //= 20
    a, b, c, one = lab.buffer(), lab.buffer(), lab.buffer(), lab.buffer(1)
    tick = lab.queue.capture(lambda: (lab.add(a, b, slow=True), lab.add(a, c, slow=True)))
    actions = {
        "launch": lambda: lab.add(a, b, slow=True),
        "wait": lambda: (cl.wait_for_events([cl.enqueue_marker(lab.queue)]), lab.value(b)),
        "replay": tick.replay,
        "copy": lambda: cl.enqueue_copy(lab.queue, b, a),
        "map": lambda: cl.enqueue_map_buffer(lab.queue, a, cl.map_flags.READ, 0, (N,), np.int32)[0].base.release(),
    }

    def survives(interrupt):
        lab.put(b, 0), lab.put(c, 0), lab.put(a, 10, slow=True)
        was_interrupted = interrupt(actions[what])
        lab.put(a, 500), lab.add(one, b), lab.add(one, c)
        with ThreadPoolExecutor(1) as other:  # a lock that was left held would stop another thread
            assert set(other.submit(lambda: (lab.value(b), lab.value(c))).result(30)) <= {1, 11}
        return was_interrupted

    return survives


@pytest.mark.parametrize("what", ["launch", "wait", "replay", "map"])
def test_ctrl_c_at_any_line_leaves_the_queue_right(lab, what):
    survives = interrupted_work(lab, what)
    gc.collect()  # Python swallows an interrupt in a finalizer, such as that of an earlier test's queue
    for count in range(1, 1000):
        if not survives(functools.partial(interrupt_at, count)):
            break
    assert 5 < count < 999


@pytest.mark.skipif(sys.platform == "win32", reason="it needs SIGALRM")
@pytest.mark.parametrize("what", ["launch", "wait", "replay", "copy"])
def test_a_real_signal_at_any_moment_leaves_the_queue_right(lab, what):
    def interrupt(seconds, action):
        try:
            signal.setitimer(signal.ITIMER_REAL, seconds)
            action()
            for _ in range(1000):
                time.sleep(0.01)
        except KeyboardInterrupt:
            return True

    lab.kernel = functools.cache(lab.kernel)  # pyopencl 2025.1 aborts if it is interrupted while it makes a kernel
    survives, previous = interrupted_work(lab, what), signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        assert all(survives(functools.partial(interrupt, 2e-6 * count)) for count in range(1, 100))
    finally:
        signal.signal(signal.SIGALRM, previous)


@pytest.mark.skipif(sys.platform == "win32", reason="it needs SIGALRM")
def test_ctrl_c_breaks_a_wait_on_a_user_event_and_the_cause_can_be_printed(lab):
    a, b, gate = lab.buffer(), lab.buffer(), cl.UserEvent(lab.context)
    lab.put(a, 1, wait_for=[gate]), lab.add(a, b)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    with pytest.raises(KeyboardInterrupt):
        lab.queue.finish()
    signal.signal(signal.SIGALRM, previous)
    first, second = lab.queue.pending().splitlines()
    gate.set_status(0)
    assert first.startswith("put (command 1, lane 0)") and first.endswith("waits for a user event")
    assert second.startswith("add (command 2") and second.endswith("waits for put (command 1, lane 0)")
    assert lab.value(b) == 1
    assert lab.queue.pending() == "no scheduled command is in flight"


def test_a_destructor_may_enqueue_in_the_middle_of_an_enqueue(lab):
    one, total, kernel, other = lab.buffer(1), lab.buffer(), lab.kernel("add"), lab.kernel("add")

    class Garbage:
        def __del__(self):
            other(lab.queue, (1,), None, one, total, np.uint32(2000))

    thresholds = gc.get_threshold()
    try:
        for count in range(300):
            garbage = Garbage()
            garbage.cycle = garbage
            del garbage
            gc.set_threshold(1 + count % 17, 1, 1000)
            kernel(lab.queue, (1,), None, one, total, np.uint32(2000))
            gc.set_threshold(*thresholds)
            gc.collect(1)
    finally:
        gc.set_threshold(*thresholds)
    gc.collect()
    assert lab.value(total) == 600


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("intruder", ["launch", "download", "refused"])
def test_code_may_enqueue_and_wait_inside_our_call_into_pyopencl(lab, moment, intruder):
    """As a destructor does when pyopencl collects garbage, on either side of the driver's call."""
    one, total, seen = lab.buffer(1), lab.buffer(), []
    lab.slow //= 10

    def intrude():
        for _ in range(3):
            lab.add(one, total, slow=True)
        if intruder == "download":
            seen.append(lab.value(one))
        elif intruder == "refused":
            with pytest.raises(cl.LogicError):
                REFUSED["bad size"](lab, total, lab.queue)

    class Intruder(Watcher):
        wraps_calls = True

        def around(self, record, call):
            def surrounded(*arguments):
                lab.queue._clsched.unwatch(self)
                result = call(*arguments) if moment == "after" else None
                intrude()
                return result or call(*arguments)

            return surrounded

    for rounds in (1, 2):
        lab.add(one, total, slow=True)
        lab.queue._clsched.watch(Intruder())
        event = lab.add(one, total, slow=True)
        lab.add(one, total)
        event.wait()
        assert lab.value(total) == 6 * rounds
    assert set(seen) <= {1}


def test_a_dropped_queue_finishes_its_work_and_is_freed(program, context):
    lab = Lab(program, clsched.CommandQueue(context))
    a, b, engine = lab.buffer(), lab.buffer(), weakref.ref(lab.queue._clsched)
    lab.put(a, 1, slow=True)
    event = lab.put(b, 1)
    lab.queue = cl.CommandQueue(context)
    event.wait()
    assert lab.value(a) == 1
    del event
    gc.collect()
    assert engine() is None


@pytest.mark.parametrize("waits", ["None", "[cl.UserEvent(context)]"])
def test_the_interpreter_exits_with_work_in_flight(waits, device):
    done = script(f"""
        lab = Lab(program, clsched.CommandQueue(context))
        buffers = [lab.buffer() for _ in range(8)]
        for buffer in buffers:
            lab.put(buffer, 1, slow=True)
        lab.put(buffers[0], 2, wait_for={waits})
        print("leaving")
    """)
    assert done.stdout == "leaving\n" and "nanobind" not in done.stderr and "Exception" not in done.stderr


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
def test_a_forked_child_is_refused_and_the_parent_goes_on():
    done = script("""
        import os
        lab = Lab(program, clsched.CommandQueue(context))
        a, kernel = lab.buffer(), lab.kernel("put")
        kernel.set_args(a, np.int32(1), lab.slow)
        launch = lambda: cl.enqueue_nd_range_kernel(lab.queue, kernel, (1,), None)
        event = launch()
        if os.fork() == 0:
            for use in (launch, lab.queue.finish, event.wait, lambda: clsched.CommandQueue(context)):
                try:
                    use()
                except clsched.Error as error:
                    print(error, flush=True)
            os._exit(0)
        os.wait()
        print(lab.value(a))
    """)
    assert done.stdout.count("cannot be used after fork") == 4 and done.stdout.endswith("\n1\n")


def test_a_short_soak_stays_flat():
    assert "flat" in python("-m", "benchmarks.soak", "--commands", "150000").stdout.splitlines()[-1]
