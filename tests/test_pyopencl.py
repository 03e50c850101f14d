"""Programs that are right on plain pyopencl, in ways that are easy to get wrong."""

import ctypes
import gc
import time
from multiprocessing import shared_memory

import numpy as np
import pyopencl as cl
import pyopencl.tools
import pytest

import clsched
from clsched._driver import calls
from tests.helpers import Lab, N, in_threads, orders, script

FLAGS, SVM_FLAGS = cl.mem_flags, cl.svm_mem_flags
ZERO = np.uint32(0)
QUEUES = [cl.CommandQueue, lambda context: clsched.CommandQueue(context, lanes=1), clsched.CommandQueue]


# Arguments


@pytest.mark.parametrize("make", QUEUES)
def test_a_buffer_may_be_released_after_a_launch_that_was_refused(lab, make):
    queue, kernel, scratch, real = make(lab.context), lab.kernel("put"), lab.buffer(), lab.buffer()
    with pytest.raises(cl.Error):
        kernel(queue, (2,), (1 << 20,), scratch, np.int32(7), ZERO)
    scratch.release()
    kernel.set_arg(0, real)
    cl.enqueue_nd_range_kernel(queue, kernel, (1,), None)
    assert lab.value(real, queue) == 7


@pytest.mark.parametrize("make", QUEUES)
@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize("bound_by", ["call", "set_args", "set_arg"])
def test_a_parameter_counts_as_it_is_at_the_launch_however_it_was_bound(lab, make, typed, bound_by):
    queue, kernel, out, value = make(lab.context), lab.kernel("put"), lab.buffer(), clsched.Parameter(np.int32(1))
    if typed:
        kernel.set_scalar_arg_dtypes([None, np.int32, np.uint32])
    kernel(queue, (1,), None, out, value if bound_by == "call" else np.int32(0), ZERO)
    if bound_by != "call":
        kernel.set_args(out, value, ZERO) if bound_by == "set_args" else kernel.set_arg(1, value)
    value.value = 100
    cl.enqueue_nd_range_kernel(queue, kernel, (1,), None)
    assert lab.value(out, queue) == 100


INTEGERS = {"b": "char", "B": "uchar", "h": "short", "H": "ushort", "i": "int", "I": "uint", "l": "long", "L": "ulong"}
NUMBERS = [0, -1, 127, 200, 300, 2**15, -(2**15) - 1, 2**31, -(2**31), 2**32, 2**63, 2**64, True, 2.0, 0.1, 1e300, None]
NUMBERS += [np.int8(-3), np.uint64(2**63), np.float32(2.5), np.float16(1.5), np.bool_(True), np.array(7), "5", 1j]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("char, name", [*INTEGERS.items(), ("f", "float")])
def test_a_typed_scalar_is_converted_or_refused_as_pyopencl_does(lab, char, name):
    program = cl.Program(lab.context, f"kernel void k(global {name} *out, {name} x) {{ *out = x; }}").build()
    ours, theirs, plain = cl.Kernel(program, "k"), cl.Kernel(program, "k"), cl.CommandQueue(lab.context)
    ours.set_scalar_arg_dtypes([None, np.dtype(char)])
    out = lab.buffer()
    calls.set_arg(theirs, 0, out)

    def unpatched(value):
        calls.set_numbers(theirs, (1, char.encode(), value))
        calls.nd_range(plain, theirs, (1,), None)

    def result(launch, queue, value):
        try:
            launch(value)
        except Exception as error:
            return type(error), str(error)
        cl.enqueue_copy(queue, host := np.zeros(1, char), out)
        return host.tobytes()

    for value in NUMBERS:
        scheduled = result(lambda value: ours(lab.queue, (1,), None, out, value), lab.queue, value)
        assert scheduled == result(unpatched, plain, value), value


