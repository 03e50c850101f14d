"""Sorts the host's waits by what they are for, and gives the remedy for each sort."""

from __future__ import annotations

import enum
import functools
from collections import Counter, defaultdict
from collections.abc import Iterator

import attrs

from clsched._profile import scratch
from clsched._profile.model import Model, Pause, Step
from clsched._profile.remedies import Remedy, elsewhere, pinned
from clsched._profile.trace import DROPS, WAITS, CommandRecord
from clsched._profile.typical import is_transfer

_SCALAR = 256  # bytes, at most
_IN_A_LOOP = 3  # times that a line must wait


class _For(enum.Enum):
    NOTHING = enum.auto()  # that the host could see
    SCALAR = enum.auto()  # that is read back
    COPY = enum.auto()  # that was enqueued just before
    RESULTS = enum.auto()  # of any other sort
    OTHER = enum.auto()


def _is_seen(command: CommandRecord) -> bool:
    """Whether the host could tell that it has not ended."""
    is_host = any(use.storage == 0 for use in command.uses) or command.name in ("map", "unmap")
    return is_host or (command.is_kernel and command.fence is not None)


def _sorted(model: Model) -> defaultdict[_For, list[Pause]]:
    commands, found, waited = model.commands, defaultdict(list), 0
    queues = defaultdict(set)  # by storage: between two queues, a wait may be all that orders its uses
    for command in commands:
        for use in command.uses:
            queues[use.storage].add(command.queue)
    written = {use.storage for command in commands for use in command.uses if use.access != "read"}
    is_shared = any(len(queues[storage]) > 1 for storage in written)
    purpose = _For.OTHER
    for pause in model.pauses:
        until, is_plain = pause.wait.until or 0, pause.wait.what == WAITS and not is_shared
        seen = [command for command in commands[waited:until] if _is_seen(command)]
        if until <= waited:  # it shares the fate of the wait that it repeats
            purpose = purpose if until == waited > 0 else _For.OTHER
        elif not seen:
            purpose = _For.NOTHING if is_plain else _For.OTHER
        elif len(seen) > 1 or seen[0] is not commands[pause.wait.before - 1] or not is_transfer(seen[0]):
            purpose = _For.RESULTS if is_plain else _For.OTHER
        else:
            purpose = _For.SCALAR if seen[0].name == "download" and seen[0].size <= _SCALAR else _For.COPY
        found[purpose].append(pause)
        waited = max(waited, until)
    return found


def avoidable(model: Model) -> list[Pause]:
    """The waits that a program could delete or move, with no other change."""
    found = _sorted(model)
    return found[_For.NOTHING] + found[_For.RESULTS]


def without_any(model: Model) -> Model:
    return _kept_on_device(_sorted(model)[_For.SCALAR], model.without(model.pauses))


def _kept_on_device(reads: list[Pause], model: Model) -> Model:
    downloads = {wait.before - 1 for wait, _ in reads}
    model = model.without(reads)
    steps = [
        Step(step.command._replace(uses=(), is_pageable=False), 0.0, 0.0, is_needed=False) if at in downloads else step
        for at, step in enumerate(model.steps)
    ]
    return attrs.evolve(model, steps=steps)


def _repeated(pauses: list[Pause]) -> list[Pause]:
    counts = Counter((wait.line, wait.caller) for wait, _ in pauses)
    return [pause for pause in pauses if counts[pause.wait.line, pause.wait.caller] >= _IN_A_LOOP]


def remedies(model: Model) -> Iterator[Remedy]:
    found = _sorted(model)
    if idle := found[_For.NOTHING]:
        text = f"the host waits here{elsewhere(w for w, _ in idle)} for work that it does not look at; delete the wait"
        text += ", or run with --lazy-waits" if _could_be_lazy(model) else ""
        yield Remedy(idle[0].wait, f"{text}, unless a timer or native code needs it", lambda old: old.without(idle))
    if early := found[_For.RESULTS]:
        text = (
            f"the host waits here{elsewhere(w for w, _ in early)} for results, and the device runs dry; "
            "enqueue the work that does not depend on them before the wait"
        )
        yield Remedy(early[0].wait, text, lambda old: old.without(early), least_gain=1.25)
    if scalars := _repeated(found[_For.SCALAR]):
        text = (
            f"the loop reads a scalar back here{elsewhere(w for w, _ in scalars)}, and the device idles meanwhile; "
            "keep it on the device for the next kernel, or enqueue all independent work first and then read"
        )
        yield Remedy(scalars[0].wait, text, functools.partial(_kept_on_device, scalars))
    if copies := _repeated(found[_For.COPY]):
        how = "waits for each copy, as its event is dropped" if copies[0].wait.what == DROPS else "blocks on each copy"
        text = (
            f"the loop {how}{elsewhere(w for w, _ in copies)}, so nothing overlaps it; copy with is_blocking=False and "
            "arrays from clsched.pinned_empty, keep the events, and give each frame in flight its own buffers"
        )
        yield Remedy(copies[0].wait, text, lambda old: scratch.with_own_buffers(pinned(old.without(copies))))


def _could_be_lazy(model: Model) -> bool:
    """Lazy waits leave only plain launches of analysed kernels running, on a queue that has lanes."""
    return not any(
        command.fence
        or model.queues[command.queue].lanes == 1
        or model.queues[command.queue].is_exposed
        or any(use.origin in ("unknown", "flag") for use in command.uses)
        for command in model.commands
    )
