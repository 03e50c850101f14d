"""`clsched run`: a program, with every queue that it makes scheduled."""

from __future__ import annotations

import argparse
import sys

from clsched._cli import pocl, workers
from clsched._cli.launcher import command_line, launch
from clsched._cli.scheduling import Scheduling, Settings, total
from clsched._cli.unscheduled import Witness


def main(options: argparse.Namespace) -> int:
    words = command_line(options)
    pocl.use_driver(fetch=False)
    settings = Settings(options.lanes, options.merge, options.lazy_waits, options.children, counts=options.stats)
    scheduling, witness = Scheduling(settings), Witness(options.children)
    return launch(words, scheduling.begin, lambda code, _: _report(scheduling, witness, code))


def _report(scheduling: Scheduling, witness: Witness, code: int) -> None:
    from_workers = list(workers.collect(scheduling.settings.mailbox).values())
    counts = total([scheduling.report(), *from_workers])
    if not (code or counts["commands"] or from_workers) and (causes := witness.causes()):
        print(f"clsched run: nothing was scheduled. {causes}", file=sys.stderr)
    if scheduling.settings.counts:
        print(describe(counts), file=sys.stderr)


def describe(counts: dict[str, int]) -> str:
    return (
        f"clsched: {counts['queues']} queue{'s' * (counts['queues'] != 1)}, {counts['commands']} commands "
        f"({counts['passed_through']} passed straight through), {counts['waits']} waits, {counts['fences']} fences, "
        f"{counts['flushes']} flushes, {counts['submitted']} submitted, {counts['merged']} merged"
        + (f", {counts['skipped']} waits skipped" if counts["lazy"] else "")
    )
