"""Steps that pass every kind of argument, and bind them in every way. Every `do_` function is one kind of step."""

import numpy as np
import pyopencl as cl

from .machine import MIX_TYPES, SALT
from .run import may_share

# (global size, local size, g_times_l). They are few, because a driver may compile for each local size.
SHAPES = [
    ([8], None, False),
    ([4], [4], False),
    ([12], [4], False),
    ([3], [4], True),
    ([4, 2], None, False),
    ([8, 2], [4, 2], False),
    ([4, 6], [4, 2], False),
    ([2, 3], [4, 2], True),
    ([4, 2, 2], [4, 2, 1], False),
]


def scalar(run, dtype, is_typed):
    """A value of that type, often at its edge. Structs and vectors are views, so that they can change later."""
    if dtype.kind == "V":
        array = np.frombuffer(bytearray(run.random.randbytes(dtype.itemsize)), dtype)
        return run.random.choice([array[0], array.reshape(())])
    if dtype.kind == "f":
        value = run.random.choice([run.random.uniform(-1e6, 1e6), run.random.random(), -0.0, 1e-40, np.inf, 3])
    else:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        value = run.random.choice([run.random.randint(low, high), run.random.randint(low, high), low, high])
    forms = [value, value, dtype.type(value)] if is_typed else [dtype.type(value)] * 2
    return run.random.choice([*forms, np.array(value, dtype)])


def common_values(run, dimensions):
    """The constant table, local words and offset of a `fold`. Launches merge only if they agree in all three."""
    offset = run.random.choice([None, [run.random.randrange(1000) for _ in range(dimensions)]])
    return run.random.choice(run.tables), run.random.choice([32, 40, 256]), offset


def do_every_argument(run):
    """Launch `fold`, whose output depends on each argument and size. Then change all of them that can change."""
    machine, is_typed = run.machine, run.random.random() < 0.7
    kernel = machine.typed_fold if is_typed else machine.untyped_fold
    size, local, g_times_l = run.random.choice(SHAPES)
    usual = common_values(run, len(size))
    for _ in range(run.random.randint(2, 8)):
        (_, out, at_out), (_, maybe, at_maybe) = run.pick(2)
        scalars = [scalar(run, dtype, is_typed) for dtype in machine.fold_scalars]
        pairs = zip(usual, common_values(run, len(size)), strict=True)
        table, words, offset = (run.random.choices(pair, [3, 1])[0] for pair in pairs)
        if run.random.random() < 0.15:
            run.add(run.queue, (1,), None, table, np.uint32(1), run.rounds())
        arguments = [
            out, np.uint32(at_out), run.random.choice([maybe, None]), np.uint32(at_maybe), table,
            cl.LocalMemory(4 * words), cl.LocalMemory(4 * words), np.uint32(words), run.rounds() // np.uint32(8),
            *scalars,
        ]  # fmt: skip
        form = run.random.choice([list, tuple])
        sizes = [numbers and form(numbers) for numbers in (size, local, offset)]
        if run.random.random() < 0.7:
            kernel(run.queue, *sizes[:2], *arguments, global_offset=sizes[2], g_times_l=g_times_l)
        else:
            kernel.set_args(*arguments)
            cl.enqueue_nd_range_kernel(run.queue, kernel, *sizes, g_times_l=g_times_l)
        for numbers in sizes:
            if isinstance(numbers, list):
                numbers[0] *= 2
        for value in scalars:
            if isinstance(value, np.ndarray):
                value[()] = 1
            elif isinstance(value, np.void):
                value[0] = 1


def change_one_argument(run, kernel, places):
    """Set the salt or one place with `set_arg`, and keep `places` up to date."""
    role, place = run.random.randrange(4), run.random.choice(run.places)
    if role == 3 or not may_share([*places[:role], place, *places[role + 1 :]]):
        return kernel.set_arg(SALT, np.uint32(run.random.getrandbits(32)))
    kernel.set_arg(2 * role, place[1])
    if place[2] != places[role][2]:
        kernel.set_arg(2 * role + 1, np.uint32(place[2]))
    places[role] = place


def do_bindings(run):
    """Bind and launch one Kernel in every way. What one way has set, the next must find there."""
    kernel, places = run.mix, run.pick(3)
    ways = ["call", "set_args", "set_arg", "set_arg", "bare", "retype", "clone", "other call", "other bare"]
    for way in [run.random.choice(ways[:2]), *run.random.choices(ways, k=run.random.randint(2, 6))]:
        queue = run.other if way.startswith("other") else run.queue
        if way == "retype":
            kernel.set_scalar_arg_dtypes(run.random.choice([MIX_TYPES, [None] * len(MIX_TYPES)]))
        elif way == "set_args":
            places = run.pick(3)
            kernel.set_args(*run.arguments(places))
        elif way == "set_arg":
            change_one_argument(run, kernel, places)
        elif way == "clone" and run.machine.has_clone:
            twins = [kernel, kernel.clone()]
            run.random.shuffle(twins)
            kernel, twin = twins
            change_one_argument(run, kernel, places)  # its twin must not notice
            cl.enqueue_nd_range_kernel(queue, twin, (1,), None)

        waits = [follow(run.queue)] if queue is run.other else None
        if way.endswith("call"):
            places = run.pick(3)
            kernel(queue, (1,), None, *run.arguments(places), wait_for=waits)
        else:
            cl.enqueue_nd_range_kernel(queue, kernel, (1,), None, wait_for=waits)
        if queue is run.other:
            cl.enqueue_barrier(run.queue, wait_for=[follow(run.other)])


def follow(queue):
    """An event with which another queue can wait for all that is on this one."""
    marker = cl.enqueue_marker(queue)
    queue.flush()
    return marker
