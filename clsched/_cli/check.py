"""`clsched check`: runs a program, and reports each claim about an argument that memory contradicts."""

from __future__ import annotations

import argparse
import sys

import clsched
from clsched._cli.launcher import command_line, launch
from clsched._driver import pocl
from clsched._runtime.checker import Checker
from clsched._runtime.scheduler import SCHEDULERS


def main(options: argparse.Namespace) -> int:
    words = command_line(options)
    pocl.use_driver(fetch=False)
    Checker.seed = options.shuffle
    clsched.CommandQueue._scheduler_class = Checker
    clsched.install()
    return launch(words, _report)


def _report() -> int:
    for scheduler in list(SCHEDULERS):
        scheduler.drain()
    for finding in Checker.findings.values():
        print(finding, file=sys.stderr)
    count = len(Checker.findings)
    order = "" if Checker.seed is None else f", shuffled with seed {Checker.seed}"
    print(
        f"clsched check: {count} finding{'s' * (count != 1)} in {Checker.launches} launches{order}",
        file=sys.stderr,
    )
    return 1 if count else 0
