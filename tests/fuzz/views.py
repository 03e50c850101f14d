"""Steps in which pyopencl's own operations work on views of one array. Every `do_` function is one kind of step."""

import numpy as np
import pyopencl.array as cla

from .machine import N

THREE = np.uint32(3)


def late_array(run):
    """An array that a slow kernel writes, so that an operation on it is held up and others could overtake that."""
    array = cla.to_device(run.queue, run.values())
    run.add(run.queue, (1,), None, array.data, THREE, np.uint32(2 * run.machine.slow))
    return array


def some_view(run):
    """Often a row. Others overlap the rows, or each other, by as little as an element."""
    length = run.random.choice([N, N, N // 2, 2])
    start = run.random.choice([0, N, 2 * N]) + run.random.choice([0, 0, 1, N // 2, N - 1])
    return run.field[start : start + length]


def operate(run, view, other):
    """Write the view from `other`, or `other` from the view. Gives what else may be looked at later."""
    small = view.view(np.uint8)
    return run.random.choice([
        lambda: view.__iadd__(other),
        lambda: view.__ixor__(other),
        lambda: view.__imul__(THREE),
        lambda: view.setitem(np.s_[:], other),
        lambda: view.fill(np.uint32(run.random.getrandbits(32))),
        lambda: small.__ixor__(other.view(np.uint8)),
        lambda: other.__iadd__(view),
        lambda: view + other,
        lambda: view.reverse(),
        lambda: view.copy(),
        lambda: other + view[-1],
        lambda: cla.dot(view, other),
        lambda: cla.take(view, other & np.uint32(1)),
    ])()  # fmt: skip


def do_views(run):
    run.open_gates()  # pyopencl waits in add_event
    if run.field is None:
        run.field = cla.to_device(run.queue, run.values(4), run.random.choice([None, run.pool]))
    early, late, results, downloads = cla.to_device(run.queue, run.values()), late_array(run), [], []
    for number in range(run.random.randint(3, 8)):
        view, kind = some_view(run), run.random.random()
        if kind < 0.1:
            downloads.append(view.get_async())
        elif kind < 0.15:
            run.add(run.queue, (1,), None, run.field.data, THREE, run.rounds())
        else:
            results.append(operate(run, view, (early if number % 2 else late)[: len(view)]))
    for host, event in downloads:
        event.wait()
        run.seen.append(host)
    run.seen += [result.get() for result in results if result is not None]
