"""The queue as an object, native code, and the patching of pyopencl."""

import inspect

import attrs
import numpy as np
import pyopencl as cl
import pytest

import clsched
from clsched._driver import calls, devices, tuning
from clsched._driver.entry_points import ENTRY_POINTS
from clsched._driver.redirect import is_redirected
from tests.helpers import ROOT, Lab, orders, python, script

OUT_OF_ORDER = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE


def test_the_public_names():
    names = "Access CommandQueue Error Parameter Profile Tick Warning declare install kernel_access load_profile"
    assert sorted(clsched.__all__) == [*names.split(), "pinned_empty", "profile", "read", "read_write", "write"]
    assert {name for name in dir(clsched) if not name.startswith("_")} == set(clsched.__all__)
    assert list(inspect.signature(clsched.CommandQueue.__init__).parameters)[1:] == [
        "context",
        "device",
        "properties",
        "lanes",
        "merge",
        "lazy_waits",
    ]
    extra = {name for name in set(dir(clsched.CommandQueue)) - set(dir(cl.CommandQueue)) if name[0] != "_"}
    assert extra == {"capture", "lanes", "native", "pending", "statistics"}


def test_it_is_a_pyopencl_queue(queue, context, device):
    assert isinstance(queue, cl.CommandQueue)
    assert (queue.context, queue.device, queue.properties, queue.lanes) == (context, device, 0, 4)
    assert queue.get_info(cl.command_queue_info.DEVICE) == device
    assert {queue: 1}[queue] and queue != clsched.CommandQueue(context) and queue != None  # noqa: E711


def test_an_unpatched_call_raises_and_does_not_race(queue):
    with pytest.warns(RuntimeWarning, match="uninitialized"), pytest.raises(TypeError):
        calls.marker(queue, None)


def test_statistics_are_frozen_counts(lab):
    a, b = lab.buffer(), lab.buffer()
    lab.put(a, 1, slow=True), lab.put(b, 1, slow=True), lab.add(a, b), cl.enqueue_barrier(lab.queue)
    lab.queue.finish()
    found = lab.queue.statistics()
    assert (found.commands, found.waits, found.fences, found.in_flight) == (4, 2, 1, 0)
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        found.commands = 0


@pytest.mark.parametrize("properties", [OUT_OF_ORDER, (cl.queue_properties.PROPERTIES, OUT_OF_ORDER)])
def test_an_out_of_order_queue_says_so_and_keeps_the_order(program, context, properties):
    lab = Lab(program, clsched.CommandQueue(context, properties=properties))
    a = lab.buffer()
    lab.put(a, 1, slow=True), lab.put(a, 2)
    assert (lab.queue.properties, lab.value(a)) == (OUT_OF_ORDER, 2)


def test_with_finishes_and_later_use_warns_as_in_pyopencl(program, context):
    with clsched.CommandQueue(context) as queue:
        lab = Lab(program, queue)
        a = lab.buffer()
        lab.put(a, 1, slow=True)
    assert lab.peek(a) == 1
    with pytest.warns(cl.CommandQueueUsedAfterExit):
        assert lab.value(a) == 1
    for use in (queue.flush, queue.finish):
        with pytest.warns(cl.CommandQueueUsedAfterExit):
            use()


@pytest.mark.parametrize("lanes", [0, -1, 65, 640, 2.0, "4", True])
def test_a_bad_lane_count_is_named(context, lanes):
    with pytest.raises(clsched.Error, match=f"lanes must be a whole number from 1 to 64, not {lanes!r}"):
        clsched.CommandQueue(context, lanes=lanes)


def test_the_lane_count_comes_from_the_call_the_environment_the_tuning_and_the_device(
    context, device, monkeypatch, tmp_path
):
    monkeypatch.setenv("CLSCHED_CONFIG_DIR", str(tmp_path))
    assert clsched.CommandQueue(context).lanes == (32 if devices.is_nvidia(device) else 4)
    tuning.save_lanes({devices.identity(device): 5})
    assert clsched.CommandQueue(context).lanes == 5
    monkeypatch.setenv("CLSCHED_LANES", "3")
    assert (clsched.CommandQueue(context).lanes, clsched.CommandQueue(context, lanes=np.int64(2)).lanes) == (
        3,
        2,
    )
    monkeypatch.setenv("CLSCHED_LANES", "many")
    with pytest.raises(clsched.Error, match=r"CLSCHED_LANES .* not 'many'"):
        clsched.CommandQueue(context)


def test_nvidia_gets_8_lanes_if_its_driver_started_before_the_import(device, monkeypatch):
    if not devices.is_nvidia(device):
        pytest.skip("it is about NVIDIA's driver")
    monkeypatch.delenv("CUDA_DEVICE_MAX_CONNECTIONS")
    code = (
        "import pyopencl as cl; c = cl.create_some_context(False); import clsched; print(clsched.CommandQueue(c).lanes)"
    )
    assert python("-c", code).stdout == "8\n"


def test_one_lane_rules_the_scheduler_out(program, context):
    lab = Lab(program, clsched.CommandQueue(context, lanes=1))
    a = lab.buffer()
    lab.put(a, 1, slow=True)
    assert (lab.value(a), lab.queue.statistics().passed_through) == (1, 2)


def test_native_is_fenced_before_and_after_and_keeps_the_ring(lab):
    a, b, c = (lab.buffer() for _ in range(3))
    lab.put(a, 1, slow=True)
    with lab.queue.native() as plain:
        assert type(plain) is cl.CommandQueue
        lab.add(a, b, slow=True, queue=cl.CommandQueue.from_int_ptr(plain.int_ptr))
    lab.add(b, c)
    assert lab.value(c) == 1
    assert lab.queue.statistics().passed_through == 0
    assert not orders(lambda: lab.put(a, 1), lambda: lab.put(b, 1))


