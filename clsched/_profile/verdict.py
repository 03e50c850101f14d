"""The one line that says what limits a program, and what it could gain."""

from __future__ import annotations

import attrs

from clsched._profile import waiting
from clsched._profile.model import OWN_WORK, Model, Pause
from clsched._profile.typical import is_transfer

_WAITS_MATTER = 1.15  # the gain without them


def verdict(model: Model) -> str:
    estimate, unwaited = model.estimate, waiting.without_any(model)
    is_waiting = model.gain(unwaited) >= _WAITS_MATTER
    untransferred = model.with_steps(lambda step: step._replace(length=0.0) if is_transfer(step.command) else step)
    if is_waiting and estimate.transfers < (estimate.seconds - unwaited.estimate.seconds) / 4:
        return _line("waits", "without them", model.gain(unwaited))
    if is_waiting:
        return _line("transfers", "if they took no time", model.gain(untransferred.without(model.pauses)))

    loads = estimate._asdict()
    del loads["seconds"]
    limit = max(loads, key=loads.__getitem__)
    if limit == "chip" or estimate.chip >= 0.9 * loads[limit]:
        return "limited by a full chip; more overlap would gain nothing, and only faster kernels would"
    if limit == "transfers" or estimate.transfers >= 0.9 * loads[limit]:
        return _line("transfers", "if they took no time", model.gain(untransferred))
    if limit == "chain" or estimate.chain >= 0.9 * loads[limit]:
        unchained = attrs.evolve(model, parents=[set() for _ in model.steps])
        return _line("one chain of dependent commands", "if they were independent", model.gain(unchained))
    if limit == "lanes":
        wide = [queue._replace(lanes=len(model.steps), is_exposed=False) for queue in model.queues]
        return _line("too few lanes", "with enough", model.gain(attrs.evolve(model, queues=wide)))

    gaps = [*(step.gap for step in model.steps), *(pause.gap for pause in model.pauses)]
    if limit == "host" and sum(gap for gap in gaps if gap > OWN_WORK) > estimate.host / 2:
        return _line("its own work on the host", "without that", model.gain(_without_gaps(model, OWN_WORK)))
    free = attrs.evolve(_without_gaps(model, 0.0), has_free_launches=True)
    return _line("launches", "if they cost nothing", model.gain(free))


def _without_gaps(model: Model, above: float) -> Model:
    model = model.with_steps(lambda step: step._replace(gap=0.0) if step.gap > above else step)
    return attrs.evolve(model, pauses=[Pause(wait, 0.0 if gap > above else gap) for wait, gap in model.pauses])


def _line(limit: str, condition: str, gain: float) -> str:
    amount = f"up to {factor(gain)}" if gain >= 1.05 else "next to nothing"
    return f"limited by {limit}; {condition} it could gain {amount}"


def factor(gain: float) -> str:
    """An estimate is good for two figures at most."""
    return f"{gain:.1f}x" if gain < 9.95 else f"{float(f'{gain:.2g}'):,.0f}x"
