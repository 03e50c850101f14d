"""What is known of each built program, whichever object names it."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import time
import weakref
from typing import Any

import pyopencl as cl

from clsched._driver import calls
from clsched._driver.macros import DeviceCompiler
from clsched._kernels.function import Function
from clsched._kernels.inference.report import CannotTell, ProgramReport
from clsched._kernels.inference.source import MAIN, Source, gather

_IMPORTED_AT = time.time()


class Program:
    """Holds its cl_program, so that the handle cannot come to mean another."""

    def __init__(self, handle: Any, text: str | bytes | None, *, just_built: bool) -> None:
        self.handle = handle
        self.functions: dict[str, Function] = {}
        self.devices = [device for device in handle.get_info(cl.program_info.DEVICES) if self._is_built(device)]
        self._compiler = DeviceCompiler(handle.get_info(cl.program_info.CONTEXT), self.devices)
        self._source: Source | str = "its source is not available (it came from a binary, SPIR-V or link)"
        options = {self._build_info(device, "OPTIONS") for device in self.devices}
        try:
            if len(options) > 1:
                raise CannotTell("it was built with other options for each device")
            if text:
                (flags,) = options
                source = gather(text, f"{flags} {self._compiler.hidden_options}")
                edited = [path for path in source.files if path != MAIN and os.path.getmtime(path) > _IMPORTED_AT]
                if edited and not just_built and not self._builds_the_same(text, flags):
                    raise CannotTell(f"{edited[0]} may have changed since the program was built")
                self._source = source
        except (CannotTell, OSError) as reason:
            self._source = str(reason)

    def function(self, kernel: cl.Kernel) -> Function:
        name = kernel.function_name
        return self.functions.get(name) or self.functions.setdefault(name, Function(self, kernel))

    def _build_info(self, device: cl.Device, name: str) -> Any:
        return self.handle.get_build_info(device, getattr(cl.program_build_info, name))

    def _builds_the_same(self, text: str | bytes, options: str) -> bool:
        """For a build that we did not see, from headers that are newer than we are."""
        again = calls.RawProgram(self.handle.get_info(cl.program_info.CONTEXT), text)
        try:
            calls.build(again, options.encode(), self.devices)
            return again.get_info(cl.program_info.BINARIES) == self.handle.get_info(cl.program_info.BINARIES)
        except cl.Error:
            return False

    def _is_built(self, device: cl.Device) -> bool:
        return self._build_info(device, "STATUS") == 0

    @functools.cached_property
    def report(self) -> ProgramReport:
        from clsched._kernels.inference.analyse import analyse

        if isinstance(self._source, str):
            return ProgramReport(failure=self._source)
        return analyse(self._source, self._compiler)

    @functools.cached_property
    def hidden_state(self) -> str | None:
        """For kernels that the analysis did not follow: what else shows that they reach past their arguments."""
        if self.report.beyond:
            return self.report.beyond
        for device in self.devices:
            with contextlib.suppress(cl.Error, AttributeError):  # before OpenCL 2.0 there are none
                if self._build_info(device, "GLOBAL_VARIABLE_TOTAL_SIZE"):
                    return "may use a program-scope variable"
        if isinstance(self._source, Source):
            return None
        try:
            code = self.handle.get_info(cl.program_info.BINARIES)
        except cl.Error:
            return "has neither source nor binary to inspect"
        # PoCL names its printf buffer in every binary.
        return "may call printf" if any(re.search(rb"printf(?!_buffer)", part) for part in code) else None


_programs: weakref.WeakValueDictionary[int, Program] = weakref.WeakValueDictionary()
_kept: set[Program] = set()  # until only we hold their cl_program; a kernel that we have met keeps its own
_sweep_at = 16


def register(handle: Any, text: str | bytes | None, *, just_built: bool) -> Program:
    own = calls.RawProgram.from_int_ptr(handle.int_ptr)
    program = _programs[own.int_ptr] = Program(own, text, just_built=just_built)
    _kept.add(program)
    if len(_kept) >= _sweep_at:
        sweep()
    return program


def sweep() -> None:
    """Let go of the programs that only we hold."""
    global _sweep_at
    for program in list(_kept):
        for function in list(program.functions.values()):
            function.launcher = None  # its kernel holds the program too
        if program.handle.get_info(cl.program_info.REFERENCE_COUNT) <= 1:
            _kept.discard(program)
    _sweep_at = 2 * len(_kept) + 16


def program_of(kernel: cl.Kernel) -> Program:
    handle = calls.raw_program(kernel.program)
    return _programs.get(handle.int_ptr) or register(handle, _source_of(kernel, handle), just_built=False)


def _source_of(kernel: cl.Kernel, handle: Any) -> str | bytes | None:
    """For a program built before we listened. After a hit in pyopencl's cache only the kernel knows."""
    if source := calls.kernel_source(kernel):
        return source
    with contextlib.suppress(cl.Error, UnicodeDecodeError):
        return handle.get_info(cl.program_info.SOURCE)
    return None
