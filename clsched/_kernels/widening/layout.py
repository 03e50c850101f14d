"""The form of a merged launch, which both ways of widening share with the engine.

A widened kernel takes a *table* with a row for each member, then its *slots* for buffers, then the arguments that all
members share. A row starts with the member's three global sizes, past which its work-items return at once.

The launch has three dimensions, and its members are stacked along the third. A helper function cannot reach the table,
so what the work-item functions need travels in the third global offset. From its lowest bits up, that holds the
members' number of dimensions (2 bits), the groups that each is deep (`DEPTH_BITS`), and their own third offset.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

import attrs

DEPTH_BITS = 10
MAX_ARGUMENTS = 64
TABLE_ALIGNMENT = 16

_SIZES = 12  # bytes
_POINTER = 8
_MOST_BYTES = 4096  # of parameters; more would need a recent GPU, and cost more than they save


class CannotMerge(Exception):
    """Launches go singly; the message says why."""


class Role(enum.IntEnum):
    SLOT = 0  # a global buffer, whose slot's number is a byte in the row
    ROW = 1  # a value, in the row
    SHARED = 2  # it stays a parameter, so members must agree in it


@attrs.frozen
class Width:
    name: str  # of its kernel
    slots: int
    members: int


@attrs.frozen
class Layout:
    """Each tuple has an item for each of the kernel's own arguments."""

    roles: tuple[Role, ...]
    sizes: tuple[int, ...]  # 0 for local memory
    offsets: tuple[int, ...]  # in a row
    stride: int  # between rows

    @classmethod
    def of(cls, roles: Sequence[Role], sizes: Sequence[int]) -> Layout:
        """A type's alignment divides its size, so a value is put where the size alone says that it is safe."""
        offsets, end, widest = [0] * len(roles), _SIZES, 4
        room = {
            index: 1 if role is Role.SLOT else sizes[index] for index, role in enumerate(roles) if role < Role.SHARED
        }
        for index in sorted(room, key=lambda index: _alignment(room[index])):
            widest = max(widest, _alignment(room[index]))
            offsets[index] = end + -end % _alignment(room[index])
            end = offsets[index] + room[index]
        return cls(tuple(roles), tuple(sizes), tuple(offsets), end + -end % widest)

    def having(self, role: Role) -> list[int]:
        return [index for index, each in enumerate(self.roles) if each is role]

    def widths(self, prefix: str, wanted: Iterable[tuple[int, int]], most_bytes: int) -> tuple[Width, ...]:
        """Of these (slots, members), as much as the device's limit on a kernel's parameters allows."""
        shared = sum(max(self.sizes[index], _POINTER) + TABLE_ALIGNMENT for index in self.having(Role.SHARED))
        whole = TABLE_ALIGNMENT // _alignment(self.stride)  # rows that make the table's size a multiple of that
        found = []
        for slots, members in wanted:
            members = min(members, (min(most_bytes, _MOST_BYTES) - shared - slots * _POINTER) // self.stride)
            if members // whole * whole >= 2:
                found.append(Width(f"{prefix}{slots}", slots, members // whole * whole))
        if not found:
            raise CannotMerge("the arguments of two launches are more than the device takes in one")
        return tuple(found)


def _alignment(size: int) -> int:
    return min(size & -size, TABLE_ALIGNMENT)


@attrs.frozen
class Widened:
    code: bytes
    is_binary: bool
    options: str
    layout: Layout
    widths: tuple[Width, ...]
    pointers: tuple[int, ...]  # the arguments that are global or constant buffers
    held_equal: tuple[int, ...] = ()  # the values that members must share for the bits to hold
    stack_bytes: int = 0  # for each work-item, where those of a group may share one thread's stack

    def to_json(self) -> dict[str, Any]:
        return attrs.asdict(self) | {"code": self.code.decode("latin-1")}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Widened:
        roles, sizes, offsets, stride = stored["layout"].values()
        layout = Layout(tuple(map(Role, roles)), tuple(sizes), tuple(offsets), stride)
        widths = tuple(Width(**width) for width in stored["widths"])
        indices = {name: tuple(stored[name]) for name in ("pointers", "held_equal")}
        fields: Any = indices | {"code": stored["code"].encode("latin-1"), "layout": layout, "widths": widths}
        return cls(**stored | fields)


class Widener(Protocol):
    """One way to widen one kernel. Making it raises CannotMerge, as `widen` may."""

    held_equal: tuple[int, ...]

    def widen(self, sizes: Sequence[int]) -> Widened:
        """`sizes` are the arguments' bytes in a launch that the driver took."""
