"""`clsched compare`: does a program give the same bits under clsched, and is it faster?

Hashing the reads takes time, so some runs are checked and the others are timed. Checked runs come first and last, since
a program's launches may merge only once an earlier run has built their kernels.
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import os
import signal
import stat
import statistics
import sys
from collections.abc import Iterator

import attrs
from tqdm import tqdm

from clsched import _environment
from clsched._cli import pocl
from clsched._cli.launcher import command_line
from clsched._cli.run import describe
from clsched._cli.scheduling import Settings
from clsched._cli.side import Outcome, run_side
from clsched._driver import devices
from clsched._errors import Error
from clsched._intercept.queue import switch

ROUNDS = 5  # if the two sides are alike, their times then overlap 99 times in 100
ROUNDS_FOR_STEPS = 3
LEAST_GAIN = 1.02
_SIDES, _PLAIN_RUNS = ("on a plain queue", "under clsched"), ("in one run", "in another")


def main(options: argparse.Namespace) -> int:
    words = command_line(options)
    pocl.use_driver(fetch=False)
    _environment.restore()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # which ends the run at hand too
    settings = Settings(options.lanes, options.merge, options.lazy_waits, options.children)
    comparison = _Comparison(settings, words, sys.stdin.buffer.read() if words[0] == "-" or _reads_a_file() else b"")
    with comparison.progress:
        code, lines = comparison.verdict()
    print("\n".join(lines), flush=True)
    if options.stats:
        print(describe(comparison.ours[-1].counts), file=sys.stderr)
    return code


def _reads_a_file() -> bool:
    """Whether standard input can be read to its end at once, and so be given to every run."""
    with contextlib.suppress(OSError):
        return stat.S_ISREG(os.fstat(0).st_mode)
    return False


def _steps(full: Settings) -> dict[str, Settings]:
    """From a plain queue to all of clsched, each with one thing more."""
    steps = {"plain": attrs.evolve(full, is_plain=True)}
    if (full.lanes or devices.lanes_from_environment()) == 1:
        return steps | {"one lane": full}
    step = steps["cheaper launches"] = attrs.evolve(full, spreads=False, merge=False, lazy_waits=False)
    if switch("lazy_waits", full.lazy_waits):
        step = steps["lazy waits"] = attrs.evolve(step, lazy_waits=True)
    steps["lanes"] = attrs.evolve(step, spreads=True)
    if switch("merge", full.merge) is not False:
        steps["merging"] = full
    return steps


class _Comparison:
    def __init__(self, settings: Settings, words: list[str], given: bytes) -> None:
        self._steps, self._words, self._given = _steps(settings), words, given
        self._first, *_, self._last = self._steps
        self.plain: list[Outcome] = []
        self.ours: list[Outcome] = []
        self._times: dict[str, list[float]] = {step: [] for step in self._steps}
        runs = 4 + 2 * ROUNDS + (len(self._steps) - 2) * ROUNDS_FOR_STEPS
        self.progress = tqdm(total=runs, desc="clsched compare", unit="run", leave=False, disable=None)

    def _run(self, step: str, logs_reads: bool) -> Outcome:
        outcome = run_side(attrs.evolve(self._steps[step], logs_reads=logs_reads), self._words, self._given)
        self.progress.update()
        return outcome

    def _check(self) -> None:
        self.plain.append(self._run(self._first, logs_reads=True))
        self.ours.append(self._run(self._last, logs_reads=True))

    def verdict(self) -> tuple[int, list[str]]:
        """The exit code, and the lines to print."""
        self._check()
        plain, ours = self.plain[0], self.ours[0]
        if not plain.is_whole:
            raise Error(f"a process was killed or called os._exit, so its reads are lost. {_ending(plain)}")
        if plain.code == ours.code and not ours.counts["commands"]:
            raise Error(f"nothing was scheduled. {_ending(plain) if plain.code else ours.causes}")
        if difference := self._difference():
            return 1, [difference]
        odd_ending = self._time()
        self._check()
        if difference := self._difference() or odd_ending:
            return 1, [difference]
        if unsteady := self._unsteady():
            lines = [f"cannot tell: the program does not repeat itself on a plain queue: {unsteady[1]}"]
            lines.append("Fix its random seeds, and keep clocks and the order of atomics out of what it computes.")
            return 2, [*lines, *self._speed()]
        return 0, [*self._sameness(), *self._speed()]

    def _earliest(self, others: list[Outcome], names: tuple[str, str]) -> tuple[int, str] | None:
        return min(filter(None, (_first_difference(self.plain[0], other, *names) for other in others)), default=None)

    def _unsteady(self) -> tuple[int, str] | None:
        """The first thing in which plain runs differ."""
        return self._earliest(self.plain[1:], _PLAIN_RUNS)

    def _difference(self) -> str | None:
        """The first thing that plain runs agree in, and a scheduled one does not."""
        found = self._earliest(self.ours, _SIDES)
        while found and len(self.plain) < 3:
            self.plain.append(self._run(self._first, logs_reads=True))
        unsteady = self._unsteady()
        if found is None or (unsteady is not None and unsteady[0] <= found[0]):
            return None
        return (
            f"DIFFERENT: {found[1]}\nPlain runs agree with each other up to there. Look for a wrong mark with "
            "`clsched check`, or for a pool's block that is read before it is written."
        )

    def _time(self) -> str | None:
        """Time the steps in turns. Says so if a scheduled run ended otherwise than all plain ones."""
        order, odd = list(self._steps), None
        for number in range(ROUNDS):
            for step in order if number < ROUNDS_FOR_STEPS else [s for s in order if s in (self._first, self._last)]:
                outcome = self._run(step, logs_reads=False)
                if outcome.code != self.plain[0].code and step == self._first:
                    self.plain.append(outcome._replace(reads=self.plain[0].reads))
                elif outcome.code != self.plain[0].code:
                    odd = odd or outcome
                if outcome.seconds is not None:
                    self._times[step].append(outcome.seconds)
            order.reverse()
        if odd is None or self._unsteady():
            return None
        return (
            f"DIFFERENT: plain runs exit with code {self.plain[0].code}, and one under clsched did not. {_ending(odd)}"
        )

    def _sameness(self) -> Iterator[str]:
        plain = self.plain[0]
        count, size = len(plain.reads), sum(read.size for read in plain.reads)
        if count:
            yield f"same bits: {count:,} read{'s' * (count != 1)} of {size:,} bytes, and exit code {plain.code}"
        else:
            yield f"no bits to compare: the host read nothing back. The exit code is {plain.code} on both sides."
        if plain.code:
            yield _ending(plain)
        if plain.counts["queues"]:
            yield "The program makes clsched queues itself. On the plain side they had one lane."

    def _speed(self) -> Iterator[str]:
        if not all(self._times.values()):
            return
        plain, ours = self._times[self._first], self._times[self._last]
        yield ""
        for name, times in ("plain", plain), ("clsched", ours):
            spread = f"{min(times):.3f} to {max(times):.3f}, {len(times)} runs"
            yield f"{name:<9}{statistics.median(times):.3f} s  ({spread})"
        yield f"{'speed-up':<9}{_ratio(plain, ours)}"
        for earlier, step in itertools.pairwise(self._steps) if len(self._steps) > 2 else ():
            yield f"  from {step:<18}{_ratio(self._times[earlier], self._times[step])}"


def _ratio(before: list[float], after: list[float]) -> str:
    ratio = statistics.median(before) / statistics.median(after)
    if max(min(before), min(after)) <= min(max(before), max(after)) or 1 / LEAST_GAIN < ratio < LEAST_GAIN:
        return f"{ratio:.2f}x, which is within the noise"
    return f"{ratio:.2f}x" + ", which is slower" * (ratio < 1)


def _first_difference(plain: Outcome, other: Outcome, here: str, there: str) -> tuple[int, str] | None:
    """Its place among the reads, and words for it."""
    ending = (
        f"the exit code is {plain.code} {here}, and {other.code} {there}. {_ending(other if other.code else plain)}"
    )
    if not other.is_whole:
        return len(plain.reads), ending if plain.code != other.code else "a process was killed, and its reads are lost."
    for at, (first, second) in enumerate(itertools.zip_longest(plain.reads, other.reads)):
        if first == second:
            continue
        if first is None or second is None:
            text = f"the number of reads is {len(plain.reads):,} {here}, and {len(other.reads):,} {there}."
            text += f" The first extra one is at {(first or second).line}."
        elif first.line != second.line and first.is_ordered:
            text = f"read {at + 1:,} is at {first.line} {here}, and at {second.line} {there}."
        else:
            which = f"read {at + 1:,} of {len(plain.reads):,}" if first.is_ordered else "a worker's read"
            text = f"{which}, at {min(first.line, second.line)}, gives other bits ({first.size:,} bytes)."
        return at, text + (f" Also, {ending}" if plain.code != other.code else "")
    return (len(plain.reads), ending) if plain.code != other.code else None


def _ending(outcome: Outcome) -> str:
    last_lines = "".join(f"\n  {line}" for line in outcome.errors.splitlines()[-12:])
    return f"The program ended with code {outcome.code}{':' if last_lines else '.'}{last_lines}"
