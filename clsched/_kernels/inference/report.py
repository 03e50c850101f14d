"""What the analysis answers."""

from __future__ import annotations

import enum
from typing import Any

import attrs

from clsched._core.access import Access


class CannotTell(Exception):
    """The analysis steps aside; the message says why."""


class Space(enum.Enum):
    """What an argument points to, if anything."""

    GLOBAL = "global"
    CONSTANT = "constant"
    LOCAL = "local"
    VALUE = "value"
    OTHER = "other"  # such as an image or a sampler


@attrs.frozen
class Argument:
    name: str
    is_memory: bool  # a global or constant pointer, or an image
    access: Access | None = None  # None: cannot tell
    evidence: str = ""
    casts_away_const: bool = False
    space: Space = Space.OTHER
    type: str = ""  # as OpenCL C spells it
    is_always_written: bool = False  # by every work-item, on every path
    is_changed: bool = False  # a struct or a vector that is passed by value, and that the kernel may write to


@attrs.frozen
class KernelReport:
    arguments: tuple[Argument, ...]
    beyond: str | None = None  # how it may reach state that is not an argument
    calls: tuple[str, ...] = ()  # every function that it may call, builtins too
    has_local_variables: bool = False
    has_groups: bool = False  # it has local memory, or requires a group size
    attributes: tuple[str, ...] = ()  # its own, with a callee's `optnone`, and `overloadable` if it has a namesake
    stack_bytes: int = 0  # of one work-item's private arrays and structs, at most
    # The byte of the main source, or of the macro that gives it; None if a callee has local variables.
    body_at: int | None = attrs.field(default=None, eq=False)


@attrs.frozen
class Header:
    """A path that an include read, or would have read had the file been there or an earlier one been missing."""

    path: str
    state: str | None  # None: there is no file
    is_read: bool


@attrs.frozen
class ProgramReport:
    kernels: dict[str, KernelReport] = attrs.Factory(dict)  # by the name that the driver has for each
    failure: str | None = None  # why the bodies were not followed; `kernels` may still have signatures
    beyond: str | None = None  # how any kernel whose body was not followed may reach other state
    headers: tuple[Header, ...] = attrs.field(default=(), eq=False)
    examined: tuple[str, ...] = ()  # the names like a work-item function's that a directive depends on
    macros: tuple[str, ...] = ()  # those that its source, headers and options define

    @classmethod
    def unread(cls, failure: str) -> ProgramReport:
        """For a program of which anything may be true."""
        return cls(failure=failure, beyond="may call printf, as not all of it could be read")

    def to_json(self) -> Any:
        return attrs.asdict(self, value_serializer=lambda _, __, v: v.value if isinstance(v, enum.Enum) else v)

    @classmethod
    def from_json(cls, data: Any) -> ProgramReport:
        def argument(fields: Any) -> Argument:
            access = fields["access"] and Access(fields["access"])
            return Argument(**fields | {"access": access, "space": Space(fields["space"])})

        def kernel(fields: Any) -> KernelReport:
            arguments = tuple(map(argument, fields["arguments"]))
            names = {name: tuple(fields[name]) for name in ("calls", "attributes")}
            return KernelReport(**fields | names | {"arguments": arguments})

        kernels = {name: kernel(fields) for name, fields in data["kernels"].items()}
        headers = tuple(Header(**header) for header in data["headers"])
        return cls(kernels, data["failure"], data["beyond"], headers, tuple(data["examined"]), tuple(data["macros"]))
