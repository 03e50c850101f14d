"""The text of `clsched access`: what each kernel reads and writes, and what keeps it from merging."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyopencl as cl

from clsched._cli.common import best_device
from clsched._engine.launch import function_of
from clsched._errors import Error, user_line
from clsched._intercept import builds
from clsched._intercept.patching import patch
from clsched._intercept.queue import install, switch
from clsched._kernels import programs
from clsched._kernels.function import Function
from clsched._kernels.widening import ways
from clsched._kernels.widening.layout import CannotMerge


class Builds:
    """Notes the kernels that a program builds. They are described at its end, so that its declarations show."""

    def __init__(self) -> None:
        self._built: list[tuple[str, Function, cl.Device]] = []
        install()
        builds.on_build.append(self._note)

    def _note(self, raw: Any) -> None:
        with contextlib.suppress(cl.Error):  # it is only compiled, or a library
            for kernel in raw.all_kernels():
                self._built.append((user_line(), function_of(kernel), programs.program_of(kernel).devices[0]))

    def descriptions(self) -> list[str]:
        found = (_describe(function, device, f", built at {line}") for line, function, device in self._built)
        return list(dict.fromkeys(found))


def of_source(path: Path, source: str, flags: list[str]) -> list[str]:
    device = best_device()
    patch()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            program = cl.Program(cl.Context([device]), source).build(flags)
    except cl.Error as error:
        raise Error(f"{path} does not compile:\n{error}") from error
    return [_describe(function_of(kernel), device) for kernel in program.all_kernels()]


def _describe(function: Function, device: cl.Device, origin: str = "") -> str:
    lines = [f"kernel {function.name}{origin}"]
    width = max((len(function.arguments[index].name) for index in function.memory), default=0)
    for index in function.memory:
        argument = function.arguments[index]
        evidence = argument.evidence or "cannot tell"
        evidence = f"declared; the source says: {evidence}" if index in function.declared else evidence
        evidence += ", through a cast that drops const" if argument.casts_away_const else ""
        lines.append(f"  {index:>2} {argument.name:<{width}}  {function.access(index).value:<10}  {evidence}")
    if function.failure:
        lines.append(f"  not analysed: {function.failure}")
    if function.beyond:
        lines.append(f"  a fence: it {function.beyond}")
    else:
        lines += _limits_to_merging(function, device)
    return "\n".join(lines)


def _limits_to_merging(function: Function, device: cl.Device) -> Iterator[str]:
    try:
        held_equal = ways.widener(function.subject, device, bool(switch("merge", None))).held_equal
    except CannotMerge as reason:
        yield f"  cannot merge: {reason}"
        return
    if held_equal:
        names = ", ".join(function.arguments[index].name for index in held_equal)
        yield f"  merges only with launches that have the same {names}, or it could round differently"
    if function.subject.sees_groups:
        yield "  merges only if it is given a group size, as it may be able to tell which the driver chose"