def test_arguments_may_be_passed_by_keyword(lab):
    out = lab.buffer()
    lab.kernel("put")(queue=lab.queue, global_size=(1,), local_size=None, arg0=out, arg1=np.int32(4), arg2=ZERO)
    assert lab.value(out) == 4
    with pytest.raises(TypeError, match="nonsense"):
        lab.put(out, 1, nonsense=1)


def test_a_kernel_named_join_counts_as_any_other(queue):
    kernel = cl.Program(queue.context, 'kernel void join(int n) { if (n) printf("x"); }').build().join
    kernel(queue, (1,), None, np.int32(0))
    assert (queue.statistics().commands, queue.statistics().fences) == (1, 1)


# Ticks


def test_a_field_of_a_struct_parameter_may_change_between_replays(lab):
    source = "typedef struct { int dt, n; } P; kernel void k(global int *u, P p) { u[get_global_id(0)] += p.dt; }"
    kernel, total = cl.Program(lab.context, source).build().k, lab.buffer()
    parameter = clsched.Parameter(np.array((1, 0), [("dt", "i4"), ("n", "i4")])[()])
    tick = lab.queue.capture(lambda: kernel(lab.queue, (N,), None, total, parameter))
    tick.replay()
    parameter.value["dt"] = 100
    tick.replay()
    assert lab.value(total) == 103


def test_a_tick_keeps_no_operand_by_reference(lab):
    a, b, c, kernel = lab.buffer(), lab.buffer(), lab.buffer(), lab.kernel("put")
    size, value, pattern, region, count = [1], np.array(3, np.int32), np.int32([5]), [64, 16], np.array(4 * N)

    def step():
        kernel(lab.queue, size, None, a, value, ZERO)
        cl.enqueue_copy(lab.queue, b, a, src_origin=(0, 0), dst_origin=(0, 0), region=region)
        cl.enqueue_fill_buffer(lab.queue, c, pattern, 0, count)

    tick = lab.queue.capture(step)
    size[0], value[()], pattern[0], region[1], count[()] = 0, 9, 9, 1, 4
    lab.put(a, 0), lab.put(b, 0), lab.put(c, 0)
    tick.replay()
    assert list(map(lab.value, (a, b, c))) == [3, 3, 5]


def test_a_tick_sees_a_list_that_changes_between_its_two_calls(lab):
    a, b, origin = lab.buffer(), lab.buffer(), [0, 0]

    def step():
        cl.enqueue_copy(lab.queue, b, a, src_origin=origin, dst_origin=(0, 0), region=(64, 1))
        origin[1] += 1

    with pytest.raises(clsched.Error, match="`src_origin`, has another value"):
        lab.queue.capture(step)


@pytest.mark.parametrize("through", ["itself", "a sub-buffer", "another wrapper"])
def test_a_tick_keeps_the_array_under_a_use_host_ptr_buffer(lab, through):
    table = cl.Buffer(lab.context, FLAGS.USE_HOST_PTR, hostbuf=np.full(1 << 24, 7, np.int32))
    used = {"itself": lambda: table, "a sub-buffer": lambda: table.get_sub_region(0, 4 * N)}.get(
        through, lambda: cl.Buffer.from_int_ptr(table.int_ptr)
    )()
    kernel, total = lab.kernel("add"), lab.buffer()
    kernel.set_args(used, total, ZERO)
    tick = lab.queue.capture(lambda: cl.enqueue_nd_range_kernel(lab.queue, kernel, (1,), None))
    table = used = None
    lab.queue.finish(), gc.collect()
    tick.replay()
    tick.release()
    assert lab.value(total) == 21


# Host memory


