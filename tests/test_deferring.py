"""Commands gather and are submitted later, by another thread. None of that may show."""

import contextlib
import ctypes
import gc
import os
import re
import sys
import threading
import time
import types

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest

import clsched
from clsched._driver import calls, opencl
from tests.helpers import SOURCE, Lab, N, Submitted, merging_all, script

ZERO = np.uint32(0)
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc, or calls libc")


class Counter:
    """A kernel whose launches gather: each adds one to `total`."""

    def __init__(self, lab):
        self.lab, self.kernel, self.one, self.total = lab, lab.kernel("add"), lab.buffer(1), lab.buffer()
        self.launches = 0
        self.launch(8)
        lab.queue.finish()

    def launch(self, times=1, **options):
        self.launches += times
        for _ in range(times):
            event = self.kernel(self.lab.queue, (1,), None, self.one, self.total, ZERO, **options)
        return event

    def is_right(self):
        return self.lab.value(self.total) == self.launches


@pytest.fixture
def counter(lab):
    return Counter(lab)


@contextlib.contextmanager
def launches_through(hook):
    """The engine's launches call `hook()` first. A code that it gives is the answer, and else the driver's is."""
    library, pointer = calls.loader(), ctypes.c_void_p
    signature = ctypes.CFUNCTYPE(
        ctypes.c_int, *[pointer] * 2, ctypes.c_uint, *[pointer] * 3, ctypes.c_uint, *[pointer] * 2
    )
    real = signature(("clEnqueueNDRangeKernel", library))
    functions = {name: getattr(library, name) for name in opencl.NAMES}
    functions["clEnqueueNDRangeKernel"] = signature(lambda *arguments: hook() or real(*arguments))
    opencl.load(types.SimpleNamespace(**functions))
    try:
        yield
    finally:
        opencl.load(library)


@contextlib.contextmanager
def gathering(counter, answers=()):
    """The submitter sticks in the driver, so all that is enqueued inside gathers. Then it gives these `answers`."""
    stuck, free, caller, answers = threading.Event(), threading.Event(), threading.get_ident(), list(answers)

    def hook():
        if threading.get_ident() != caller and not stuck.is_set():
            stuck.set()
            assert free.wait(30)
        elif free.is_set() and answers:
            return answers.pop(0)

    with launches_through(hook):
        while not stuck.is_set():
            counter.launch(3)
            stuck.wait(0.05)
        gc.disable()  # a full collection drains the window
        try:
            yield free.set
        finally:
            free.set()
            gc.enable()
            counter.lab.queue.statistics()  # drains


def test_every_way_to_enqueue_gathers_and_is_copied_at_the_call(lab, counter):
    queue, a, b, typed, bound = lab.queue, lab.buffer(), lab.buffer(), lab.kernel("put"), lab.kernel("add")
    typed.set_scalar_arg_dtypes([None, np.int32, np.uint32])
    value, size, pattern, array = np.array(3, np.int32), [1], np.int32([5]), cla.zeros(queue, N, np.int32)
    rectangle = {"src_origin": [0, 0], "dst_origin": [0, 0], "region": [64, 16]}
    tick = queue.capture(lambda: lab.add(counter.one, b))
    bound.set_args(a, b, ZERO)

    def enqueue():
        cl.enqueue_fill_buffer(queue, b, pattern, 0, 4 * N)  # b = 5
        lab.kernel("put")(queue, size, None, a, value, ZERO)  # a = 3
        cl.enqueue_nd_range_kernel(queue, bound, size, None)  # b = 8
        typed(queue, size, None, clsched.write(a), 2, 0)
        lab.add(a, b), tick.replay()  # b = 11
        cl.enqueue_copy(queue, a, b, **rectangle)
        cl.enqueue_copy(queue, array.data, a)
        array.__iadd__(1)

    enqueue()
    with gathering(counter):
        enqueue()
        value[()], size[0], pattern[0], rectangle["region"][1] = 99, 0, 99, 1
        gathered = [line.split()[0] for line in queue.pending().splitlines() if line.endswith("not yet submitted")]
    assert gathered[-9:] == ["fill", "put", "add", "put", "add", "add", "copy", "copy", "axpb"]
    assert set(array.get()) == {12} and counter.is_right()


