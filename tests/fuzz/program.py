"""Turns a seed into a sequence of steps, and runs it."""

import functools
import hashlib

import numpy as np

from . import arguments, bursts, deferring, handles, lazy, ordering, views
from .run import Run

STEPS = [
    step
    for module in (ordering, deferring, arguments, lazy, views, handles)
    for name, step in sorted(vars(module).items())
    if name.startswith("do_")
]


def choose_steps(run, seed):
    """Repeat a few kinds of step, so that each meets itself and the others often."""
    kinds = [*run.random.sample(STEPS, run.random.randint(1, 5)), ordering.do_kernel]
    steps = run.random.choices(kinds, k=run.random.randint(4, 16))
    if length := bursts.burst_length(run, seed):
        steps.insert(run.random.randint(0, len(steps)), functools.partial(bursts.burst, length=length))
    return steps


def digest(machine, seed):
    """Run a program, and return a hash of all that its host saw."""
    run = Run(machine, seed)
    run.note(run.add(run.queue, (1,), None, run.places[0][1], np.uint32(1), np.uint32(machine.slow)))
    try:
        for step in choose_steps(run, seed):
            if run.scheduled and machine.is_nvidia:
                run.stall_a_lane()
            step(run)
            if run.kept and run.random.random() < 0.3:
                bursts.use_event(run, *run.kept.pop(0))
        while run.kept:
            bursts.use_event(run, *run.kept.pop(0))
    finally:
        run.open_gates()  # after an error too, or the destructors would wait for ever
    return hashlib.sha256(b"".join(run.results())).hexdigest()
