"""Tells a capture of the memory that is allocated while it runs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from clsched._driver import calls

listeners: list[Callable[[Any], None]] = []

_make_buffer = calls.original("Buffer.__init__")


def tell(block: Any) -> None:
    for listener in list(listeners):
        listener(block)


def _make_and_tell(buffer: Any, *args: Any, **kwargs: Any) -> None:
    _make_buffer(buffer, *args, **kwargs)
    tell(buffer)


@contextlib.contextmanager
def listening(listener: Callable[[Any], None]) -> Iterator[None]:
    """Allocators always tell. A plain `Buffer(...)` does only in here, so that it costs nothing otherwise."""
    listeners.append(listener)
    _make_buffer.redirect(_make_and_tell)
    try:
        yield
    finally:
        listeners.remove(listener)
        _make_buffer.redirect(_make_and_tell if listeners else None)
