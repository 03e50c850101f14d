"""Where the time went, and how much of it could go."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import attrs

from clsched._profile.advice import Advice, advise
from clsched._profile.orderings import Dependencies, Ordering
from clsched._profile.trace import CommandRecord, Trace

_ROWS_SHOWN = 20
_ADVICE_SHOWN = 8
_ITEMS_PER_UNIT = 512  # work-items that keep one compute unit of a GPU busy, roughly


class Row(NamedTuple):
    name: str
    commands: int
    seconds: float
    bytes: int


@attrs.frozen(repr=False)
class Summary:
    """All times are in seconds."""

    devices: tuple[str, ...]
    commands: int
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
    def best_speedup(self) -> float:
        """Over one in-order queue, if only true hazards ordered the commands."""
        return self.total / self.critical_path if self.critical_path else 1.0

    def __repr__(self) -> str:
        lines = [f"{self.commands:,} commands on {', '.join(self.devices) or 'no clsched queue'}"]
        if self.beyond_limit:
            lines.append(f"The profile reached its limit: {self.beyond_limit:,} later commands were not recorded.")
        kernels = [
            (r.name, f"{r.commands:,}", duration(r.seconds), duration(r.seconds / r.commands)) for r in self.kernels
        ]
        lines += _table(("kernel", "count", "time", "each"), kernels)
        transfers = [(r.name, f"{r.commands:,}", duration(r.seconds), _bandwidth(r)) for r in self.transfers]
        lines += _table(("other command", "count", "time", "bandwidth"), transfers)
        lines += [
            "",
            f"device busy {duration(self.busy)}, idle {duration(self.idle)}; concurrency {self.concurrency:.2f}",
            f"critical path {duration(self.critical_path)} of {duration(self.total)} of work: "
            f"best speed-up over one queue {self.best_speedup:.2f}x",
            *(f"  only an upper bound: {reason}" for reason in self.upper_bound_because),
            f"{self.waits:,} waits between lanes, {self.host_waits:,} host waits, {self.flushes:,} flushes, "
            f"{self.fences:,} fences; {self.lost:,} commands whose times were lost",
        ]
        orderings = [(o.name, duration(o.seconds), f"{o.false_barriers:,}", duration(o.cost)) for o in self.orderings]
        lines += _table(("barriers", "shortest time", "false barriers", "their cost"), orderings)
        if self.advice:
            lines += ["", "advice, by time at stake"]
            for advice in self.advice[:_ADVICE_SHOWN]:
                lines.append(f"  {duration(advice.seconds):>9}  {printable(advice.line)}: {printable(advice.text)}")
        return "\n".join(lines)


def printable(text: str) -> str:
    """A trace may come from anywhere, and must not drive the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"


def _bandwidth(row: Row) -> str:
    return f"{row.bytes / row.seconds / 1e9:.2f} GB/s" if row.bytes and row.seconds else "-"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    if not rows:
        return []
    cells = [header, *([printable(row[0]), *row[1:]] for row in rows[:_ROWS_SHOWN])]
    width = max(26, *(len(row[0]) for row in cells))
    lines = [f"{row[0]:<{width}}" + "".join(f"{cell:>16}" for cell in row[1:]) for row in cells]
    return ["", *lines, *([f"and {len(rows) - _ROWS_SHOWN} more"] if len(rows) > _ROWS_SHOWN else [])]


def _rows(commands: Iterable[CommandRecord]) -> tuple[Row, ...]:
    groups = defaultdict(list)
    for command in commands:
        groups[command.name].append(command)
    rows = (
        Row(
            name,
            len(group),
            sum(c.duration for c in group),
            sum(c.size for c in group if c.duration and not c.is_kernel),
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
    best, occupied = total / critical_path, 0.0
    for command in trace.commands:
        queue = trace.queues[command.queue]
        room = queue.compute_units * (_ITEMS_PER_UNIT if queue.is_gpu else 1)
        occupied += command.duration * (min(command.size / max(room, 1), 1.0) if command.is_kernel else 0.0)
    if occupied > critical_path:
        yield f"the kernels fill the chip: about {total / occupied:.1f} fit at once, and overlap stretches their times"
    if (lanes := sum(trace.queues[queue].lanes for queue in {command.queue for command in trace.commands})) < best:
        yield f"with {lanes} lanes, at most {lanes} commands run at a time"
    if (launching := trace.commands[-1].submitted - trace.commands[0].submitted) > critical_path:
        yield f"the host took {duration(launching)} to submit the commands, its waits included"


def summarise(dependencies: Dependencies) -> Summary:
    trace = dependencies.trace
    commands, queues = trace.commands, trace.queues
    span, busy = span_and_busy(trace)
    total = sum(command.duration for command in commands)
    used = {command.queue for command in commands}
    return Summary(
        devices=tuple(
            dict.fromkeys(printable(queue.device) for n, queue in enumerate(queues) if n in used or not used)
        ),
        commands=len(commands),
        kernels=_rows(command for command in commands if command.is_kernel),
        transfers=_rows(command for command in commands if not command.is_kernel),
        span=span,
        busy=busy,
        total=total,
        critical_path=dependencies.seconds,
        upper_bound_because=tuple(_limits(trace, total, dependencies.seconds)),
        waits=sum(queue.waits for queue in queues),
        host_waits=len(trace.waits),
        flushes=sum(queue.flushes for queue in queues),
        fences=sum(queue.fences for queue in queues),
        lost=sum(command.start is None for command in commands) + sum(queue.unseen for queue in queues),
        beyond_limit=trace.beyond_limit,
        orderings=tuple(dependencies.orderings()),
        advice=tuple(advise(dependencies, span)),
    )
