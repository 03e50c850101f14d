"""Finds a program's main loop, and in it the tick: the stretch of commands that repeats. Times play no part.

Two ticks have the same commands from the same lines, and use their buffers in the same pattern, so that a ping-pong
step is one tick. A tick is *whole* if the loop does not come back to buffers that it left out: one species of many is
not. Other commands may come between ticks, such as a download in every fifth step.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clsched._profile.trace import CommandRecord, UseRecord

_FEWEST_TICKS = 3
_FEWEST_COMMANDS = 8  # in all ticks
_LEAST_COVER = 0.5  # of the commands, for there to be a main loop
_NEARLY = 0.9  # of the most that any tick covers
_FEW_STRAYS, _MOST_STRAYS = 0.05, 0.35  # of a tick's uses
_GUESSES = 10

Numbers = NDArray[np.int64]


class Loop(NamedTuple):
    period: int  # commands in a tick
    starts: tuple[int, ...]  # the first command of each

    @property
    def covered(self) -> int:
        return self.period * len(self.starts)


def buffer_of(use: UseRecord) -> Hashable:
    """Equal for uses of what the program takes for one buffer, or for one part of one."""
    return use.storage, use.allocation, use.start


def find_loop(commands: list[CommandRecord]) -> Loop | None:
    if len(commands) < _FEWEST_COMMANDS:
        return None
    sequence = _Sequence(commands)
    whole: list[Loop] = []
    nearly_whole: list[Loop] = []  # as where a loop keeps a history in a long ring of buffers
    for period in sequence.likely_periods():
        if any(loop.covered >= _NEARLY * len(commands) and period >= 2 * loop.period for loop in whole):
            break
        loop = sequence.ticks(period)
        is_enough = loop.covered >= max(_LEAST_COVER * len(commands), _FEWEST_COMMANDS, _FEWEST_TICKS * period)
        if is_enough and (strays := sequence.strays(loop)) <= _MOST_STRAYS:
            (whole if strays <= _FEW_STRAYS else nearly_whole).append(loop)
    loops = whole or nearly_whole
    if not loops:
        return None
    most = max(loop.covered for loop in loops)
    shortest = next(loop for loop in loops if loop.covered >= _NEARLY * most)
    return max((loop for loop in loops if loop.period < 2 * shortest.period), key=lambda loop: loop.covered)


def _numbered(keys: Iterable[Hashable]) -> Numbers:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


def _previous(values: NDArray[Any]) -> Numbers:
    """For each item, the index of the last equal one before it, or -1."""
    order = np.argsort(values, kind="stable")
    previous = np.full(len(values), -1)
    is_repeat = values[order[1:]] == values[order[:-1]]
    previous[order[1:][is_repeat]] = order[:-1][is_repeat]
    return previous


def _commonest(distances: Numbers) -> list[int]:
    """Those that span the most commands in all."""
    values, counts = np.unique(distances[distances > 0], return_counts=True)
    values, spans = values[counts > 1], (values * counts)[counts > 1]
    return [int(value) for value in values[np.argsort(-spans, kind="stable")[:_GUESSES]]]


class _Sequence:
    """The commands as numbers. `buffers`, `users` and `back` have an item for each use of device memory."""

    def __init__(self, commands: list[CommandRecord]) -> None:
        uses = [[buffer_of(use) for use in command.uses if use.storage] for command in commands]
        self.calls = _numbered(
            (c.name, c.kernel, c.line, c.caller, len(own)) for c, own in zip(commands, uses, strict=True)
        )
        self.text = "".join(map(chr, self.calls.tolist()))
        self.first_use = np.cumsum([0, *map(len, uses)])
        self.buffers = _numbered(buffer for own in uses for buffer in own)
        self.users = np.repeat(np.arange(len(commands)), np.diff(self.first_use))
        previous = _previous(self.buffers)
        self.back = np.where(previous < 0, 0, np.arange(len(previous)) - previous)  # to its buffer's last use

    def likely_periods(self) -> list[int]:
        """From how often a command recurs in the same surroundings, and how long buffers rest."""
        surroundings = self.calls.copy()
        np.add.at(
            surroundings,
            self.users,
            _scrambled(self.back * 1024 + np.arange(len(self.back)) - self.first_use[self.users]),
        )
        recurrences = {1}
        for keys in (self.calls, surroundings):
            previous = _previous(keys)
            recurrences.update(_commonest((np.arange(len(keys)) - previous)[previous >= 0]))
        rests = _commonest(self.users - self.users[np.arange(len(self.back)) - self.back])
        periods = {*recurrences, *(-(-rest // step) * step for rest in rests for step in recurrences)}
        return sorted(period for period in periods if period * _FEWEST_TICKS <= len(self.calls))

    def ticks(self, period: int) -> Loop:
        """The longest stretch that repeats with this period gives the tick's commands, and where it begins."""
        breaks = np.flatnonzero(np.r_[True, self.calls[period:] != self.calls[:-period], True])
        first = int(breaks[np.argmax(np.diff(breaks))])
        tick, starts, at = self.text[first : first + period], [], 0
        while (at := self.text.find(tick, at)) >= 0:
            starts.append(at)
            at += period
        places = self._places(Loop(period, tuple(starts)))
        positions = np.arange(places.shape[1])
        inside = np.where(self.back[places] <= positions, self.back[places], 0)
        patterns = _scrambled(inside * len(positions) + positions).sum(axis=1).tolist()
        usual = Counter(patterns).most_common(1)[0][0]
        return Loop(period, tuple(start for start, pattern in zip(starts, patterns, strict=True) if pattern == usual))

    def _places(self, loop: Loop) -> Numbers:
        """A row for each tick, with the indices of its uses."""
        count = self.first_use[loop.starts[0] + loop.period] - self.first_use[loop.starts[0]]
        return self.first_use[list(loop.starts)][:, None] + np.arange(count)

    def strays(self, loop: Loop) -> float:
        """The part of the uses whose buffers some ticks leave out, and later ones come back to."""
        places = self._places(loop)
        buffers, ticks = self.buffers[places].ravel(), np.repeat(np.arange(len(places)), places.shape[1])
        previous = _previous(buffers)
        come_back = buffers[(previous >= 0) & (ticks - ticks[previous] > 1)]
        return int(np.isin(buffers, come_back).sum()) / max(len(buffers), 1)


def _scrambled(values: Numbers) -> Numbers:
    """A hash of each, so that a sum of them stands for a sequence."""
    values = (values + 1) * np.int64(0x1E3779B97F4A7C15)
    return (values ^ values >> 29) * np.int64(0x3F58476D1CE4E5B9)
