"""What is known of each built program and its kernel functions, whichever Kernel object names them."""

from __future__ import annotations

import contextlib
import functools
import logging
import os
import re
import time
import weakref
from collections.abc import Mapping
from typing import Any

import pyopencl as cl

from clsched._core.access import Access
from clsched._driver import calls
from clsched._driver.macros import DeviceCompiler
from clsched._errors import BadType, BadValue, warn
from clsched._inference.report import Argument, CannotTell, KernelReport, ProgramReport
from clsched._inference.source import MAIN, Source, gather

log = logging.getLogger("clsched")

_IMPORTED_AT = time.time()


class Program:
    """Holds its cl_program, so that the handle cannot come to mean another."""

    def __init__(self, handle: Any, text: str | bytes | None, *, just_built: bool) -> None:
        self.handle = handle
        self.functions: dict[str, Function] = {}
        self._devices = [device for device in handle.get_info(cl.program_info.DEVICES) if self._is_built(device)]
        self._compiler = DeviceCompiler(handle.get_info(cl.program_info.CONTEXT), self._devices)
        self._source: Source | str = "its source is not available (it came from a binary, SPIR-V or link)"
        options = {self._build_info(device, "OPTIONS") for device in self._devices}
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

    def _build_info(self, device: cl.Device, name: str) -> Any:
        return self.handle.get_build_info(device, getattr(cl.program_build_info, name))

    def _builds_the_same(self, text: str | bytes, options: str) -> bool:
        """For a build that we did not see, from headers that are newer than we are."""
        again = calls.RawProgram(self.handle.get_info(cl.program_info.CONTEXT), text)
        try:
            calls.build(again, options.encode(), self._devices)
            return again.get_info(cl.program_info.BINARIES) == self.handle.get_info(cl.program_info.BINARIES)
        except cl.Error:
            return False

    def _is_built(self, device: cl.Device) -> bool:
        return self._build_info(device, "STATUS") == 0

    @functools.cached_property
    def report(self) -> ProgramReport:
        from clsched._inference.analyse import analyse

        if isinstance(self._source, str):
            return ProgramReport(failure=self._source)
        return analyse(self._source, self._compiler)

    @functools.cached_property
    def hidden_state(self) -> str | None:
        """For kernels that the analysis did not follow: what else shows that they reach past their arguments."""
        if self.report.beyond:
            return self.report.beyond
        for device in self._devices:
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


