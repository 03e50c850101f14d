"""Parses a program as its device would, and caches the answer."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Protocol

from clsched._errors import Error
from clsched._kernels.inference import cache, clang, kernels
from clsched._kernels.inference.prelude import prelude
from clsched._kernels.inference.report import CannotTell, ProgramReport
from clsched._kernels.inference.source import MAIN, Source, conditional_names, mentions_printf

_FLAGS = (
    "-x cl -cl-no-stdinc -nostdinc -Xclang -fdeclare-opencl-builtins -ferror-limit=0 -fno-spell-checking "
    "-Wno-everything -Werror=implicit-function-declaration -Werror=implicit-int -Werror=int-conversion"
)


class Compiler(Protocol):
    """The device's side of the story."""

    address_bits: int
    identity: str

    def macros(self, names: Sequence[str], options: Sequence[str]) -> dict[str, str | None]: ...


def analyse(source: Source, compiler: Compiler) -> ProgramReport:
    has_headers = len(source.files) > 1
    key = cache.key(source.files, source.options, has_headers and source.directory, compiler.identity)
    if (cached := cache.load(key)) is not None:
        return ProgramReport.from_json(cached)
    try:
        report = _parse(source, compiler)
    except (CannotTell, Error) as reason:  # may pass, like a busy device, so it is not cached
        return ProgramReport(failure=str(reason), beyond=_may_print(source))
    if report.failure is None:  # an error may be a missing header, which the key does not cover
        cache.store(key, report.to_json())
    return report


def _may_print(source: Source) -> str | None:
    return "may call printf" if mentions_printf(source) else None


def _parse(source: Source, compiler: Compiler) -> ProgramReport:
    options = source.options
    main, preamble = (os.path.join(source.directory, name) for name in (MAIN, "<prelude>"))
    files = {main if name == MAIN else name: text for name, text in source.files.items()}
    files[preamble] = (prelude() + _device_macros(source, compiler)).encode("latin-1")
    arguments = [*_FLAGS.split(), "-target", "spir64" if compiler.address_bits == 64 else "spir"]
    arguments += ["-include", preamble, *options.macros]
    arguments += [f"-I{folder}" for folder in (*options.include_dirs, source.directory)]

    # Without -cl-std the standard says 1.2, and some drivers take a later version all the same.
    failed = []
    for standard in [options.standard] if options.standard else ["CL1.2", "CL3.0"]:
        with clang.parse(main, files, [*arguments, f"-cl-std={standard}"]) as unit:
            for header in unit.headers:
                if os.path.normpath(header) not in files:
                    raise CannotTell(f"{header} is included in a way that the analysis does not follow")
            if unit.error is None:
                return kernels.follow(unit)
            failure = f"clang reports {unit.error.replace(main + ':', 'line ')}"
            if unit.is_cut_short:
                raise CannotTell(failure)
            failed.append(kernels.signatures(unit, failure, _may_print(source)))
    return next((report for report in failed if report.beyond), failed[0])


def _device_macros(source: Source, compiler: Compiler) -> str:
    """Directives that make the names in conditionals mean to clang what they mean to the device."""
    names = conditional_names(source)
    if not names:
        return ""
    key = cache.key("macros", compiler.identity, source.options.for_device)
    known = cache.load(key) or {}
    if unknown := [name for name in names if name not in known]:
        known |= compiler.macros(unknown, source.options.for_device)
        cache.store(key, known)

    from_options = {re.split(r"[=(]", option[2:])[0] for option in source.options.macros}
    lines = []
    for name in names:
        value = known[name]
        if name in from_options:
            if value is not None:
                raise CannotTell(f"both the build options and the device define {name}")
        elif value is None:
            lines.append(f"#undef {name}")
        elif not value.isidentifier():
            lines.append(f"#undef {name}\n#define {name} {value}")
        else:
            # The device's name for a builtin, or a function-like macro. Either counts as 0 in a conditional.
            lines.append(f"#ifndef {name}\n#define {name} {name}\n#endif")
    return "\n".join(lines) + "\n"
