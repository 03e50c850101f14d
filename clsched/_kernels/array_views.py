"""Which arguments say what part of each buffer one of `pyopencl.array`'s own kernels uses.

pyopencl passes an array `x` as `x__base` and `x__offset`. The elements to visit are `n`, or a reduction's range.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from clsched._kernels.inference.report import Argument

_BYTES = {
    "char": 1,
    "short": 2,
    "int": 4,
    "long": 8,
    "half": 2,
    "float": 4,
    "double": 8,
    "cfloat_t": 8,
    "cdouble_t": 16,
}
_POINTER = re.compile(rf"(?:(?:const|unsigned|signed|(?:__)?global) |u)*({'|'.join(_BYTES)}) ?\*")


class ArrayViews(NamedTuple):
    element_sizes: dict[int, int]  # by the index of a buffer, whose offset in bytes comes next
    stop: int  # the index of the count of elements
    start: int | None  # that of a reduction's first element, whose step comes next


def find_views(arguments: Sequence[Argument]) -> ArrayViews | None:
    """None if the arguments are not named as expected. Arrays of vectors and structs are left out."""
    names, sizes = [argument.name for argument in arguments], {}
    for index, argument in enumerate(arguments[:-1]):
        pointer, name = _POINTER.fullmatch(argument.type), argument.name.removesuffix("__base")
        if pointer and names[index + 1] == f"{name}__offset" and name != "pcl_out":
            sizes[index] = _BYTES[pointer[1]]
    if names[-5:] == ["pcl_start", "pcl_step", "pcl_stop", "pcl_seq_count", "n"]:
        return ArrayViews(sizes, len(names) - 3, len(names) - 5)
    return ArrayViews(sizes, len(names) - 1, None) if names[-1:] == ["n"] and "pcl_out__base" not in names else None
