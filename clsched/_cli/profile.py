"""`clsched profile`: runs a program, then prints its summary and saves its trace and timeline."""

from __future__ import annotations

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import clsched
from clsched import _child
from clsched._cli import pocl
from clsched._cli.launcher import command_line, launch
from clsched._cli.unscheduled import NO_SIGN, Witness
from clsched._files import check_writable

if TYPE_CHECKING:
    from clsched._profile.profile import Profile
    from clsched._profile.summary import Summary


def main(options: argparse.Namespace) -> int:
    words = command_line(options)
    trace, html = options.trace.absolute(), options.html.absolute()  # the program may change directory
    check_writable(trace)
    check_writable(html)
    pocl.use_driver(fetch=False)
    directory, environment = os.getcwd(), dict(os.environ)
    part = ["--skip", str(options.skip), "--limit", str(options.limit)]
    recording, witness = contextlib.ExitStack(), Witness()

    def begin() -> Profile:
        from clsched._intercept.queue import Defaults, install
        from clsched._profile.api import part_profile

        install(options.lanes)
        if options.one_lane:
            Defaults.forced_lanes = 1
        return recording.enter_context(part_profile(options.skip, options.limit))

    def explain_nothing() -> None:
        print(f"\nclsched profile: nothing was scheduled. {witness.causes() or NO_SIGN}", file=sys.stderr)

    def report(code: int, profile: Profile | None) -> int:
        if profile is None:
            explain_nothing()
            return 0
        with contextlib.suppress(KeyboardInterrupt):  # a second Ctrl-C gives up on the commands still running
            recording.close()
        summary = profile.summary()
        print(f"\n{summary}", file=sys.stderr)
        if not summary.commands:
            explain_nothing()
        try:
            profile._save_trace(trace)
            profile._save_timeline(html)
        except clsched.Error as error:
            print(f"clsched profile: {error}", file=sys.stderr)
            return 2
        print(f"\ntrace: {trace}\ntimeline: {html}", file=sys.stderr)
        return _compare(summary, [*part, *words], directory, environment) if options.compare and not code else 0

    return launch(words, begin, report)


def _compare(ring: Summary, words: list[str], directory: str, environment: dict[str, str]) -> int:
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.json")
        files = ["--trace", trace, "--html", trace.with_suffix(".html")]
        child = subprocess.run(
            _child.command("clsched._cli.commands", "profile", *files, "--one-lane", *words, shares_path=False),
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
    from clsched._profile.layout import duration

    if not (one.has_times and ring.has_times and ring.span):
        return "no ratio, as too few commands have times"
    what, slow, fast = "from the first command to the last", one.span, ring.span
    if one.tick and ring.tick and one.tick.commands == ring.tick.commands and ring.tick.seconds:
        what, slow, fast = "for a tick", one.tick.seconds, ring.tick.seconds
    return (
        f"{duration(slow)} against {duration(fast)} {what}, {slow / fast:.2f}x\n"
        "  Both runs were profiled, so nothing merged. `clsched compare` measures the gain without a profile."
    )