@pytest.mark.parametrize("kind", ["file", "shared memory"])
def test_host_memory_may_have_two_addresses(lab, tmp_path, kind):
    if kind == "file":
        first, second = (np.memmap(tmp_path / "data", np.int32, mode, shape=N) for mode in ("w+", "r+"))
    else:
        blocks = [shared_memory.SharedMemory(create=True, size=4 * N)]
        blocks.append(shared_memory.SharedMemory(blocks[0].name))
        blocks[0].unlink()
        first, second = (np.ndarray(N, np.int32, block.buf) for block in blocks)
    a, b = lab.buffer(), lab.buffer()
    lab.put(a, 7, slow=True)
    download = cl.enqueue_copy(lab.queue, first, a, is_blocking=False)
    cl.enqueue_copy(lab.queue, b, second)
    assert lab.value(b) == 7
    over = cl.Buffer(lab.context, FLAGS.USE_HOST_PTR, hostbuf=second)
    assert orders(lambda: cl.enqueue_copy(lab.queue, first, a, is_blocking=False), lambda: lab.add(over, b))
    download.wait()
    first = second = over = None  # before the blocks that they view
    gc.collect()


def test_memory_behind_a_bare_address_is_ordered_against_its_owner(lab):
    a, b, host = lab.buffer(), lab.buffer(), np.zeros(N, np.int32)
    alias = (ctypes.c_int32 * N).from_address(host.ctypes.data)
    copy = lambda target, source: lambda: cl.enqueue_copy(lab.queue, target, source, is_blocking=False)  # noqa: E731
    assert orders(copy(host, a), copy(b, alias))


@pytest.fixture
def needs_svm_atomics(device, needs_svm):
    if not device.svm_capabilities & cl.device_svm_capabilities.ATOMICS:
        pytest.skip("the device has no SVM atomics")


@pytest.mark.usefixtures("needs_svm_atomics")
def test_a_flag_in_svm_tells_the_host_of_all_earlier_commands(lab):
    source = "kernel void done(global atomic_int *flag) { atomic_store(flag, 1); }"
    done = cl.Program(lab.context, source).build("-cl-std=CL3.0").done
    fine = SVM_FLAGS.READ_WRITE | SVM_FLAGS.SVM_FINE_GRAIN_BUFFER
    data, flag = (cl.svm_empty(lab.context, flags, N, np.int32) for flags in (fine, fine | SVM_FLAGS.SVM_ATOMICS))
    for slow in (False, True):
        lab.queue.finish()
        data[0] = flag[0] = 0
        lab.put(cl.SVM(data), 7, slow=slow)
        done(lab.queue, (1,), None, cl.SVM(flag))
        while not flag[0]:
            time.sleep(1e-4)
        assert data[0] == 7
    lab.queue.finish()


@pytest.mark.usefixtures("needs_svm_atomics")
@pytest.mark.parametrize("source", ["allocation", "allocator", "pool"])
@pytest.mark.parametrize("atomics", [False, True])
def test_only_svm_with_atomics_makes_a_launch_a_fence(lab, source, atomics):
    flags = SVM_FLAGS.READ_WRITE | SVM_FLAGS.SVM_FINE_GRAIN_BUFFER | SVM_FLAGS.SVM_ATOMICS * atomics
    allocator = cl.tools.SVMAllocator(lab.context, 0, flags, lab.queue)
    allocate = {"allocator": allocator, "pool": cl.tools.SVMPool(allocator)}.get(source)
    svm = allocate(4 * N) if allocate else cl.SVMAllocation(lab.context, 4 * N, 0, flags, lab.queue)
    assert orders(lambda: lab.put(lab.buffer(), 1), lambda: lab.put(svm, 1)) is atomics


# Names, threads and lifetimes


