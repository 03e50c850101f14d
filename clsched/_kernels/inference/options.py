"""Build options, sorted by what they mean to the analysis."""

from __future__ import annotations

import re
import shlex

import attrs

from clsched._kernels.inference.report import CannotTell

_STANDARD = re.compile(r"-cl-std=(CL[123]\.[012])", re.IGNORECASE)
_NO_EFFECT = re.compile(r"-[wgsv]|-W[\w=-]+")
_MAY_DEFINE_MACROS = re.compile(r"-cl-(?!std|ext)[\w=.+-]+|-O\w?|-f(no-)?bin-\w+")
_REWRITTEN = {"-fdenormal-fp-math=positive-zero": "-cl-denorms-are-zero"}  # as PoCL reports them
_CHANGE_TYPES = ("-cl-single-precision-constant",)


@attrs.define
class Options:
    macros: list[str] = attrs.Factory(list)  # -DNAME=VALUE and -UNAME, in order
    include_dirs: list[str] = attrs.Factory(list)
    for_device: list[str] = attrs.Factory(list)  # these may change what the device predefines
    standard: str | None = None

    @property
    def for_clang(self) -> list[str]:
        return [option for option in self.for_device if option in _CHANGE_TYPES]

    @property
    def macro_names(self) -> set[str]:
        return set(map(_macro_name, self.macros))

    def defines(self, name: str, value: str) -> bool:
        """Whether the last word on this macro gives it this value."""
        last = [option for option in self.macros if _macro_name(option) == name][-1:]
        return last == [f"-D{name}={value}"] or (value == "1" and last == [f"-D{name}"])

    def directives(self) -> str:
        """The -D and -U options, as lines of source."""
        lines = []
        for option in self.macros:
            name, equals, value = option[2:].partition("=")
            lines.append(f"#undef {name}\n" if option[1] == "U" else f"#define {name} {value if equals else 1}\n")
        return "".join(lines)


def _macro_name(option: str) -> str:
    return re.split(r"[=(]", option[2:])[0]


def as_given(reported: str) -> str:
    """Options that a driver has reported, in the words in which it takes them."""
    return " ".join(_REWRITTEN.get(word, word) for word in reported.split(" "))


def parse_options(text: str) -> Options:
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape, lexer.quotes = True, "", "", '"'
    try:
        words = iter([_REWRITTEN.get(word, word) for word in lexer])
    except ValueError as error:
        raise CannotTell(f"the build options cannot be split: {error}") from error
    options = Options()
    for word in words:
        if word in ("-D", "-U", "-I"):
            word += next(words, "")
        if re.search(r"\s-[A-Za-z]|[\r\n]|^-D.*\\$", word):
            raise CannotTell(f"drivers differ on where the build option {word} ends")
        if word.startswith(("-D", "-U")):
            options.macros.append(word)
        elif word.startswith("-I"):
            options.include_dirs.append(word[2:])
        elif standard := _STANDARD.fullmatch(word):
            version = standard[1].upper()
            version = version if version < "CL2" else f"{version[:3]}.0"  # libclang knows no later minor version
            if options.standard not in (None, version):
                raise CannotTell("the build options name two standards")
            options.standard = version
            options.for_device.append(word)
        elif _MAY_DEFINE_MACROS.fullmatch(word):
            options.for_device.append(word)
        elif not _NO_EFFECT.fullmatch(word):
            raise CannotTell(f"the build option {word} is not understood")
    return options
