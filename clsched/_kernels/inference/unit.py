"""One run of clang over a program."""

from __future__ import annotations

import contextlib
import ctypes
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from clsched._kernels.inference import clang
from clsched._kernels.inference.clang import api
from clsched._kernels.inference.report import CannotTell

_OUTLINE = 0x01 | 0x40 | 0x200  # record the preprocessor's work, skip bodies, and go on after a missing header
_ERROR, _FATAL = 3, 4


class Include(NamedTuple):
    name: str  # as the directive has it, once macros are expanded
    within: str
    path: str  # empty if it was not found


class Unit:
    """A parsed program. Its cursors are valid only inside `parse`."""

    def __init__(self, handle: int) -> None:
        self._handle = handle
        self.declarations = clang.children(api.getTranslationUnitCursor(handle))
        diagnostics = (api.getDiagnostic(handle, i) for i in range(api.getNumDiagnostics(handle)))
        self._errors = [found for found in diagnostics if api.getDiagnosticSeverity(found) >= _ERROR]
        self.error = clang.text(api.formatDiagnostic(self._errors[0], 1)) if self._errors else None
        self.is_cut_short = any(api.getDiagnosticSeverity(found) >= _FATAL for found in self._errors)

    def words_in_error(self) -> set[str]:
        return {clang.word_at(self._handle, api.getDiagnosticLocation(found)) for found in self._errors} - {""}

    def includes(self) -> list[Include]:
        """Only an outline has them."""
        return [
            Include(clang.name_of(c), clang.position(c)[0], clang.text(api.getFileName(api.getIncludedFile(c))))
            for c in self.declarations
            if c.kind == clang.INCLUDE and clang.position(c)[0]  # not those of the command line
        ]

    def macros(self) -> Iterator[str]:
        """Every macro that was defined, by clang and the prelude too. Only an outline has them."""
        return (clang.name_of(cursor) for cursor in self.declarations if cursor.kind == clang.MACRO)

    def content(self, path: str) -> bytes:
        """The file as clang read it."""
        size = ctypes.c_size_t()
        start = api.getFileContents(self._handle, self._file(path), ctypes.byref(size))
        if not start:
            raise CannotTell(f"clang could not read {path}")
        return ctypes.string_at(start, size.value)

    def tokens(self, path: str, size: int) -> tuple[ctypes.Array[clang.Token], int]:
        """All of a file's tokens, comments and skipped lines included, and the location of its first byte."""
        start, end = (api.getLocationForOffset(self._handle, self._file(path), offset) for offset in (0, size))
        return clang.tokens(self._handle, start, end), start.offset

    def _file(self, path: str) -> int:
        file = api.getFile(self._handle, os.fsencode(path))
        if not file:
            raise CannotTell(f"clang did not read {path}")
        return file


@contextlib.contextmanager
def parse(main: str, files: dict[str, bytes], arguments: Sequence[str], *, outline: bool = False) -> Iterator[Unit]:
    """`files` stand in for those on disk. An outline shows what the preprocessor did, and has no function bodies."""
    given = (clang.File * len(files))(*(clang.File(os.fsencode(name), text, len(text)) for name, text in files.items()))
    argv = (ctypes.c_char_p * len(arguments))(*map(os.fsencode, arguments))
    flags = _OUTLINE if outline else 0
    handle = api.parseTranslationUnit(api.index, os.fsencode(main), argv, len(argv), given, len(files), flags)
    try:
        if not handle:
            raise CannotTell("clang refused the source or its options")
        yield Unit(handle)
    finally:
        api.disposeTranslationUnit(handle)
