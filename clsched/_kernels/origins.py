"""What may be said of a program, by where it came from.

The analysis reads headers from disk, so its answer counts only if those are the files that the driver read.
"""

from __future__ import annotations

import functools
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs
import pyopencl as cl

from clsched._driver import binary_cache, calls, devices
from clsched._driver.macros import DeviceCompiler
from clsched._kernels.inference.analyse import analyse
from clsched._kernels.inference.options import as_given, parse_options
from clsched._kernels.inference.report import CannotTell, Header, ProgramReport
from clsched._kernels.inference.source import Source, gather
from clsched._kernels.widening.subject import Recipe

if TYPE_CHECKING:
    from clsched._kernels.programs import Program

_NO_SOURCE = "its source is not available (it came from a binary, SPIR-V or link)"
_TOO_EARLY = "; make the clsched queue before building the program"

_now = logging.makeLogRecord({})
_BEFORE_ANY_BUILD = _now.created - _now.relativeCreated / 1000  # pyopencl cannot load before `logging` has


@attrs.frozen
class Build:
    """A build that we watched."""

    options: str
    started: float
    cache_hits: Sequence[dict[str, str]] = ()


class Origin:
    """A program of which nothing is known."""

    needs_headers_now = False
    recipe: Recipe | None = None

    def __init__(self, why: str = _NO_SOURCE) -> None:
        self._why = why

    def examine(self) -> ProgramReport:
        return ProgramReport.unread(self._why)


GONE = Origin(f"the driver no longer shows its program, which was dropped{_TOO_EARLY}")


class FromBinary(Origin):
    """Only for binaries that exist already: PoCL would compile every kernel to answer."""

    def __init__(self, handle: Any, built_for: Sequence[cl.Device]) -> None:
        super().__init__()
        self._handle, self._devices = handle, built_for

    def examine(self) -> ProgramReport:
        if not all(map(devices.has_known_binaries, self._devices)):
            return super().examine()
        code = self._handle.get_info(cl.program_info.BINARIES)
        prints = any(re.search(rb"printf(?!_buffer)", part) for part in code)  # PoCL names its buffer in every binary
        return ProgramReport(failure=self._why, beyond="may call printf" if prints else None)


class FromParts(Origin):
    """A linked program, whose kernels may do whatever any of its parts may."""

    def __init__(self, parts: Sequence[Program]) -> None:
        super().__init__()
        self._parts = parts

    def examine(self) -> ProgramReport:
        found = (part.report.beyond for part in self._parts)
        return ProgramReport(failure=self._why, beyond=next(filter(None, found), None))


