"""Sorts one file's tokens into directives and code.

Every directive counts, taken or not, so this errs towards too many names.
"""

from __future__ import annotations

import ctypes
import itertools
import re

import attrs
import numpy as np

from clsched._kernels.inference import clang
from clsched._kernels.inference.report import CannotTell

PASTE = "##"

_SPLICE = re.compile(r"\\[ \t\f\v]*(?:\r\n|\n\r|\n|\r)")
_DIGRAPHS = {"%:": "#", "%:%:": PASTE, "<%": "{", "%>": "}", "<:": "["}
_CONDITIONALS = ("if", "ifdef", "ifndef", "elif")
_FREE_TEXT = ("warning", "error", "pragma", "include")  # `/*` opens a comment in these only where they are skipped
_UNPORTABLE = ("include_next", "import", "embed", "__include_macros", "elifdef", "elifndef")
_PARAMETERS = "(("  # stands for a parenthesis that touches a macro's name, and so opens its parameters


@attrs.frozen
class Definition:
    name: str
    words: tuple[str, ...]  # of its body, without its parameters
    is_balanced: bool  # in its parentheses


@attrs.define
class Scan:
    code: list[str] = attrs.Factory(list)  # the tokens outside directives
    definitions: list[Definition] = attrs.Factory(list)
    tested: set[str] = attrs.Factory(set)  # the tokens of conditionals
    computed: set[str] = attrs.Factory(set)  # the tokens of includes that name their header through macros
    keywords: set[str] = attrs.Factory(set)
    refusal: str | None = None  # matters only if the device includes this file too


def scan(content: bytes, tokens: ctypes.Array[clang.Token], origin: int) -> Scan:
    found, text = Scan(), content.decode("latin-1")
    try:
        if re.search(r"\0|\?\?[=/']", text):
            raise CannotTell("the source holds a NUL byte or a trigraph, on which compilers differ")
        for line in _lines(text, tokens, origin, found.keywords):
            if line[0] == "#":
                _directive(found, *line[1:])
            else:
                found.code += line
    except CannotTell as reason:
        found.refusal = str(reason)
    return found


def _lines(text: str, tokens: ctypes.Array[clang.Token], origin: int, keywords: set[str]) -> list[list[str]]:
    """The lines as the preprocessor has them: spliced, and without comments."""
    table = np.frombuffer(bytes(tokens), np.uint32).reshape(-1, ctypes.sizeof(clang.Token) // 4).astype(np.int64)
    kinds, starts = table[:, 0], table[:, 1] - origin
    ends = starts + table[:, 2]
    if _SPLICE.sub("", text[ends[-1] if len(ends) else 0 :]).strip(" \t\f\v\r\n\xef\xbb\xbf"):
        raise CannotTell("a comment never ends, or a directive's text seems to open one")
    unspliced = _SPLICE.sub(lambda splice: " " * len(splice[0]), text).encode("latin-1")
    breaks = np.concatenate([[0], np.isin(np.frombuffer(unspliced, np.uint8), (10, 13)).cumsum()])
    opens_line = breaks[starts] > np.concatenate([[-1], breaks[ends[:-1]]])[: len(starts)]

    lines: list[list[str]] = []
    line: list[str] = []
    touching = 0
    for kind, start, end, is_first in zip(*(part.tolist() for part in (kinds, starts, ends, opens_line)), strict=True):
        if is_first:
            lines.append(line := [])
        word = text[start:end]
        if kind != clang.COMMENT:
            word = _SPLICE.sub("", word) if "\\" in word else word
            if word == "(" and len(line) == 3 and line[:2] == ["#", "define"] and start == touching:
                word = _PARAMETERS
            line.append(_DIGRAPHS.get(word, word))
            touching = end
            if kind == clang.KEYWORD:
                keywords.add(word)
        elif breaks[end] > breaks[start] and line[:1] == ["#"] and line[1:] and line[1] in _FREE_TEXT:
            raise CannotTell(f"the text of a #{line[1]} seems to open a comment")
    return [line for line in lines if line]


def _directive(found: Scan, kind: str = "", *words: str) -> None:
    if kind in _CONDITIONALS:
        found.tested.update(words)
    elif kind in _UNPORTABLE:
        raise CannotTell(f"compilers differ on what #{kind} does")
    elif kind == "include" and words and words[0][0] not in '"<':
        found.computed.update(words)
    elif kind == "define" and words:
        split = words.index(")") + 1 if _PARAMETERS in words[:2] and ")" in words else 1
        depths = [0, *itertools.accumulate((word == "(") - (word == ")") for word in words[split:])]
        parameters = set(words[2 : split - 1]) - {","}
        body = tuple(word for word in words[split:] if word not in parameters)
        found.definitions.append(Definition(words[0], body, min(depths) == depths[-1] == 0))
