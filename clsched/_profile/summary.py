"""Where the time went, and how much of it could go."""

from __future__ import annotations

import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import attrs

from clsched._profile import layout
from clsched._profile.advice import Advice, advise
from clsched._profile.layout import duration, printable
from clsched._profile.loop import Loop, find_loop
from clsched._profile.model import Model
from clsched._profile.orderings import Dependencies, Ordering
from clsched._profile.trace import IN_NATIVE, UNTIMED, Trace, titles
from clsched._profile.typical import part_filled
from clsched._profile.verdict import verdict

_BURST = 32  # ticks


class Row(NamedTuple):
    name: str
    commands: int
    seconds: float
    bytes: int
    timed: int  # the commands that have times
    merged: int  # those that would share a launch
    line: str  # the commonest, with its caller
    caller: str


class TickSummary(NamedTuple):
    commands: int
    ticks: int
    seconds: float  # the median from one tick's end to the next one's
    unprofiled: float | None  # an estimate of that without a profile
    launches: int  # that its commands would then take
    outside: float  # the rest of the run: set-up, builds, warm-up and pauses
    orderings: tuple[Ordering, ...]


@attrs.frozen(repr=False)
class Summary:
    """All times are in seconds."""

    devices: tuple[str, ...]
    commands: int
    verdict: str
    tick: TickSummary | None
    kernels: tuple[Row, ...]
    transfers: tuple[Row, ...]
    span: float  # from the first start to the last end
    busy: float  # with at least one command running
    total: float  # the sum of all commands' times
    critical_path: float
    upper_bound_because: tuple[str, ...]  # why `best_speedup` is out of reach, where that is known
    waits: int
    host_waits: int
    flushes: int
    fences: int
    lost: int
    lost_because: tuple[str, ...]  # the commonest cause first
    skipped: int
    beyond_limit: int
    orderings: tuple[Ordering, ...]
    advice: tuple[Advice, ...]

    @property
    def idle(self) -> float:
        return max(self.span - self.busy, 0.0)

    @property
    def concurrency(self) -> float:
        return self.total / self.busy if self.busy else 0.0

    @property
    def has_times(self) -> bool:
        """Enough of them to judge by."""
        return _has_times(self.commands, self.lost)

    @property
    def best_speedup(self) -> float:
        """Over one in-order queue, if only true hazards ordered the commands. 1 if most times were lost."""
        return self.total / self.critical_path if self.critical_path and self.has_times else 1.0

    def __repr__(self) -> str:
        return layout.as_text(self)


def _has_times(commands: int, lost: int) -> bool:
    return commands > 0 and 2 * lost <= commands


def _rows(model: Model, names: list[str], of_kernels: bool) -> tuple[Row, ...]:
    groups, members = defaultdict(list), Counter(model.leaders)
    for number, command in enumerate(model.commands):
        if command.is_kernel == of_kernels:
            groups[names[number]].append((command, members[model.leaders[number]] > 1))
    rows = (
        Row(
            name,
            len(group),
            sum(command.duration for command, _ in group),
            sum(command.size for command, _ in group if command.duration and not of_kernels),
            sum(command.start is not None for command, _ in group),
            sum(is_merged for _, is_merged in group),
            *Counter((command.line, command.caller) for command, _ in group).most_common(1)[0][0],
        )
        for name, group in groups.items()
    )
    return tuple(sorted(rows, key=lambda row: -row.seconds))


def span_and_busy(trace: Trace) -> tuple[float, float]:
    intervals = sorted((c.start, c.start + c.duration) for c in trace.commands if c.start is not None)
    if not intervals:
        return 0.0, 0.0
    busy, covered = 0.0, intervals[0][0]
    for start, end in intervals:
        busy += max(end - max(start, covered), 0.0)
        covered = max(covered, end)
    return covered - intervals[0][0], busy


