"""Runs the suites: first every plain baseline, while pyopencl is unpatched, and then clsched."""

import argparse
import importlib
import json
import platform
import sys
from pathlib import Path

import pyopencl as cl

from benchmarks import targets
from benchmarks.harness import Bench
from clsched._cli.common import best_device
from clsched._driver import pocl

SUITES = ["shapes", "host", "programs", "transfers", "analysis", "profiler", "cuda_graph"]


def main():
    parser = argparse.ArgumentParser("python -m benchmarks")
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; by default all")
    parser.add_argument("--json", type=Path, default=Path("clsched-benchmarks.json"), metavar="FILE")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to try the benchmarks themselves")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")

    pocl.use_driver(fetch=True)
    device = best_device()
    machine = {
        "device": device.name.strip(),
        "driver": device.driver_version,
        "pyopencl": cl.VERSION_TEXT,
        "python": platform.python_version(),
    }
    print(machine)
    bench = Bench(device, options.quick)
    suites = [importlib.import_module(f"benchmarks.{name}") for name in options.suites or SUITES]
    try:
        for side in ("plain", "scheduled"):
            assert not hasattr(cl.Kernel, "_clsched"), "a baseline ran on a patched pyopencl"
            for suite in suites:
                if hasattr(suite, side):
                    getattr(suite, side)(bench)
    finally:
        verdicts = list(targets.judge(bench.figures))
        report = {**machine, "figures": bench.figures, "targets": verdicts, "mismatches": bench.mismatches}
        options.json.write_text(json.dumps(report, indent=1))
    print()
    for verdict in verdicts:
        word = "met " if verdict["met"] else "MISS"
        print(f"{word} {verdict['value']:7.2f} {verdict['target']:<8} {verdict['what']}")
    print(f"Results DIFFER: {bench.mismatches}" if bench.mismatches else "All results agree bit for bit.")
    return 1 if bench.mismatches else 0


if __name__ == "__main__":
    sys.exit(main())
