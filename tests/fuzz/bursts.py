"""Long runs of short commands, which fill windows and reach the limit on commands in flight."""

import numpy as np
import pyopencl as cl

from .machine import BYTES, SALT, N
from .waits import EVENT_WAITS

WAITS = ["wait", "wait_for_events", "poll", "callback"]


def burst_length(run, seed):
    """Commands in the program's burst, if any. They are costly, so the seed gives each length its exact share."""
    if seed % 128 == 64:
        return 1500
    if seed % 8 == 0:
        return run.random.randint(257, 600)
    if seed % 8 == 4:
        return run.random.randint(20, 256)
    return 0


def small_copy(run, source, target):
    """Copy a few elements, in a line or a rectangle. A whole block would erase the signs of an earlier fault."""
    start, end = (4 * (place[2] + run.random.randrange(N // 2)) for place in (source, target))
    if run.random.random() < 0.5:
        size = 4 * run.random.randint(1, 16)
        return cl.enqueue_copy(run.queue, target[1], source[1], byte_count=size, src_offset=start, dst_offset=end)
    return cl.enqueue_copy(
        run.queue, target[1], source[1], src_origin=(start % 32, start // 64), dst_origin=(end % 32, end // 128),
        region=(4 * run.random.randint(1, 8), run.random.randint(1, 3)), src_pitches=(64,), dst_pitches=(128,),
    )  # fmt: skip


def small_fill(run, target):
    pattern = np.frombuffer(run.random.randbytes(run.random.choice([1, 2, 4, 8, 16, 32])), np.uint8)
    offset = 4 * target[2] + 32 * run.random.randrange(BYTES // 32 - 1)
    return cl.enqueue_fill_buffer(run.queue, target[1], pattern, offset, run.random.choice([32, 64]))


def short_command(run, kernel, choices, rounds):
    """Enqueue a launch, a copy or a fill on one of the `choices`. Only a launch can take `rounds`."""
    kind, ((a, _, out), arguments) = 1 if rounds else run.random.random(), run.random.choice(choices)
    if kind < 0.12:
        return small_fill(run, out)
    if kind < 0.3 and a is not out:
        return small_copy(run, a, out)
    arguments[SALT:] = np.uint32(run.random.getrandbits(32)), np.uint32(rounds)
    if 0.3 <= kind < 0.31:
        return kernel(run.queue, (0,), None, *arguments, allow_empty_ndrange=True)
    return kernel(run.queue, (1,), None, *arguments)


def use_event(run, event, proof):
    """Rely on a kept event for `proof`, which was written before its command and is not used after it."""
    run.open_gates()
    how = run.random.choice([*WAITS, "pass on"])
    if how not in ("wait", "wait_for_events"):
        run.queue.flush()
    if how != "pass on":
        EVENT_WAITS[how](event)
    run.read_elsewhere(proof, [event] if how == "pass on" else None)


def burst(run, length):
    """Enqueue `length` commands, a few of them slow, and keep a few of their events for `use_event`."""
    if run.machine.is_nvidia or run.random.random() < 0.7:  # NVIDIA's enqueue may block once a queue is deep
        run.open_gates()
    own = [(f"burst {n}", run.buffer(), 0) for n in range(run.random.choice([0, 2, 12]))]
    run.places += own
    places = run.random.choice([run.places, own or run.places, run.random.sample(run.places, 2)])
    choices = [(three, run.arguments(three)) for three in (run.pick(3, places) for _ in range(24))]
    is_untyped = run.random.random() < 0.4 and run.scheduled  # unpatched, such a call is slow
    kernel = run.machine.untyped_mix if is_untyped else run.machine.typed_mix
    slow = {run.random.randrange(length): run.machine.slow for _ in range(run.random.randint(1, 4))}
    if length > 1000:  # hold the rest back until too many are in flight
        slow[0] = 60 * run.machine.slow
    proofs = {run.random.randrange(length): run.buffer() for _ in range(run.random.randint(1, 4))}
    run.proofs += proofs.values()
    use_at = run.random.randrange(length) if length < 256 else None  # a wait would empty the window
    if run.machine.is_nvidia:  # there, a buffer's first use waits for running kernels
        for buffer in [*proofs.values(), *(place[1] for place in own)]:
            run.add(run.queue, (1,), None, buffer, np.uint32(1), np.uint32(0))
    for index in range(length):
        if index in proofs:
            run.add(run.queue, (1,), None, proofs[index], np.uint32(1), run.rounds())
            run.kept.append((short_command(run, kernel, choices, slow.get(index, 0)), proofs[index]))
            run.note(run.kept[-1][0])
        else:
            short_command(run, kernel, choices, slow.get(index, 0))
        if index == use_at and run.kept:
            use_event(run, *run.kept.pop())
