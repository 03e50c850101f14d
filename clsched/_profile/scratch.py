"""Finds scratch buffers whose reuse alone chains independent work, and what more of them would give."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator

from clsched._profile.loop import Loop, buffer_of
from clsched._profile.model import Model
from clsched._profile.remedies import Argument, Remedy, argument_of
from clsched._profile.trace import CommandRecord, UseRecord

_MOST_TRIED = 6  # arguments
_SHALLOWER = 0.75  # the most that may be left of the depth, for the reuse to count as its cause


def _fills_a_part(first: tuple[CommandRecord, UseRecord], second: tuple[CommandRecord, UseRecord]) -> bool:
    """Whether two uses in a row suggest that a write leaves some of the buffer as it was."""
    if first[0] is second[0]:  # one launch takes it twice
        return first[1].access != second[1].access
    return "read" not in (first[1].access, second[1].access) and argument_of(*first) != argument_of(*second)


def _candidates(model: Model) -> dict[Hashable, Argument]:
    """The buffers that are filled again and again without being read, each with the argument that first does so."""
    histories = defaultdict(list)
    for command in model.commands:
        for use in command.uses:
            histories[buffer_of(use)].append((command, use))
    found = {}
    for buffer, history in histories.items():
        writes = [(command, use) for command, use in history if use.access != "read"]
        is_partial = any(itertools.starmap(_fills_a_part, itertools.pairwise(history)))
        if len(writes) > 1 and not is_partial and all(use.access == "write" for _, use in writes):
            found[buffer] = argument_of(*writes[0])
    return found


def _renamed(model: Model, buffers: Collection[Hashable], copies: int | None) -> Model:
    """Each write of one of these goes to the next of so many copies of it, or to a new one."""
    writes: Counter[Hashable] = Counter()
    storages: dict[Hashable, int] = {}
    unused = 1 + max((use.storage for command in model.commands for use in command.uses), default=0)

    def rename(use: UseRecord) -> UseRecord:
        if (buffer := buffer_of(use)) not in buffers:
            return use
        writes[buffer] += use.access == "write"
        copy = writes[buffer] % copies if copies else writes[buffer]
        if not use.storage:  # it is still host memory, and overlaps nothing
            return use._replace(start=0, end=0)
        return use._replace(storage=storages.setdefault((buffer, copy), unused + len(storages)))

    return model.with_commands([command._replace(uses=tuple(map(rename, command.uses))) for command in model.commands])


def with_own_buffers(model: Model) -> Model:
    return _renamed(model, _candidates(model), None)


def _serves_different_work(model: Model, buffers: Collection[Hashable]) -> set[Hashable]:
    """Those of the buffers that are not merely written by the same command over and over."""
    users: defaultdict[tuple[Hashable, Argument], set[Hashable]] = defaultdict(set)
    for command in model.commands:
        for use in command.uses:
            if use.storage and buffer_of(use) in buffers:
                users[buffer_of(use), argument_of(command, use)].add((command.values, *map(buffer_of, command.uses)))
    writers = Counter(buffer for buffer, _ in users)
    return {buffer for (buffer, _), found in users.items() if len(found) > 1 or writers[buffer] > 2}


def remedies(model: Model, loop: Loop | None) -> Iterator[Remedy]:
    candidates = _candidates(model)
    guilty = _serves_different_work(model, candidates)
    if not guilty or (least := _renamed(model, guilty, None).depth) > _SHALLOWER * model.depth:
        return
    arguments = list(dict.fromkeys(argument for buffer, argument in candidates.items() if buffer in guilty))
    for argument in arguments[:_MOST_TRIED] if len(arguments) > 1 else ():
        rest = {buffer for buffer in guilty if candidates[buffer] != argument}
        if _renamed(model, rest, None).depth <= least:
            guilty = rest
    writes = [(c, use) for c in model.commands for use in c.uses if buffer_of(use) in guilty and use.access == "write"]
    names = list(dict.fromkeys(f"{use.label} of {command.name}" for command, use in writes))
    is_read = any(buffer_of(use) in guilty and use.access == "read" for c in model.commands for use in c.uses)

    tick = model.part(0, loop.period) if loop else model
    part = tick if _renamed(tick, guilty, 2).depth < tick.depth else model
    unit = "a tick" if part is not model else f"{len(part.steps):,} commands"
    now, two, own = part.depth, _renamed(part, guilty, 2).depth, _renamed(part, guilty, None).depth
    text = (
        f"{' and '.join(names[:3])} {'is a scratch buffer' if len(names) == 1 else 'are scratch buffers'} whose reuse "
        f"({'WAR' if is_read else 'WAW'}) alone chains independent work: the depth of {unit} is {now:,}, "
        f"and would be {two:,} with a second buffer and {own:,} with one for each use"
    )
    text += "" if is_read else "; if each writes only a part of it, mark that with clsched.write"
    yield Remedy(writes[0][0], text, lambda old: _renamed(old, guilty, None))
