"""Sends pyopencl's argument setters and launches to the engine."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl.tools import VectorArg

from clsched._driver import calls
from clsched._engine import arguments, launch
from clsched._kernels import programs

calls.expect_parameters(
    "enqueue_nd_range_kernel",
    "queue kernel global_work_size local_work_size global_work_offset wait_for g_times_l allow_empty_ndrange".split(),  # noqa: SIM905
)


def _make_kernel(kernel: Any, *args: Any, **kwargs: Any) -> None:
    calls.make_kernel(kernel, *args, **kwargs)
    kernel._clsched_types = (None,) * kernel.num_args
    programs.note_kernel(kernel, calls.raw_program(args[0]))


def _set_invokers(kernel: Any, enqueue: Any, set_args: Any) -> None:
    calls.set_invokers(kernel, enqueue, set_args)
    kernel._clsched_invoker, kernel._clsched_types = enqueue, getattr(enqueue, "_clsched_types", None)


def _type_chars(types: Any) -> tuple[bytes | None, ...] | None:
    """How an invoker for these argument types sets each, as `call_kernel` takes it. None if it does more."""
    chars = list(map(_type_char, types))
    if not set(chars) <= {None, *"AbBhHiIlLfdV"}:
        return None
    return tuple(None if char is None else char.encode() for char in chars)


def _type_char(given: Any) -> str | None:
    if isinstance(given, VectorArg):
        return "A" if given.with_offset and np.dtype(np.int64).char == "l" else "?"
    return None if given is None else np.dtype(given).char


def _noting_types(generate: Callable[..., Any]) -> Callable[..., Any]:
    """Note each invoker's types. Untyped ones are remembered: pyopencl would read one from disk for each new Kernel."""

    @functools.lru_cache(maxsize=4096)
    def untyped(*args: Any, devs: tuple[cl.Device, ...], **kwargs: Any) -> Any:
        return generate(*args, devs=list(devs), **kwargs)

    @functools.wraps(generate)
    def wrapper(name: str, passed: int, count: int, types: Any, *args: Any, **kwargs: Any) -> Any:
        if types is None and "devs" in kwargs:
            return untyped(name, passed, count, types, *args, **kwargs | {"devs": tuple(kwargs["devs"])})
        enqueue, set_args = generate(name, passed, count, types, *args, **kwargs)
        enqueue._clsched_types = None if types is None else _type_chars(types)
        return enqueue, set_args

    return wrapper


def patch() -> None:
    kernel: Any = cl.Kernel
    kernel._clsched_invoker, kernel._clsched_types = calls.kernel_call, None  # for kernels that were made before
    calls.make_kernel.redirect(_make_kernel)
    calls.set_invokers.redirect(_set_invokers)
    calls.kernel_call.redirect(launch.call_kernel)
    calls.nd_range.redirect(launch.enqueue_nd_range_kernel)
    calls.set_arg.redirect(arguments.set_arg)
    calls.set_arg_bytes.redirect(arguments.set_arg_bytes)
    calls.set_arg_null.redirect(arguments.set_arg_null)
    calls.set_objects.redirect(arguments.set_objects)
    calls.set_bytes.redirect(arguments.set_bytes)
    calls.set_numbers.redirect(arguments.set_numbers)
    if calls.set_arg_svm is not None:
        calls.set_arg_svm.redirect(arguments.set_arg)
    calls.kernel_handle.redirect(arguments.expose)
    calls.wrap_invoker_maker(_noting_types)
