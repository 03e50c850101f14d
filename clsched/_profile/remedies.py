"""Changes that a program could make, each with its words and with what it would do to the model."""

from __future__ import annotations

import functools
import itertools
import statistics
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import NamedTuple

from clsched._profile.loop import Loop, buffer_of
from clsched._profile.model import Model, Step
from clsched._profile.trace import EXPOSES, WAITS, CommandRecord, Trace, UseRecord, WaitRecord

_MOST_TRIED = 4  # of each sort
_PAGEABLE_MATTERS = 1 << 18  # bytes
_PINNED_BYTE = 1 / 25e9  # seconds
_REPLAYED = 1.6  # times as long as the queue holds the caller for a deferred launch, whatever the host's speed
_MOST_REPLAYED = 4e-6  # seconds
_FEWEST_TO_CAPTURE = 8  # ticks; a capture runs two

Argument = tuple[str, int, str]  # a kernel's name and number, and a label


class Remedy(NamedTuple):
    where: CommandRecord | WaitRecord
    text: str
    change: Callable[[Model], Model]
    least_gain: float = 1.1  # for it to be worth saying


def _commonest(model: Model, key: Callable[[CommandRecord], Hashable]) -> Iterator[tuple[CommandRecord, set[int]]]:
    """The largest groups of commands that share a true key: the first of each, and the numbers of all."""
    groups = defaultdict(list)
    for number, command in enumerate(model.commands):
        if found := key(command):
            groups[found].append(number)
    for numbers in sorted(groups.values(), key=len, reverse=True)[:_MOST_TRIED]:
        yield model.commands[numbers[0]], set(numbers)


def _changed(numbers: set[int], change: Callable[[CommandRecord], CommandRecord], model: Model) -> Model:
    return model.with_commands([change(c) if at in numbers else c for at, c in enumerate(model.commands)])


def for_orderings(model: Model) -> Iterator[Remedy]:
    """Fences, and arguments that count as written only because nothing is known of them."""
    for command, numbers in _commonest(model, lambda c: c.fence and (c.line, c.caller, c.name, c.fence)):
        text = f"{command.name} is a fence, which waits for all before it and holds up all after it: {command.fence}"
        yield Remedy(command, text, functools.partial(_changed, numbers, lambda c: c._replace(fence=None)))

    if inputs := _likely_inputs(model.commands):
        names = list(dict.fromkeys(f"{label} of {name}" for name, _, label in inputs))
        are, they = ("are", "they are") if len(names) > 1 else ("is", "it is")
        text = (
            f"{' and '.join(names[:_MOST_TRIED])} {are} of unknown access, which orders launches that share a buffer "
            f"there; if {they} only read, say so with clsched.declare"
        )
        numbers = {at for at, c in enumerate(model.commands) if any(argument_of(c, use) in inputs for use in c.uses)}
        change = functools.partial(_changed, numbers, functools.partial(_as_read, inputs))
        yield Remedy(model.commands[min(numbers)], text, change)


def argument_of(command: CommandRecord, use: UseRecord) -> Argument:
    return command.name, command.kernel, use.label


def _likely_inputs(commands: list[CommandRecord]) -> list[Argument]:
    """The unknown arguments whose buffers go with different other buffers, in kernels that have some other output."""
    companies = defaultdict(set)
    for command in commands:
        for use in command.uses:
            companies[buffer_of(use)].add(frozenset(map(buffer_of, command.uses)))
    is_input: dict[Argument, bool] = {}
    for command in commands:
        for use in (use for use in command.uses if use.access != "read"):
            is_shared = use.origin == "unknown" and len(companies[buffer_of(use)]) > 1
            is_input[argument_of(command, use)] = is_shared and is_input.get(argument_of(command, use), True)
    have_outputs = {argument[:2] for argument in is_input if not is_input[argument]}
    return [argument for argument in is_input if is_input[argument] and argument[:2] in have_outputs]


def _as_read(inputs: list[Argument], command: CommandRecord) -> CommandRecord:
    uses = (use._replace(access="read") if argument_of(command, use) in inputs else use for use in command.uses)
    return command._replace(uses=tuple(uses))


def is_slow_copy(model: Model, command: CommandRecord) -> bool:
    is_large = command.is_pageable and command.size >= _PAGEABLE_MATTERS
    return is_large and not model.queues[command.queue].has_unified_memory


def pinned(model: Model) -> Model:
    def pin(step: Step) -> Step:
        if not is_slow_copy(model, step.command):
            return step
        return Step(
            step.command._replace(is_pageable=False), step.gap, min(step.length / 2, step.command.size * _PINNED_BYTE)
        )

    return model.with_steps(pin)


