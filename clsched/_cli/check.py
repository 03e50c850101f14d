"""`clsched check`: runs a program, and reports each claim about an argument that memory contradicts."""

from __future__ import annotations

import argparse
import sys

import clsched
from clsched._check.checker import Check
from clsched._cli import pocl
from clsched._cli.launcher import command_line, launch
from clsched._cli.unscheduled import NO_SIGN, Witness, has_workers
from clsched._engine import process
from clsched._intercept.queue import Defaults


def main(options: argparse.Namespace) -> int:
    words = command_line(options)
    pocl.use_driver(fetch=False)
    check = Check(options.shuffle)
    Defaults.forced_lanes = check.lanes
    process.WATCH_ALL.append(check)
    clsched.install()
    witness = Witness()
    return launch(words, lambda _: _report(check, witness.causes() or NO_SIGN))


def _report(check: Check, causes: str) -> int:
    for engine in process.engines():
        process.quiesce(engine)
        engine.flush()  # reads the last trials
    for finding in check.findings.values():
        print(finding, file=sys.stderr)
    if not (check.launches or check.findings):
        print(f"clsched check: nothing was checked, as no launch was scheduled. {causes}", file=sys.stderr)
        return 2
    if has_workers():
        print("clsched check: launches in worker processes are not checked", file=sys.stderr)
    count = len(check.findings)
    order = "" if check.seed is None else f", shuffled with seed {check.seed}"
    print(f"clsched check: {count} finding{'s' * (count != 1)} in {check.launches} launches{order}", file=sys.stderr)
    return 1 if count else 0