def test_int_ptr_fences_and_keeps_to_one_lane_with_one_warning(lab):
    a, b, c = (lab.buffer() for _ in range(3))
    lab.put(a, 1, slow=True)
    with pytest.warns(clsched.Warning, match=r"queue\.native\(\)") as caught:
        native = cl.CommandQueue.from_int_ptr(lab.queue.int_ptr)
    assert caught[0].filename == __file__
    assert lab.queue.int_ptr == native.int_ptr and lab.queue == native
    assert clsched.CommandQueue.from_int_ptr(native.int_ptr) is lab.queue
    for _ in range(20):
        lab.add(a, b, queue=native)
        lab.add(b, c)
    assert lab.value(c) == 210


def test_every_enqueue_entry_point_of_pyopencl_is_accounted_for(queue):
    found = {name for name, value in vars(cl._cl).items() if "enqueue" in name and not isinstance(value, type)}
    assert found - {"enqueue_nd_range_kernel"} <= set(ENTRY_POINTS)
    assert all(is_redirected(getattr(cl._cl, name)) for name in found)
    takers = {
        f"{cls.__name__}.{name}"
        for cls in vars(cl._cl).values()
        if isinstance(cls, type) and cls is not calls.Queue
        for name, member in vars(cls).items()
        if type(member).__name__ == "nb_method" and "CommandQueue" in (member.__doc__ or "")
        if not is_redirected(member)
    }
    assert takers == {"Context.set_default_device_command_queue"}  # takes ON_DEVICE queues, which stay plain


def test_the_docs_list_every_public_enqueue_call():
    table = (ROOT / "docs" / "pyopencl.md").read_text()
    assert [name for name in dir(cl) if name.startswith("enqueue_") and f"`{name}`" not in table] == []


def test_import_patches_nothing_and_starts_no_driver(monkeypatch):
    monkeypatch.delenv("CUDA_DEVICE_MAX_CONNECTIONS")
    code = """if True:
        import os, sys, pyopencl as cl
        state = lambda: [dict(vars(owner)) for owner in (cl._cl, cl.Kernel, cl.Event, cl.Program)]
        before = state()
        import clsched
        assert state() == before and "networkx" not in sys.modules
        if sys.platform == "linux":
            assert not any(name in open("/proc/self/maps").read() for name in ("libpocl", "libnvidia-opencl"))
        print(os.environ["CUDA_DEVICE_MAX_CONNECTIONS"])
    """
    assert python("-c", code).stdout == "32\n"


def test_names_programs_and_kernels_from_before_the_queue_work():
    done = script("""
        from pyopencl import enqueue_nd_range_kernel, wait_for_events
        from pyopencl.tools import ImmediateAllocator
        early, typed = program.put, program.add
        typed.set_scalar_arg_dtypes([None, None, np.uint32])
        a, b, c = (cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=np.zeros(256, np.int32)) for _ in "abc")
        early.set_args(a, np.int32(3), np.uint32(2_000_000))
        lab = Lab(program, clsched.CommandQueue(context))
        ImmediateAllocator(lab.queue)(16)
        enqueue_nd_range_kernel(lab.queue, early, (1,), None)
        wait_for_events([typed(lab.queue, (1,), None, a, out, 0) for out in (b, c)])
        print(lab.peek(b), lab.peek(c), lab.queue.statistics().fences, clsched.kernel_access(typed)[0].name)
    """)
    assert done.stdout == "3 3 1 READ\n"


@pytest.mark.parametrize(
    "damage", ["del cl.Kernel._set_arg_multi", "cl._cl._enqueue_fill_buffer = cl._cl._enqueue_marker"]
)
def test_a_pyopencl_whose_private_names_moved_is_refused_clearly(damage):
    code = (
        f"import pyopencl as cl; c = cl.create_some_context(False); {damage}; import clsched; clsched.CommandQueue(c)"
    )
    message = python("-c", code, check=False).stderr.splitlines()[-1]
    assert "clsched.Error: clsched cannot schedule pyopencl" in message and calls.SUPPORTED in message
    assert "_set_arg_multi" in message or "_enqueue_fill_buffer" in message


def test_install_makes_ours_everywhere_and_keeps_isinstance_and_subclassing():
    done = script("""
        from pyopencl import CommandQueue
        before = CommandQueue(context)
        clsched.install(lanes=3)
        class Mine(cl.CommandQueue):
            def __init__(self):
                cl.CommandQueue.__init__(self, context)
        queues = [cl.CommandQueue(context), CommandQueue(context, properties=0), Mine()]
        assert all(isinstance(queue, clsched.CommandQueue) for queue in queues)
        assert all(isinstance(queue, cl.CommandQueue | None) for queue in [*queues, before])
        assert not isinstance(before, clsched.CommandQueue) and cl.CommandQueue.from_int_ptr(before.int_ptr) == before
        print([queue.lanes for queue in queues])
    """)
    assert done.stdout == "[3, 3, 3]\n"


def test_printf_keeps_its_order():
    done = script(r"""
        source = SOURCE + 'kernel void say(int n, uint r) { printf("%d\\n", n + spin(r)); }'
        say = cl.Program(context, source).build().say
        queue = clsched.CommandQueue(context)
        for n in range(6):
            say(queue, (1,), None, np.int32(n), np.uint32(3_000_000 * (n % 2 == 0)))
        queue.finish()
    """)
    assert done.stdout.split() == list("012345")
