"""Build options, sorted by what they mean to the analysis."""

from __future__ import annotations

import re
import shlex

import attrs

from clsched._kernels.inference.report import CannotTell

_STANDARD = re.compile(r"-cl-std=(CL[123]\.[012])", re.IGNORECASE)
_NO_EFFECT = re.compile(r"-[wgsv]|-W[\w=-]+")
_MAY_DEFINE_MACROS = re.compile(r"-cl-(?!std|ext)[\w=.+-]+|-O\w?|-f(no-)?bin-\w+")


@attrs.define
class Options:
    macros: list[str] = attrs.Factory(list)  # -DNAME=VALUE and -UNAME, in order
    include_dirs: list[str] = attrs.Factory(list)
    for_device: list[str] = attrs.Factory(list)  # these may change what the device predefines
    standard: str | None = None

    @property
    def defines(self) -> list[str]:
        """The -D options as the text after `#define`."""
        return [option[2:].replace("=", " ", 1) for option in self.macros if option.startswith("-D")]


def parse_options(text: str) -> Options:
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape, lexer.quotes = True, "", "", '"'
    try:
        words = iter(list(lexer))
    except ValueError as error:
        raise CannotTell(f"the build options cannot be split: {error}") from error
    options = Options()
    for word in words:
        if word in ("-D", "-U", "-I"):
            word += next(words, "")
        if word.startswith(("-D", "-U")):
            options.macros.append(word)
        elif word.startswith("-I"):
            options.include_dirs.append(word[2:])
        elif standard := _STANDARD.fullmatch(word):
            options.standard = standard[1].upper()
            options.for_device.append(word)
        elif _MAY_DEFINE_MACROS.fullmatch(word):
            options.for_device.append(word)
        elif not _NO_EFFECT.fullmatch(word):
            raise CannotTell(f"the build option {word} is not understood")
    return options
