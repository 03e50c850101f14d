"""Whole programs that know nothing of clsched, as `python app.py` and under `clsched run`; microseconds per command.

The programs in this folder stand for what users write, so they stay untuned. Each ends by printing its name, the
seconds of its main loop, its number of commands and a hash of its result.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pyopencl as cl

PROGRAMS = {
    name: Path(__file__).with_name(f"{name}.py")
    for name in ("nr_rk4", "sweep_gray_scott", "lbm_blocks", "cg_multi_rhs")
}
RUN = ["-m", "clsched", "run"]
COLD = "clsched, first run"  # it finds no widened program on disk, nor in NVIDIA's cache
LAZY = "lazy waits"
# name: what goes between `python` and the program
SIDES = {"one queue": [], "clsched": RUN, "merging off": [*RUN, "--no-merge"], COLD: RUN, LAZY: [*RUN, "--lazy-waits"]}
TIMED = """
import runpy, sys, clsched, pyopencl as cl
cl.CommandQueue = lambda context: clsched.CommandQueue(context, None, cl.command_queue_properties.PROFILING_ENABLE)
del sys.argv[0]
runpy.run_path(sys.argv[0])
"""
PROFILE = ["-m", "clsched", "profile", "--trace", "{folder}/trace.json", "--html", "{folder}/timeline.html"]
PROFILER_SIDES = {"off, timed queue": ["-c", TIMED], "on": PROFILE}
ROUNDS = 3
WARM_UPS = 2  # a run may end before all its kernels are widened
TIMEOUT = 300  # seconds for one run of a program


def _address(device):
    """The value of PYOPENCL_CTX that names this device."""
    return f"{cl.get_platforms().index(device.platform)}:{device.platform.get_devices().index(device)}"


def last_line(bench, path, side):
    """Run a program one way, and give the last line that it prints."""
    environment = os.environ | {"PYOPENCL_CTX": _address(bench.device)}
    with tempfile.TemporaryDirectory() as empty:
        environment |= {"CLSCHED_CACHE_DIR": empty, "CUDA_CACHE_PATH": empty} if side == COLD else {}
        words = [word.format(folder=empty) for word in (SIDES | PROFILER_SIDES)[side]]
        command = [sys.executable, *words, path, *["--small"] * bench.quick]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=TIMEOUT)
    if done.returncode:
        raise RuntimeError(f"{path.stem} failed as {side!r}:\n{done.stderr}")
    return done.stdout.splitlines()[-1]


def in_turns(bench, sides, run_once):
    """What `run_once(side)` gave in each round, by side, after a warm-up."""
    found, order = {side: [] for side in sides}, list(sides)
    for _ in range(WARM_UPS if "clsched" in sides and not bench.quick else 0):
        run_once("clsched")
    if LAZY in sides and not bench.quick:  # more launches may merge
        run_once(LAZY)
    for _ in range(bench.program_rounds or (1 if bench.quick else ROUNDS)):
        for side in order:
            found[side].append(run_once(side))
        order.reverse()
    return found


def compare(bench, row, path, surroundings, sides):
    """Run the program each way in turns, every run inside `surroundings()`, and compare all the hashes."""

    def run_once(side):
        with surroundings():
            _, seconds, commands, digest = last_line(bench, path, side).split()
        bench.check(row, side, digest)
        return float(seconds) * 1e6 / int(commands)

    for side, samples in in_turns(bench, sides, run_once).items() if bench.wants(row) else ():
        bench.record(f"{row}: {side}", samples, "us")


def run(bench):
    for program, path in PROGRAMS.items():
        sides = [side for side in SIDES if side != LAZY or program == "sweep_gray_scott"]
        compare(bench, program, path, contextlib.nullcontext, sides)
