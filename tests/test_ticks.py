"""Capture and replay give the bits of the same loop on one queue, or say why they cannot."""

import gc
import itertools
import math
import operator

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from pyopencl.tools import ImmediateAllocator, MemoryPool

import clsched
from clsched._replay import recording
from tests.helpers import Lab, N, Submitted


@pytest.mark.parametrize("lanes", [1, 2, 8])
def test_a_ping_pong_replays_among_ordinary_commands(program, context, lanes):
    def run(queue):
        lab = Lab(program, queue)
        lab.slow //= 50
        pairs, value = [(lab.buffer(1), lab.buffer(n)) for n in range(3)], clsched.Parameter(np.int32(1))
        source, spare, put = lab.buffer(), lab.buffer(), lab.kernel("put")

        def step():
            put(queue, (1,), None, source, value, np.uint32(0))
            for a, b in pairs:
                lab.add(a, b, slow=True), lab.add(b, a), lab.add(source, a)
            cl.enqueue_copy(queue, spare, pairs[0][0])
            cl.enqueue_fill_buffer(queue, pairs[0][1], np.int32(2), 0, 4 * N)

        is_ours = isinstance(queue, clsched.CommandQueue)
        tick = queue.capture(step) if is_ours else (step(), step())
        for times in (1, 3, 0, 2):
            value.value += 5
            event = tick.replay(times) if is_ours else [step() for _ in range(times)]
            assert not is_ours or event.command_queue is queue
            if times != 1:
                lab.add(spare, pairs[2][1])
        return [lab.value(buffer) for pair in pairs for buffer in pair]

    assert run(clsched.CommandQueue(context, lanes=lanes)) == run(cl.CommandQueue(context))


def test_the_event_of_a_replay_stands_for_all_of_it(lab):
    one, slow, quick = lab.buffer(1), lab.buffer(), lab.buffer()
    tick = lab.queue.capture(lambda: (lab.add(one, slow, slow=True), lab.add(one, quick)))
    tick.replay(2).wait()
    assert (lab.peek(slow), lab.peek(quick)) == (4, 4)


def test_independent_chains_replay_on_their_own_lanes_with_no_wait_or_join(lab):
    one, outs = lab.buffer(1), [lab.buffer() for _ in range(4)]
    lab.slow //= 20
    tick = lab.queue.capture(lambda: [lab.add(one, out, slow=True) for out in outs * 2])
    tick.replay()
    before = lab.queue.statistics()
    with Submitted() as submitted:
        for _ in range(3):
            tick.replay()
    after = lab.queue.statistics()
    assert len(set(submitted.lanes)) == 4
    assert (after.commands - before.commands, after.waits, after.fences) == (24, before.waits, before.fences)
    assert lab.value(outs[3]) == 12


@pytest.mark.parametrize("pooled", [False, True])
def test_array_temporaries_match_by_position_and_live_until_release(queue, pooled):
    pool = MemoryPool(ImmediateAllocator(queue)) if pooled else None
    u = cla.arange(queue, N, dtype=np.int32, allocator=pool)

    def step():
        u[:] = u * 3 + 1

    tick = queue.capture(step)
    gc.collect()
    bystanders = [cla.zeros(queue, N, np.int32, allocator=pool) for _ in range(8)]
    tick.replay(3)
    assert np.array_equal(u.get(), np.arange(N) * 243 + 121)
    assert not any(array.get().any() for array in bystanders)
    tick.release()
    if pooled:
        gc.collect()
        assert pool.active_blocks == 9
    with pytest.raises(clsched.Error, match="it was released"):
        tick.replay()


def test_a_buffer_made_and_released_inside_the_step_is_a_temporary(lab):
    total = lab.buffer()

    def step():
        temporary = cl.Buffer(lab.context, cl.mem_flags.READ_WRITE, 4 * N)
        lab.put(temporary, 2), lab.add(temporary, total)
        temporary.release()

    lab.queue.capture(step).replay(3)
    assert lab.value(total) == 10
    assert isinstance(cl.Buffer, type(cl.Image))  # pyopencl's own class again


def test_pre_bound_kernels_local_memory_offsets_and_host_copies_replay(lab):
    source = "kernel void k(global int *a, local int *l, int2 v) { l[0] = v.y; a[get_global_id(0)] += l[0]; }"
    kernel, a = cl.Program(lab.context, source).build().k, MemoryPool(ImmediateAllocator(lab.queue))(4 * N)
    up, down = (clsched.pinned_empty(lab.queue, N, np.int32) for _ in range(2))
    kernel.set_args(a, cl.LocalMemory(4), cl.cltypes.make_int2(1, 7))
    cl.enqueue_nd_range_kernel(lab.queue, kernel, (1,), None)
    copies = []

    def step():
        copies.append(cl.enqueue_copy(lab.queue, a, up, is_blocking=False))
        cl.enqueue_nd_range_kernel(lab.queue, kernel, (2,), (4,), (1,), g_times_l=True)
        cl.enqueue_nd_range_kernel(lab.queue, kernel, (0,), None, allow_empty_ndrange=True)
        cl.enqueue_barrier(lab.queue)
        copies.append(cl.enqueue_copy(lab.queue, down, a, is_blocking=False))

    tick = lab.queue.capture(step)
    up[:] = 100
    tick.replay().wait()
    assert list(down[:13]) == [100] * 4 + [107] * 8 + [100]