@needs_linux
def test_launches_start_with_no_further_call_while_the_host_holds_the_gil(lab, counter):
    plain, host = cl.CommandQueue(lab.context), np.zeros(N, np.int32)
    counter.launch(500)
    ctypes.PyDLL(None).usleep(500_000)  # without letting go of the GIL
    submitted = lab.queue._clsched.flight.submitted
    deadline = time.monotonic() + 20
    while host[-1] != counter.launches and time.monotonic() < deadline:
        cl.enqueue_copy(plain, host, counter.total)
    assert submitted == host[-1] == counter.launches


def threads():
    return set(os.listdir("/proc/self/task"))


@needs_linux
def test_an_idle_queue_uses_no_cpu_and_a_dropped_one_no_thread(program, context):
    counter = Counter(Lab(program, clsched.CommandQueue(context)))
    counter.lab.queue._clsched.park()
    before = threads()
    counter.launch(100), counter.lab.queue.finish()
    (submitter,) = threads() - before

    def activity():
        time.sleep(0.2)
        with open(f"/proc/self/task/{submitter}/status") as status, open(f"/proc/self/task/{submitter}/stat") as stat:
            return [line for line in status if "ctxt" in line], stat.read().rpartition(")")[2].split()[0]

    first = activity()
    assert activity() == first and first[1] == "S"
    del counter
    time.sleep(0.05)
    assert submitter not in threads()


def test_the_first_launch_after_a_wait_or_a_pause_goes_at_once(lab, counter):
    submitters = []
    with launches_through(lambda: submitters.append(threading.get_ident())):
        for rest in [lab.queue.finish, lambda: time.sleep(0.01)] * 3:
            rest(), counter.launch()
    assert submitters == [threading.get_ident()] * 6


@needs_linux
def test_a_slow_caller_submits_for_itself_only_while_the_submitter_has_to_share_its_core(program, context):
    counter = Counter(Lab(program, clsched.CommandQueue(context)))
    queue, engine, cores = counter.lab.queue, counter.lab.queue._clsched, os.sched_getaffinity(0)
    engine.shares_cores = False  # as on a GPU
    submitters = []

    def compute(seconds):
        end = time.perf_counter() + seconds
        while time.perf_counter() < end:
            pass

    def defers():
        queue.finish(), submitters.clear()
        with launches_through(lambda: submitters.append(threading.get_ident())):
            for _ in range(8):
                counter.launch(), compute(15e-6)
            seen = submitters.copy()
            queue.finish()
        return seen != [threading.get_ident()] * 8

    def defers_after_crowding():
        counter.launch(50), compute(0.02), time.sleep(0.005)
        return defers()

    def defers_after_a_rest():
        time.sleep(0.15)
        return defers()

    engine.park()
    os.sched_setaffinity(0, {min(cores)})  # the next submitter inherits that
    try:
        assert not all(defers_after_crowding() for _ in range(50))
    finally:
        engine.park()
        os.sched_setaffinity(0, cores)
    assert any(defers_after_a_rest() for _ in range(50))
    assert counter.is_right()


def test_one_lane_defers_nothing(program, context):
    counter = Counter(Lab(program, clsched.CommandQueue(context, lanes=1)))
    for _ in range(200):
        counter.launch()
        assert counter.lab.queue._clsched.flight.submitted == counter.launches


# Errors

BAD_LAUNCHES = {
    "a group that is too large": ((1 << 20,), (1 << 20,), None),
    "a size that the group does not divide": ((3,), (2,), None),
    "no work": ((0,), (1,), None),
    "no dimensions": ((), None, None),
    "four dimensions": ((1, 1, 1, 1), None, None),
    "dimensions that differ": ((2, 1), (2,), None),
    "an offset in other dimensions": ((2,), (2,), (0, 0)),
    "an offset that overflows": ((2,), (2,), (2**64 - 1,)),
    "a negative size": ((-2,), (2,), None),
    "a float": ((2.0,), (2,), None),
    "a bare number": (2, (2,), None),
    "an iterator": (None, (2,), None),
}


