"""What a command does to memory, and where."""

from __future__ import annotations

import enum

END = 1 << 64
"""Past the last byte of any storage."""

Name = int | tuple[int, int, int]
"""Equal for equal regions. A whole storage, the usual case, goes by its key: that hashes fastest."""


class Access(enum.Enum):
    """How a kernel uses one memory argument. Only READ lets two commands overlap."""

    __module__ = "clsched"

    READ = "read"
    WRITE = "write"
    READ_WRITE = "read_write"


class Region:
    """The bytes [start, end) of the storage `key`. Never changed once made."""

    __slots__ = ("key", "start", "end", "name")

    def __init__(self, key: int, start: int = 0, end: int = END) -> None:
        self.key = key
        self.start = start
        self.end = end
        self.name: Name = key if end == END and not start else (key, start, end)
