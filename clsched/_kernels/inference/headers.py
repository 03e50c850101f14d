"""Which files a program's includes could mean, and what those hold."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable, Mapping

from clsched._kernels.inference.report import CannotTell, Header
from clsched._kernels.inference.source import MAIN, MAX_BYTES, Source


def folders(source: Source) -> list[str]:
    """Never normalised: after a symbolic link, `..` is not the folder before it."""
    return [*(os.path.join(source.directory, folder) for folder in source.options.include_dirs), source.directory]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _state(path: str) -> str | None:
    """Where a path leads, and a digest of what is there. None if there is no file."""
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        return f"{os.path.realpath(path)} {_digest(file.read(MAX_BYTES + 1))}"


def are_unchanged(headers: Iterable[Header]) -> bool:
    return all(_state(header.path) == header.state for header in headers)


def describe(
    source: Source, includes: Iterable[tuple[str, str, str]], contents: Mapping[str, bytes]
) -> tuple[Header, ...]:
    """Every path that an include read or could have read instead, if all drivers would choose as clang did."""
    states: dict[str, str | None] = {}
    read = set()
    for name, within, path in dict.fromkeys(includes):
        if not path:
            raise CannotTell(f"the header {name} is not found")
        beside = [] if within.endswith(MAIN) else [os.path.join(os.path.dirname(within), name)]
        *on_path, here = (os.path.join(folder, name) for folder in folders(source))
        states |= {other: _state(other) for other in (*beside, *on_path, here) if other not in states}
        chosen = f"{os.path.realpath(path)} {_digest(contents[path])}"
        found = next((other for other in (*beside, *on_path, here) if states[other] == chosen), None)
        if found is None:
            raise CannotTell(f"{path} is not where the build options point, or is being changed")
        first = next((other for other in on_path if states[other]), here)
        if found not in beside and states[here] and states[here] != states[first]:
            raise CannotTell(f"drivers differ on whether {name} means {here} or {first}")
        read.add(found)
    return tuple(Header(path, state, path in read) for path, state in states.items())
