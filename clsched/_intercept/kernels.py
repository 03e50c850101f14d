"""Kernel launches: arguments are noted as they are set, and the enqueue is scheduled.

Plain queues pass through here too, so every step that they take is counted in nanoseconds.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np
import pyopencl as cl

from clsched._driver import calls
from clsched._driver.calls import nd_range, set_arg_bytes, set_bytes, set_numbers, set_objects
from clsched._driver.calls import set_arg as set_one
from clsched._runtime import programs
from clsched._runtime.arguments import Bytes, bind, plain_value, set_plain
from clsched._runtime.backlog import SAMPLE_MASK
from clsched._runtime.details import Launch
from clsched._runtime.dispatcher import LOCK, export
from clsched._runtime.flight import LIVE
from clsched._runtime.marks import Parameter
from clsched._runtime.memory import DESCRIBERS

_REFUSED = (cl.Error, RuntimeError, TypeError)
_ORIGINALS = {
    "_set_arg_multi": set_objects,
    "_set_arg_buf_multi": set_bytes,
    "_set_arg_buf_pack_multi": set_numbers,
}
_scalar = np.generic


def __call__(self: Any, queue: Any = None, *args: Any, **kwargs: Any) -> cl.Event:
    """Threads share pyopencl's cached kernels, and must not get between one's arguments and its enqueue.

    While a kernel `is_passing`, `LOCK` sees to that; a second lock would double what passing through costs.
    Otherwise its own lock does, because a scheduled launch may wait for the device.
    """
    binding = self._clsched or bind(self)
    if binding.is_passing:
        with LOCK:
            bare = self._clsched_bare
            if binding.is_passing and bare is not None and not LIVE:  # no event of ours to look out for
                if binding.values or binding.numbers or binding.bytes:
                    binding.forget()
                event = None
                try:
                    scheduler = queue._clsched
                    if scheduler is None:
                        return bare(self, queue, *args, **kwargs)
                    if scheduler.direct:
                        entry, counts = scheduler.entry, scheduler.counts
                        event = bare(self, entry, *args, **kwargs) if kwargs else bare(self, entry, *args)
                        counts.passed_through = count = counts.passed_through + 1
                        if not count & SAMPLE_MASK:
                            scheduler.sample(event)
                        return event
                except (*_REFUSED, AttributeError) as error:
                    if event is not None or (isinstance(error, cl.Error) and error.routine.startswith("clEnqueue")):
                        raise
                    self._clsched_bare = None  # perhaps a mark or a Parameter: go the long way from now on
    with binding.lock:
        if binding.is_passing:
            with LOCK:
                binding.is_passing = False
        invoke = self._clsched_invoke
        event = invoke(self, queue, *args, **kwargs) if kwargs else invoke(self, queue, *args)
        if not LIVE and self._clsched_bare is not None:
            binding.is_passing = True
        return event


def _set_enqueue_and_set_args(self: Any, enqueue: Any, set_args: Any) -> None:
    calls.set_invokers(self, enqueue, set_args)
    self._clsched_invoke = enqueue  # saves the trip through C++
    self._clsched_bare = _unpatched(enqueue)
    (self._clsched or bind(self)).merge()


def _unpatched(invoker: Any) -> Any:
    """A copy of one of pyopencl's generated invokers that calls the originals of what we patch."""
    if not isinstance(invoker, FunctionType) or "enqueue_nd_range_kernel" not in invoker.__code__.co_names:
        return None
    names = tuple(f"_clsched{name}" if name in _ORIGINALS else name for name in invoker.__code__.co_names)
    scope = invoker.__globals__ | {"_cl": SimpleNamespace(enqueue_nd_range_kernel=nd_range)}
    return FunctionType(invoker.__code__.replace(co_names=names), scope, argdefs=invoker.__defaults__)


def _set_arg_multi(self: Any, pairs: tuple[Any, ...]) -> None:
    binding = self._clsched or bind(self)
    try:
        if len(pairs) == binding.untyped:
            # pyopencl finds out that a numpy scalar is none of five other things by as many C++ exceptions.
            items = iter(pairs)
            for index in items:
                value = next(items)
                if DESCRIBERS[type(value)]:
                    set_one(self, index, value)
                elif isinstance(value, _scalar):
                    set_arg_bytes(self, index, value)
                    self._clsched_bare = None  # the bare invoker would pay for those
                else:
                    set_plain(self, index, plain_value(value))
        else:
            set_objects(self, pairs)
    except _REFUSED:
        _set_again(self, set_objects, pairs)
    binding.objects = pairs


def _set_arg_buf_multi(self: Any, pairs: tuple[Any, ...]) -> None:
    try:
        set_bytes(self, pairs)
    except _REFUSED:
        _set_again(self, set_bytes, pairs)
    (self._clsched or bind(self)).bytes = pairs


def _set_arg_buf_pack_multi(self: Any, triples: tuple[Any, ...]) -> None:
    try:
        set_numbers(self, triples)
    except _REFUSED:
        _set_again(self, set_numbers, triples)
    (self._clsched or bind(self)).numbers = triples


def _set_again(kernel: Any, setter: Any, items: tuple[Any, ...]) -> None:
    """Without our own kinds of argument. If it still fails, that is pyopencl's error, and some were set."""
    try:
        setter(kernel, tuple(map(plain_value, items)))
    except BaseException as error:
        (kernel._clsched or bind(kernel)).forget()
        raise error from None


def set_arg(self: Any, arg_index: int, arg: Any) -> None:
    set_plain(self, arg_index, plain_value(arg))
    (self._clsched or bind(self)).set(arg_index, arg)


