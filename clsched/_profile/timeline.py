"""The timeline: one HTML file that needs nothing else."""

from __future__ import annotations

import json
from pathlib import Path

from clsched._errors import Error
from clsched._files import write_atomically
from clsched._profile.profile import Profile, describe_edge

MAX_COMMANDS = 20_000
_ARROWS_PER_COMMAND = 64


def save_timeline(profile: Profile, path: Path) -> None:
    dependencies = profile._dependencies
    trace = dependencies.trace
    shown = trace.commands[:MAX_COMMANDS]
    rows = sorted({(command.queue, command.lane) for command in shown})
    row_of = {row: index for index, row in enumerate(rows)}
    has_queues = len({queue for queue, _ in rows}) > 1
    critical = set(dependencies.path)
    strings: dict[str, int] = {}

    def text(value: str) -> int:
        return strings.setdefault(value, len(strings))

    commands = []
    for number, command in enumerate(shown):
        size = f"{command.size:,} {'work-items' if command.is_kernel else 'bytes'}"
        details = [command.line, size, *(f"{use.label}: {use.access} ({use.origin})" for use in command.uses)]
        parents = [[e.parent, text(describe_edge(trace, e))] for e in dependencies.edges[number][-_ARROWS_PER_COMMAND:]]
        start = None if command.start is None else round(command.start * 1e6, 3)
        row, length = row_of[command.queue, command.lane], round(command.duration * 1e6, 3)
        commands.append([text(command.name), row, start, length, number in critical, text("\n".join(details)), parents])
    data = {
        "rows": [f"queue {queue}, lane {lane}" if has_queues else f"lane {lane}" for queue, lane in rows],
        "commands": commands,
        "strings": list(strings),
        "total": len(trace.commands),
        "summary": str(profile.summary()),
    }
    # With no "<" in it, no name can end the script element. The page shows names only as text.
    embedded = json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")
    page = Path(__file__).with_name("timeline.html").read_text(encoding="utf-8")
    try:
        write_atomically(path, page.replace("__DATA__", embedded))
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from error
