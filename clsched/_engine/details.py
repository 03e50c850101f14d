"""A record in Python's terms, for profiles, captures and checks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from clsched._core.access import Access, Region

if TYPE_CHECKING:
    from clsched._driver.entry_points import EntryPoint
    from clsched._kernels.function import Function
    from clsched._memory.marks import Parameter
    from clsched._memory.memory import Memory

Sizes = tuple[int, ...]


class MemoryUse(NamedTuple):
    label: str
    memory: Memory
    region: Region
    access: Access
    origin: str  # "mark", "declare", "source", "unknown", or "command" outside kernels


class MemoryArgument(NamedTuple):
    memory: Memory
    mark: Access | None
    region: Region


class ParameterArgument(NamedTuple):
    parameter: Parameter
    type_char: bytes | None  # of the type that the kernel's invoker converts it to


class Launch(NamedTuple):
    """An argument is one of the two above, a scalar's bytes, None, `UNSEEN`, or the object that was passed."""

    function: Function
    arguments: tuple[Any, ...]
    geometry: tuple[Sizes, Sizes | None, Sizes | None]  # global size, group size and offset, as the driver gets them


class Transfer(NamedTuple):
    """Any command that is not a launch."""

    entry: EntryPoint
    arguments: dict[str, Any]  # by name, without the queue and the wait list


UNSEEN = object()
"""An argument that was set where we could not see it, or may have been."""