def outcome(action):
    try:
        action()
    except Exception as error:
        return type(error), str(error)
    return None


@pytest.mark.parametrize("fault", BAD_LAUNCHES)
def test_a_bad_launch_of_a_kernel_that_gathers_fails_at_the_call(queue, fault):
    kernel = cl.Program(queue.context, "kernel void k() {}").build().k
    size, group, offset = BAD_LAUNCHES[fault]

    def launch(queue):
        for _ in range(20):
            kernel(queue, (2,), (2,))
        return outcome(lambda: kernel(queue, iter([2]) if size is None else size, group, global_offset=offset))

    assert launch(queue) == launch(cl.CommandQueue(queue.context))
    queue.finish()


BAD_COMMANDS = {
    "a copy past the end": lambda q, a, b: cl.enqueue_copy(q, a, b, byte_count=4 * N, src_offset=4),
    "a copy onto itself": lambda q, a, b: cl.enqueue_copy(q, a, a, byte_count=4 * N),
    "a smaller target": lambda q, a, b: cl.enqueue_copy(q, cl.Buffer(q.context, 0, 4), b, byte_count=4 * N),
    "another context": lambda q, a, b: cl.enqueue_copy(
        q, cl.Buffer(cl.Context([q.device]), 0, 4 * N), b, byte_count=4 * N
    ),
    "an unknown keyword": lambda q, a, b: cl.enqueue_copy(q, a, b, byte_count=4 * N, nonsense=1),
    "an odd pattern": lambda q, a, b: cl.enqueue_fill_buffer(q, a, b"abc", 0, 4 * N),
}


@pytest.mark.parametrize("fault", BAD_COMMANDS)
def test_a_bad_copy_or_fill_among_good_ones_fails_at_the_call(lab, fault):
    def run(queue):
        a, b = lab.buffer(), lab.buffer()
        for _ in range(20):
            cl.enqueue_copy(queue, a, b, byte_count=4 * N), cl.enqueue_fill_buffer(queue, a, b"abcd", 0, 4 * N)
        found = outcome(lambda: BAD_COMMANDS[fault](queue, a, b))
        queue.finish()
        return found and found[0]

    if (expected := run(cl.CommandQueue(lab.context))) is None:
        pytest.skip("the driver takes it")
    assert run(lab.queue) == expected


def test_the_first_use_of_a_large_buffer_reaches_the_driver_in_the_call(lab, counter):
    large, flight = cl.Buffer(lab.context, 0, 64 << 20), lab.queue._clsched.flight
    counter.launch(200)
    counter.kernel(lab.queue, (1,), None, counter.one, large, ZERO)
    assert flight.submitted == flight.newest


def test_a_late_lack_of_memory_is_retried_after_a_collection(lab, counter):
    collections = gc.get_stats()[2]["collections"]
    with gathering(counter, [cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE]):
        counter.launch(10)
    assert gc.get_stats()[2]["collections"] > collections and counter.is_right()


@pytest.mark.parametrize(
    "answers, kind", [([-4, -4], cl.MemoryError), ([-5, -5], cl.RuntimeError), ([-54], cl.LogicError)]
)
@pytest.mark.parametrize("call", ["launch", "finish"])
def test_a_late_refusal_is_raised_once_at_the_next_call_with_its_name(lab, counter, answers, kind, call):
    with gathering(counter, answers):
        counter.launch(10)
    with pytest.raises(kind, match=r"refused add \(command \d+, lane \d\), so it did not run") as caught:
        lab.queue.finish() if call == "finish" else lab.add(counter.one, counter.total)
    assert isinstance(caught.value, clsched.Error) and caught.value.code == answers[0]
    counter.launches -= 1 + int(re.search(r"Nor did (\d+) more", str(caught.value))[1])
    assert counter.is_right()


