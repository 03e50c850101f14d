"""`clsched profile`: runs a program, then prints its summary and saves its trace and timeline."""

from __future__ import annotations

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import clsched
from clsched._cli import pocl
from clsched._cli.common import check_writable
from clsched._cli.launcher import command_line, launch
from clsched._cli.unscheduled import NO_SIGN, Witness
from clsched._intercept.queue import Defaults
from clsched._profile.api import part_profile
from clsched._profile.layout import duration
from clsched._profile.summary import Summary


def main(options: argparse.Namespace) -> int:
    words = command_line(options)
    trace, html = options.trace.absolute(), options.html.absolute()  # the program may change directory
    check_writable(trace)
    check_writable(html)
    pocl.use_driver(fetch=False)
    clsched.install(options.lanes)
    if options.one_lane:
        Defaults.forced_lanes = 1
    directory, environment = os.getcwd(), dict(os.environ)
    part = ["--skip", str(options.skip), "--limit", str(options.limit)]
    recording = contextlib.ExitStack()
    profile = recording.enter_context(part_profile(options.skip, options.limit))
    witness = Witness()

    def report(code: int) -> int:
        with contextlib.suppress(KeyboardInterrupt):  # a second Ctrl-C gives up on the commands still running
            recording.close()
        summary = profile.summary()
        print(f"\n{summary}", file=sys.stderr)
        if not summary.commands:
            print(f"\nclsched profile: nothing was scheduled. {witness.causes() or NO_SIGN}", file=sys.stderr)
        try:
            profile._save_trace(trace)
            profile._save_timeline(html)
        except clsched.Error as error:
            print(f"clsched profile: {error}", file=sys.stderr)
            return 2
        print(f"\ntrace: {trace}\ntimeline: {html}", file=sys.stderr)
        return _compare(summary, [*part, *words], directory, environment) if options.compare and not code else 0

    return launch(words, report)


def _compare(ring: Summary, words: list[str], directory: str, environment: dict[str, str]) -> int:
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.json")
        command = [
            sys.executable,
            "-m",
            "clsched",
            "profile",
            "--trace",
            trace,
            "--html",
            trace.with_suffix(".html"),
        ]
        child = subprocess.run(
            [*map(str, command), "--one-lane", *words],
            cwd=directory,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if child.returncode:
            print(f"clsched profile: the run on one lane failed:\n{child.stderr}", file=sys.stderr)
            return 2
        one = clsched.load_profile(trace).summary()
    print(f"\nmeasured on one lane, against all: {_ratio(one, ring)}", file=sys.stderr)
    return 0


def _ratio(one: Summary, ring: Summary) -> str:
    """By the tick where both runs have the same, since set-up and builds differ from run to run."""
    if not (one.has_times and ring.has_times and ring.span):
        return "no ratio, as too few commands have times"
    what, slow, fast = "from the first command to the last", one.span, ring.span
    if one.tick and ring.tick and one.tick.commands == ring.tick.commands and ring.tick.seconds:
        what, slow, fast = "for a tick", one.tick.seconds, ring.tick.seconds
    return (
        f"{duration(slow)} against {duration(fast)} {what}, {slow / fast:.2f}x\n"
        "  Both runs were profiled, so nothing merged. `clsched compare` measures the gain without a profile."
    )