class Function:
    """One kernel function of one program."""

    def __init__(self, program: Program, kernel: cl.Kernel) -> None:
        self.program = program
        self.name: str = kernel.function_name
        self.declared: dict[int, Access] = {}
        self._warned: set[int] = set()

        report, found = program.report, program.report.kernels.get(self.name)
        self.failure = report.failure
        if found is None or len(found.arguments) != kernel.num_args:
            self.failure = self.failure or "the source does not show this kernel as the driver does"
            found = KernelReport(tuple(_ask_driver(kernel, index) for index in range(kernel.num_args)))
        self.arguments = found.arguments
        self.labels = [f"argument {i} ({a.name})" if a.name else f"argument {i}" for i, a in enumerate(self.arguments)]
        self.beyond = found.beyond or (program.hidden_state if self.failure else None)
        if self.failure:
            log.info("kernel %s: cannot tell which arguments are written: %s", self.name, self.failure)
        if self.beyond:
            log.info("kernel %s is a fence: it %s", self.name, self.beyond)
        self._index()

    def _index(self) -> None:
        """`reads` and `writes` are all that a launch needs, while `is_plain` holds and its buffers are plain."""
        self.memory = [index for index, argument in enumerate(self.arguments) if argument.is_memory]
        self.reads = [index for index in self.memory if self.access(index) is Access.READ]
        self.writes = [index for index in self.memory if index not in self.reads]
        self.is_plain = not (self.failure or self.beyond or any(a.casts_away_const for a in self.arguments))

    def access(self, index: int) -> Access:
        return self.declared.get(index) or self.arguments[index].access or Access.READ_WRITE

    def warn_once(self, index: int, message: str) -> None:
        if index not in self._warned:
            self._warned.add(index)
            warn(f"kernel {self.name}, {self.labels[index]}: {message}")

    def check_claim(self, index: int, access: Access) -> None:
        argument = self.arguments[index]
        if access is Access.READ and argument.access not in (Access.READ, None):
            self.warn_once(index, f"claimed as read, but the source says: {argument.evidence}. The claim is obeyed.")

    def declare(self, accesses: Mapping[str | int, Access | str]) -> None:
        if not isinstance(accesses, Mapping):
            raise BadType(f'declare takes a mapping such as {{"src": "read"}}, not {type(accesses).__name__}')
        declared = {self._find(argument): _as_access(access) for argument, access in accesses.items()}
        for index, access in declared.items():
            self.check_claim(index, access)
        self.declared = self.declared | declared  # a profile may hold the old one
        self._index()

    def _find(self, argument: Any) -> int:
        names = [known.name for known in self.arguments]
        if isinstance(argument, str) and argument and argument in names:
            index = names.index(argument)
        elif not isinstance(argument, (str, bool)) and argument in range(len(names)):
            index = int(argument)
        else:
            have = ", ".join(names) if all(names) else f"0 to {len(names) - 1}; their names are not known"
            raise BadValue(f"kernel {self.name} has no argument {argument!r}; its arguments are {have or 'none'}")
        if not self.arguments[index].is_memory:
            raise BadValue(f"kernel {self.name}: {self.labels[index]} is not global memory or an image")
        return index


def _as_access(access: Any) -> Access:
    try:
        return Access(access)
    except ValueError:
        raise BadValue(f'an access is "read", "write" or "read_write", not {access!r}') from None


def _ask_driver(kernel: cl.Kernel, index: int) -> Argument:
    """Drivers answer only for some builds. Without an answer, any argument may be memory."""
    info, space, image = cl.kernel_arg_info, cl.kernel_arg_address_qualifier, cl.kernel_arg_access_qualifier
    try:
        name, address, qualifier = (
            kernel.get_arg_info(index, what) for what in (info.NAME, info.ADDRESS_QUALIFIER, info.ACCESS_QUALIFIER)
        )
    except cl.Error:
        return Argument("", True)
    if address == space.CONSTANT:
        return Argument(str(name), True, Access.READ, "in constant memory")
    if qualifier in (image.READ_ONLY, image.WRITE_ONLY):
        access = Access.READ if qualifier == image.READ_ONLY else Access.WRITE
        return Argument(str(name), True, access, f"a {access.value}_only image")
    return Argument(str(name), address == space.GLOBAL or qualifier == image.READ_WRITE)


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
    global _sweep_at
    for program in list(_kept):
        if program.handle.get_info(cl.program_info.REFERENCE_COUNT) <= 1:
            _kept.discard(program)
    _sweep_at = 2 * len(_kept) + 16


def function_of(kernel: cl.Kernel) -> Function:
    if not isinstance(kernel, cl.Kernel):
        raise BadType(f"expected a pyopencl.Kernel, not {type(kernel).__name__}")
    wrapper: Any = kernel.program
    handle = wrapper._get_prg()
    program = _programs.get(handle.int_ptr) or register(handle, _source_of(kernel, handle), just_built=False)
    name = kernel.function_name
    function = program.functions.get(name) or program.functions.setdefault(name, Function(program, kernel))
    vars(kernel)["_clsched_function"] = function
    return function


def _source_of(kernel: cl.Kernel, handle: Any) -> str | bytes | None:
    """For a program built before we listened. After a hit in pyopencl's cache only the kernel knows."""
    with contextlib.suppress(TypeError):  # how pyopencl says that there is none
        return calls.kernel_source.__get__(kernel)
    with contextlib.suppress(cl.Error, UnicodeDecodeError):
        return handle.get_info(cl.program_info.SOURCE)
    return None
