"""What is known of one kernel function: its arguments, and how each is used."""

from __future__ import annotations

import contextlib
import itertools
import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import pyopencl as cl

from clsched._core.access import Access
from clsched._driver import calls
from clsched._errors import BadType, BadValue, Error, warn
from clsched._kernels.array_views import ArrayViews
from clsched._kernels.inference.report import Argument, KernelReport
from clsched._kernels.widening.subject import Subject

if TYPE_CHECKING:
    from clsched._kernels.programs import Program

log = logging.getLogger("clsched")

_serials = itertools.count(1 << 32, 1 << 32)  # apart in the high bits, where no size or count disturbs a digest


class Function:
    """One kernel function of one program. It does not refer to its Program, so that the two form no cycle."""

    def __init__(self, program: Program, kernel: cl.Kernel) -> None:
        self._program_handle = program.handle
        self._template = _blank_copy(kernel) if program.handle is None else None
        self.can_be_copied = program.handle is not None or self._template is not None
        self.serial = next(_serials)
        self.launcher: Any = None  # the engine's digest of all this, with a kernel of its own; dropped at will
        self.mergers: dict[tuple[cl.Device, bool], Any] = {}  # the engine's, with the widened kernels
        self.name: str = kernel.function_name
        self.declared: dict[int, Access] = {}
        self.views: ArrayViews | None = None  # if it is one of pyopencl.array's own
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
        self.memory = [index for index, argument in enumerate(self.arguments) if argument.is_memory]
        required: Any = cl.kernel_work_group_info.COMPILE_WORK_GROUP_SIZE
        sizes = [kernel.get_work_group_info(required, device) for device in program.devices]
        self.has_required_group = not sizes or any(map(any, sizes))
        context = None if program.handle is None else program.handle.get_info(cl.program_info.CONTEXT)
        self.subject = Subject(
            self.name, len(self.arguments), context, program.handle, program.origin.recipe, report,
            None if self.failure else found,
        )  # fmt: skip

    def new_kernel(self) -> cl.Kernel:
        if self._program_handle is not None:
            return calls.new_kernel(self._program_handle, self.name)
        if self._template is None:
            raise Error(f"kernel {self.name} cannot be copied: keep its Program, or build it after making the queue")
        return calls.clone_kernel(self._template)

    def access(self, index: int) -> Access:
        return self.declared.get(index) or self.arguments[index].access or Access.READ_WRITE

    def _warn_once(self, index: int, message: str) -> None:
        if index not in self._warned:
            self._warned.add(index)
            warn(f"kernel {self.name}, {self.labels[index]}: {message}")

    def warn_of_write(self, index: int, is_read_only: bool) -> None:
        what = "its buffer is READ_ONLY" if is_read_only else "it is const"
        self._warn_once(index, f"{what}, but it is ordered as a write: {self.arguments[index].evidence}")

    def check_claim(self, index: int, access: Access) -> None:
        argument = self.arguments[index]
        if access is Access.READ and argument.is_always_written:
            raise BadValue(
                f"kernel {self.name}, {self.labels[index]}: it cannot be claimed as read, since the kernel always "
                f"writes it ({argument.evidence}). Claim write or read_write, or leave the claim out."
            )
        if access is Access.READ and argument.access not in (Access.READ, None):
            self._warn_once(index, f"claimed as read, but the source says: {argument.evidence}. The claim is obeyed.")

    def declare(self, accesses: Mapping[str | int, Access | str]) -> None:
        if not isinstance(accesses, Mapping):
            raise BadType(f'declare takes a mapping such as {{"src": "read"}}, not {type(accesses).__name__}')
        declared = {self._find(argument): _as_access(access) for argument, access in accesses.items()}
        for index, access in declared.items():
            self.check_claim(index, access)
        self.declared |= declared
        self.launcher = None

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


def _blank_copy(kernel: cl.Kernel) -> cl.Kernel | None:
    """A kernel to copy when its program is gone. It must name no buffer, since that may go too."""
    try:
        copy = calls.clone_kernel and calls.clone_kernel(kernel)
    except cl.Error:  # before OpenCL 2.1
        return None
    for index in range(kernel.num_args if copy else 0):
        with contextlib.suppress(cl.Error):  # it is no buffer
            calls.set_arg_null(copy, index)
    return copy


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
    if qualifier in (image.READ_ONLY, image.WRITE_ONLY):
        access = Access.READ if qualifier == image.READ_ONLY else Access.WRITE
        return Argument(str(name), True, access, f"a {access.value}_only image")
    return Argument(str(name), address in (space.GLOBAL, space.CONSTANT) or qualifier == image.READ_WRITE)