def refusing_once():
    answers = iter([cl.status_code.INVALID_WORK_GROUP_SIZE])
    return lambda: next(answers, 0)


@pytest.mark.parametrize("merge", [False, True])
def test_a_late_refusal_stops_what_depends_on_it_and_nothing_else(program, context, merge):
    lab = Lab(program, clsched.CommandQueue(context, lanes=4, merge=merge))
    one, a, b, c, apart, other = lab.buffer(1), *(lab.buffer() for _ in range(5))

    def enqueue():
        first = lab.put(a, 5)
        return first, lab.add(a, b), lab.add(one, apart), cl.enqueue_copy(lab.queue, c, b), lab.add(one, other)

    with merging_all(lab.queue):
        enqueue(), lab.queue.finish()
        with launches_through(refusing_once()):
            events = enqueue()
            with pytest.raises(cl.LogicError, match=r"refused put .* Nor did 2 more"):
                lab.queue.finish()
    assert [lab.value(buffer) for buffer in (b, c, apart, other)] == [5, 5, 2, 2]
    assert [event.command_execution_status < 0 for event in events] == [True, True, False, True, False]
    for wait in (events[1].wait, lambda: cl.wait_for_events(events[3:])):
        with pytest.raises(clsched.Error, match="did not run"):
            wait()
    lab.add(a, b)  # the program has been told, and goes on
    assert lab.value(b) == 10


def run_natively(lab, a, event):
    with lab.queue.native() as plain:
        lab.put(a, 9, queue=plain)


AFTER_A_REFUSAL = {
    "upload": lambda lab, a, event: cl.enqueue_copy(lab.queue, a, np.full(N, 9, np.int32), is_blocking=False),
    "plain queue": lambda lab, a, event: lab.put(a, 9, queue=cl.CommandQueue(lab.context), wait_for=[event]),
    "other queue": lambda lab, a, event: lab.put(a, 9, queue=clsched.CommandQueue(lab.context), wait_for=[event]),
    "native code": run_natively,
    "handle": lambda lab, a, event: event.int_ptr,
    "flush": lambda lab, a, event: lab.queue.flush(),
}


@pytest.mark.parametrize("use", AFTER_A_REFUSAL)
@pytest.mark.parametrize("meanwhile", ["nothing", "it retires", "a map is dropped"])
def test_no_way_leads_past_a_late_refusal(lab, use, meanwhile):
    a = lab.buffer()
    mapped = cl.enqueue_map_buffer(lab.queue, lab.buffer(), cl.map_flags.READ, 0, (N,), np.int32)[0]
    with merging_all(lab.queue):
        lab.put(a, 1).wait()
        with launches_through(refusing_once()):
            event = lab.put(a, 2)
            if meanwhile == "it retires":
                lab.queue._clsched.settle(lab.queue._clsched.flight.newest)
            elif meanwhile != "nothing":
                del mapped
            with pytest.raises(cl.LogicError, match="refused put"):
                AFTER_A_REFUSAL[use](lab, a, event)
    assert lab.value(a) == 1


@pytest.mark.parametrize("ending", ["pass", "del lab; gc.collect()"])
def test_a_late_refusal_that_no_call_raises_fails_the_program(tmp_path, ending):
    body = f"""
        import gc
        from tests.fuzz.run import MergeAll
        from tests.test_deferring import launches_through
        lab = Lab(program, clsched.CommandQueue(context))
        lab.queue._clsched.watch(MergeAll())
        lab.put(a := lab.buffer(), 1).wait()
        with launches_through(lambda: -54):
            lab.put(a, 2), lab.queue.statistics()
        file = open("result", "w")
        file.write("kept")
        {ending}
    """
    done = script(body, check=False, cwd=tmp_path, env={"PYTHONWARNINGS": "ignore:Non-empty compiler output"})
    assert done.returncode == 1 and re.fullmatch("clsched.Error: .*the driver refused put .*\n", done.stderr)
    assert (tmp_path / "result").read_text() == "kept"