def test_a_replay_inside_a_profile_is_recorded(lab):
    a, b = lab.buffer(), lab.buffer()
    tick = lab.queue.capture(lambda: (lab.put(a, 1), lab.add(a, b)))
    with clsched.profile() as profile:
        tick.replay(2)
    assert [name for _, name in profile.graph().nodes("name")] == ["put", "add"] * 2
    assert lab.value(b) == 4


def swap(lab, state):
    lab.put(state.pair[0], 1)
    state.pair.reverse()


def rebind(lab, state):
    state.u = state.u + 1


def tweak(lab, state):
    state.parameter.value += 1
    lab.kernel("put")(lab.queue, (1,), None, state.pair[0], state.parameter, np.uint32(0))


def foreign(lab, state):
    gate = cl.UserEvent(lab.context)
    lab.put(state.pair[0], 1, wait_for=[gate])
    gate.set_status(0)


def native(lab, state):
    with lab.queue.native():
        pass


ELSEWHERE = "enqueues on another queue .* a replay would drop that"
REFUSED = {
    "swapped buffers": (swap, r"kernel put, argument 0 \(out\), is another buffer.*ping-pong"),
    "u = u + 1": (rebind, r"kernel axpb, argument \d.* is another buffer.*in place"),
    "a list of outputs": (lambda lab, s: lab.put(s.pair.pop(), 1), "is another buffer"),
    "a changing scalar": (
        lambda lab, s: lab.put(s.pair[0], s.calls),
        r"put, argument 1 \(value\).*clsched.Parameter",
    ),
    "a changed Parameter": (tweak, r"argument 1 \(value\), is a Parameter that the step itself changes"),
    "another size": (lambda lab, s: s.u[: 8 << 5 * (s.calls - 1)].__iadd__(1), "another size|another value"),
    "more commands": (
        lambda lab, s: [lab.put(s.pair[0], 1) for _ in range(s.calls)],
        "2 commands and the next 3",
    ),
    "host data": (lambda lab, s: lab.add(lab.buffer(s.calls), s.pair[0]), "made from host data"),
    "a wait": (lambda lab, s: lab.put(s.pair[0], 1).wait(), "waits for the device after kernel put"),
    "a finish": (lambda lab, s: lab.queue.finish(), "waits for the device"),
    "a download": (lambda lab, s: s.u.get(), "waits for the device"),
    "a dropped event": (
        lambda lab, s: bool(cl.enqueue_copy(lab.queue, s.host, s.pair[0], is_blocking=False)),
        "drops",
    ),
    "a map": (lambda lab, s: s.u.map_to_host(), "cannot repeat: map"),
    "a foreign event": (foreign, "kernel put waits for a foreign event"),
    "native code": (native, "runs native code"),
    "a plain queue's launch": (lambda lab, s: lab.put(s.pair[0], 1, queue=cl.CommandQueue(lab.context)), ELSEWHERE),
    "a plain queue's copy": (lambda lab, s: cl.enqueue_copy(cl.CommandQueue(lab.context), *s.pair), ELSEWHERE),
    "another clsched queue": (lambda lab, s: lab.put(s.pair[0], 1, queue=clsched.CommandQueue(lab.context)), ELSEWHERE),
    "another queue's native code": (lambda lab, s: native(Lab(None, clsched.CommandQueue(lab.context)), s), ELSEWHERE),
}


@pytest.mark.parametrize("what", REFUSED)
def test_a_step_that_cannot_be_replayed_says_why_and_leaves_the_data_valid(lab, what):
    class state:
        pair, u = [lab.buffer(), lab.buffer()], cla.zeros(lab.queue, N, np.int32)
        host, calls, parameter = np.empty(N, np.int32), 0, clsched.Parameter(np.int32(0))

    act, message = REFUSED[what]
    one, count = lab.buffer(1), lab.buffer()

    def step():
        state.calls += 1
        lab.add(one, count)
        act(lab, state)

    with pytest.raises(clsched.Error, match=message):
        lab.queue.capture(step)
    lab.queue.capture(lambda: lab.add(one, count)).replay()
    assert lab.value(count) == 5