def test_references_taken_before_the_first_queue_are_scheduled_too():
    done = script("""
        import functools, pyopencl.tools
        def main():
            from pyopencl import CommandQueue, Event, enqueue_nd_range_kernel, wait_for_events
            from pyopencl.tools import ImmediateAllocator, MemoryPool
            kernel = program.put
            set_arg, wait, finish = kernel.set_arg, Event.wait, CommandQueue.finish
            wait_for_all = functools.partial(wait_for_events)
            plain = CommandQueue(context)
            clsched.install()
            has_call_slot = type(CommandQueue).__flags__ >> 11 & 1  # pyopencl 2025.1 calls no class through its slot
            lab = Lab(program, (CommandQueue if has_call_slot else cl.CommandQueue)(context))
            assert isinstance(lab.queue, clsched.CommandQueue)
            block = MemoryPool(ImmediateAllocator(lab.queue))(1024)
            for index, value in enumerate([block, np.int32(1), np.uint32(0)]):
                set_arg(index, value)
            for value, waiter in enumerate([wait, lambda event: wait_for_all([event]), lambda _: finish(lab.queue)], 1):
                lab.put(slow := lab.buffer(), value, slow=True)
                waiter(enqueue_nd_range_kernel(lab.queue, kernel, (1,), None))
                print(lab.value(slow, plain))
            print(lab.queue.statistics().fences)
        main()
    """)
    assert done.stdout.split() == ["1", "2", "3", "0"]


def test_under_install_our_own_housekeeping_stays_on_plain_queues(tmp_path):
    done = script(
        """
        clsched.install()
        queue = cl.CommandQueue(context)
        source = "kernel void k(global int *a) {\\n#ifndef __OPENCL_VERSION__\\n*a = 1;\\n#endif\\n}"
        print(clsched.kernel_access(cl.Program(context, source).build().k)[0].name)
        print(clsched.pinned_empty(queue, 4, np.int32).shape)
        """,
        env={"CLSCHED_CACHE_DIR": str(tmp_path)},
    )
    assert done.stdout == "READ\n(4,)\n"


def test_small_things_work_as_in_pyopencl_under_install():
    script("""
        clsched.install()
        lab = Lab(program, cl.CommandQueue(context))
        lab.put(lab.buffer(), 1, wait_for=np.array([cl.enqueue_marker(lab.queue), cl.enqueue_marker(lab.queue)]))
        assert cl.enqueue_map_buffer.__name__ == "enqueue_map_buffer" and "Event" in cl.Event.wait.__qualname__
        host = np.zeros(256, np.int32)
        assert cl.enqueue_copy(lab.queue, lab.buffer(), host).get_ward() is host

        import pyopencl.tools
        assert cl.tools.MemoryPool(allocator=cl.tools.ImmediateAllocator(queue=lab.queue, mem_flags=1))(64).size >= 64

        class Mine(cl.CommandQueue):
            def __init__(self):
                super().__init__(context)
                self.lanes = self.statistics = self.native = []
        assert Lab(program, Mine()).value(lab.buffer(3)) == 3

        seen, finish = [], cl.CommandQueue.finish
        cl.CommandQueue.finish = lambda self: (seen.append(self), finish(self))
        lab.queue.finish()
        assert seen == [lab.queue]
    """)


def test_threads_may_make_and_drop_queues_allocators_and_ticks_while_others_allocate(program, context):
    errors = []

    def work():
        try:
            for _ in range(40):
                lab = Lab(program, clsched.CommandQueue(context, lanes=2))
                pools = [cl.tools.MemoryPool(cl.tools.ImmediateAllocator(lab.queue)) for _ in range(5)]
                blocks = [pool(4 * N) for pool in pools]
                tick = lab.queue.capture(lambda lab=lab, block=blocks[0]: lab.put(block, 3))
                blocks[1].release()
                tick.replay()
                assert lab.value(blocks[0]) == 3
        except Exception as error:
            errors.append(error)

    in_threads(work, *[()] * 4, switch_interval=1e-5)
    assert errors == []


def test_dropped_programs_and_queues_let_go_of_their_context_without_a_collection(needs_pocl):
    done = script("""
        import gc
        gc.disable()
        def job():
            own = cl.Context(context.devices)
            queue, a = clsched.CommandQueue(own), cl.Buffer(own, 0, 4)
            kernel = cl.Kernel(cl.Program(own, "kernel void k(global int *a) { *a = 1; }").build(), "k")
            for _ in range(5):
                kernel(queue, (1,), None, a)
            queue.finish()
            return own
        print(sum(own.reference_count > 1 for own in [job() for _ in range(40)]))
    """)
    assert int(done.stdout) <= 16
