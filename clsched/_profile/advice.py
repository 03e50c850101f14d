"""What to change, ranked by the time that it would save.

The commands alone decide which remedies apply and what is said of them. The model then tries each, with typical times,
and those that gain are kept.
"""

from __future__ import annotations

from typing import NamedTuple

import attrs

from clsched._profile import remedies, scratch, waiting
from clsched._profile.loop import Loop
from clsched._profile.model import Model
from clsched._profile.remedies import Remedy
from clsched._profile.trace import EXPOSES, CommandRecord, Trace, WaitRecord

_LEAST_LATER_GAIN = 2.0  # of a remedy that gains nothing until another is followed


class Advice(NamedTuple):
    seconds: float  # over the whole loop; 0 if that is not known
    line: str
    text: str
    gain: float | None = None
    caller: str = ""


def advise(trace: Trace, loop: Loop | None, model: Model | None) -> list[Advice]:
    """`model` is a sample of the trace, or None if too many times are lost."""
    found = list(_on_int_ptr(trace, loop, model))
    if model is None:
        return found
    avoidable = waiting.avoidable(model)
    candidates = [
        *waiting.remedies(model),
        *scratch.remedies(model, loop),
        *remedies.for_orderings(model),
        *remedies.for_pageable(model),
        *remedies.for_merging(model),
        *remedies.for_capture(trace, loop, model),
    ]
    scale, unhindered = _scale(trace, loop, model), model.without(avoidable)
    for remedy in candidates:
        # Waits hide whatever else holds a program back.
        now = _weigh(remedy, model, scale)
        later = _weigh(remedy, unhindered, scale) if avoidable else now
        if (now.gain or 0) >= remedy.least_gain:
            found.append(now._replace(seconds=max(now.seconds, later.seconds)))
        elif (later.gain or 0) >= max(remedy.least_gain, _LEAST_LATER_GAIN):
            found.append(later._replace(text=f"{later.text} (this gains once the waits are gone)"))
    return sorted(found, key=lambda advice: (-advice.seconds, advice.line, advice.text))


def _scale(trace: Trace, loop: Loop | None, model: Model) -> float:
    """How many times as long as the sample the part of the trace is that it stands for."""
    return (len(trace.commands) if loop is None else max(loop.covered, len(model.steps))) / len(model.steps)


def _weigh(remedy: Remedy, model: Model, scale: float) -> Advice:
    changed = remedy.change(model)
    saved = float(f"{(model.estimate.seconds - changed.estimate.seconds) * scale:.2g}")
    return Advice(saved, remedy.where.line, remedy.text, model.gain(changed), remedy.where.caller)


def _on_int_ptr(trace: Trace, loop: Loop | None, model: Model | None) -> list[Advice]:
    """This is said whatever it gains, since most such commands have no times."""
    exposed = [
        at for at in {c.queue for c in trace.commands} if trace.queues[at].is_exposed and trace.queues[at].lanes > 1
    ]
    if not exposed:
        return []
    reads: list[WaitRecord | CommandRecord] = [w for w in trace.waits if w.what == EXPOSES and w.queue in exposed]
    where = reads[0] if reads else next(command for command in trace.commands if command.queue in exposed)
    text = (
        f"queue.int_ptr was read {'here' if reads else 'before the profile'}, as a native library does, and since then "
        "the queue has one lane and merges nothing; give that library the queue from `with queue.native() as plain:`"
    )
    if model is None:
        return [Advice(0.0, where.line, text, None, where.caller)]
    queues = [queue._replace(is_exposed=False) for queue in model.queues]
    return [
        _weigh(Remedy(where, text, lambda old: attrs.evolve(old, queues=queues)), model, _scale(trace, loop, model))
    ]
