"""The untuned programs while a busy loop runs for every core; microseconds per command."""

import contextlib
import os
import subprocess
import sys

from benchmarks import untuned

# The loop also ends by itself, at its deadline or with the process that started it, in case that one is killed.
LOOP = """
import os, sys, time
parent, deadline = int(sys.argv[1]), time.monotonic() + float(sys.argv[2])
while os.getppid() == parent and time.monotonic() < deadline:
    sum(range(100_000))
"""


@contextlib.contextmanager
def every_core_busy():
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    command, loops = [sys.executable, "-S", "-c", LOOP, str(os.getpid()), str(untuned.TIMEOUT)], []
    try:
        for _ in range(cores):
            loops.append(subprocess.Popen(command))
        yield
    finally:
        for loop in loops:
            loop.kill()
        for loop in loops:
            loop.wait()


def run(bench):
    for program, path in untuned.PROGRAMS.items():
        untuned.compare(bench, f"{program}, busy", path, every_core_busy, ("one queue", "clsched", "merging off"))
