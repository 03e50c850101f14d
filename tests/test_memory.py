"""Commands that touch the same storage keep their order unless both only read."""

import gc

import networkx as nx
import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from pyopencl.elementwise import ElementwiseKernel
from pyopencl.tools import ImmediateAllocator, MemoryPool

import clsched
from clsched._memory.memory import VIEWED
from tests.fuzz import overlapping
from tests.helpers import Lab, N, Submitted, build, orders, script

FLAGS = cl.mem_flags
BYTES = 4 * N
PIXEL = cl.ImageFormat(cl.channel_order.R, cl.channel_type.SIGNED_INT32)


def test_orders_asks_the_lanes_and_not_the_hazards(lab):
    """Two launches that are claimed to be independent go to two lanes, unless there is only one."""
    a, one_lane = lab.buffer(), clsched.CommandQueue(lab.context, lanes=1)
    for queue, expected in ((lab.queue, False), (one_lane, True)):
        put = lambda queue=queue: lab.put(clsched.write(a, size=0), 1, queue=queue)  # noqa: E731
        assert orders(put, put) is expected


@pytest.mark.parametrize("inspect", [vars, lambda value: dict(vars(value))], ids=["vars", "a copy"])
def test_a_buffer_is_not_taken_for_a_dead_one_whose_attributes_are_still_held(context, queue, inspect):
    """A debugger holds such things, and a new wrapper usually gets the address of the last."""
    kernel, held, result = build(context, "kernel void k(global int *a, int v) { *a = v; }"), [], np.zeros(1, np.int32)
    for value in range(1, 20):
        buffer = cl.Buffer(context, FLAGS.COPY_HOST_PTR, hostbuf=np.zeros(1, np.int32))
        buffer.label = value
        kernel(queue, (1,), None, buffer, np.int32(value))
        cl.enqueue_copy(queue, result, buffer)
        assert result[0] == buffer.label == value
        held += [inspect(buffer), cl.Buffer.from_int_ptr(buffer.int_ptr)]  # the second keeps the handle from reuse
        del buffer


def test_a_kernel_is_not_taken_for_a_dead_one_whose_attributes_are_still_held(context, queue):
    source = "".join(f"kernel void k{value}(global int *a) {{ *a = {value}; }}" for value in range(2))
    program, buffer = cl.Program(context, source).build(), cl.Buffer(context, FLAGS.READ_WRITE, 4)
    held, result = [], np.zeros(1, np.int32)
    for value in [0, 1] * 20:
        kernel = cl.Kernel(program, f"k{value}")
        for _ in range(3):
            kernel(queue, (1,), None, buffer)
        cl.enqueue_copy(queue, result, buffer)
        assert result[0] == value
        held.append(vars(kernel))
        del kernel


def test_a_read_follows_a_write(lab):
    a, b = lab.buffer(), lab.buffer()
    lab.put(a, 5, slow=True)
    lab.put(b, 1)
    lab.add(a, b)
    assert lab.value(b) == 6


def test_a_write_follows_every_read(lab):
    a, b, c = lab.buffer(1), lab.buffer(), lab.buffer()
    lab.add(a, b, slow=True)
    lab.add(a, c)
    lab.put(a, 9)
    assert (lab.value(b), lab.value(c), lab.value(a)) == (1, 1, 9)


def test_a_write_follows_a_write(lab):
    a, b = lab.buffer(), lab.buffer(2)
    lab.put(a, 1, slow=True)
    lab.put(b, 2)
    cl.enqueue_copy(lab.queue, a, b)
    assert lab.value(a) == 2


@pytest.mark.usefixtures("needs_overlap")
def test_kernels_that_share_an_input_really_overlap(program, context):
    lab = Lab(program, clsched.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE))
    shared, outputs = lab.buffer(1), [lab.buffer() for _ in range(4)]
    for out in outputs:  # on NVIDIA, a COPY_HOST_PTR buffer's first use waits until the device is idle
        lab.add(shared, out).wait()
    events = [lab.add(shared, out, slow=True) for out in outputs]
    lab.queue.finish()
    times = sorted((event.profile.start, event.profile.end) for event in events)
    assert times[1][0] < times[0][1]
    assert lab.queue.statistics().waits == 0


