"""A program's text with its headers, and the names that its conditionals depend on.

The scan looks at every directive, taken or not, so it errs towards too many headers and names.
"""

from __future__ import annotations

import codecs
import os
import re
from collections import defaultdict
from collections.abc import Iterator

import attrs

from clsched._kernels.inference.options import Options, parse_options
from clsched._kernels.inference.report import CannotTell

MAX_BYTES = 1 << 20
MAX_OPERATORS = 2000  # in one expression; clang recurses once for each

MAIN = "<source>"

_SPLICE = re.compile(r"\\[ \t\f\v]*\n")
_LITERAL = r""""(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?"""
_COMMENT = re.compile(rf"({_LITERAL})|//[^\n]*|/\*[\s\S]*?(?:\*/|\Z)")
_DIRECTIVE = re.compile(r"^[^\S\n]*(?:#|%:)[^\S\n]*(\w+)(.*)", re.MULTILINE)
_DEFINITION = re.compile(r"\s*([\w$]+)(?:\(([^)]*)\))?(.*)", re.DOTALL)
_TOKEN = re.compile(rf"{_LITERAL}|\.?\d(?:[eEpP][+-]|[\w.])*|([\w$]+|##|%:%:|[^\x00-\x7f]|\\)")
_HEADER_NAME = re.compile(r"""\s*(?:"([^"]+)"|<([^>]+)>)""")
_LONG_EXPRESSION = re.compile(rf"[^;{{}},]{{{MAX_OPERATORS},}}")
_CONDITIONALS = ("if", "ifdef", "ifndef", "elif", "elifdef", "elifndef")
_UNKNOWABLE = re.compile(r"__has_\w+|__is_\w+|__(LINE|COUNTER|INCLUDE_LEVEL)__|_Pragma|[^\x00-\x7f]|\\")


@attrs.frozen
class Source:
    """Everything that a build read, as it was then."""

    files: dict[str, bytes]  # MAIN, and headers by absolute path
    options: Options
    directory: str


def gather(text: str | bytes, options_text: str) -> Source:
    options = parse_options(options_text)
    directory = os.getcwd()
    options.include_dirs = [os.path.abspath(folder) for folder in options.include_dirs]
    main = text.encode("utf-8", "replace") if isinstance(text, str) else text
    files = {MAIN: main.removeprefix(codecs.BOM_UTF8)}
    unread = [MAIN]
    while unread:
        if sum(map(len, files.values())) > MAX_BYTES:
            raise CannotTell(f"the source and its headers are over the limit of {MAX_BYTES >> 20} MiB")
        including = unread.pop()
        for name in _included_names(files[including], options):
            for path in _find(name, including, options, directory):
                if path not in files:
                    files[path] = _read(path)
                    unread.append(path)
    return Source(files, options, directory)


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(MAX_BYTES + 1).removeprefix(codecs.BOM_UTF8)
    except OSError as error:
        raise CannotTell(f"a header cannot be read: {error}") from error


def _find(name: str, including: str, options: Options, directory: str) -> list[str]:
    def existing(*folders: str) -> list[str]:
        paths = (os.path.normpath(os.path.join(folder, name)) for folder in folders)
        return [path for path in paths if os.path.isfile(path)]

    on_path, here = existing(*options.include_dirs), existing(directory)
    if on_path and here and _read(on_path[0]) != _read(here[0]):
        raise CannotTell(f"drivers differ on whether {name} means {here[0]} or {on_path[0]}")
    return on_path + here + ([] if including == MAIN else existing(os.path.dirname(including)))


def _included_names(content: bytes, options: Options) -> Iterator[str]:
    if b"include" not in content and b"\\" not in content:
        return
    directives = _DIRECTIVE.findall(_code(content))
    for directive, rest in directives:
        if directive != "include":
            continue
        if header := _HEADER_NAME.match(rest):
            yield os.fsdecode((header[1] or header[2]).encode("latin-1"))
        else:  # #include MACRO: any macro that holds a file name may be meant
            for definition in [rest for kind, rest in directives if kind == "define"] + options.defines:
                if (parts := _DEFINITION.match(definition)) and (header := _HEADER_NAME.match(parts[3])):
                    yield header[1] or header[2]


def _code(content: bytes) -> str:
    """The text as the preprocessor sees it: lines joined, comments gone."""
    text = content.decode("latin-1").replace("\r\n", "\n").replace("\r", "\n")
    return _COMMENT.sub(lambda match: match[1] or " ", _SPLICE.sub("", text))


def _names(text: str) -> set[str]:
    return {name for name in _TOKEN.findall(text) if name}


def conditional_names(source: Source) -> list[str]:
    """Every name whose meaning on the device could change which lines are compiled."""
    wanted: set[str] = set()
    definitions = list(source.options.defines)
    for content in source.files.values():
        if b"\0" in content or re.search(rb"\?\?[=/']", content):
            raise CannotTell("the source holds a NUL byte or a trigraph, on which compilers differ")
        code = _code(content)
        for expression in _LONG_EXPRESSION.findall(code):
            if len(re.findall(r"[-+*/%&|^<>=!~?.\[]", expression)) > MAX_OPERATORS:
                raise CannotTell(f"an expression is over the limit of {MAX_OPERATORS} operators")
        for directive, rest in _DIRECTIVE.findall(code):
            if directive in _CONDITIONALS:
                wanted |= _names(rest)
            elif directive == "define":
                definitions.append(rest)

    bodies: defaultdict[str, set[str]] = defaultdict(set)
    for definition in definitions:
        if parts := _DEFINITION.match(definition):
            bodies[parts[1]] |= _names(parts[3]) - _names(parts[2] or "")
    unexpanded = list(wanted)
    while unexpanded:
        new = bodies[unexpanded.pop()] - wanted
        wanted |= new
        unexpanded += new

    if wanted & {"##", "%:%:"}:
        raise CannotTell("a conditional depends on pasted tokens, which may name the device's macros")
    for name in sorted(wanted):
        if _UNKNOWABLE.fullmatch(name):
            raise CannotTell(f"a conditional depends on {name}, which differs between compilers")
    return sorted(wanted - {"defined", "__VA_ARGS__"})


def mentions_printf(source: Source) -> bool:
    texts = [*map(_code, source.files.values()), *source.options.defines]
    return any("printf" in text for text in texts)
