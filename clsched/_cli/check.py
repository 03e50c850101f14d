"""`clsched check`: runs a program, and reports each claim about an argument that memory contradicts."""

from __future__ import annotations

import argparse
import sys
from typing import TYPE_CHECKING

from clsched._cli import pocl
from clsched._cli.launcher import command_line, launch
from clsched._cli.unscheduled import NO_SIGN, Witness, has_workers

if TYPE_CHECKING:
    from clsched._check.checker import Check


def main(options: argparse.Namespace) -> int:
    words = command_line(options)
    pocl.use_driver(fetch=False)
    witness = Witness()
    return launch(words, lambda: _begin(options.shuffle), lambda _, check: _report(check, witness.causes() or NO_SIGN))


def _begin(seed: int | None) -> Check:
    from clsched._check.checker import Check
    from clsched._engine import process
    from clsched._intercept.queue import Defaults, install

    check = Check(seed)
    Defaults.forced_lanes = check.lanes
    process.WATCH_ALL.append(check)
    install()
    return check


def _report(check: Check | None, causes: str) -> int:
    if check is None or not (check.conclude() or check.launches):
        print(f"clsched check: nothing was checked, as no launch was scheduled. {causes}", file=sys.stderr)
        return 2
    for finding in check.findings.values():
        print(finding, file=sys.stderr)
    if has_workers():
        print("clsched check: launches in worker processes are not checked", file=sys.stderr)
    count = len(check.findings)
    order = "" if check.seed is None else f", shuffled with seed {check.seed}"
    print(f"clsched check: {count} finding{'s' * (count != 1)} in {check.launches} launches{order}", file=sys.stderr)
    return 1 if count else 0