def _limits(trace: Trace, total: float, critical_path: float) -> Iterable[str]:
    """What stops the speed-up short of the critical path's."""
    if not critical_path or total < 1.05 * critical_path:
        return
    occupied = sum(c.duration * part_filled(c, trace.queues[c.queue]) for c in trace.commands if c.is_kernel)
    if occupied > critical_path:
        yield f"the kernels fill the chip: about {total / occupied:.1f} fit at once, and overlap stretches their times"
    lanes = sum(trace.queues[queue].lanes for queue in {command.queue for command in trace.commands})
    if lanes < total / critical_path:
        yield f"with {lanes} lanes, at most {lanes} commands run at a time unless they merge"
    if (launching := trace.commands[-1].submitted - trace.commands[0].submitted) > critical_path:
        yield f"the host took {duration(launching)} to submit the commands, its waits included"


def _tick(whole: Model, loop: Loop, sample: Model | None, began: float) -> TickSummary:
    """`sample` is None if the times are lost. Barriers are weighed in one tick, with its median times."""
    commands = whole.commands
    moments = [command.submitted if sample is None else command.end or command.submitted for command in commands]
    ends = list(itertools.accumulate((max(moments[start : start + loop.period]) for start in loop.starts), max))
    # Ticks that overlap each other end in bursts, so several are timed together.
    stride = min(_BURST, len(ends) // 2) if len(set(ends)) < 0.9 * len(ends) else 1
    seconds = statistics.median_low((ends[at] - ends[at - stride]) / stride for at in range(stride, len(ends)))
    outside = max(max(moments) - began - len(loop.starts) * seconds, 0.0)
    if sample is None:
        return TickSummary(loop.period, len(loop.starts), seconds, None, loop.period, outside, ())
    ticks = len(sample.steps) / loop.period
    steps = sample.part(0, loop.period).steps
    typical = Trace(whole.queues, [step.command._replace(start=0.0, end=step.length) for step in steps], [], 0)
    return TickSummary(
        loop.period, len(loop.starts), seconds, min(sample.estimate.seconds / ticks, seconds),
        max(round(len(set(sample.leaders)) / ticks), 1), outside, tuple(Dependencies(typical).orderings()),
    )  # fmt: skip


def _main_loop(trace: Trace) -> Loop | None:
    """A loop counts only if its ticks have much of the device's work."""
    loop = find_loop(trace.commands)
    if loop is None:
        return None
    inside = sum(c.duration for start in loop.starts for c in trace.commands[start : start + loop.period])
    return loop if 4 * inside >= sum(command.duration for command in trace.commands) else None


def summarise(dependencies: Dependencies) -> Summary:
    trace = dependencies.trace
    commands, queues = trace.commands, trace.queues
    causes = Counter(command.lost or UNTIMED for command in commands if command.start is None)
    causes += Counter({IN_NATIVE: sum(queue.unseen for queue in queues)})
    lost, because = causes.total(), tuple(printable(cause) for cause, _ in causes.most_common())
    loop = _main_loop(trace)
    whole = Model.of(dependencies, loop)
    sample = whole.sample(loop) if _has_times(len(commands), lost) else None
    if sample is not None:
        line = verdict(sample)
    else:
        line = f"no verdict, as {lost:,} have no times: {because[0]}" if lost else "nothing to judge"
    span, busy = span_and_busy(trace)
    total, names = sum(command.duration for command in commands), titles(trace)
    used = {command.queue for command in commands}
    return Summary(
        devices=tuple(dict.fromkeys(printable(q.device) for n, q in enumerate(queues) if n in used or not used)),
        commands=len(commands),
        verdict=line,
        tick=loop and _tick(whole, loop, sample, commands[0].submitted if trace.skipped else 0.0),
        kernels=_rows(whole, names, of_kernels=True),
        transfers=_rows(whole, names, of_kernels=False),
        span=span,
        busy=busy,
        total=total,
        critical_path=dependencies.seconds,
        upper_bound_because=tuple(_limits(trace, total, dependencies.seconds)),
        waits=sum(queue.waits for queue in queues),
        host_waits=len(whole.pauses),
        flushes=sum(queue.flushes for queue in queues),
        fences=sum(queue.fences for queue in queues),
        lost=lost,
        lost_because=because,
        skipped=trace.skipped,
        beyond_limit=trace.beyond_limit,
        orderings=tuple(dependencies.orderings()),
        advice=tuple(advise(trace, loop, sample)),
    )
