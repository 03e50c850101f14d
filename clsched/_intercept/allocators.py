"""Allocators and SVM allocations keep a real queue in C++, and enqueue on it where no patch can see."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

import pyopencl as cl

from clsched._driver import calls
from clsched._intercept.events import users_queue
from clsched._intercept.rebind import stand_in
from clsched._runtime.command import Command
from clsched._runtime.dispatcher import export
from clsched._runtime.memory import describe, note_release, on_allocation
from clsched._runtime.scheduler import Scheduler

_IMMEDIATE = calls.original("ImmediateAllocator")
_POOL = calls.original("MemoryPool")
_ALLOCATOR = calls.original("AllocatorBase")
_SVM_ALLOCATION, _SVM_ALLOCATOR, _POOLED_SVM, _SVM_POOL = (
    calls.optional_class(name) for name in ("SVMAllocation", "SVMAllocator", "PooledSVM", "SVMPool")
)

_immediate: weakref.WeakSet[ImmediateAllocator] = weakref.WeakSet()


def _scheduler(queue: Any) -> Scheduler | None:
    return getattr(queue, "_clsched", None)


def _for_svm(queue: Any) -> Any:
    scheduler = _scheduler(queue)
    return queue if scheduler is None else scheduler.lend_home()


class ImmediateAllocator(_IMMEDIATE):  # type: ignore[misc, valid-type]
    """It migrates each new buffer, contents undefined. That runs aside, and ends before anyone has the buffer."""

    def __init__(self, queue: Any, *args: Any, **kwargs: Any) -> None:
        if (scheduler := _scheduler(queue)) is not None:
            queue = self.idle_queue = scheduler.ring.idle_queue
            _immediate.add(self)
        super().__init__(queue, *args, **kwargs)


class SVMAllocation(_SVM_ALLOCATION):  # type: ignore[misc, valid-type]
    def __init__(self, context: cl.Context, size: int, alignment: int, flags: int, queue: Any = None) -> None:
        super().__init__(context, size, alignment, flags, _for_svm(queue))


class SVMAllocator(_SVM_ALLOCATOR):  # type: ignore[misc, valid-type]
    def __init__(self, context: cl.Context, alignment: int = 0, flags: int = 1, queue: Any = None) -> None:
        super().__init__(context, alignment, flags, _for_svm(queue))


def _allocating(allocate: Callable[..., Any], is_buffer_pool: bool = False) -> Callable[..., Any]:
    def wrapper(self: Any, size: int) -> Any:
        if is_buffer_pool:
            held, managed = self.held_blocks, self.managed_bytes
            block = allocate(self, size)
            is_new = self.held_blocks != held - 1 or self.managed_bytes != managed
        else:
            block, is_new = allocate(self, size), True
        if is_new:
            for allocator in list(_immediate):
                allocator.idle_queue.finish()
        if on_allocation and block is not None:
            for tell in on_allocation:
                tell(block)
        return block

    return wrapper


def _releasing(release: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(self: Any) -> None:
        release(self)
        note_release(self)

    return wrapper


def _viewing(make: Callable[..., Any]) -> Callable[..., Any]:
    """The parent must be known to have views even if only an unscheduled command uses them."""

    @functools.wraps(make)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        view = make(self, *args, **kwargs)
        describe(self).views = describe(view).views
        return view

    return wrapper


def _binding(bind_to_queue: Callable[..., Any], real_queue: Callable[[Any], Any]) -> Callable[..., Any]:
    return lambda self, queue: bind_to_queue(self, real_queue(queue))


def _unbinding(unbind: Callable[..., Any]) -> Callable[..., Any]:
    def wrapper(self: Any) -> None:
        if self._queue is not None:
            self._queue.finish()
        unbind(self)

    return wrapper


def _freeing(enqueue_release: Callable[..., cl.Event]) -> Callable[..., cl.Event]:
    @functools.wraps(enqueue_release)
    def wrapper(self: Any, queue: Any = None, wait_for: Any = None) -> cl.Event:
        scheduler = _scheduler(queue or self._queue)
        if scheduler is None:
            event = enqueue_release(self, queue, wait_for and export(wait_for))
        else:
            # Any kernel might have held a pointer to it.
            command = Command("free", (), (), "it frees SVM")
            command.call = lambda lane, events: enqueue_release(self, lane, events)
            event = scheduler.submit(command, wait_for)
        note_release(self)
        return event

    return wrapper


def patch() -> list[tuple[Any, Any]]:
    _POOL.__call__ = _POOL.allocate = _allocating(_POOL.allocate, is_buffer_pool=True)
    _ALLOCATOR.__call__ = _allocating(_ALLOCATOR.__call__)
    for name in ("get_sub_region", "__getitem__"):
        setattr(calls.Buffer, name, _viewing(getattr(calls.Buffer, name)))
    pooled = calls.PooledBuffer
    pooled.bind_to_queue = _binding(
        pooled.bind_to_queue, lambda queue: queue._clsched.ring.home if _scheduler(queue) else queue
    )
    owners: list[Any] = [cl.MemoryObject, pooled]
    replacements = [(_IMMEDIATE, stand_in(_IMMEDIATE, ImmediateAllocator))]
    if calls.svm_memcpy is not None:
        owners += [_SVM_ALLOCATION, _POOLED_SVM]
        replacements += _patch_svm()
    for owner in owners:
        owner.release = _releasing(owner.release)
    return replacements


def _patch_svm() -> list[tuple[Any, Any]]:
    for owner in (_SVM_ALLOCATION, _POOLED_SVM):
        owner.bind_to_queue = _binding(owner.bind_to_queue, _for_svm)
        owner.unbind_from_queue = _unbinding(owner.unbind_from_queue)
        owner._queue = property(lambda self, real=owner._queue: users_queue(real.__get__(self)))  # type: ignore[misc]
    _SVM_ALLOCATION.enqueue_release = _freeing(_SVM_ALLOCATION.enqueue_release)
    _POOLED_SVM.enqueue_release = _releasing(_POOLED_SVM.enqueue_release)
    _SVM_ALLOCATOR.__call__ = _allocating(_SVM_ALLOCATOR.__call__)
    _SVM_POOL.__call__ = _allocating(_SVM_POOL.__call__)

    array_allocation: Any = cl._OverriddenArrayInterfaceSVMAllocation
    initialise = array_allocation.__init__
    array_allocation.__init__ = lambda self, *args, queue=None, **kwargs: initialise(
        self, *args, queue=_for_svm(queue), **kwargs
    )
    return [
        (_SVM_ALLOCATION, stand_in(_SVM_ALLOCATION, SVMAllocation)),
        (_SVM_ALLOCATOR, stand_in(_SVM_ALLOCATOR, SVMAllocator)),
    ]
