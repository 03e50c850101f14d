"""Native code that has a kernel's or an event's handle finds it as it would on a plain queue."""

import ctypes

import numpy as np
import pyopencl as cl
import pytest

import clsched
from clsched._driver import calls
from tests.fuzz.handles import OPENCL, set_natively, wait_natively
from tests.helpers import SOURCE, Lab, N, orders, script

ZERO = np.uint32(0)


def by_int_ptr(lab):
    kernel = lab.kernel("add")
    return kernel, kernel.int_ptr


def by_from_int_ptr(lab):
    create = ctypes.CFUNCTYPE(ctypes.c_void_p, *[ctypes.c_void_p] * 3)(("clCreateKernel", OPENCL))
    handle = create(lab.program.int_ptr, b"add", None)
    return cl.Kernel.from_int_ptr(handle, retain=False), handle


@pytest.mark.parametrize("expose", [by_int_ptr, by_from_int_ptr])
def test_a_buffer_that_native_code_sets_is_used_and_ordered(lab, expose):
    (kernel, handle), old, new, out = expose(lab), lab.buffer(), lab.buffer(), lab.buffer()
    for value in range(1, 5):
        kernel.set_args(old, out, ZERO)
        set_natively(handle, 0, new)
        lab.put(new, value, slow=True)
        cl.enqueue_nd_range_kernel(lab.queue, kernel, (1,), None)
        lab.put(new, 100)
    assert lab.value(out) == 10


def test_a_call_that_sets_every_argument_is_scheduled_as_usual(lab):
    (kernel, _), one, a, b = by_int_ptr(lab), lab.buffer(1), lab.buffer(), lab.buffer()
    assert not orders(*(lambda out=out: kernel(lab.queue, (1,), None, one, out, ZERO) for out in (a, b)))


@pytest.mark.parametrize("when", ["before the import", "before the queue"])
def test_a_handle_that_was_read_early_counts(when):
    steps = ["kernel = program.put; handle = kernel.int_ptr", "import clsched"]
    done = script(
        f"""
        import numpy as np, pyopencl as cl
        context = cl.create_some_context(False)
        program = cl.Program(context, {SOURCE!r}).build()
        {"; ".join(steps if when == "before the import" else steps[::-1])}
        from tests.fuzz.handles import set_natively
        from tests.helpers import Lab
        lab = Lab(program, clsched.CommandQueue(context))
        kernel.set_args(a := lab.buffer(), np.int32(1), np.uint32(0))
        for value in range(20):
            set_natively(handle, 1, np.int32(value))
            cl.enqueue_nd_range_kernel(lab.queue, kernel, (1,), None)
        print(lab.value(a))
        """,
        preamble="",
    )
    assert done.stdout == "19\n"


def test_a_capture_refuses_arguments_that_native_code_may_have_set(lab):
    kernel, _ = by_int_ptr(lab)
    kernel.set_args(a := lab.buffer(), a, ZERO)
    with pytest.raises(clsched.Error, match="may have been set where clsched could not see it"):
        lab.queue.capture(lambda: cl.enqueue_nd_range_kernel(lab.queue, kernel, (1,), None))


COMMANDS = {
    "launch": lambda lab, b: lab.put(b, 1),
    "fill": lambda lab, b: cl.enqueue_fill_buffer(lab.queue, b, np.int32(1), 0, 4 * N),
    "download": lambda lab, b: cl.enqueue_copy(lab.queue, np.empty(N, np.int32), b, is_blocking=False),
}


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("is_timed", [False, True])
@pytest.mark.parametrize("is_gated", [False, True])
def test_an_events_handle_stands_for_all_before_it_and_nothing_after(program, context, command, is_timed, is_gated):
    properties = cl.command_queue_properties.PROFILING_ENABLE * is_timed
    lab = Lab(program, clsched.CommandQueue(context, properties=properties, lanes=4))
    slow, quick, before, after = lab.buffer(), lab.buffer(), cl.UserEvent(context), cl.UserEvent(context)
    lab.put(slow, 0), lab.put(quick, 0), lab.queue.finish()
    cl.enqueue_marker(lab.queue, [before] * is_gated)
    lab.put(slow, 1, slow=True)
    event = COMMANDS[command](lab, quick)
    lab.put(quick, 2, wait_for=[after])
    handle = event.int_ptr
    before.set_status(0)
    wait_natively(handle)
    calls.read_buffer(calls.plain_queue(context), slow, seen := np.empty(N, np.int32))
    after.set_status(0)
    assert set(seen) == {1} and event.int_ptr == handle
    lab.queue.finish()
    assert {event: 1}[cl.Event.from_int_ptr(handle)]
    if is_timed and not is_gated:
        assert calls.event_time(calls.event_from_handle(handle), cl.profiling_info.END) == event.profile.end
