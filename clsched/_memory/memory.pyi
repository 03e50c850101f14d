import enum
import weakref
from typing import Any

from clsched._core.access import Region
from clsched._core.views import Views

HOST: int
VIEWED: dict[int, weakref.ref[Views]]

class Kind(enum.IntEnum):
    BUFFER = 0
    POOLED = 1
    IMAGE = 2
    PIPE = 3
    SVM = 4
    HOST_ARRAY = 5

class Memory:
    kind: Kind
    handle: int
    size: int
    flags: int
    parent: Memory | None
    is_released: bool
    born: int
    died: int
    synchronises: bool
    @property
    def region(self) -> Region: ...
    @property
    def is_ranged(self) -> bool: ...
    @property
    def value(self) -> Any: ...

def owner(array: Any) -> Any: ...
def is_memory(value: object) -> bool: ...
def memory_of(value: Any) -> Memory: ...
def host_memory(array: Any) -> Memory: ...
def note_view(view: Any, parent: Any) -> None: ...
def note_release(value: Any) -> None: ...
def releases() -> int: ...
