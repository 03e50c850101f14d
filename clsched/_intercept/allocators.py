"""Making and releasing memory. Allocators and SVM keep a real queue in C++, and enqueue on it where we cannot see."""

from __future__ import annotations

import functools
from typing import Any

import pyopencl as cl

from clsched._driver import calls, opencl
from clsched._engine import lazy, loans, process
from clsched._engine.engine import SHARED
from clsched._engine.event import export
from clsched._engine.transfer import submit_call
from clsched._intercept.events import users_queue
from clsched._memory import allocations
from clsched._memory.memory import memory_of, note_release, note_view

_SVM_ATOMICS = 1 << 11

# Allocators and pools take no attributes, so these go by id. Each constructor overwrites what its id stood for.
_asides: dict[int, int] = {}  # the handle of the queue that it migrates on, which it keeps alive; or 0
_svm_flags: dict[int, int] = {}


def _engine(queue: Any) -> Any:
    return getattr(queue, "_clsched", None)


def _for_svm(queue: Any) -> Any:
    return queue if _engine(queue) is None else loans.lend_for_svm(_engine(queue))


# Each of these takes the original first.


def _make_immediate(original: Any, allocator: Any, queue: Any, *args: Any, **kwargs: Any) -> None:
    """It migrates each new buffer, contents undefined. That runs aside, and ends before anyone has the buffer."""
    engine = _engine(queue)
    aside = None if engine is None else calls.plain_queue(queue.context, queue.device)
    original(allocator, queue if engine is None else aside, *args, **kwargs)
    _asides[id(allocator)] = 0 if aside is None else aside.int_ptr


def _make_deferred(original: Any, allocator: Any, *args: Any, **kwargs: Any) -> None:
    original(allocator, *args, **kwargs)
    _asides[id(allocator)] = 0


def _make_pool(original: Any, pool: Any, allocator: Any, *args: Any, **kwargs: Any) -> None:
    original(pool, allocator, *args, **kwargs)
    _asides[id(pool)] = _asides.get(id(allocator), 0)


def _allocate(original: Any, allocator: Any, size: int) -> Any:
    return _allocated(original(allocator, size), _asides.get(id(allocator)))


def _allocate_from_pool(original: Any, pool: Any, size: int) -> Any:
    held, managed = pool.held_blocks, pool.managed_bytes
    block = original(pool, size)
    is_new = pool.held_blocks != held - 1 or pool.managed_bytes != managed
    return _allocated(block, _asides.get(id(pool)) if is_new else None)


def _allocated(block: Any, aside: int | None) -> Any:
    if aside:
        opencl.finish_holding_the_gil(aside)  # NVIDIA's driver crashes if threads finish such a queue at once
    if allocations.listeners and block is not None:
        allocations.tell(block)
    return block


def _make_view(original: Any, parent: Any, *args: Any, **kwargs: Any) -> Any:
    view = original(parent, *args, **kwargs)
    note_view(view, parent)
    return view


def _release(original: Any, value: Any) -> None:
    """No command that has gathered may reach the driver after its memory has gone."""
    for engine in process.engines():
        engine.drain()  # rule: a release drains
    original(value)
    note_release(value)


def _give_handle(original: Any, value: Any) -> int:
    """Native code may use it on a queue of its own, at any time."""
    lazy.share(memory_of(value))  # rule: a handle is shared
    return original(value)


def _take_handle(original: Any, *args: Any, **kwargs: Any) -> Any:
    value = original(*args, **kwargs)
    lazy.share(memory_of(value))
    return value


def _bind_block(original: Any, block: Any, queue: Any) -> None:
    original(block, queue if _engine(queue) is None else _engine(queue).ring.home)


def _make_svm(original: Any, svm: Any, context: Any, size: int, alignment: int, flags: int, queue: Any = None) -> None:
    original(svm, context, size, alignment, flags, _for_svm(queue))
    memory_of(svm).synchronises = bool(flags & _SVM_ATOMICS)


def _make_svm_allocator(
    original: Any, allocator: Any, context: cl.Context, alignment: int = 0, flags: int = 1, queue: Any = None
) -> None:
    original(allocator, context, alignment, flags, _for_svm(queue))
    _svm_flags[id(allocator)] = flags


def _make_svm_pool(original: Any, pool: Any, allocator: Any, *args: Any, **kwargs: Any) -> None:
    original(pool, allocator, *args, **kwargs)
    _svm_flags[id(pool)] = _svm_flags.get(id(allocator), _SVM_ATOMICS)


def _allocate_svm(original: Any, allocator: Any, size: int) -> Any:
    svm = original(allocator, size)
    memory_of(svm).synchronises = bool(_svm_flags.get(id(allocator), _SVM_ATOMICS) & _SVM_ATOMICS)
    return _allocated(svm, None)


def _bind_svm(original: Any, svm: Any, queue: Any) -> None:
    original(svm, _for_svm(queue))


def _unbind_svm(original: Any, svm: Any) -> None:
    if (queue := calls.bound_queue(svm)) is not None:
        queue.finish()
    original(svm)


def _bound_queue(original: Any, svm: Any) -> Any:
    return users_queue(original(svm))


def _free_svm(original: Any, svm: Any, queue: Any = None, wait_for: Any = None) -> cl.Event:
    engine = _engine(queue or calls.bound_queue(svm))
    if engine is None:
        lazy.make_good()
        SHARED.note_use(None)
        event = original(svm, queue, export(wait_for))
    else:  # any kernel might have held a pointer to it
        event = submit_call(engine, "free", functools.partial(original, svm), wait_for, fence="it frees SVM")
    note_release(svm)
    return event


_BUFFERS: dict[str, Any] = {
    "ImmediateAllocator.__init__": _make_immediate,
    "DeferredAllocator.__init__": _make_deferred,
    "MemoryPool.__init__": _make_pool,
    "AllocatorBase.__call__": _allocate,
    "MemoryPool.__call__": _allocate_from_pool,
    "MemoryPool.allocate": _allocate_from_pool,
    "Buffer.get_sub_region": _make_view,
    "Buffer.__getitem__": _make_view,
    "MemoryObjectHolder.int_ptr.fget": _give_handle,
    "MemoryObject.from_int_ptr": _take_handle,
    "MemoryObject.release": _release,
    "PooledBuffer.release": _release,
    "PooledBuffer.bind_to_queue": _bind_block,
}
_SVM: dict[str, Any] = {
    "SVMAllocation.__init__": _make_svm,
    "SVMAllocator.__init__": _make_svm_allocator,
    "SVMPool.__init__": _make_svm_pool,
    "SVMAllocator.__call__": _allocate_svm,
    "SVMPool.__call__": _allocate_svm,
    "SVMAllocation.enqueue_release": _free_svm,
    "PooledSVM.enqueue_release": _release,
}
for _owner in ("SVMAllocation", "PooledSVM"):
    _SVM |= {f"{_owner}.release": _release, f"{_owner}.bind_to_queue": _bind_svm}
    _SVM |= {f"{_owner}.unbind_from_queue": _unbind_svm, calls.bound_queue_getter(_owner): _bound_queue}
_STAND_INS = [(calls.original(path), ours) for path, ours in (_BUFFERS | (_SVM if calls.svm_memcpy else {})).items()]


def patch() -> None:
    for original, ours in _STAND_INS:
        original.redirect(functools.partial(ours, original))
