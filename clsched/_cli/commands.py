"""The command line. Each command is a module with a `main`, imported only when it runs."""

from __future__ import annotations

import argparse
import importlib
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from clsched import __version__
from clsched._cli.launcher import stop_printing
from clsched._core.plan import MAX_LANES
from clsched._errors import Error
from clsched._profile.trace import MAX_COMMANDS


def _whole(low: int, high: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not low <= int(text) <= high:
            raise argparse.ArgumentTypeError(f"must be a whole number from {low} to {high}, not {text!r}")
        return int(text)

    return parse


def _parser(access_takes_program: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("clsched", description="A drop-in pyopencl queue that overlaps kernels.")
    parser.add_argument("--version", action="version", version=f"clsched {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, about: str, lanes: bool = False, program: bool = False) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        if lanes:
            about = "driver queues in the ring; 1 rules the scheduler out (default: what suits the device)"
            sub.add_argument("--lanes", type=_whole(1, MAX_LANES), metavar="N", help=about)
        if program:
            sub.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as python -m does")
            about = "a Python file, or a console script such as pytest, and its arguments"
            sub.add_argument("program", nargs=argparse.REMAINDER, metavar="app.py [args]", help=about)
        return sub

    def number(sub: argparse.ArgumentParser, flag: str, low: int, high: int, default: int, about: str) -> None:
        sub.add_argument(
            flag, type=_whole(low, high), default=default, metavar="N", help=f"{about} (default {default})"
        )

    def switch(sub: argparse.ArgumentParser, flag: str, about: str) -> None:
        sub.add_argument(flag, action="store_true", help=about)

    demo = command("demo", "run a simulation on one queue and on clsched, and compare", lanes=True)
    demo.add_argument("--png", type=Path, nargs="?", const=Path("plume.png"), metavar="FILE", help="save the plume")
    number(demo, "--ticks", 1, 1_000_000, 35, "time steps")
    number(demo, "--size", 16, 2048, 256, "cells along each side")
    number(demo, "--species", 1, 256, 32, "pollutants, which are independent of each other")

    compare = command("compare", "run a program plain and scheduled: the same bits, and faster?", True, True)
    run = command("run", "run a pyopencl program, scheduling every queue that it makes", True, True)
    for sub in (demo, compare, run):
        merging = sub.add_mutually_exclusive_group()
        about = "also merge kernels that must be compiled again from source, which may change their last bits"
        merging.add_argument("--merge", action="store_const", const=True, help=about)
        merging.add_argument("--no-merge", dest="merge", action="store_const", const=False, help="merge nothing")
    for sub in (compare, run):
        about = "let waits return early where the program cannot tell"
        sub.add_argument("--lazy-waits", action="store_const", const=True, help=about)
        switch(sub, "--children", "schedule the Python processes that it starts too")
        switch(sub, "--stats", "print counts of commands, merges and skipped waits at exit")

    about = "show what each kernel reads and writes, in a source file or in a program that is run"
    access = command("access", about, program=access_takes_program)
    access.usage = "%(prog)s kernels.cl [-D NAME[=VALUE]] [-I FOLDER] [-cl-std CLx.y]\n       %(prog)s app.py [args]"
    if not access_takes_program:
        access.add_argument("source", type=Path, metavar="kernels.cl", help="a file of OpenCL C")
    access.add_argument("-D", dest="defines", action="append", default=[], metavar="NAME[=VALUE]", help="set a macro")
    access.add_argument("-I", dest="includes", action="append", default=[], metavar="FOLDER", help="find headers there")
    access.add_argument("-cl-std", dest="standard", metavar="CLx.y", help="the version of OpenCL C")

    check = command("check", "run a program, and test its claims about arguments and its replays", program=True)
    check.add_argument("--shuffle", type=int, metavar="SEED", help="run commands in a hostile but legal order")

    profile = command("profile", "run a program and show where its time goes", True, True)
    switch(profile, "--compare", "run it a second time on one lane")
    number(profile, "--skip", 0, 1 << 60, 0, "commands to leave out at the start")
    number(profile, "--limit", 1, MAX_COMMANDS, MAX_COMMANDS, "the most commands to record")
    switch(profile, "--one-lane", argparse.SUPPRESS)
    for flag, what, default in ("--trace", "trace", "trace.json"), ("--html", "timeline", "timeline.html"):
        about = f"where to write the {what} (default clsched-{default})"
        profile.add_argument(flag, type=Path, default=Path(f"clsched-{default}"), metavar="FILE", help=about)

    report = command("report", "show a saved trace")
    report.add_argument("trace", type=Path, metavar="trace.json", help="a file that clsched profile wrote")
    report.add_argument("--html", type=Path, metavar="FILE", help="also write the timeline")

    doctor = command("doctor", "list devices, measure what they overlap, and recommend a lane count")
    switch(doctor, "--json", "print a report that can be sent in")
    switch(doctor, "--save", "store each device's lane count")
    number(doctor, "--timeout", 1, 3600, 60, "seconds for each probe")
    return parser


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    """All that follows a program is the program's, whereas options may follow a file of kernels."""
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.command != "access":
        return options
    name = Path(options.program[0]) if options.program else None
    is_script = name is not None and not (name.suffix or name.exists())
    if not (options.module is not None or is_script or (name and name.suffix in (".py", ".pyw", ".pyz"))):
        return _parser(access_takes_program=False).parse_args(arguments)
    if options.defines or options.includes or options.standard:
        parser.error("-D, -I and -cl-std are for a file of kernels; a program builds with its own options")
    return options


def main(*arguments: str) -> int:
    try:
        return _main(arguments)
    except BrokenPipeError:
        return stop_printing()


def _main(arguments: Sequence[str]) -> int:
    is_program_here = False  # its Ctrl-C and its output are then handled as python would
    try:
        options = _parse(arguments)
        is_program_here = "program" in options and options.command != "compare"
        return importlib.import_module(f"clsched._cli.{options.command}").main(options)
    except Error as error:
        print(f"clsched {options.command}: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        if is_program_here:
            raise
        return 130
    finally:
        if not is_program_here and sys.stdout is not None:
            sys.stdout.flush()
