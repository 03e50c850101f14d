from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from clsched._engine.details import MemoryUse
from clsched._engine.engine import Engine
from clsched._engine.record import Record
from clsched._engine.watcher import Wait
from clsched._kernels.function import Function
from clsched._memory.memory import Memory
from clsched._profile.sites import Sites

class Shape(NamedTuple):
    name: str
    function: Function | None
    labels: list[str]
    size: int
    groups: int
    fence: str | None
    is_pageable: bool
    can_repeat: bool
    can_gather: bool
    grid: bytes
    sizes: list[int]
    values: bytes

class Entry(NamedTuple):
    queue: int
    number: int
    lane: int
    shape: int
    site: int
    called: float
    held: float
    queued: int
    start: int
    end: int
    lost: str | None
    uses: Any

class Log:
    sites: Sites
    shapes: list[Shape]
    engines: list[Engine]
    after: dict[int, list[int]]
    made: dict[Memory, int]
    skip: int
    limit: int
    seen: int
    def __init__(self, skip: int, limit: int) -> None: ...
    @property
    def is_recording(self) -> bool: ...
    def switched(self) -> None: ...
    def attached(self, engine: Engine) -> None: ...
    def recorded(self, engine: Engine, record: Record) -> None: ...
    def held_back(self, seconds: float) -> None: ...
    def retired(self, record: Record) -> None: ...
    def host_waited(self, engine: Engine, upto: int, started: float, how: Wait) -> None: ...
    def interrupted(self, engine: Engine, what: str) -> None: ...
    def allocated(self, block: Any) -> None: ...
    def close(self) -> None: ...
    def entries(self, convert: Callable[[list[MemoryUse]], Any]) -> Iterator[Entry]: ...
    def waits(self) -> Iterator[tuple[int, int, int, str, float, float, int]]: ...