# Events


def test_the_driver_is_asked_only_for_the_events_that_are_needed(lab, counter):
    with gathering(counter):
        before = lab.queue._clsched.events
        counter.launch(100)
        kept = counter.launch()
        counter.launch(100)
    assert lab.queue._clsched.events - before < 15  # the kept one, the last, a stuck round and a sample or two
    kept.wait()
    assert kept.command_type == cl.command_type.NDRANGE_KERNEL


USES = {
    "int_ptr": lambda event, lab: cl.Event.from_int_ptr(event.int_ptr) == event,
    "context": lambda event, lab: event.context == lab.context,
    "hash": lambda event, lab: {event: 1}[cl.Event.from_int_ptr(event.int_ptr)],
    "equality": lambda event, lab: cl.UserEvent(lab.context) != event != cl.enqueue_marker(lab.queue) != 0,
    "wait_for_events": lambda event, lab: cl.wait_for_events((event, event)) is None,
    "unbound wait": lambda event, lab: cl.Event.wait(event) is None,
    "a plain marker": lambda event, lab: cl.enqueue_marker(cl.CommandQueue(lab.context), [event]).wait() is None,
    "a plain barrier": lambda event, lab: cl.enqueue_barrier(cl.CommandQueue(lab.context), wait_for=[event]),
    "a plain launch": lambda e, lab: lab.put(lab.buffer(), 1, queue=cl.CommandQueue(lab.context), wait_for=[e]),
    "a plain unmap": lambda event, lab: cl.enqueue_map_buffer(
        cl.CommandQueue(lab.context), lab.buffer(), cl.map_flags.READ, 0, (N,), np.int32
    )[0].base.release(wait_for=[event]),
}


@pytest.mark.parametrize("use", USES)
def test_the_event_of_a_gathered_command_works_as_any_other(lab, counter, use):
    with gathering(counter) as free:
        event = counter.launch()
        threading.Timer(0.01, free).start()
        assert isinstance(event, cl.Event) and USES[use](event, lab)
    assert counter.is_right()


