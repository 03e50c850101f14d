"""Keeps memory objects alive until their command retires.

A pool reissues a dropped block at once, which would chain independent work through it, and NVIDIA's driver
blocks the host when a buffer in use is released. Hazards follow the handle, so holds are for speed alone. One
may be dropped at any moment, even by the garbage collector in the middle of one of these methods.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable
from typing import Any

from clsched._runtime.memory import Memory

MAX_BYTES = 1 << 30


class Holds:
    def __init__(self, device_memory: int) -> None:
        self._limit = min(MAX_BYTES, device_memory // 16)
        self._bytes = 0
        self.held: OrderedDict[Memory, tuple[int, Any]] = OrderedDict()  # (last command, object), oldest first

    @property
    def is_filling(self) -> bool:
        return bool(self.held) and self._bytes > self._limit // 8

    def add(self, command: int, objects: Iterable[Any]) -> None:
        held = self.held
        if not held:
            self._bytes = 0
        for value in objects:
            if (memory := value._clsched) is not None:  # else it was released meanwhile
                if held.pop(memory, None) is None:
                    self._bytes += memory.size
                held[memory] = (command, value)
        if self._bytes > self._limit:
            self.release(0)

    def release(self, retired: int) -> None:
        """Drop what has retired, and the oldest of the rest while over the limit."""
        held, ended = self.held, []
        try:
            for memory, (command, _) in held.items():
                if command > retired and self._bytes <= self._limit:
                    break
                self._bytes -= memory.size
                ended.append(memory)
            for memory in ended:
                del held[memory]
        except (KeyError, RuntimeError):  # cleared under our feet
            pass
