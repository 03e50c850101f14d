"""`clsched check`: runs a program, and reports each claim about an argument that memory contradicts."""

from __future__ import annotations

import argparse
import sys

import clsched
from clsched._check.checker import Check
from clsched._cli import pocl
from clsched._cli.launcher import command_line, launch
from clsched._engine import process
from clsched._intercept.queue import Defaults


def main(options: argparse.Namespace) -> int:
    words = command_line(options)
    pocl.use_driver(fetch=False)
    check = Check(options.shuffle)
    Defaults.forced_lanes = check.lanes
    process.WATCH_ALL.append(check)
    clsched.install()
    return launch(words, lambda: _report(check))


def _report(check: Check) -> int:
    for engine in process.engines():
        process.quiesce(engine)
        engine.flush()  # reads the last trials
    for finding in check.findings.values():
        print(finding, file=sys.stderr)
    count = len(check.findings)
    order = "" if check.seed is None else f", shuffled with seed {check.seed}"
    print(f"clsched check: {count} finding{'s' * (count != 1)} in {check.launches} launches{order}", file=sys.stderr)
    return 1 if count else 0
