"""Sends pyopencl's argument setters and launches to the engine, and notes each program as it is built."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import pyopencl as cl

from clsched._driver import calls
from clsched._engine import arguments, launch
from clsched._kernels import programs

calls.expect_parameters(
    "enqueue_nd_range_kernel",
    "queue kernel global_work_size local_work_size global_work_offset wait_for g_times_l allow_empty_ndrange".split(),  # noqa: SIM905
)


def _int_ptr(kernel: cl.Kernel) -> int:
    """Native code may set arguments through the handle, so from now on only this very kernel is launched."""
    arguments.binding_of(kernel).is_exposed = True
    return calls.kernel_handle(kernel)


def _noting_source(build: Callable[..., Any]) -> Callable[..., Any]:
    """Read a program's headers as it is built: they may be edited or gone by its first launch."""

    @functools.wraps(build)
    def wrapper(self: Any, *args: Any, **kwargs: Any) -> Any:
        result = build(self, *args, **kwargs)
        programs.register(calls.raw_program(self), calls.program_source(self), just_built=True)
        return result

    return wrapper


def _memoised(generate: Callable[..., Any]) -> Callable[..., Any]:
    """Remember invokers. `program.name` makes a new Kernel each time, and pyopencl would read one from disk for each."""

    @functools.lru_cache(maxsize=4096)
    def cached(*args: Any, devs: tuple[cl.Device, ...], **kwargs: Any) -> Any:
        return generate(*args, devs=list(devs), **kwargs)

    @functools.wraps(generate)
    def wrapper(name: str, passed: int, count: int, types: Any, *args: Any, **kwargs: Any) -> Any:
        if types is not None or "devs" not in kwargs:
            return generate(name, passed, count, types, *args, **kwargs)
        return cached(name, passed, count, types, *args, **kwargs | {"devs": tuple(kwargs["devs"])})

    return wrapper


def patch() -> None:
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
    calls.kernel_handle.redirect(_int_ptr)
    cl.Program.build = _noting_source(cl.Program.build)  # type: ignore[method-assign]
    calls.wrap_invoker_maker(_memoised)
