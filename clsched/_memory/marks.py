"""Kernel arguments of our own: access marks, and scalars that a replay can change."""

from __future__ import annotations

import operator
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from clsched._core.access import Access, Region
from clsched._errors import BadType, BadValue
from clsched._memory.memory import Kind, Memory, is_memory, memory_of


class Mark:
    """A memory argument with the access that the caller vouches for."""

    __slots__ = ("value", "access", "region")

    def __init__(self, value: Any, access: Access, region: Region) -> None:
        self.value = value
        self.access = access
        self.region = region


def mark(value: Any, access: Access, offset: int, size: int | None) -> Mark:
    """Check a mark as the user wrote it, and turn its range into a region."""
    call = f"clsched.{access.value}"
    if not is_memory(value):
        hint = " (pass `array.data`)" if hasattr(value, "base_data") else ""
        raise BadType(f"{call} takes a buffer, an image or SVM, not {type(value).__name__}{hint}")
    memory = memory_of(value)
    if offset == 0 and size is None:
        return Mark(value, access, memory.region)
    try:
        offset = operator.index(offset)
        size = memory.size - offset if size is None else operator.index(size)
    except TypeError:
        raise BadType(f"{call}: offset and size are whole numbers of bytes, not {offset!r} and {size!r}") from None
    if memory.kind in (Kind.IMAGE, Kind.PIPE):
        raise BadValue(f"{call}: an image or a pipe has no byte ranges")
    if not 0 <= offset <= offset + size <= memory.size:
        raise BadValue(
            f"{call}: the range of offset {offset} and size {size} is outside the buffer's {memory.size} bytes"
        )
    start = first_byte(memory) + offset
    return Mark(value, access, Region(memory.region.key, start, start + size) if memory.is_ranged else memory.region)


def first_byte(memory: Memory) -> int:
    """Where in its storage the object begins."""
    return memory.handle if memory.kind == Kind.SVM else memory.region.start


class Parameter:
    """A scalar kernel argument whose `value` may change between launches, and between replays of a tick."""

    __slots__ = ("_value",)

    def __init__(self, value: np.generic) -> None:
        if not isinstance(value, (np.number, np.void)):
            raise BadType(f"a Parameter holds a sized numpy scalar such as np.float32(0.1), not {value!r}")
        self._value: Any = value.copy()

    @property
    def value(self) -> Any:
        """Keeps the type that the Parameter was made with."""
        return self._value

    @value.setter
    def value(self, value: Any) -> None:
        dtype = self._value.dtype
        try:
            if dtype.kind in "iu":
                if not np.iinfo(dtype).min <= operator.index(value) <= np.iinfo(dtype).max:
                    raise ValueError("it does not fit")
            elif dtype.kind != "V" and np.asarray(value).dtype.kind not in "biuf" + dtype.kind:
                raise TypeError("it is not such a number")
            new = np.array(value, dtype)
            if new.shape:
                raise ValueError("it is not one value")
        except (TypeError, ValueError, OverflowError) as error:
            raise BadValue(f"a Parameter of type {dtype} cannot hold {value!r}: {error}") from None
        self._value = new[()]

    def __repr__(self) -> str:
        return f"clsched.Parameter({self._value!r})"

    if TYPE_CHECKING:  # pyopencl's annotations admit any object with this method as a kernel argument

        def __buffer__(self, flags: int, /) -> memoryview: ...


def _refuse_arithmetic(parameter: Parameter, *_: object, **__: object) -> NoReturn:
    raise BadType(
        "a Parameter is a kernel argument and not a number, since a replay could not repeat arithmetic on it. "
        "Compute with its `value`, as in `t.value += dt`. If the result goes to a kernel in a tick, give it a "
        "Parameter of its own, and set that between replays or in capture's `before`."
    )


# They are set here so that type checkers still flag arithmetic. numpy asks `__array_ufunc__` first.
for _name in "add sub mul truediv floordiv mod divmod pow and or xor lshift rshift".split():  # noqa: SIM905
    setattr(Parameter, f"__{_name}__", _refuse_arithmetic)
    setattr(Parameter, f"__r{_name}__", _refuse_arithmetic)
for _name in "neg pos abs invert round int float complex lt le gt ge array_ufunc".split():  # noqa: SIM905
    setattr(Parameter, f"__{_name}__", _refuse_arithmetic)
