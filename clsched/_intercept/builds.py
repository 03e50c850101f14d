"""Notes each program as it is built, and hands what is known of it on to its kernels."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Sequence
from typing import Any

import pyopencl as cl

from clsched._driver import binary_cache, calls
from clsched._kernels import programs
from clsched._kernels.origins import Build, Origin

on_build: list[Callable[[Any], object]] = []
"""These are shown each C++ program that was built, compiled or linked."""


def _noting(build: Callable[..., Any], *, takes_headers: bool = False) -> Callable[..., Any]:
    """For `Program.build` and `Program.compile`. A driver may report other options than it was given."""

    @functools.wraps(build)
    def wrapper(self: Any, options: Any = None, devices: Any = None, *args: Any, **kwargs: Any) -> Any:
        if options is not None and not isinstance(options, Sequence):
            options = list(options)
        context, started = calls.program_context(self), time.time()
        binary_cache.take_hits()
        result = build(self, options, devices, *args, **kwargs)
        has_headers = takes_headers and any((*args, *kwargs.values()))
        programs.note_build(
            calls.raw_program(self),
            calls.program_source(self),
            Build(calls.build_options(context, options), started, binary_cache.take_hits()),
            Origin("it was compiled with headers that are no files") if has_headers else None,
        )
        for tell in on_build:
            tell(calls.raw_program(self))
        return result

    return wrapper


def _build(raw: Any, *args: Any, **kwargs: Any) -> None:
    """Every build ends here, also one through a method that the program took before we listened."""
    programs.before_build(raw)
    calls.build(raw, *args, **kwargs)
    programs.forget(raw)


def _link(context: cl.Context, parts: Any, *args: Any, **kwargs: Any) -> Any:
    linked = calls.link(context, parts, *args, **kwargs)
    programs.note_link(linked, parts)
    for tell in on_build:
        tell(linked)
    return linked


def _all_kernels(raw: Any) -> Any:
    kernels = calls.all_kernels(raw)
    for kernel in kernels:
        programs.note_kernel(kernel, raw)
    return kernels


def _clone(kernel: Any) -> Any:
    copy = calls.clone_kernel(kernel)
    copy._clsched_program = getattr(kernel, "_clsched_program", None)
    return copy


def patch() -> None:
    program: Any = cl.Program
    program.build, program.compile = _noting(program.build), _noting(program.compile, takes_headers=True)
    calls.build.redirect(_build)
    calls.link.redirect(_link)
    calls.all_kernels.redirect(_all_kernels)
    if calls.clone_kernel is not None:
        calls.clone_kernel.redirect(_clone)
    binary_cache.patch()
