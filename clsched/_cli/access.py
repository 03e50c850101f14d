"""`clsched access`: what each kernel of a file or a program reads and writes, and what keeps it from merging."""

from __future__ import annotations

import argparse
import codecs
import contextlib
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyopencl as cl

import clsched
from clsched._cli import pocl
from clsched._cli.common import best_device
from clsched._cli.launcher import command_line, launch
from clsched._cli.unscheduled import NO_SIGN, Witness
from clsched._engine.launch import function_of
from clsched._errors import Error, user_line
from clsched._intercept import builds
from clsched._intercept.patching import patch
from clsched._kernels import programs
from clsched._kernels.function import Function
from clsched._kernels.widening import ways
from clsched._kernels.widening.layout import CannotMerge

_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


def main(options: argparse.Namespace) -> int:
    return _of_program(options) if "program" in options else _of_file(options)


def _of_program(options: argparse.Namespace) -> int:
    """Run it. The kernels are described at its end, so that its declarations show."""
    words = command_line(options)
    pocl.use_driver(fetch=False)
    clsched.install()
    witness = Witness()
    built: list[tuple[str, Function, cl.Device]] = []

    def note(raw: Any) -> None:
        with contextlib.suppress(cl.Error):  # it is only compiled, or a library
            for kernel in raw.all_kernels():
                built.append((user_line(), function_of(kernel), programs.program_of(kernel).devices[0]))

    def report(_: int) -> None:
        found = dict.fromkeys(_describe(function, device, f", built at {line}") for line, function, device in built)
        for description in found:
            print(f"\n{description}")
        sys.stdout.flush()
        if not found:
            print(f"clsched access: the program built no kernels. {witness.causes() or NO_SIGN}", file=sys.stderr)

    builds.on_build.append(note)
    return launch(words, report)


def _of_file(options: argparse.Namespace) -> int:
    source = _read(options.source)
    for folder in options.includes:
        if not Path(folder).is_dir():
            raise Error(f"-I {folder}: no such folder")
    flags = [f"-D{_quoted(define)}" for define in options.defines]
    for folder in (options.source.parent, *options.includes):
        flags += ["-I", _quoted(str(Path(folder).absolute()))]
    if options.standard:
        flags.append(f"-cl-std={options.standard}")

    pocl.use_driver(fetch=False)
    device = best_device()
    patch()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            program = cl.Program(cl.Context([device]), source).build(flags)
    except cl.Error as error:
        raise Error(f"{options.source} does not compile:\n{error}") from error
    functions = [function_of(kernel) for kernel in program.all_kernels()]
    print("\n\n".join(_describe(function, device) for function in functions) or f"{options.source} has no kernels")
    return 0


def _quoted(word: str) -> str:
    return f'"{word}"' if " " in word else word


def _read(path: Path) -> str:
    try:
        content = path.read_bytes()
        encoding = next((name for mark, name in _MARKS if content.startswith(mark)), None)
        text = content.decode(encoding) if encoding else None
    except (OSError, UnicodeDecodeError) as error:
        raise Error(f"cannot read {path}: {getattr(error, 'strerror', error)}") from error
    if text is None:
        text = content.decode("utf-8-sig", "replace")  # in any 8-bit encoding, only comments are not ASCII
    if "\0" in text:
        raise Error(f"{path} holds NUL bytes: it is not text, or is UTF-16 without a byte order mark")
    return text or "\n"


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
        held_equal = ways.widener(function.subject, device).held_equal
    except CannotMerge as reason:
        yield f"  cannot merge: {reason}"
        return
    if held_equal:
        names = ", ".join(function.arguments[index].name for index in held_equal)
        yield f"  merges only with launches that have the same {names}, or it could round differently"
    if function.subject.sees_groups:
        yield "  merges only if it is given a group size, as it may be able to tell which the driver chose"
