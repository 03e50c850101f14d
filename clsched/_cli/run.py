"""`clsched run`: a program, with every queue that it makes scheduled."""

from __future__ import annotations

import argparse
import sys

import attrs

import clsched
from clsched._cli.launcher import command_line, launch
from clsched._driver import pocl
from clsched._runtime.scheduler import Scheduler
from clsched._runtime.statistics import Counts


def main(options: argparse.Namespace) -> int:
    words = command_line(options)
    pocl.use_driver(fetch=False)
    clsched.install(options.lanes)
    if options.stats:
        Scheduler.totals = []
    return launch(words, _print_totals if options.stats else None)


def _print_totals() -> None:
    queues = Scheduler.totals or []
    total = Counts(*map(sum, zip(*map(attrs.astuple, queues), strict=True)))
    print(
        f"clsched: {len(queues)} queue{'s' * (len(queues) != 1)}, {total.scheduled + total.passed_through} commands "
        f"({total.passed_through} passed straight through), {total.waits} waits, {total.fences} fences, "
        f"{total.flushes} flushes",
        file=sys.stderr,
    )
