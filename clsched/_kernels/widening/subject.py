"""What widening needs to know of a kernel."""

from __future__ import annotations

import os
import re
from typing import Any

import attrs
import pyopencl as cl

from clsched._driver.macros import DeviceCompiler
from clsched._kernels.inference import headers
from clsched._kernels.inference.report import KernelReport, ProgramReport
from clsched._kernels.inference.source import Source
from clsched._kernels.widening.layout import CannotMerge

# Atomics count, since the order in which work-items reach one may show. So does whatever is a compiler's own.
_SHOWS_GROUPS = re.compile(
    r"get_(local|group|num|enqueued|max_sub)_\w+|\w*(barrier|fence|work_group|sub_group)\w*|(atom|wait_group|__)\w+"
)
_SHOWS_SIZE = re.compile(r"get_(global_size|num_groups|global_linear_id)|__\w+")


@attrs.frozen
class Recipe:
    """How a program was built from source."""

    source: Source
    options: str
    compiler: DeviceCompiler


@attrs.frozen(eq=False)
class Subject:
    name: str
    arguments: int
    context: cl.Context | None  # None, like `handle`, if the driver no longer shows the program
    handle: Any
    recipe: Recipe | None
    program: ProgramReport
    kernel: KernelReport | None  # None if its body was not followed
    is_ours: bool = False  # it only moves bytes, which any driver does alike

    @property
    def sees_groups(self) -> bool:
        """Whether the group size could change its result."""
        return self.kernel is None or self.kernel.has_groups or any(map(_SHOWS_GROUPS.fullmatch, self.kernel.calls))

    @property
    def sees_size(self) -> bool:
        """Whether it could tell that its launch is larger than it asked for."""
        return self.kernel is None or any(map(_SHOWS_SIZE.fullmatch, self.kernel.calls))

    def check_unchanged(self) -> None:
        """Its source must mean what it did when it was built."""
        assert self.recipe is not None
        if not headers.are_unchanged(self.program.headers):
            raise CannotMerge("a header has changed since it was built")
        if self.program.headers and os.getcwd() != self.recipe.source.directory:
            raise CannotMerge("it includes headers, and the working directory has changed since it was built")
        if self.recipe.compiler.has_other_options():
            raise CannotMerge("the build options in the environment have changed since it was built")
