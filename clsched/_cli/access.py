"""`clsched access`: what each kernel of a file or a program reads and writes, and what keeps it from merging."""

from __future__ import annotations

import argparse
import codecs
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from clsched._cli import pocl
from clsched._cli.launcher import command_line, launch
from clsched._cli.unscheduled import NO_SIGN, Witness
from clsched._errors import Error

if TYPE_CHECKING:
    from clsched._cli.listing import Builds

_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


def main(options: argparse.Namespace) -> int:
    return _of_program(options) if "program" in options else _of_file(options)


def _of_program(options: argparse.Namespace) -> int:
    words = command_line(options)
    pocl.use_driver(fetch=False)
    witness = Witness()

    def begin() -> Builds:
        from clsched._cli.listing import Builds

        return Builds()

    def report(_: int, builds: Builds | None) -> None:
        found = builds.descriptions() if builds else []
        for description in found:
            print(f"\n{description}")
        sys.stdout.flush()
        if not found:
            print(f"clsched access: the program built no kernels. {witness.causes() or NO_SIGN}", file=sys.stderr)

    return launch(words, begin, report)


def _of_file(options: argparse.Namespace) -> int:
    from clsched._cli.listing import of_source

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
    print("\n\n".join(of_source(options.source, source, flags)) or f"{options.source} has no kernels")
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
