"""What is known of each built program, whichever object names it.

pyopencl's programs and kernels hold it, as `_clsched_program`, so it lives exactly as long as one of them does.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import weakref
from collections.abc import Sequence
from typing import Any

import pyopencl as cl

from clsched._driver import calls, devices, opencl
from clsched._kernels import origins
from clsched._kernels.function import Function
from clsched._kernels.inference.report import CannotTell, ProgramReport
from clsched._kernels.origins import Build, Origin


class Program:
    """Holds its cl_program, so that the handle cannot come to mean another. Without one, its kernels see to that."""

    def __init__(self, handle: Any, built_for: Sequence[cl.Device], origin: Origin) -> None:
        self.handle, self.devices, self.origin = handle, built_for, origin
        self.functions: dict[str, Function] = {}
        self.has_all_holders = False

    def function(self, kernel: cl.Kernel) -> Function:
        name = kernel.function_name
        return self.functions.get(name) or self.functions.setdefault(name, Function(self, kernel))

    @functools.cached_property
    def report(self) -> ProgramReport:
        return _examine(self.origin)

    @functools.cached_property
    def hidden_state(self) -> str | None:
        """For kernels that the analysis did not follow: what shows that they reach past their arguments."""
        for device in () if self.report.beyond else self.devices:
            with contextlib.suppress(cl.Error, AttributeError):  # before OpenCL 2.0 there are none
                if self.handle.get_build_info(device, cl.program_build_info.GLOBAL_VARIABLE_TOTAL_SIZE):
                    return "may use a program-scope variable"
        return self.report.beyond


def _examine(origin: Origin) -> ProgramReport:
    try:
        return origin.examine()
    except cl.Error as error:
        return ProgramReport.unread(f"it could not be examined: {error}")


_programs: weakref.WeakValueDictionary[int, Program] = weakref.WeakValueDictionary()


def _register(raw: Any, text: str | bytes | None, build: Build | None = None, origin: Origin | None = None) -> Program:
    """`raw` is a C++ program that the caller holds."""
    handle = calls.RawProgram.from_int_ptr(raw.int_ptr)
    built_for = [
        device
        for device in handle.get_info(cl.program_info.DEVICES)
        if handle.get_build_info(device, cl.program_build_info.STATUS) == 0
    ]
    try:
        if origin is None and (text := text or _source_in_driver(raw, built_for)):
            origin = origins.FromSource(handle, built_for, text, build)
        elif origin is None and (calls.is_from(raw, "BINARY") or all(map(devices.is_nvidia, built_for))):
            origin = origins.FromBinary(handle, built_for)
    except (CannotTell, cl.Error, FileNotFoundError) as reason:
        origin = Origin(str(reason))
    program = _programs[raw.int_ptr] = raw._clsched_program = Program(handle, built_for, origin or Origin())
    return program


def _source_in_driver(raw: Any, built_for: Sequence[cl.Device]) -> str | None:
    if calls.is_from(raw, "SOURCE") or all(map(devices.has_known_binaries, built_for)):
        with contextlib.suppress(cl.Error, UnicodeDecodeError):
            return raw.get_info(cl.program_info.SOURCE)
    return None


def before_build(raw: Any) -> None:
    """A driver builds no program again while it has kernels, so ours must go."""
    program = _programs.get(raw.int_ptr)
    for function in list(program.functions.values()) if program else ():
        function.launcher = None


def forget(raw: Any) -> None:
    _programs.pop(raw.int_ptr, None)


def note_build(raw: Any, text: str | bytes | None, build: Build, origin: Origin | None = None) -> None:
    """Headers are read at once: they may be edited or gone by the first launch."""
    program = _register(raw, text, build, origin)
    program.has_all_holders = True
    if program.origin.needs_headers_now:
        origin, program.origin = program.origin, Origin("the reading of its headers was interrupted")
        program.report, program.origin = _examine(origin), origin


def note_link(raw: Any, parts: Sequence[Any]) -> None:
    known = [program for part in parts if (program := _programs.get(part.int_ptr))]
    _register(raw, None, origin=origins.FromParts(known) if len(known) == len(parts) else None).has_all_holders = True


def note_kernel(kernel: Any, raw: Any) -> None:
    program = _programs.get(raw.int_ptr) or _register(raw, calls.kernel_source(kernel))
    kernel._clsched_program = raw._clsched_program = program


def _program_handle(kernel: Any) -> int:
    return opencl.program_of_kernel(calls.kernel_handle(kernel))


def program_of(kernel: Any) -> Program:
    """The kernel holds it from now on."""
    handle = _program_handle(kernel)
    program = _programs.get(handle)
    if program is None:  # it was built before we listened, and only the kernel leads to it
        try:
            program = _register(calls.RawProgram.from_int_ptr(handle), calls.kernel_source(kernel))
        except cl.Error:
            program = _programs[handle] = Program(None, [], origins.GONE)
    kernel._clsched_program = program
    return program


def spread(kernel: cl.Kernel) -> None:
    """Let the objects that were made before we listened hold the kernel's program too, so that declarations last."""
    program, handle = program_of(kernel), _program_handle(kernel)
    for found in () if program.has_all_holders else gc.get_objects():
        is_kernel = type(found) is cl.Kernel
        if (is_kernel or type(found) is calls.RawProgram) and handle == (
            _program_handle(found) if is_kernel else found.int_ptr
        ):
            found._clsched_program = program
    program.has_all_holders = True