class FromSource(Origin):
    """`build` is None if it was built before we listened."""

    def __init__(self, handle: Any, built_for: Sequence[cl.Device], text: str | bytes, build: Build | None) -> None:
        self._handle, self._devices, self._build = handle, built_for, build
        self._compiler = DeviceCompiler(handle.get_info(cl.program_info.CONTEXT), built_for)
        reported = {handle.get_build_info(device, cl.program_build_info.OPTIONS) for device in built_for}
        if len(reported) > 1:
            raise CannotTell("it was built with other options for each device")
        self._options = build.options if build else min(reported)
        self._source = self._gather(text, min(reported))
        self.recipe = Recipe(self._source, self._options if build else as_given(self._options), self._compiler)
        self.needs_headers_now = build is not None and self._source.may_include

    def _gather(self, text: str | bytes, reported: str) -> Source:
        """With the options that the driver really read."""
        if variable := self._compiler.doubtful_variable:
            raise CannotTell(f"{variable} is set, or was, and may have added build options")
        added = self._compiler.added_options
        if self._build is None:
            is_hidden = self._may_be_cached and any(map(binary_cache.may_hide_options, self._devices))
            if is_hidden or not reported.rstrip().endswith(added.strip()):
                raise CannotTell(f"the environment may have added build options{_TOO_EARLY}")
            return gather(text, reported)
        options, given, extra = f"{self._options} {added}", parse_options(self._options), parse_options(added)
        is_reported = all(map(devices.reports_added_options, self._devices)) and not self._build.cache_hits
        is_confirmed = _for_the_preprocessor(reported) == _for_the_preprocessor(options) if is_reported else not added
        if not is_confirmed or extra.include_dirs or extra.macro_names & given.macro_names:
            raise CannotTell("the build options in the environment may or may not have had their way")
        return gather(text, options)

    def examine(self) -> ProgramReport:
        report = analyse(self._source, self._compiler)
        try:
            doubt = self._doubt(report.headers)
        except (FileNotFoundError, NotADirectoryError, PermissionError) as error:
            doubt = f"a header is being changed: {error}"
        return ProgramReport.unread(doubt) if doubt else report

    def _doubt(self, headers: Sequence[Header]) -> str | None:
        """Why these may not be the files that the driver read."""
        if self._build is not None:
            return next(filter(None, (_doubt_of_seen(header, self._build) for header in headers)), None)
        changed = next(filter(self._may_have_changed, headers), None)
        if changed is None or self._builds_the_same():
            return None
        return f"{changed.path} may have changed since the program was built{_TOO_EARLY}"

    def _may_have_changed(self, header: Header) -> bool:
        """For a build at an unknown time, in an unknown working directory."""
        absolute = [folder for folder in self._source.options.include_dirs if os.path.isabs(folder)]
        path = Path(header.path)
        if path.is_relative_to(self._source.directory) and not any(map(path.is_relative_to, absolute)):
            return header.is_read
        if header.is_read and not calls.is_pyopencls_header(header.path) and self._may_be_cached:
            return True
        return _has_changed(path, _BEFORE_ANY_BUILD)

    @functools.cached_property
    def _may_be_cached(self) -> bool:
        """Whether it may be a binary from pyopencl's cache, and so of any age."""
        is_known = all(map(devices.has_known_binaries, self._devices))
        return not is_known or not self._handle.get_info(cl.program_info.SOURCE)

    def _builds_the_same(self) -> bool:
        """Binaries show it, but asking for them has every kernel compiled, so there must be no other."""
        if self._handle.get_info(cl.program_info.NUM_KERNELS) > 1:
            return False
        again = calls.new_program(self._handle.get_info(cl.program_info.CONTEXT), self._source.text)
        calls.build(again, os.fsencode(self._options), self._devices)
        return again.get_info(cl.program_info.BINARIES) == self._handle.get_info(cl.program_info.BINARIES)


def _for_the_preprocessor(options: str) -> list[tuple[str, str]]:
    """Enough of each -D, -U and -I to compare what a driver reports with what it was given."""
    return re.findall(r'(?<!\S)(-[DUI])\s*"?([\w/.]*)', options)


def _doubt_of_seen(header: Header, build: Build) -> str | None:
    if not header.is_read:
        return None
    if _last_change(Path(header.path)) > build.started:
        return f"{header.path} changed while the program was built"
    if not all(binary_cache.was_built_with(hit, header.path) for hit in build.cache_hits):
        return f"pyopencl's cached binary may be of another {header.path}; PYOPENCL_NO_CACHE=1 avoids that"
    return None


def _last_change(path: Path) -> float:
    """A program can set the time of modification back, but not `st_ctime`. On Windows that is the file's creation."""
    status = path.stat()
    return max(status.st_ctime, status.st_mtime) if os.name == "nt" else status.st_ctime


def _has_changed(path: Path, since: float) -> bool:
    """Whether a path may have led to other bytes."""
    there = next(part for part in (path, *path.parents) if part.exists())  # a missing file may have been removed
    if _last_change(there) > since:
        return True
    for part in (there, *there.parents):
        status = part.lstat()
        if part.is_symlink():
            if status.st_ctime > since or _has_changed(part.parent / part.readlink() / there.relative_to(part), since):
                return True
        elif part != part.parent and min(status.st_ctime, part.parent.stat().st_ctime) > since:  # as if moved there
            return True
    return False