def test_sub_buffers_conflict_exactly_where_they_overlap(lab):
    parent = lab.buffer(blocks=4)
    first, second, across = overlapping(parent, (0, BYTES, 512), BYTES)
    for a, b, expected in [
        (first, second, False),
        (first, across, True),
        (parent, second, True),
        (across, parent, True),
    ]:
        assert orders(lambda a=a: lab.put(a, 1), lambda b=b: lab.put(b, 2)) is expected


@pytest.mark.usefixtures("needs_overlap")
@pytest.mark.parametrize("through", ["a sub-buffer", "the parent"])
@pytest.mark.parametrize("written_on", ["our queue", "a plain queue"])
def test_readers_follow_the_first_to_read_bytes_through_another_object(program, context, through, written_on):
    """NVIDIA moves the bytes for that one, on its lane."""
    lab = Lab(program, clsched.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE, lanes=8))
    lab.queue._clsched.moves_views = True
    parent, outs = cl.Buffer(context, FLAGS.READ_WRITE, 4 * BYTES), [lab.buffer() for _ in range(3)]
    first, second, across = overlapping(parent, (0, BYTES, 512), BYTES)
    for buffer in (first, second, *outs):
        lab.put(buffer, 7, queue=lab.queue if written_on == "our queue" else cl.CommandQueue(context)).wait()
    lab.put(outs[0], 7, slow=True)  # holds the first reader back
    events = [lab.add(across if through == "a sub-buffer" else parent, out, slow=True) for out in outs]
    assert list(map(lab.value, outs)) == [14] * 3
    mover, a, b = (event.profile for event in events)
    assert mover.end <= min(a.start, b.start) and max(a.start, b.start) < min(a.end, b.end)


def test_what_is_known_of_a_buffers_views_goes_with_the_buffer(lab):
    parent = lab.buffer(blocks=2)
    handle = parent.int_ptr
    lab.put(parent[:BYTES], 1).wait()
    assert handle in VIEWED
    del parent
    assert handle not in VIEWED


def test_a_replay_follows_the_first_to_read_through_a_sub_buffer(lab):
    part, outs = lab.buffer(1, blocks=2)[:BYTES], [lab.buffer() for _ in range(4)]
    follow = []
    for moves_views in (False, True):
        lab.queue._clsched.moves_views = moves_views
        tick = lab.queue.capture(lambda: [lab.add(part, out, slow=True) for out in outs])
        lab.queue.finish(), cl.enqueue_barrier(lab.queue)
        with Submitted() as submitted:
            tick.replay()
        mover, *readers = (record.number for record in submitted.records)
        follow.append([nx.has_path(submitted.graph(), mover, reader) for reader in readers])
    assert follow == [[False] * 3, [True] * 3]


@pytest.mark.parametrize("unseen", ["nothing", "a plain queue", "native code"])
def test_a_read_through_a_sub_buffer_is_the_first_again_after_a_use_that_we_do_not_order(lab, unseen):
    parent, outs = lab.buffer(1, blocks=2), [lab.buffer() for _ in range(2)]
    part, lab.queue._clsched.moves_views = parent[:BYTES], True
    lab.add(part, outs[0]).wait()
    if unseen == "a plain queue":
        lab.peek(parent)
    elif unseen == "native code":
        assert parent.int_ptr
    assert orders(lambda: lab.add(part, outs[0]), lambda: lab.add(part, outs[1])) == (unseen != "nothing")


def test_the_first_read_of_a_buffer_from_before_the_queue_may_move_it():
    done = script("""
        from tests.helpers import orders
        early = cl.Buffer(context, 0, 1024)
        lab = Lab(program, clsched.CommandQueue(context))
        lab.queue._clsched.moves_views = True
        print([orders(*[lambda: lab.add(a, lab.buffer())] * 2) for a in (early, early, lab.buffer())])
    """)
    assert done.stdout == "[True, False, False]\n"


def test_another_wrapper_of_a_buffer_is_the_same_storage(lab):
    a = lab.buffer()
    assert orders(lambda: lab.put(a, 1), lambda: lab.put(cl.Buffer.from_int_ptr(a.int_ptr), 2))


