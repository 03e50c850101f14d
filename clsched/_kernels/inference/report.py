"""What the analysis answers."""

from __future__ import annotations

from typing import Any

import attrs

from clsched._core.access import Access


class CannotTell(Exception):
    """The analysis steps aside; the message says why."""


@attrs.frozen
class Argument:
    name: str
    is_memory: bool  # a global or constant pointer, or an image
    access: Access | None = None  # None: cannot tell
    evidence: str = ""
    casts_away_const: bool = False


@attrs.frozen
class KernelReport:
    arguments: tuple[Argument, ...]
    beyond: str | None = None  # how it may reach state that is not an argument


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

    @classmethod
    def unread(cls, failure: str) -> ProgramReport:
        """For a program of which anything may be true."""
        return cls(failure=failure, beyond="may call printf, as not all of it could be read")

    def to_json(self) -> Any:
        return attrs.asdict(self, value_serializer=lambda _, __, v: v.value if isinstance(v, Access) else v)

    @classmethod
    def from_json(cls, data: Any) -> ProgramReport:
        def argument(fields: Any) -> Argument:
            return Argument(**fields | {"access": fields["access"] and Access(fields["access"])})

        kernels = {
            name: KernelReport(tuple(map(argument, kernel["arguments"])), kernel["beyond"])
            for name, kernel in data["kernels"].items()
        }
        return cls(kernels, data["failure"], data["beyond"], tuple(Header(**header) for header in data["headers"]))