def test_a_wait_covers_no_later_command_of_its_window(lab, counter):
    spare, kernel = lab.buffer(), counter.kernel
    with Submitted() as submitted, gathering(counter):
        kernel(lab.queue, (1,), None, counter.one, spare, np.uint32(lab.slow // 10))
        earlier = submitted.records[-1]
        event = counter.launch()
        kernel(lab.queue, (1,), None, counter.one, spare, np.uint32(lab.slow // 10))
    assert earlier.cover == earlier.number and earlier.lane == submitted.records[-1].lane
    event.wait()


def test_on_a_profiling_queue_every_gathered_command_has_its_times(program, context):
    timed = cl.command_queue_properties.PROFILING_ENABLE
    counter = Counter(Lab(program, clsched.CommandQueue(context, properties=timed)))
    with gathering(counter):
        events = [counter.launch() for _ in range(50)]
    counter.lab.queue.finish()
    times = [time for event in events for time in (event.profile.start, event.profile.end)]
    assert times == sorted(times) and times[0] < times[-1]


def test_no_event_has_times_on_a_queue_without_profiling(lab):
    """The first launches of a kernel are timed, to learn its cost."""
    for event in [lab.put(lab.buffer(), 1) for _ in range(6)]:
        event.wait()
        with pytest.raises(cl.RuntimeError, match="PROFILING_INFO_NOT_AVAILABLE"):
            event.get_profiling_info(cl.profiling_info.END)


def test_a_destructor_that_waits_under_the_gil_does_not_stop_the_submitter(lab, counter):
    plain = cl.CommandQueue(lab.context)
    for _ in range(20):
        event = counter.launch(200)
        cl.enqueue_copy(plain, host := np.zeros(N, np.int32), counter.total, wait_for=[event], is_blocking=False)
        assert host[0] == counter.launches


# Memory and arguments


@pytest.mark.parametrize("how", ["drop", "release"])
@pytest.mark.parametrize("pooled", [False, True])
def test_a_buffer_may_go_before_its_launch_is_submitted(lab, counter, how, pooled):
    pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(lab.queue))
    source, out = pool(4 * N) if pooled else lab.buffer(), lab.buffer()
    lab.put(source, 7), lab.add(source, out)
    bound = lab.kernel("add")
    bound.set_args(source, out, ZERO)
    with gathering(counter) as free:
        lab.add(source, out), cl.enqueue_nd_range_kernel(lab.queue, bound, (1,), None)
        if how == "release":
            threading.Timer(0.01, free).start()
            source.release()
        del source
        pool.free_held()
        others = [lab.buffer(1000) for _ in range(8)]  # one would get the freed handle
    assert lab.value(out) == 21 and lab.value(others[0]) == 1000


@pytest.mark.parametrize("through", ["a plain queue", "a clone", "int_ptr"])
def test_a_kernel_has_the_arguments_of_its_last_call_though_that_is_not_submitted(lab, counter, through):
    plain, out, kernel = cl.CommandQueue(lab.context), lab.buffer(), lab.kernel("put")
    spare = lab.buffer()
    kernel(lab.queue, (1,), None, spare, np.int32(1), ZERO)
    with gathering(counter):
        kernel(lab.queue, (1,), None, out, np.int32(5), ZERO)
        other = kernel.clone() if through == "a clone" else kernel
        other = cl.Kernel.from_int_ptr(kernel.int_ptr) if through == "int_ptr" else other
        other.set_arg(0, spare)
    lab.queue.finish()
    cl.enqueue_nd_range_kernel(plain, other, (1,), None).wait()
    assert (lab.value(out), lab.value(spare)) == (5, 5)


# Costs


def test_short_kernels_come_to_share_a_lane_and_long_ones_of_the_same_function_do_not(lab):
    kernel = cl.Program(lab.context, SOURCE + "kernel void k(global int *a, uint r) { *a = spin(r); }").build().k
    outs = [lab.buffer() for _ in range(4)]

    def lanes(rounds):
        with Submitted() as submitted:
            for out in outs:
                kernel(lab.queue, (1,), None, out, np.uint32(rounds))
        return len(set(submitted.lanes))

    assert lanes(0) == 4  # while nothing is known
    assert any(lanes(0) == 1 for _ in range(2000))
    assert [lanes(lab.slow // 20) for _ in range(3)] == [4] * 3


# The process


def test_gathered_launches_run_before_the_interpreter_exits():
    done = script(r"""
        import atexit
        atexit.register(lambda: print(lab.peek(total)))  # after clsched's own handler
        lab = Lab(program, clsched.CommandQueue(context))
        one, total, kernel = lab.buffer(1), lab.buffer(), lab.kernel("add")
        for _ in range(900):
            kernel(lab.queue, (1,), None, one, total, np.uint32(500))
    """)
    assert done.stdout == "900\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
def test_a_fork_finds_the_submitter_parked_and_the_parent_goes_on():
    done = script("""
        import os
        lab = Lab(program, clsched.CommandQueue(context))
        one, total, kernel = lab.buffer(1), lab.buffer(), lab.kernel("add")
        for _ in range(10):
            for _ in range(300):
                kernel(lab.queue, (1,), None, one, total, np.uint32(0))
            if os.fork() == 0:
                flight = lab.queue._clsched.flight
                os._exit(flight.newest != flight.submitted)
            assert os.wait()[1] == 0
        print(lab.value(total))
    """)
    assert done.stdout == "3000\n"


def test_the_window_is_bounded_behind_a_user_event(lab, counter, needs_pocl):
    gate, flight, most = cl.UserEvent(lab.context), lab.queue._clsched.flight, 0
    counter.launch(wait_for=[gate])
    for _ in range(10_000):
        counter.launch()
        most = max(most, flight.newest - flight.submitted)
    gate.set_status(0)
    assert most <= 2048 and counter.is_right()