def test_a_view_or_a_copy_offset_stands_for_its_whole_buffer(lab):
    """Outside the operations of pyopencl.array itself, which `test_views.py` is about."""
    array, host = cla.zeros(lab.queue, 2 * N, np.int32), np.ones(N, np.int32)
    fill = ElementwiseKernel(lab.context, "int *z, int a", "z[i] = a", "fill")
    assert orders(lambda: fill(array[:N], 1), lambda: fill(array[N:], 2))
    assert orders(
        lambda: lab.put(array.data, 1), lambda: cl.enqueue_copy(lab.queue, array.data, host, dst_offset=BYTES)
    )


def test_a_buffer_passed_twice_takes_the_union(lab):
    a, b = lab.buffer(), lab.buffer()
    assert orders(lambda: lab.add(a, a), lambda: lab.add(a, b))


def test_an_image_is_the_storage_of_its_buffer(lab):
    a, b = lab.buffer(), lab.buffer()
    image = cl.create_image(lab.context, FLAGS.READ_WRITE, PIXEL, (N,), buffer=a)
    colour = np.full(4, 3, np.int32)
    assert orders(lambda: lab.add(a, b), lambda: cl.enqueue_fill_image(lab.queue, image, colour, (0,), (N,)))


def test_images_are_scheduled_by_their_own_hazards(lab):
    a, b = (cl.create_image(lab.context, FLAGS.READ_WRITE, PIXEL, (16, 16)) for _ in range(2))
    host, area = np.arange(N, dtype=np.int32), {"origin": (0, 0), "region": (16, 16)}

    def upload(image):
        return lambda: cl.enqueue_copy(lab.queue, image, host, is_blocking=False, **area)

    assert not orders(upload(a), upload(b))
    assert orders(
        upload(a),
        lambda: cl.enqueue_copy(lab.queue, b, a, src_origin=(0, 0), dest_origin=(0, 0), region=(16, 16)),
    )
    mapped, *_ = cl.enqueue_map_image(lab.queue, b, cl.map_flags.READ, (0, 0), (16, 1), (16,), np.int32)
    assert list(mapped) == list(range(16))


def test_a_copy_into_a_read_only_buffer_is_a_write(lab):
    table, out, source = lab.buffer(1, flags=FLAGS.READ_ONLY), lab.buffer(), lab.buffer(7)
    lab.add(table, out, slow=True)
    cl.enqueue_copy(lab.queue, table, source)
    assert lab.value(out) == 1


@pytest.mark.parametrize("make", [lambda size: np.zeros(size, np.uint8), bytearray])
def test_the_host_array_of_a_copy_is_storage(lab, make):
    blocks = 1024  # NVIDIA reads a small pageable array inside the call, on any queue
    a, b, host = lab.buffer(blocks=blocks), lab.buffer(blocks=blocks), make(blocks * BYTES)
    lab.put(a, 4, slow=True)
    events = [
        cl.enqueue_copy(lab.queue, host, a, is_blocking=False),
        cl.enqueue_copy(lab.queue, b, host, is_blocking=False),
    ]
    assert lab.value(b) == 4
    assert events[0].command_execution_status == 0


@pytest.mark.parametrize("elsewhere", [False, True])
@pytest.mark.parametrize("target", ["buffer", "rectangle", "image"])
def test_a_blocking_upload_is_enqueued_once_its_array_is_written(program, context, target, elsewhere):
    timed = {"properties": cl.command_queue_properties.PROFILING_ENABLE}
    lab = Lab(program, clsched.CommandQueue(context, **timed))
    writer = cl.CommandQueue(context, **timed) if elsewhere else lab.queue
    a, host, result = lab.buffer(), np.zeros(N, np.int32), np.zeros(N, np.int32)
    b, area = {
        "buffer": (cl.Buffer(context, FLAGS.READ_WRITE, BYTES), {}),
        "rectangle": (
            cl.Buffer(context, FLAGS.READ_WRITE, BYTES),
            {"buffer_origin": (0, 0), "host_origin": (0, 0), "region": (64, 16)},
        ),
        "image": (cl.create_image(context, FLAGS.READ_WRITE, PIXEL, (16, 16)), {"origin": (0, 0), "region": (16, 16)}),
    }[target]
    lab.put(a, 4, slow=True, queue=writer)
    download = cl.enqueue_copy(writer, host, a, is_blocking=False)
    upload = cl.enqueue_copy(lab.queue, b, host, wait_for=[download] if elsewhere else None, **area)
    cl.enqueue_copy(lab.queue, result, b, **area)
    assert set(result) == {4}
    assert upload.profile.queued >= download.profile.start


