"""`clsched run`: a program, with every queue that it makes scheduled."""

from __future__ import annotations

import argparse
import sys

import attrs

import clsched
from clsched._cli import pocl
from clsched._cli.launcher import command_line, launch
from clsched._engine import process
from clsched._engine.statistics import Statistics


def main(options: argparse.Namespace) -> int:
    words = command_line(options)
    pocl.use_driver(fetch=False)
    clsched.install(options.lanes, merge=options.merge)
    if not options.stats:
        return launch(words)
    dropped: list[Statistics] = []
    process.on_drop.append(lambda engine: dropped.append(engine.statistics()))
    return launch(words, lambda: _print_totals([*dropped, *(engine.statistics() for engine in process.engines())]))


def _print_totals(queues: list[Statistics]) -> None:
    total = Statistics(*(sum(getattr(queue, name) for queue in queues) for name in attrs.fields_dict(Statistics)))
    print(
        f"clsched: {len(queues)} queue{'s' * (len(queues) != 1)}, {total.commands} commands "
        f"({total.passed_through} passed straight through), {total.waits} waits, {total.fences} fences, "
        f"{total.flushes} flushes, {total.submitted} submitted, {total.merged} merged",
        file=sys.stderr,
    )
