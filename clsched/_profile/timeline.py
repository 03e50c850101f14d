"""The timeline: one HTML page that needs nothing else."""

from __future__ import annotations

import html
import json
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from clsched._profile.layout import counted
from clsched._profile.orderings import Dependencies, describe_edge
from clsched._profile.summary import Summary
from clsched._profile.trace import UNTIMED, CommandRecord, WaitRecord, place, titles

MAX_COMMANDS = 20_000
"""The page shows this many commands, and as many host waits."""


def page(dependencies: Dependencies, summary: Summary) -> str:
    """Fill each {{name}} of timeline.html with the file of that name, or with the data."""
    # With no "<" in it, no name can end the script element. The page shows names only as text.
    data = json.dumps(_data(dependencies, summary), separators=(",", ":")).replace("<", "\\u003c")
    return re.sub(r"\{\{(.+?)\}\}", lambda slot: data if slot[1] == "data" else _read(slot[1]), _read("timeline.html"))


def framed(document: str) -> str:
    """Wrap a page for a notebook, with which it then shares no names, styles or keys."""
    return (
        f'<iframe title="clsched timeline" sandbox="allow-scripts" srcdoc="{html.escape(document)}" '
        'style="box-sizing: border-box; width: 100%; height: 680px; border: 1px solid #ccd2dd; resize: vertical">'
        "</iframe>"
    )


def _read(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def _data(dependencies: Dependencies, summary: Summary) -> dict[str, Any]:
    """What timeline_data.js unpacks. Times are in microseconds, and repeated text is an index into `strings`."""
    trace = dependencies.trace
    commands, names = trace.commands[:MAX_COMMANDS], titles(trace)
    waits = [wait for wait in trace.waits if wait.before <= MAX_COMMANDS]
    has_queues = len({command.queue for command in commands}) > 1
    lanes = sorted({(command.queue, command.lane) for command in commands if command.start is not None})
    row_of = {lane: row for row, lane in enumerate(lanes)}
    children_left_out = Counter(
        parent for edges in dependencies.edges[MAX_COMMANDS:] for parent in {edge.parent for edge in edges}
    )
    strings: dict[str, int] = {}

    def text(value: str) -> int:
        return strings.setdefault(value, len(strings))

    def packed_command(number: int, command: CommandRecord) -> list[Any]:
        reasons: dict[int, dict[str, None]] = {}
        for edge in dependencies.edges[number]:
            reasons.setdefault(edge.parent, {})[describe_edge(trace, edge)] = None
        return [
            text(names[number]),
            text(_sort(command)),
            None if command.start is None else row_of[command.queue, command.lane],
            _microseconds(command.submitted if command.start is None else command.start),
            _microseconds(command.duration),
            text(place(command)),
            text("\n".join(_facts(command))),
            text("\n".join(f"{use.label}: {use.access} ({use.origin})" for use in command.uses)),
            [[parent, text("; ".join(why))] for parent, why in reasons.items()],
            children_left_out[number],
        ]

    def packed_wait(wait: WaitRecord) -> list[Any]:
        return [
            text(f"host {wait.what}"),
            _microseconds(wait.start),
            _microseconds(max(wait.end - wait.start, 0.0)),
            text(place(wait)),
            text(f"on queue {wait.queue}" if has_queues else ""),
        ]

    return {
        "program": trace.program,
        "summary": str(summary),
        "notices": list(_notices(dependencies, len(waits))),
        "lanes": [f"queue {queue}, lane {lane}" if has_queues else f"lane {lane}" for queue, lane in lanes],
        "commands": [packed_command(number, command) for number, command in enumerate(commands)],
        "waits": [packed_wait(wait) for wait in waits[:MAX_COMMANDS]],
        "path": [number for number in dependencies.path if number < MAX_COMMANDS],
        "strings": list(strings),
    }


def _microseconds(seconds: float) -> float:
    return round(seconds * 1e6, 3)


def _sort(command: CommandRecord) -> str:
    if command.start is None:
        return "untimed"
    return "kernel" if command.is_kernel else "transfer" if command.size else "other"


def _facts(command: CommandRecord) -> Iterator[str]:
    if command.start is None:
        yield f"one of those without times because {command.lost or UNTIMED}"
    if command.is_kernel:
        yield counted(command.size, "work-item")
    elif command.size:
        rate = f" at {command.size / command.duration / 1e9:.2f} GB/s" if command.duration else ""
        yield f"{command.size:,} bytes{rate}{', pageable host memory' if command.is_pageable else ''}"
    if command.fence:
        yield f"a fence: {command.fence}"


def _notices(dependencies: Dependencies, waits: int) -> Iterator[str]:
    """Account for all that is on no lane of the page. `waits` counts those among the commands shown."""
    trace = dependencies.trace
    if len(trace.commands) > MAX_COMMANDS:
        yield f"These are the first {MAX_COMMANDS} of {len(trace.commands)} commands."
        if later := sum(number >= MAX_COMMANDS for number in dependencies.path):
            yield f"The critical path goes on for {later} more."
    if waits > MAX_COMMANDS:
        yield f"The host row has the first {MAX_COMMANDS} of {len(trace.waits)} waits."
    if max(len(trace.commands), waits) > MAX_COMMANDS:
        yield "To see them all, open the saved trace in Perfetto (ui.perfetto.dev)."
    causes = Counter(command.lost or UNTIMED for command in trace.commands[:MAX_COMMANDS] if command.start is None)
    if causes:
        counts = "; ".join(f"{count} because {cause}" for cause, count in causes.most_common())
        yield f'Commands without times are in the row "no times", where the program called them: {counts}.'
    missing = {
        "before the profile's start": trace.skipped,
        "beyond the profile's limit": trace.beyond_limit,
        "that went round the lanes": sum(queue.unseen for queue in trace.queues),
    }
    if any(missing.values()):
        yield f"Commands not recorded: {'; '.join(f'{count} {which}' for which, count in missing.items() if count)}."
