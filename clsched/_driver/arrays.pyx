"""Remembers what `pyopencl.array` works out anew in each operation: a layout, its contiguity and a result's type.

Each costs about as much as a launch. The answers are pyopencl's own, and a version that works otherwise is left alone.
"""

import functools
import inspect
from types import SimpleNamespace

import numpy as np

from clsched._driver import calls

MAX_ANSWERS = 4096  # of each kind
cdef object Queue = calls.Queue, as_dtype = np.dtype
cdef object Array, has_double_support, make_array, make_flags, find_type  # pyopencl's, taken when it is patched
cdef dict _result_types = {}
cdef object _last_with_doubles = None  # a device
cdef set SCALARS = set()  # the types of those whose value has no say in the type of a result
if np.lib.NumpyVersion(np.__version__) >= "2.0.0":
    SCALARS = {int, float, complex, *[np.dtype(char).type for char in "bBhHiIlLqQfdFD"]}


@functools.lru_cache(MAX_ANSWERS)
def _flags_for(shape, strides, dtype):
    return make_flags(SimpleNamespace(shape=shape, strides=strides, dtype=dtype))


def _flags(array):
    """Stands in for `Array.flags`, which is asked several times in each operation."""
    flags = array._flags
    if flags is None:
        flags = array._flags = _flags_for(array.shape, array.strides, array.dtype)
    return flags


@functools.lru_cache(MAX_ANSWERS)
def _layout(shape, dtype, order):
    probe = object.__new__(Array)
    make_array(probe, None, shape, dtype, order, data=())  # given any data, it allocates nothing
    return probe.shape, probe.strides, probe.size


cdef bint _is_whole(object shape) except -1:
    """Only plain integers may be looked up: 1.0 equals 1, and is refused."""
    if type(shape) is not tuple:
        return type(shape) is int
    for length in <tuple>shape:
        if type(length) is not int:
            return False
    return True


def __init__(
    self, cq, shape, dtype, order="C", allocator=None, data=None, offset=0, strides=None, events=None,
    _flags=None, _fast=False, _size=None, _context=None, _queue=None,
):
    """Stands in for that of `Array`, which skips its checks and sums when it is given their results."""
    if not _fast and (cq is None or isinstance(cq, Queue)) and _is_whole(shape) and type(order) is str:
        if strides is None or type(strides) is tuple:
            dtype = as_dtype(dtype)
            shape, usual_strides, _size = _layout(shape, dtype, order if strides is None else "C")
            strides, _fast = usual_strides if strides is None else strides, True
            if cq is not None:
                cq, _context, _queue = None, cq.context, cq
    make_array(
        self, cq, shape, dtype, order, allocator, data, offset, strides, events, _flags, _fast, _size, _context, _queue
    )


cdef object _kind(object operand):
    """All that the type of a result takes from this operand, or None if that is not known."""
    if type(operand) is Array:
        return operand.dtype.type if operand.dtype.isbuiltin == 1 else None
    return type(operand) if type(operand) in SCALARS else None


cdef bint _has_doubles(object device) except -1:
    global _last_with_doubles
    if device is not _last_with_doubles and not has_double_support(device):
        return False
    _last_with_doubles = device
    return True


def _result_type(obj1, obj2, queue):
    """On a device without doubles pyopencl may warn, so there it is asked each time."""
    first, second = _kind(obj1), _kind(obj2)
    cdef bint is_known = type(obj1) is Array and first is not None and second is not None
    if not is_known or queue is None or not _has_doubles(queue.device):
        return find_type(obj1, obj2, queue)
    found = _result_types.get((first, second))
    if found is None:
        found = _result_types[first, second] = find_type(obj1, obj2, queue)
    return found


def patch():
    global Array, has_double_support, make_array, make_flags, find_type
    from pyopencl import array
    from pyopencl.characterize import has_double_support

    Array, make_array = array.Array, array.Array.__init__
    if _parameters(make_array) == _parameters(__init__):
        Array.__init__ = __init__
        if hasattr(array, "_ArrayFlags"):
            make_flags, Array.flags = array._ArrayFlags, property(_flags, doc=Array.flags.__doc__)
    find_type = getattr(array, "_get_common_dtype", None)
    binary = getattr(array, "_get_broadcasted_binary_op_result", None)
    if getattr(binary, "__defaults__", None) == (find_type,):
        array._get_common_dtype, binary.__defaults__ = _result_type, (_result_type,)


def _parameters(function):
    return [(each.name, each.default) for each in inspect.signature(function).parameters.values()]
