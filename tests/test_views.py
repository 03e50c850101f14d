"""pyopencl's own operations on views of one array, and the events that arrays pass round."""

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from pyopencl import clmath, elementwise, reduction
from pyopencl.tools import ImmediateAllocator, MemoryPool

import clsched
from clsched._driver import devices, ranges
from clsched._intercept import arrays
from tests.helpers import Lab, N, Submitted, merging_all, orders, python

OPERATIONS = {
    "iadd": lambda x: x.__iadd__(x),
    "imul": lambda x: x.__imul__(2),
    "fill": lambda x: x.fill(3),
    "setitem": lambda x: x.setitem(np.s_[:], x + 1),
    "multiply": lambda x: x * x,
    "compare": lambda x: x == x,
    "astype": lambda x: x.astype(np.int8) if x.dtype.kind != "c" else x.real,
    "reverse": lambda x: x.reverse(),
    "abs": abs,
    "copy": lambda x: x.copy(),
    "get_async": lambda x: x.get_async(),
    "sum": cla.sum,
    "dot": lambda x: cla.dot(x, x),
}


@pytest.fixture(autouse=True)
def needs_ranges(device):
    if not devices.is_tested(device):
        pytest.skip("ranged marks are untried on this driver")


def edges(*steps):
    with clsched.profile() as profile:
        kept = [step() for step in steps]  # noqa: F841  (dropping a copy's event would wait)
    return profile.graph().edges


def follows(first, second):
    """Whether the last command of `second` has the one command of `first` among its ancestors."""
    with clsched.profile() as profile:
        kept = first(), second()  # noqa: F841
    return bool(profile.explain(0, len(profile.graph()) - 1))


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.int64, np.complex64])
@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operation_stands_for_its_view_to_the_element(queue, name, dtype):
    if name == "compare" and dtype is np.complex64:
        return pytest.skip("pyopencl cannot compare those")
    whole = cla.zeros(queue, 48, dtype)
    found = [
        follows(lambda: whole[at : at + 1].fill(1), lambda: OPERATIONS[name](whole[16:32]))  # noqa: B023
        for at in (15, 16, 31, 32)
    ]
    assert found == [False, True, True, False]


@pytest.mark.parametrize("is_pooled", [False, True])
def test_rows_run_on_several_lanes_and_give_numpys_result(queue, is_pooled):
    host = np.random.default_rng(0).integers(0, 99, (8, N), np.int32)
    rows = cla.to_device(queue, host, MemoryPool(ImmediateAllocator(queue)) if is_pooled else None)
    assert not orders(lambda: rows[0].fill(0), lambda: rows[1].fill(1))
    host[0], host[1] = 0, 1
    for array in (host, rows):
        for index in range(8):
            array[index] += array[index - 1] * np.int32(index)
    assert (rows.get() == host).all()


def test_operations_that_index_freely_stand_for_the_whole_buffer(lab):
    whole, indices = cla.zeros(lab.queue, 2 * N, np.int32), cla.zeros(lab.queue, 4, np.int32)
    own_sum = reduction.ReductionKernel(lab.context, np.int32, "0", "a + b", "x[i]", "int *x")
    for operation in (
        lambda: cla.take(whole[:N], indices),
        lambda: cla.diff(whole[:N]),
        lambda: cla.subset_max(indices, whole[:N]),
        lambda: own_sum(whole[:N]),
        lambda: lab.put(whole.data, 1),
        lambda: cl.enqueue_copy(lab.queue, np.empty(N, np.int32), whole.data),
    ):
        assert follows(lambda: whole[N + 1 :].fill(1), operation)


def test_an_operand_stands_for_all_that_the_kernel_visits_though_its_view_is_shorter(queue):
    whole = cla.zeros(queue, 4 * N, np.float32)
    assert follows(lambda: whole[N - 1 : N].fill(1), lambda: clmath.fmod(whole[2 * N : 3 * N], whole[:2]))


def test_arrays_work_where_mako_is_not_installed():
    python("-c", """if True:
        import sys; sys.modules["mako"] = None
        import numpy as np, pyopencl as cl, pyopencl.array as cla, clsched
        assert (cla.zeros(clsched.CommandQueue(cl.create_some_context(False)), 4, np.int32) + 1).get().all()
    """)  # fmt: skip


def test_every_kernel_that_is_vouched_for_exists():
    assert all(hasattr(elementwise, f"get_{name}_kernel") for name in arrays.ELEMENTWISE)
    assert all(hasattr(reduction, f"get_{name}_kernel") for name in arrays.REDUCTIONS)


def test_rows_share_a_launch(context):
    queue = clsched.CommandQueue(context, lanes=4, merge=True)
    rows = cla.zeros(queue, (16, N), np.int32)
    with merging_all(queue):
        rows[0].fill(0)
        with Submitted() as submitted:
            for row in rows:
                row.fill(7)
    assert (rows.get() == 7).all() and all(record.is_merged for record in submitted.records)


@pytest.mark.parametrize("doubt", [None, "an untested driver", "a failed trial"])
def test_two_queues_write_one_buffer_only_where_a_trial_has_shown_that_safe(program, monkeypatch, tmp_path, doubt):
    monkeypatch.setenv("CLSCHED_CACHE_DIR", str(tmp_path))
    if doubt == "an untested driver":
        monkeypatch.setattr(devices, "is_tested", lambda _: False)
    elif doubt:  # as if each write took its neighbour's byte with it
        monkeypatch.setattr(ranges, "SOURCE", ranges.SOURCE.replace("+= 1;", "+= 1, bytes[first / 2] = 0;"))
    lab = Lab(program, clsched.CommandQueue(program.context, lanes=4))
    rows = cla.zeros(lab.queue, (2, N), np.int32)
    first, second = (clsched.write(rows.data, offset=at, size=4 * N) for at in (0, 4 * N))
    assert orders(lambda: rows[0].fill(1), lambda: rows[1].fill(1)) == bool(doubt)
    assert orders(lambda: lab.put(first, 1), lambda: lab.put(second, 1)) == bool(doubt)


def test_readers_do_not_wait_for_a_download(queue):
    x = cla.zeros(queue, N, np.float32)
    assert not edges(x.get_async, lambda: 2 * x, x.copy, lambda: cla.sum(x[:8]), x.get_async)
    assert follows(x.get_async, lambda: x.fill(1))


def test_an_event_that_the_program_passes_still_orders(queue):
    x, y, events = cla.zeros(queue, N, np.float32), cla.zeros(queue, N, np.float32), []
    assert follows(lambda: events.append(x.get_async()[1]), lambda: y.fill(1, wait_for=events))
    assert x.events[-1] == events[0]


def test_an_arrays_events_still_order_another_queue(lab):
    x = cla.zeros(lab.queue, N, np.int32)
    for value, other in enumerate([cl.CommandQueue(lab.context), clsched.CommandQueue(lab.context)], 1):
        x.add_event(lab.put(x.data, value, slow=True))
        assert set((x.with_queue(other) + 1).get()) == {value + 1}


def test_operations_raise_what_pyopencls_own_invoker_does(queue):
    x = cla.zeros(queue, (4, 4), np.float32)
    with pytest.raises(RuntimeError, match="only contiguous arrays"):
        x[0] + x[:, 0]
    with pytest.raises(AssertionError, match="queues for all arrays must match"):
        x + x.with_queue(cl.CommandQueue(queue.context))
    assert not (x + x.with_queue(None)).get().any()
