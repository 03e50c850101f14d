"""Gives the report on a program: from the cache, or else from a process that parses it.

clang recurses once for each level of an expression, and a macro can make any number of those. Where that overflows its
stack, it must take no more than that process with it.
"""

from __future__ import annotations

import atexit
import contextlib
import importlib.metadata
import os
import pickle
import subprocess
from typing import Any

from clsched import _child
from clsched._errors import Error, warn
from clsched._files import cache_dir
from clsched._kernels.inference import cache, headers, parser_process
from clsched._kernels.inference.report import CannotTell, ProgramReport
from clsched._kernels.inference.source import Compiler, Source

_idle: dict[int, _Parser] = {}  # by our process id, so that a forked child starts its own


def analyse(source: Source, compiler: Compiler) -> ProgramReport:
    """Any fault of ours means that we cannot tell. What a signal's handler raises is the program's, and passes."""
    try:
        key = cache.key(source.text, source.options, source.may_include and source.directory, compiler.identity)
        if (cached := cache.ACCESS.load(key)) is not None:
            report = ProgramReport.from_json(cached)
            if headers.are_unchanged(report.headers):
                return report
        report = _parse(source, compiler)
        cache.ACCESS.store(key, report.to_json())
        return report
    except (CannotTell, Error, OSError, importlib.metadata.PackageNotFoundError) as reason:
        if isinstance(reason, OSError) and reason.errno is None:  # such as a handler's TimeoutError
            raise
        return ProgramReport.unread(str(reason))


def _parse(source: Source, compiler: Compiler) -> ProgramReport:
    """A parser serves one caller at a time. So a second thread, or a signal's handler, gets another."""
    environment = os.environ | {"CLSCHED_CACHE_DIR": str(cache_dir().absolute())}
    job = source, environment, compiler.address_bits, compiler.identity, compiler.extensions
    parser = _idle.pop(os.getpid(), None)
    if parser is None or not parser.send(job):
        parser = _Parser()
        parser.send(job)
    try:
        while isinstance(answer := parser.receive(), tuple):
            parser.send(compiler.print(*answer))
    except BaseException:
        parser.close()
        raise
    if _idle.setdefault(os.getpid(), parser) is not parser:
        parser.close()
    if isinstance(answer, str):
        raise CannotTell(answer)
    return answer


class _Parser:
    """The process that runs `parser_process.py`. It ends when its input does."""

    def __init__(self) -> None:
        if _child.is_possible():
            pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
            self._child = _child.start(parser_process.__name__, stdin=pipe, stdout=pipe, stderr=nowhere)
            assert self._child.stdin and self._child.stdout
            self._input, self._output = self._child.stdin, self._child.stdout
            if any(line.endswith(parser_process.READY) for line in self._output):  # a `sitecustomize` may print first
                if hasattr(os, "fork"):
                    self._child.wait()  # it has left the work to a child of its own
                return
            self.close()
        warn("kernels are not analysed, and so do not overlap: no Python process could be started to parse them")
        raise CannotTell("no Python process could be started to parse it")

    def send(self, message: object) -> bool:
        """False if the process has gone."""
        try:
            self._input.write(pickle.dumps(message))
            self._input.flush()
        except BrokenPipeError:
            self.close()
            return False
        return True

    def receive(self) -> Any:
        try:
            return pickle.load(self._output)
        except (EOFError, ValueError, pickle.UnpicklingError):
            raise CannotTell("clang crashed on it, as it does on a very deep expression") from None

    def close(self) -> None:
        for stream in (self._input, self._output):
            with contextlib.suppress(OSError):
                stream.close()
        self._child.wait()


@atexit.register
def _close_idle() -> None:
    if parser := _idle.pop(os.getpid(), None):
        parser.close()
