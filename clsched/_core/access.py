"""What a command does to memory, and where."""

from __future__ import annotations

import enum
from typing import NamedTuple

END = 1 << 64
"""Past the last byte of any storage."""


class Access(enum.Enum):
    """How a kernel uses one memory argument. Only READ lets two commands overlap."""

    __module__ = "clsched"

    READ = "read"
    WRITE = "write"
    READ_WRITE = "read_write"


class Region(NamedTuple):
    """The bytes [start, end) of the storage `key`."""

    key: int
    start: int = 0
    end: int = END
