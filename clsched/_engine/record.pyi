import pyopencl as cl

from clsched._engine.details import Launch, MemoryUse, Transfer

class Record:
    name: str
    fence: str | None
    is_join: bool
    is_launch: bool
    is_gated: bool
    is_pageable: bool
    foreign: list[cl.Event] | None
    is_sampled: bool
    detail: Launch | Transfer | None
    size: int
    called: float
    @property
    def number(self) -> int: ...
    @property
    def lane(self) -> int: ...
    @property
    def waits(self) -> list[int]: ...
    @property
    def cover(self) -> int: ...
    @property
    def after(self) -> list[int]: ...
    @property
    def event(self) -> cl.Event | None: ...
    @property
    def status(self) -> int: ...
    @property
    def error(self) -> int: ...
    @property
    def memory_uses(self) -> list[MemoryUse]: ...
    def times(self) -> tuple[int, int, int]: ...
