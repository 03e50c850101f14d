"""Runs each suite in a process of its own: first its baselines, while pyopencl is unpatched, and then clsched."""

import argparse
import importlib
import json
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

import pyopencl as cl

from benchmarks import targets
from benchmarks.harness import Bench
from clsched._cli.common import best_device
from clsched._driver import pocl

SUITES = ["shapes", "host", "programs", "transfers", "analysis", "profiler", "cuda_graph"]


def run_suite(options):
    device, suite = best_device(), importlib.import_module(f"benchmarks.{options.suites[0]}")
    bench = Bench(device, options.quick)
    for side in ("plain", "scheduled"):
        assert not hasattr(cl.Kernel, "_clsched"), "a baseline ran on a patched pyopencl"
        if hasattr(suite, side):
            getattr(suite, side)(bench)
    found = {"device": device.name.strip(), "driver": device.driver_version}
    options.json.write_text(json.dumps(found | {"figures": bench.figures, "mismatches": bench.mismatches}))


def main():
    parser = argparse.ArgumentParser("python -m benchmarks")
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; by default all")
    parser.add_argument("--json", type=Path, default=Path("clsched-benchmarks.json"), metavar="FILE")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to try the benchmarks themselves")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")

    pocl.use_driver(fetch=True)
    if options.child:
        return run_suite(options)
    report = {"pyopencl": cl.VERSION_TEXT, "python": platform.python_version(), "figures": {}, "mismatches": []}
    for suite in options.suites or SUITES:
        with tempfile.TemporaryDirectory() as folder:
            part = Path(folder, "part.json")
            command = [sys.executable, "-m", "benchmarks", suite, "--child", "--json", part]
            subprocess.run(command + ["--quick"] * options.quick, check=True)
            found = json.loads(part.read_text())
        report["figures"] |= found.pop("figures")
        report["mismatches"] += found.pop("mismatches")
        verdicts = list(targets.judge(report["figures"]))
        report |= found | {"targets": verdicts}
        options.json.write_text(json.dumps(report, indent=1))
    print(f"\n{report['device']}, driver {report['driver']}")
    for verdict in verdicts:
        word = "met " if verdict["met"] else "MISS"
        print(f"{word} {verdict['value']:7.2f} {verdict['target']:<8} {verdict['what']}")
    print(f"Results DIFFER: {report['mismatches']}" if report["mismatches"] else "All results agree bit for bit.")
    return 1 if report["mismatches"] else 0


if __name__ == "__main__":
    sys.exit(main())
