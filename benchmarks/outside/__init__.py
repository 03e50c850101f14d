"""Programs that other people wrote, as `python app.py` and under `clsched run`; microseconds per step.

Each driver in this folder calls a package from PyPI, which the `outside` extra installs, and prints what an untuned
program does.
"""

import contextlib
import importlib.util
from pathlib import Path

from benchmarks import untuned

PROGRAMS = {"gputools_rl": "gputools", "nengo_circconv": "nengo_ocl", "netcl_cnn": "netcl"}  # and their packages


def run(bench):
    for program, package in PROGRAMS.items():
        if importlib.util.find_spec(package):
            path = Path(__file__).with_name(f"{program}.py")
            untuned.compare(bench, program, path, contextlib.nullcontext, ("one queue", "clsched", untuned.LAZY))
        elif bench.wants(program):
            print(f'{program} is left out, as {package} is not installed: pip install ".[outside]"', flush=True)
