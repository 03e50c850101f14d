"""Parses a program as its device would."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Iterator

import attrs

from clsched._kernels.inference import headers, kernels, predefined, prelude
from clsched._kernels.inference.names import Names, is_askable
from clsched._kernels.inference.report import CannotTell, Header, ProgramReport
from clsched._kernels.inference.scan import Scan, scan
from clsched._kernels.inference.source import MAIN, Compiler, Source, check_size
from clsched._kernels.inference.unit import Unit, parse

_FLAGS = (
    "-x cl -cl-no-stdinc -nostdinc -Xclang -fdeclare-opencl-builtins -ferror-limit=0 -fno-spell-checking "
    "-Wno-everything -Werror=implicit-function-declaration -Werror=implicit-int -Werror=int-conversion "
    "-Werror=initializer-overrides -Xclang -disable-pragma-debug-crash"
)


def parse_program(source: Source, compiler: Compiler) -> ProgramReport:
    program = _Program(source, compiler)
    while True:
        program.preprocess()
        report, puzzling = program.follow()
        if puzzling <= program.asked:
            return attrs.evolve(report, headers=program.headers, examined=program.examined, macros=program.macros)
        program.asked |= puzzling  # they may be macros of the device's


class _Program:
    """The device's macros decide which headers are read, and those decide which macros matter."""

    def __init__(self, source: Source, compiler: Compiler) -> None:
        self._source, self._compiler = source, compiler
        self._main, self._defines, self._prelude = (
            os.path.join(source.directory, name) for name in (MAIN, "<options>", "<prelude>")
        )
        self._given = {self._main: source.text, self._defines: os.fsencode(source.options.directives())}
        # Without -cl-std the standard says 1.2, and some drivers take a later version all the same.
        self._standards = [source.options.standard] if source.options.standard else ["CL1.2", "CL3.0"]
        self._scans: dict[bytes, Scan] = {}
        self._directives = "\n"
        self._contents: dict[str, bytes] = {}
        self._effect: str | None = None
        self.asked: set[str] = set()
        self.headers: tuple[Header, ...] = ()
        self.examined: tuple[str, ...] = ()
        self.macros: tuple[str, ...] = ()

    @contextlib.contextmanager
    def _parse(self, standard: str, *, outline: bool = False) -> Iterator[Unit]:
        files = self._given | {self._prelude: (prelude.text() + self._directives + prelude.POSTLUDE).encode("latin-1")}
        arguments = [*_FLAGS.split(), "-target", "spir64" if self._compiler.address_bits == 64 else "spir"]
        arguments += ["-include", self._defines, "-include", self._prelude, *self._source.options.for_clang]
        arguments += [f"-cl-std={standard}", *(f"-I{folder}" for folder in headers.folders(self._source))]
        with parse(self._main, files, arguments, outline=outline) as unit:
            yield unit

    def _scan(self, unit: Unit, path: str, content: bytes) -> Scan:
        if content not in self._scans:
            self._scans[content] = scan(content, *unit.tokens(path, len(content)))
        return self._scans[content]

    def preprocess(self) -> None:
        """Until the device has answered for every name that matters in the files that its answers lead to."""
        options, before = self._source.options, None
        while self._directives != before:
            with self._parse(self._standards[0], outline=True) as unit:
                includes = unit.includes()
                self._contents = {include.path: unit.content(include.path) for include in includes if include.path}
                check_size(len(self._source.text) + sum(map(len, self._contents.values())))
                scans = [self._scan(unit, *file) for file in (self._given | self._contents).items()]
                defined = set(unit.macros())
                names = Names(scans, itertools.chain(defined, predefined.STANDARD, self._compiler.extensions))
            self.asked |= names.tested | names.computed | (names.pasted - prelude.unpasteable())
            answers = predefined.ask(self._compiler, options, self.asked)
            before, self._directives = self._directives, predefined.directives(answers, options, names.macros)
        names.check(answers)
        self.examined = tuple(sorted(name for name in names.tested | names.computed if name.startswith("get_")))
        self.macros = tuple(sorted(defined & names.macros))
        if includes and not self._source.may_include:
            raise CannotTell(f"{includes[0].name} is included in a way that the analysis does not follow")
        self.headers, self._effect = headers.describe(self._source, includes, self._contents), names.unseen_effect()

    def follow(self) -> tuple[ProgramReport, set[str]]:
        """The verdicts, and the names at which clang found errors."""
        failed, puzzling = [], set()
        for standard in self._standards:
            with self._parse(standard) as unit:
                failure = unit.error and f"clang reports {unit.error.replace(self._main + ':', 'line ')}"
                if unit.is_cut_short:
                    raise CannotTell(failure)
                if any(unit.content(path) != content for path, content in self._contents.items()):
                    raise CannotTell("a header is being changed")
                if failure is None:
                    return kernels.follow(unit, self._effect), set()
                failed.append(kernels.signatures(unit, failure, self._effect))
                puzzling |= set(filter(is_askable, unit.words_in_error())) - prelude.unpasteable()
        return next((report for report in failed if report.beyond), failed[0]), puzzling