def _set_arg_buf(self: Any, index: int, value: Any) -> None:
    set_arg_bytes(self, index, plain_value(value))
    (self._clsched or bind(self)).set(index, Bytes(value))


def _set_arg_null(self: Any, index: int) -> None:
    set_arg(self, index, None)


def set_args(self: Any, *args: Any, **kwargs: Any) -> None:
    calls.set_args(self, *args, **kwargs)
    binding = self._clsched or bind(self)
    binding.merge()
    binding.parameters = any(isinstance(arg, Parameter) for arg in args)


def enqueue_nd_range_kernel(
    queue: Any,
    kernel: Any,
    global_work_size: Any,
    local_work_size: Any,
    global_work_offset: Any = None,
    wait_for: Any = None,
    g_times_l: bool = False,
    allow_empty_ndrange: bool = False,
) -> cl.Event:
    try:
        scheduler = queue._clsched
        binding = kernel._clsched or bind(kernel)
    except AttributeError:  # let pyopencl say what it expected
        return nd_range(queue, kernel, global_work_size, local_work_size)
    if binding.parameters:
        binding.refresh_parameters(kernel)

    if scheduler is None or scheduler.direct:
        if wait_for and LIVE:
            wait_for = export(wait_for)
        event = None
        if scheduler is None:
            event = nd_range(
                queue, kernel, global_work_size, local_work_size, global_work_offset, wait_for,
                g_times_l, allow_empty_ndrange,
            )  # fmt: skip
        else:
            with LOCK:
                if scheduler.direct:
                    event = nd_range(
                        scheduler.entry, kernel, global_work_size, local_work_size, global_work_offset, wait_for,
                        g_times_l, allow_empty_ndrange,
                    )  # fmt: skip
                    counts = scheduler.counts
                    counts.passed_through = count = counts.passed_through + 1
                    if not count & SAMPLE_MASK:
                        scheduler.sample(event)
        if event is not None:
            if binding.objects:  # do not keep them alive, and do not pay to describe them
                binding.objects = ()
                binding.values.clear()
            binding.to_hold = ()
            return event

    if scheduler.watchers:
        objects = (*binding.objects[1::2], *binding.to_hold) if scheduler.needs_uses else ()
        command = binding.command(kernel, scheduler.needs_uses)
        sizes = (global_work_size, local_work_size, global_work_offset)
        assert binding.function is not None
        command.detail = Launch(kernel, binding.function, binding.values, objects, sizes, g_times_l)
    else:
        command = binding.command(kernel, False)
    launch = (kernel, global_work_size, local_work_size, global_work_offset, g_times_l, allow_empty_ndrange)
    command.call = MethodType(_launch, launch)  # cheaper than a closure or a partial
    return scheduler.submit(command, wait_for)


def _launch(launch: tuple[Any, ...], lane: cl.CommandQueue, events: Any) -> cl.Event:
    kernel, global_size, local_size, offset, g_times_l, allow_empty = launch
    return nd_range(lane, kernel, global_size, local_size, offset, events, g_times_l, allow_empty)


def _noting_source(build: Callable[..., Any]) -> Callable[..., Any]:
    """Headers are read as the program is built: they may be edited or gone by its first launch."""

    @functools.wraps(build)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = build(self, *args, **kwargs)
        programs.register(self._get_prg(), vars(self).get("_source"), just_built=True)
        return result

    return wrapper


def _memoised(generate: Callable[..., Any]) -> Callable[..., Any]:
    """`program.name` makes a new Kernel each time, and pyopencl would read its invoker from disk for each."""

    @functools.lru_cache(maxsize=4096)
    def cached(*args: Any, devs: tuple[cl.Device, ...], **kwargs: Any) -> Any:
        return generate(*args, devs=list(devs), **kwargs)

    @functools.wraps(generate)
    def wrapper(name: str, passed: int, count: int, types: Any, *args: Any, **kwargs: Any) -> Any:
        if types is not None or "devs" not in kwargs:
            return generate(name, passed, count, types, *args, **kwargs)
        return cached(name, passed, count, types, *args, **kwargs | {"devs": tuple(kwargs["devs"])})

    return wrapper


def expectations() -> None:
    import pyopencl.invoker

    calls.expect(pyopencl.invoker, "generate_enqueue_and_set_args")
    calls.expect(cl.Program, "_get_prg")
    parameters = "queue kernel global_work_size local_work_size global_work_offset wait_for"
    calls.expect_parameters("enqueue_nd_range_kernel", [*parameters.split(), "g_times_l", "allow_empty_ndrange"])


def patch() -> list[tuple[Any, Any]]:
    import pyopencl.invoker

    kernel: Any = cl.Kernel
    kernel._clsched = kernel._clsched_bare = None
    for name, original in _ORIGINALS.items():
        setattr(kernel, f"_clsched{name}", original)
    kernel._clsched_invoke = staticmethod(calls.kernel_call)
    for method in (
        __call__, set_arg, set_args, _set_arg_multi, _set_arg_buf_multi, _set_arg_buf_pack_multi,
        _set_arg_buf, _set_arg_null, _set_enqueue_and_set_args,
    ):  # fmt: skip
        setattr(kernel, method.__name__, method)
    kernel._set_arg_svm = set_arg
    cl.Program.build = _noting_source(cl.Program.build)  # type: ignore[method-assign]
    generate = pyopencl.invoker.generate_enqueue_and_set_args
    return [(nd_range, enqueue_nd_range_kernel), (generate, _memoised(generate))]
