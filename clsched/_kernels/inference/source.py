"""What a program was built from, short of its headers, and by what."""

from __future__ import annotations

import codecs
import os
import re
from collections.abc import Sequence
from typing import Protocol

import attrs

from clsched._kernels.inference.options import Options, parse_options
from clsched._kernels.inference.report import CannotTell

MAX_BYTES = 8 << 20

MAIN = "<source>"


@attrs.frozen
class Source:
    text: bytes
    options: Options
    directory: str  # the working directory, where drivers look for headers too

    @property
    def may_include(self) -> bool:
        """A quick guess, to read headers in time. A program that includes one after all is not analysed."""
        return bool(re.search(rb"include|\w\\\s", self.text))


class Compiler(Protocol):
    """The device's side of the story."""

    address_bits: int
    identity: str  # all that its answers depend on
    extensions: frozenset[str]  # and features

    def print(self, text: str, options: Sequence[str], room: int) -> str:
        """The value of the string literals that `text` preprocesses to."""


def gather(text: str | bytes, options: str) -> Source:
    content = text.encode("utf-8", "replace") if isinstance(text, str) else text
    check_size(len(content))
    return Source(content.removeprefix(codecs.BOM_UTF8), parse_options(options), os.getcwd())


def check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise CannotTell(f"the source and its headers are over the limit of {MAX_BYTES >> 20} MiB")