def test_a_use_host_ptr_buffer_is_the_storage_of_its_array(lab):
    host, other = np.zeros(2 * N, np.int32), lab.buffer()
    a = cl.Buffer(lab.context, FLAGS.READ_WRITE | FLAGS.USE_HOST_PTR, hostbuf=host[:N])

    def upload(part):
        return lambda: cl.enqueue_copy(lab.queue, other, part, is_blocking=False)

    assert orders(lambda: lab.put(a, 1), upload(host[:N]))
    assert not orders(lambda: lab.put(a, 1), upload(host[N:]))


def test_rectangular_copies_and_migrations_follow_their_buffers_only(lab):
    a, b, host = lab.buffer(), lab.buffer(), np.zeros(N, np.int32)
    area = {"buffer_origin": (0, 0), "host_origin": (0, 0), "region": (64, 4), "is_blocking": False}
    for command in (
        lambda: cl.enqueue_copy(lab.queue, host, a, **area),
        lambda: cl.enqueue_migrate_mem_objects(lab.queue, iter([a])),
    ):
        assert orders(lambda: lab.put(a, 1), command)
        assert not orders(lambda: lab.put(b, 1), command)


@pytest.mark.parametrize("how", ["release", "with", "drop"])
def test_an_unmap_follows_copies_of_its_array_and_precedes_later_kernels(lab, how):
    a, b, out = lab.buffer(1), lab.buffer(), lab.buffer()
    mapped, _ = cl.enqueue_map_buffer(lab.queue, a, cl.map_flags.READ | cl.map_flags.WRITE, 0, (N,), np.int32)
    assert isinstance(mapped.base, cl.MemoryMap)
    mapped[:] = 8
    with clsched.profile() as profile:
        lab.put(b, 0, slow=True)
        copy = cl.enqueue_copy(lab.queue, b, mapped, is_blocking=False)
        if how == "release":
            mapped.base.release()
        elif how == "with":
            with mapped.base:
                pass
        del mapped, copy
        lab.add(a, out)
    assert [name for _, name in profile.graph().nodes("name")] == ["put", "upload", "unmap", "add"]
    assert list(profile.graph().edges) == [(0, 1), (1, 2), (2, 3)]
    assert (lab.value(b), lab.value(out)) == (8, 8)


def test_a_copy_follows_the_non_blocking_map_of_its_array(lab):
    a, b = lab.buffer(), lab.buffer()
    lab.put(a, 6, slow=True)
    mapped, _ = cl.enqueue_map_buffer(lab.queue, a, cl.map_flags.READ, 0, (N,), np.int32, is_blocking=False)
    cl.enqueue_copy(lab.queue, b, mapped)
    assert lab.value(b) == 6


def test_a_map_keeps_its_shape_order_and_padded_type(lab):
    dtype = np.dtype([("a", "u1"), ("b", "f4")], align=True)
    mapped, _ = cl.enqueue_map_buffer(lab.queue, lab.buffer(), cl.map_flags.READ, 0, (4, 8), dtype, "F")
    assert (mapped.dtype, mapped.shape, mapped.flags.f_contiguous) == (dtype, (4, 8), True)


def test_a_reissued_block_follows_its_last_use(lab):
    pool, out = MemoryPool(ImmediateAllocator(lab.queue)), lab.buffer()
    block = pool(BYTES)
    handle = block.int_ptr
    lab.put(block, 1)
    lab.add(block, out, slow=True)
    block.release()
    again = pool(BYTES)
    lab.put(again, 2)
    assert again.int_ptr == handle
    assert lab.value(out) == 1


def test_a_recurring_handle_is_described_by_its_new_block(lab):
    first_size = {}
    for blocks in (1, 2, 4) * 500:
        block = MemoryPool(ImmediateAllocator(lab.queue))(blocks * BYTES)
        lab.put(clsched.write(block, offset=(blocks - 1) * BYTES, size=BYTES), 1).wait()
        if first_size.setdefault(block.int_ptr, blocks) < blocks:
            break
        del block
    else:
        pytest.skip("the driver reused no handle for a larger block")
    with pytest.raises(clsched.Error, match="outside"):
        clsched.write(MemoryPool(ImmediateAllocator(lab.queue))(BYTES), size=4 * BYTES)