def test_a_step_that_raises_or_does_nothing_leaves_the_queue_usable(lab):
    a = lab.buffer()
    with pytest.raises(ZeroDivisionError):
        lab.queue.capture(lambda: (lab.put(a, 3), 1 / 0))
    with pytest.raises(clsched.Error, match="enqueues nothing"):
        lab.queue.capture(lambda: None)
    with pytest.raises(clsched.Error, match="do not nest"):
        lab.queue.capture(lambda: lab.queue.capture(print))
    assert lab.value(a) == 3


def test_a_step_may_not_read_the_queues_handle_and_before_may_use_any_queue(lab):
    a, b, plain = lab.buffer(), lab.buffer(), cl.CommandQueue(lab.context)
    lab.queue.capture(lambda: lab.put(a, 1), before=lambda: lab.put(b, 2, queue=plain).wait()).replay()
    with pytest.warns(clsched.Warning, match="int_ptr"):
        assert lab.queue.int_ptr
    with pytest.raises(clsched.Error, match=ELSEWHERE):
        lab.queue.capture(lambda: (lab.put(a, 1), lab.queue.int_ptr))


def test_a_tick_over_the_limit_is_refused(lab, monkeypatch):
    monkeypatch.setattr(recording, "MAX_COMMANDS", 10)
    a = lab.buffer()
    with pytest.raises(clsched.Error, match="more than 10 commands"):
        lab.queue.capture(lambda: [lab.put(a, 1) for _ in range(100)])


@pytest.mark.parametrize("pooled", [False, True])
def test_replay_is_refused_after_a_release_by_hand(lab, pooled):
    a = MemoryPool(ImmediateAllocator(lab.queue))(4 * N) if pooled else lab.buffer()
    tick = lab.queue.capture(lambda: lab.put(a, 1))
    a.release()
    with pytest.raises(clsched.Error, match=r"kernel put, argument 0 \(out\), was released by hand"):
        tick.replay()


def test_bad_counts_and_values_are_named(lab):
    a, count = lab.buffer(), clsched.Parameter(np.int8(1))
    tick = lab.queue.capture(lambda: lab.put(a, 1))
    for times in (-1, 1.5):
        with pytest.raises(clsched.Error, match="times must"):
            tick.replay(times)
    with pytest.raises(clsched.Error, match="sized numpy scalar"):
        clsched.Parameter(0.1)
    for value in (300, 1.5, "1", None, [1]):
        with pytest.raises(clsched.Error, match="type int8 cannot hold"):
            count.value = value
    assert repr(count.value) == repr(np.int8(1))


def test_before_runs_ahead_of_every_step_and_is_not_captured(lab):
    a, total, steps = lab.buffer(), lab.buffer(), itertools.count(1)
    value, put = clsched.Parameter(np.int32(0)), lab.kernel("put")
    seen = []

    def before():
        value.value = next(steps)
        seen.append(lab.value(total))  # a step may not wait

    def step():
        put(lab.queue, (1,), None, a, value, np.uint32(0))
        lab.add(a, total)

    tick = lab.queue.capture(step, before=before)
    tick.replay(3), tick.replay(0), tick.replay()
    assert isinstance(tick, clsched.Tick) and (seen, lab.value(total)) == ([0, 1, 3, 6, 10, 15], 21)


@pytest.mark.parametrize("is_first", [True, False])
def test_a_step_may_not_change_a_parameter_even_with_before(lab, is_first):
    a, value, put = lab.buffer(), clsched.Parameter(np.int32(0)), lab.kernel("put")

    def step():
        value.value += is_first
        put(lab.queue, (1,), None, a, value, np.uint32(0))
        value.value += not is_first

    with pytest.raises(clsched.Error, match=r"Parameter that the step itself changes.*`before`"):
        lab.queue.capture(step, before=lambda: setattr(value, "value", 5))


def test_before_must_be_a_function_and_its_faults_stop_the_replay(lab):
    a, actions = lab.buffer(), [lambda: None] * 2
    with pytest.raises(TypeError, match="before must be a function"):
        lab.queue.capture(lambda: lab.put(a, 1), before=3)
    tick = lab.queue.capture(lambda: lab.put(a, 1), before=lambda: actions.pop()())
    with pytest.raises(IndexError):
        tick.replay()
    actions.append(a.release)
    with pytest.raises(clsched.Error, match="released by hand"):
        tick.replay()


@pytest.mark.parametrize("arithmetic", [
    "t + 1", "2 * t", "t / t", "-t", "t ** 2", "t < 1", "float(t)", "np.float32(2) * t", "np.sin(t)", "math.cos(t)",
    "np.ones(2) * t", "operator.iadd(t, 1)", "cla.zeros(queue, 2, np.float32) * t",
])  # fmt: skip
def test_arithmetic_on_a_parameter_says_what_to_do(queue, arithmetic):
    names = {"t": clsched.Parameter(np.float32(1)), "queue": queue, "math": math, "operator": operator}
    with pytest.raises(clsched.Error, match="Compute with its `value`") as caught:
        eval(arithmetic, globals() | names)
    assert isinstance(caught.value, TypeError)
