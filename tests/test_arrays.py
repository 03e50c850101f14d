"""What we remember for `pyopencl.array` is what it would have worked out."""

import itertools

import numpy as np
import pyopencl.array as cla

from tests.helpers import script

# Tries each case on unpatched pyopencl, and then twice on ours, so that the last answers are remembered ones.
COMPARE = """
import pyopencl.array as cla

def outcomes(queue):
    for case in CASES:
        try:
            yield repr(attempt(queue, *case))
        except (TypeError, ValueError, AssertionError, IndexError, OverflowError, cl.Error) as error:
            yield f"refused: {error!r}"

plain = list(outcomes(cl.CommandQueue(context)))
assert {outcome.startswith("refused") for outcome in plain} == {True, False}
queue = clsched.CommandQueue(context)
for _ in range(2):
    for case, theirs, ours in zip(CASES, plain, outcomes(queue), strict=True):
        assert ours == theirs, (case, theirs, ours)
"""

LAYOUTS = """
SHAPES = [(), 0, 1, 5, -1, (1,), (1.0,), (True,), 1.0, (2, 3), [2, 3], (2, 0, 3), (2, -3), (np.int8(100), 3), "ab"]
DTYPES = [np.int8, "f4", float, "l", "q", [("a", "i4"), ("b", "f8")], ("f4", 3), object, "nonsense"]
CASES = [(shape, dtype, order) for shape in SHAPES for dtype in DTYPES for order in ("C", "F", "f", "K", None)]

def attempt(queue, shape, dtype, order):
    array = cla.Array(queue, shape, dtype, order=order)
    assert array.queue is queue and array.context == context
    size = array.base_data and array.base_data.size
    return array.shape, array.strides, array.size, array.nbytes, array.dtype.char, array.flags.c_contiguous, size
"""

VIEWS = """
INDICES = np.s_[1, -1, 4, 1:3, 3:1, 2:2, ::2, ::-1, (1, 2), (..., 1), None, 1.0, np.int8(2), np.int8(1):np.int8(3)]
CASES = [(index, order, queue) for index in INDICES for order in "CF" for queue in (True, False)]

def attempt(queue, index, order, has_queue):
    whole = cla.Array(queue if has_queue else context, (4, 6), np.int16, order=order)
    view = whole[index]
    assert view.queue is whole.queue and view.context == context and view.events is whole.events
    return view.shape, view.strides, view.offset, view.size, view.nbytes, view.flags.forc, type(view.size)
"""

RESULT_TYPES = """
DTYPES = [np.dtype(name) for name in "i1 u1 i4 u4 l q Q f4 f8 c8 >f4 ? m8[s] m8[ms] M8[s] V4".split()]
SCALARS = [1, -1, 300, 2**40, 2**70, 1.5, 1e300, 1j, True, np.int8(1), np.int64(2**40), np.float32(1), np.float64(1)]
CASES = [(first, second) for first in DTYPES for second in (*DTYPES, *SCALARS, np.timedelta64(1, "s"), "text")]

def attempt(queue, first, second):
    other = cla.empty(queue, 1, second) if isinstance(second, np.dtype) else second
    found = cla._get_common_dtype(cla.empty(queue, 1, first), other, queue)
    return found, found.char
"""


def test_an_array_has_the_layout_or_the_error_that_pyopencl_gives():
    script(LAYOUTS + COMPARE)


def test_a_view_has_the_layout_or_the_error_that_pyopencl_gives():
    script(VIEWS + COMPARE)


def test_a_result_has_the_type_that_pyopencl_gives():
    script(RESULT_TYPES + COMPARE)


def test_a_repeated_operation_asks_numpy_nothing(queue, monkeypatch):
    x = cla.arange(queue, 4, dtype=np.float32)
    first = cla.dot(x + x, x).get()
    for name in ("result_type", "prod"):
        monkeypatch.delattr(np, name)
    assert cla.dot(x + x, x).get() == first == 28


def test_arrays_report_the_contiguity_that_numpy_does(lab):
    for dtype, order in itertools.product((np.int8, np.int32), "CF"):
        host = np.zeros((4, 4), dtype, order)
        array = cla.to_device(lab.queue, host)
        for index in np.s_[:, :], np.s_[:, :2], np.s_[:2], np.s_[:, 1], np.s_[1], np.s_[::2]:
            ours, theirs = array[index].flags, host[index].flags
            assert (ours.c_contiguous, ours.f_contiguous) == (theirs.c_contiguous, theirs.f_contiguous)
