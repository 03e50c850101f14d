"""Pinned arrays, and staging. Staging is switched on by force, since a CPU device would never choose it."""

import numpy as np
import pyopencl as cl
import pytest

import clsched
from clsched._driver import devices
from clsched._memory import staging
from tests.helpers import N

ITEMS = staging.MIN_BYTES // 4 + 3


@pytest.fixture
def staged(lab, monkeypatch):
    monkeypatch.setitem(staging._is_faster, devices.identity(lab.queue.device), True)
    lab.queue._clsched.staging.is_possible = True
    return lab.queue._clsched.staging


def large(lab):
    return cl.Buffer(lab.context, cl.mem_flags.READ_WRITE, 4 * ITEMS)


@pytest.mark.parametrize("make", [cl.CommandQueue, clsched.CommandQueue])
def test_a_pinned_array_is_an_ordinary_array(lab, make):
    queue = make(lab.context)
    array = clsched.pinned_empty(queue, (2, N // 2), np.int32)
    cl.enqueue_copy(queue, array, lab.buffer(5))
    assert (type(array), array.shape, array.sum()) == (np.ndarray, (2, N // 2), 5 * N)
    assert not staging.is_pageable(array[1]) and clsched.pinned_empty(queue, 0, float).shape == (0,)


@pytest.mark.parametrize("shape, dtype", [(-1, "f4"), (1.5, "f4"), (4, object), (1 << 60, "f4")])
def test_what_cannot_be_pinned_is_named(queue, shape, dtype):
    with pytest.raises(clsched.Error, match=r"cannot pin|shape"):
        clsched.pinned_empty(queue, shape, dtype)


def test_a_tiny_copy_shares_its_consumers_lane(lab):
    a, b, host = lab.buffer(), lab.buffer(), np.ones(N, np.int32)
    with clsched.profile() as profile:
        lab.put(lab.buffer(), 1)
        copies = [cl.enqueue_copy(lab.queue, a, host, is_blocking=False)]
        lab.add(a, b)
        copies.append(cl.enqueue_copy(lab.queue, host, b, is_blocking=False))
    other, *lanes = (lane for _, lane in profile.graph().nodes("lane"))
    assert len(set(lanes)) == 1 and other not in lanes


def test_nothing_is_staged_on_unified_memory(lab):
    if not devices.has_unified_memory(lab.queue.device):
        pytest.skip("the device has memory of its own")
    cl.enqueue_copy(lab.queue, large(lab), np.ones(ITEMS, np.int32))
    assert lab.queue._clsched.staging._blocks == []


@pytest.mark.parametrize("order", "CF")
def test_staged_copies_move_the_same_bytes_and_reuse_their_block(lab, staged, order):
    buffer, source = large(lab), np.arange(ITEMS - 1, dtype=np.int32).reshape((2, -1), order=order)
    for _ in range(3):
        target, plain = np.empty_like(source), np.empty_like(source)
        event = cl.enqueue_copy(lab.queue, buffer, source, dst_offset=4, is_blocking=False)
        assert event.get_ward() is source
        event.wait()
        cl.enqueue_copy(lab.queue, target, buffer, src_offset=4)
        cl.enqueue_copy(cl.CommandQueue(lab.context), plain, buffer, src_offset=4)
        assert np.array_equal(target, source) and np.array_equal(plain, source)
        source += 1
    assert len(staged._blocks) == 1


@pytest.mark.parametrize("elsewhere", [False, True])
def test_an_upload_is_not_staged_before_its_array_is_written(lab, staged, elsewhere):
    a, b, host = large(lab), large(lab), np.zeros(ITEMS, np.int32)
    writer = cl.CommandQueue(lab.context) if elsewhere else lab.queue
    lab.put(a, 9, slow=True, queue=writer)
    download = cl.enqueue_copy(writer, host, a, is_blocking=False)
    writer.flush()
    cl.enqueue_copy(lab.queue, b, host, wait_for=[download] if elsewhere else None)
    assert lab.value(b) == 9


def test_the_staging_pool_is_bounded(lab, staged, monkeypatch):
    monkeypatch.setattr(staging, "POOL_BYTES", 4 * staging.MIN_BYTES)
    buffer, out, hosts = large(lab), lab.buffer(), [np.full(ITEMS, n, np.int32) for n in range(6)]
    lab.put(buffer, 0, slow=True)
    events = []
    for host in hosts:
        events.append(cl.enqueue_copy(lab.queue, buffer, host, is_blocking=False))
        lab.add(buffer, out)
    assert lab.value(out) == 15
    assert 0 < sum(len(block.array) for block in staged._blocks) <= staging.POOL_BYTES
