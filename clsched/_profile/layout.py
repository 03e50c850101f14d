"""A summary as text: the verdict, the advice, the tick, and then the whole run."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from clsched._profile.trace import place
from clsched._profile.verdict import factor

if TYPE_CHECKING:
    from clsched._profile.orderings import Ordering
    from clsched._profile.summary import Row, Summary

_ROWS_SHOWN = 20
_ADVICE_SHOWN = 8


def printable(text: str) -> str:
    """A trace may come from anywhere, and must not drive the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def duration(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} us"


def counted(number: int, one: str, many: str = "") -> str:
    return f"{number:,} {one if number == 1 else many or f'{one}s'}"


def as_text(summary: Summary) -> str:
    devices = ", ".join(summary.devices) or "no clsched queue"
    opening = [f"{counted(summary.commands, 'command')} on {devices}: {summary.verdict}"]
    if summary.skipped:
        opening.append(f"The first {summary.skipped:,} commands were skipped.")
    if summary.beyond_limit:
        opening.append(f"The profile reached its limit: {summary.beyond_limit:,} later commands were not recorded.")
    kernels = [_cells(row, duration(row.seconds / row.timed) if row.timed else "-") for row in summary.kernels]
    others = [
        _cells(row, f"{row.bytes / row.seconds / 1e9:.2f} GB/s" if row.bytes else "-") for row in summary.transfers
    ]
    tick = summary.tick
    orderings = tick.orderings if tick else summary.orderings if summary.has_times else ()
    parts = [
        opening,
        list(_advice(summary)),
        list(_tick(summary)),
        _barriers("barriers in a tick" if tick else "barriers", orderings),
        _table(("kernel", "count", "time", "each", "would merge", "called at"), kernels),
        _table(("other command", "count", "time", "bandwidth", "would merge", "called at"), others),
        list(_whole_run(summary)),
    ]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _advice(summary: Summary) -> Iterator[str]:
    for advice in summary.advice[:_ADVICE_SHOWN]:
        gain = "" if advice.gain is None or advice.gain < 1.05 else f", to gain about {factor(advice.gain)}"
        yield f"advice{gain}: {printable(place(advice))}"
        yield f"  {printable(advice.text)}"


def _tick(summary: Summary) -> Iterator[str]:
    if tick := summary.tick:
        commands = counted(tick.commands, "command")
        yield f"a tick of {commands} repeats {tick.ticks:,} times, in a median of {duration(tick.seconds)}"
        if tick.unprofiled is not None:
            launches = counted(tick.launches, "launch", "launches")
            yield f"  estimated without a profile: {duration(tick.unprofiled)}, in {launches}"
        yield f"  set-up, builds, warm-up and pauses took {duration(tick.outside)} more"
    elif summary.has_times:
        yield "no tick repeats, so the verdict and the barriers are for the whole run"


def _barriers(title: str, orderings: Sequence[Ordering]) -> list[str]:
    rows = [(o.name, duration(o.seconds), f"{o.false_barriers:,}", duration(o.cost), "") for o in orderings]
    return _table((title, "shortest time", "false barriers", "their cost", ""), rows)


def _whole_run(summary: Summary) -> Iterator[str]:
    if summary.has_times:
        busy, idle = duration(summary.busy), duration(summary.idle)
        yield f"device busy {busy}, idle {idle}; concurrency {summary.concurrency:.2f}"
        yield (
            f"critical path {duration(summary.critical_path)} of {duration(summary.total)} of work: "
            f"best speed-up from overlap, over one queue, {summary.best_speedup:.2f}x"
        )
        yield from (f"  only an upper bound: {reason}" for reason in summary.upper_bound_because)
    yield (
        f"{summary.waits:,} waits between lanes, {summary.host_waits:,} host waits, {summary.flushes:,} flushes, "
        f"{summary.fences:,} fences"
    )
    if summary.lost:
        yield f"{counted(summary.lost, 'command')} whose times were lost: {'; '.join(summary.lost_because)}"


def _cells(row: Row, rate: str) -> tuple[str, ...]:
    line, caller = (re.split(r"[\\/]", path)[-1] for path in (row.line, row.caller))
    short = place(row._replace(line=line, caller=caller))
    merged = f"{row.merged / row.commands:.0%}" if row.merged else "-"
    return row.name, f"{row.commands:,}", duration(row.seconds) if row.seconds else "-", rate, merged, short


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """The first and the last column are text, and those between are numbers."""
    if not rows:
        return []
    cells = [header, *([*map(printable, row)] for row in rows[:_ROWS_SHOWN])]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header))]
    lines = [
        "   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:-1], widths[1:]), row[-1]]).rstrip() for row in cells
    ]
    return [*lines, *([f"and {len(rows) - _ROWS_SHOWN} more"] if len(rows) > _ROWS_SHOWN else [])]
