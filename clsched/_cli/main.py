"""The command line. Each command is a module with a `main`, imported only when it runs."""

from __future__ import annotations

import argparse
import importlib
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from clsched._core.plan import MAX_LANES
from clsched._errors import Error


def _whole(low: int, high: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not low <= int(text) <= high:
            raise argparse.ArgumentTypeError(f"must be a whole number from {low} to {high}, not {text!r}")
        return int(text)

    return parse


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("clsched", description="A drop-in pyopencl queue that overlaps kernels.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, about: str, lanes: bool = False, program: bool = False) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        if lanes:
            sub.add_argument("--lanes", type=_whole(1, MAX_LANES), metavar="N", help="driver queues in the ring")
        if program:
            sub.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as python -m does")
            sub.add_argument("program", nargs=argparse.REMAINDER, metavar="app.py [args]")
        return sub

    demo = command("demo", "run a simulation on one queue and on clsched, and compare", lanes=True)
    demo.add_argument("--png", type=Path, nargs="?", const=Path("plume.png"), metavar="FILE", help="save the plume")
    demo.add_argument("--ticks", type=_whole(1, 1_000_000), default=35, metavar="N")
    demo.add_argument("--size", type=_whole(16, 2048), default=256, metavar="N", help="cells along each side")
    demo.add_argument("--species", type=_whole(1, 256), default=32, metavar="N")

    run = command("run", "run a pyopencl program, scheduling every queue that it makes", True, True)
    for merging in (demo, run):
        merging.add_argument("--no-merge", dest="merge", action="store_const", const=False, help="launch singly")
    run.add_argument("--stats", action="store_true", help="print a summary at exit")

    access = command("access", "show what each kernel in a source file reads and writes")
    access.add_argument("source", type=Path, metavar="kernels.cl")
    access.add_argument("-D", dest="defines", action="append", default=[], metavar="NAME[=VALUE]")
    access.add_argument("-I", dest="includes", action="append", default=[], metavar="FOLDER")
    access.add_argument("-cl-std", dest="standard", metavar="CLx.y")

    check = command("check", "run a program and test what is claimed of its kernels' arguments", program=True)
    check.add_argument("--shuffle", type=int, metavar="SEED", help="run commands in a hostile but legal order")

    profile = command("profile", "run a program and show where its time goes", True, True)
    profile.add_argument("--compare", action="store_true", help="run it a second time on one lane")
    profile.add_argument("--one-lane", action="store_true", help=argparse.SUPPRESS)
    profile.add_argument("--trace", type=Path, default=Path("clsched-trace.json"), metavar="FILE")
    profile.add_argument("--html", type=Path, default=Path("clsched-timeline.html"), metavar="FILE")

    report = command("report", "show a saved trace")
    report.add_argument("trace", type=Path, metavar="trace.json")
    report.add_argument("--html", type=Path, metavar="FILE", help="also write the timeline")

    doctor = command("doctor", "list devices, measure what they overlap, and recommend a lane count")
    doctor.add_argument("--json", action="store_true", help="print a report that can be sent in")
    doctor.add_argument("--save", action="store_true", help="store each device's lanes, and whether it may merge")
    doctor.add_argument("--timeout", type=_whole(1, 3600), default=60, metavar="SECONDS", help="for each probe")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        return importlib.import_module(f"clsched._cli.{options.command}").main(options)
    except Error as error:
        print(f"clsched {options.command}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        if "program" in options:  # the program's own, reported as python would
            raise
        return 130