def for_pageable(model: Model) -> Iterator[Remedy]:
    if copies := [command for command in model.commands if is_slow_copy(model, command)]:
        text = f"this {copies[0].name} uses a pageable array{elsewhere(copies)}; make it with clsched.pinned_empty"
        yield Remedy(copies[0], text, pinned)


def elsewhere(records: Iterable[CommandRecord | WaitRecord]) -> str:
    """Names the lines of all but the first, as the end of a clause."""
    first, *others = dict.fromkeys((record.line, record.caller) for record in records)
    if not others:
        return ""
    places = [_beside(caller, first[1]) if line == first[0] else _beside(line, first[0]) for line, caller in others]
    more = f" and {len(places) - _MOST_TRIED} more" if len(places) > _MOST_TRIED else ""
    return f" (also at {', '.join(places[:_MOST_TRIED])}{more})"


def _beside(line: str, known: str) -> str:
    file, _, number = line.rpartition(":")
    return f"line {number}" if file == known.rpartition(":")[0] else line


def for_merging(model: Model) -> Iterator[Remedy]:
    """The limit of a kernel that does merge counts only where the kinds show that it keeps launches apart."""
    for command, numbers in _commonest(model, lambda c: c.merge_limit and (c.name, c.kernel, c.merge_limit)):
        kinds = {model.commands[number].kind for number in numbers}
        if len(numbers) > 1 and (0 in kinds or len(kinds) > 1):
            text = f"launches of {command.name} cannot merge: {command.merge_limit}"
            yield Remedy(command, text, functools.partial(_merged, numbers))


def _merged(numbers: set[int], model: Model) -> Model:
    kind, counter = 1 + max(command.kind for command in model.commands), itertools.count()
    return model.with_steps(
        lambda s: s._replace(command=s.command._replace(kind=kind)) if next(counter) in numbers else s
    )


def for_capture(trace: Trace, loop: Loop | None, model: Model) -> Iterator[Remedy]:
    if loop is None or len(loop.starts) < _FEWEST_TO_CAPTURE:
        return
    for count, step in ((1, "the tick"), (2, "two ticks as one step, since they swap buffers,")):
        if _can_capture(trace, loop, count):
            where, _ = next(_commonest(model, lambda command: (command.line, command.caller)))
            text = f"the device waits for this Python; capture {step} with queue.capture, and a replay skips it"
            yield Remedy(where, text, _replayed, least_gain=1.6)
            return


def _can_capture(trace: Trace, loop: Loop, count: int) -> bool:
    """Whether `queue.capture` would accept a step of so many ticks, and its replays be the ticks that really follow."""
    period, starts = loop.period * count, loop.starts[len(loop.starts) % count :: count]
    pairs = zip(starts, loop.starts[len(loop.starts) % count + count - 1 :: count], strict=True)
    if any(last - first != period - loop.period for first, last in pairs):
        return False
    inside = {start + offset for start in starts for offset in range(1, period)}
    if any(wait.before in inside and wait.what != EXPOSES for wait in trace.waits):
        return False
    awaited = {wait.until for wait in trace.waits if wait.what != WAITS and wait.before == wait.until}
    steps = set()
    for start in starts[1:]:  # the first may be a warm-up
        commands = trace.commands[start : start + period]
        if start + period in awaited or any(c.values is None or c.queue != commands[0].queue for c in commands):
            return False
        if any(command.is_pageable for command in commands):  # a new array may have the address of the last
            return False
        steps.add(tuple(_as_captured(commands, start)))
    return len(steps) == 1


def _as_captured(commands: list[CommandRecord], start: int) -> Iterator[Hashable]:
    """What two calls of a step must agree in. A buffer that the step makes is known by its place among those."""
    temporaries: dict[Hashable, int] = {}
    for command in commands:
        yield command.values
        for use in command.uses:
            is_temporary = use.made is not None and use.made >= start
            key = use.storage, use.allocation
            yield temporaries.setdefault(key, len(temporaries)) if is_temporary else key, use.start, use.end, use.access


def _replayed(model: Model) -> Model:
    """A gap that stands out is other work, which the program would still have to do."""
    usual = 10 * statistics.median(step.gap for step in model.steps)
    replayed = min(_REPLAYED * statistics.median(command.held for command in model.commands), _MOST_REPLAYED)
    return model.with_steps(lambda step: step._replace(gap=min(step.gap, replayed)) if step.gap <= usual else step)
