"""Runs each suite in a process of its own, gathers the figures, and judges them against the targets."""

import argparse
import importlib
import json
import platform
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyopencl as cl

from benchmarks import targets
from benchmarks.harness import Bench
from clsched._cli import pocl
from clsched._cli.common import best_device

SUITES = [
    "shapes",
    "host",
    "programs",
    "untuned",
    "outside",
    "habits",
    "busy",
    "baselines",
    "transfers",
    "analysis",
    "profiler",
    "advice",
    "cuda_graph",
]


def parse_options():
    parser = argparse.ArgumentParser("python -m benchmarks")
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; by default all")
    parser.add_argument("--json", type=Path, default=Path("clsched-benchmarks.json"), metavar="FILE")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to try the benchmarks themselves")
    parser.add_argument(
        "--only",
        nargs="+",
        default=[],
        metavar="ROW",
        help="run only the rows whose names start so; a row's name is what comes before the colon in its figures",
    )
    parser.add_argument("--rounds", type=int, metavar="N", help="runs of each side of a whole program; by default 3")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def run_here(options):
    suite = importlib.import_module(f"benchmarks.{options.suites[0]}")
    suite.run(Bench(best_device(), options.quick, options.only, options.rounds, report=options.json))


def run_in_child(suite, options):
    """Give the suite's exit status and what it measured, which after a crash is what it had by then."""
    with tempfile.TemporaryDirectory() as folder:
        part = Path(folder, "part.json")
        command = [sys.executable, "-X", "faulthandler", "-m", "benchmarks", suite, "--child", "--json", part]
        command += ["--quick"] * options.quick
        command += ["--rounds", str(options.rounds)] if options.rounds else []
        command += ["--only", *options.only] if options.only else []
        status = subprocess.run(command).returncode
        return status, json.loads(part.read_text()) if part.exists() else {}


def print_verdicts(report):
    print(f"\n{report['device']}, driver {report['driver']}")
    for verdict in report["targets"]:
        word, note = "met " if verdict["met"] else "MISS", verdict["note"] and f" ({verdict['note']})"
        print(f"{word} {verdict['value']:7.2f} {verdict['target']:<8} {verdict['what']}{note}")
    print("Seconds:", ", ".join(f"{suite} {seconds:.0f}" for suite, seconds in report["seconds"].items()))
    print(f"Results DIFFER: {report['mismatches']}" if report["mismatches"] else "All results agree bit for bit.")


def main():
    options = parse_options()
    if options.child:
        return run_here(options)
    pocl.use_driver(fetch=True)  # the children inherit its choice
    report = {"pyopencl": cl.VERSION_TEXT, "python": platform.python_version()}
    report |= {"figures": {}, "mismatches": [], "crashed": {}, "seconds": {}}
    for suite in options.suites or SUITES:
        started = time.perf_counter()
        status, found = run_in_child(suite, options)
        report["seconds"][suite] = time.perf_counter() - started
        if status:
            report["crashed"][suite] = status
        report["figures"] |= found.pop("figures", {})
        report["mismatches"] += found.pop("mismatches", [])
        report |= found | {"targets": list(targets.judge(report["figures"]))}
        options.json.write_text(json.dumps(report, indent=1))

    if report["figures"]:
        print_verdicts(report)
    for suite, status in report["crashed"].items():
        print(f"The suite {suite} CRASHED with status {status}.")
    rows = {name.partition(":")[0] for name in report["figures"]}
    unmatched = [start for start in options.only if not any(row.startswith(start) for row in rows)]
    for start in unmatched:
        print(f"No row that was measured starts with {start!r}.")
    return 1 if report["mismatches"] or report["crashed"] or unmatched else 0


if __name__ == "__main__":
    sys.exit(main())