def test_a_pool_does_not_chain_independent_work_and_gets_its_blocks_back(lab):
    pool = MemoryPool(ImmediateAllocator(lab.queue))
    assert not orders(lambda: lab.put(pool(BYTES), 1, slow=True), lambda: lab.put(pool(BYTES), 2))
    assert (pool.active_blocks, pool.held_blocks) == (0, 2)


def test_held_blocks_are_capped_and_yield_to_a_collection(lab):
    pool, gate = MemoryPool(ImmediateAllocator(lab.queue)), cl.UserEvent(lab.context)
    lab.queue._clsched.flight.max_fresh_bytes = 3 * pool.alloc_size(pool.bin_number(BYTES))
    cl.enqueue_marker(lab.queue, [gate])
    for value in range(10):
        lab.put(pool(BYTES), value)
    held = pool.active_blocks
    gc.collect()  # as pyopencl does when memory runs out
    after = pool.active_blocks
    gate.set_status(0)
    assert (held, after) == (3, 0)


def test_kernels_do_not_keep_their_arguments_alive(lab):
    pool, kernel = MemoryPool(ImmediateAllocator(lab.queue)), lab.kernel("put")
    for queue in (lab.queue, cl.CommandQueue(lab.context)):
        kernel(queue, (1,), None, pool(BYTES), np.int32(1), np.uint32(0))
        queue.finish()
        assert pool.active_blocks == 0


@pytest.mark.usefixtures("needs_svm")
class TestSVM:
    def test_allocations_are_apart_and_a_view_is_its_whole_allocation(self, lab):
        a, b = (cl.csvm_empty(lab.context, 2 * N, np.int32) for _ in range(2))
        lab.put(cl.SVM(a), 0)
        assert not orders(lambda: lab.put(cl.SVM(a), 1), lambda: lab.put(cl.SVM(b), 1))
        assert orders(lambda: lab.put(cl.SVM(a[:N]), 1), lambda: lab.put(cl.SVM(a[N:]), 1))

    def test_copies_fills_and_maps_follow_kernels(self, lab):
        a, b = (cl.SVM(cl.csvm_empty(lab.context, N, np.int32)) for _ in range(2))
        cl.enqueue_svm_memfill(lab.queue, b, np.int32(2))
        lab.put(a, 3, slow=True)
        lab.add(a, b)
        cl.enqueue_copy(lab.queue, a, b, is_blocking=False)
        with a.map_ro(lab.queue) as mapped:
            assert set(mapped) == {5}
        lab.queue.finish()

    @pytest.mark.parametrize("kind", ["array", "allocation", "allocator", "pool", "bound"])
    def test_an_implicit_free_follows_the_commands_that_use_it(self, lab, kind):
        def allocate():
            if kind == "array":
                return cl.SVM(cl.svm_empty(lab.context, cl.svm_mem_flags.READ_WRITE, N, np.int32, queue=lab.queue))
            if kind in ("allocation", "bound"):
                return cl.SVMAllocation(lab.context, BYTES, 0, 1, lab.queue if kind == "allocation" else None)
            allocator = cl.tools.SVMAllocator(lab.context, queue=lab.queue)
            return (allocator if kind == "allocator" else cl.tools.SVMPool(allocator))(BYTES)

        svm, out = allocate(), lab.buffer()
        lab.put(svm, 3)
        last_use = lab.add(svm, out, slow=True)
        if kind == "bound":
            svm.bind_to_queue(lab.queue)
            assert svm._queue is lab.queue
        del svm
        gc.collect()
        lab.queue._clsched.ring.home.finish()  # where pyopencl's destructors enqueue the free
        assert lab.peek(out) == 3
        last_use.wait()

    def test_an_explicit_free_is_a_fence(self, lab):
        svm = cl.SVMAllocation(lab.context, BYTES, 0, 1, lab.queue)
        assert orders(lambda: lab.put(lab.buffer(), 1), svm.enqueue_release)
