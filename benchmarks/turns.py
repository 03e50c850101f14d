"""Times several ways of doing the same work in turns, and compares their bits.

A host's speed drifts by more than the sides differ, so none is timed in one stretch. The first clsched queue patches
pyopencl for good, so the plain sides run in a second process, which never makes one. Only one side runs at a time.
"""

import functools
import gc
import hashlib
import multiprocessing
import random
from collections.abc import Callable
from typing import NamedTuple

import pyopencl as cl

import clsched
from benchmarks.harness import Bench
from clsched._cli.common import best_device
from clsched._engine.builder import BUILDER

WARM_UPS = 7  # enough launches for a kernel to be widened
UNMERGED = functools.partial(clsched.CommandQueue, merge=False)


class Trial(NamedTuple):
    """Work that is set up and ready to be timed."""

    sample: Callable  # does the work, waits for the device, and gives microseconds per command
    result: Callable | None = None  # gives the arrays that must be the same on every side
    queue: cl.CommandQueue | None = None


class Side(NamedTuple):
    """One way of doing a row's work. `make(bench, *arguments)` gives its trial."""

    make: Callable
    arguments: tuple
    is_plain: bool
    count_waits: bool = False


def plain(make, *arguments):
    """A side for the unpatched process. `make` and its arguments are pickled."""
    return Side(make, arguments, is_plain=True)


def patched(make, *arguments, count_waits=False):
    """A side for this process. `count_waits` also records how often its queue's lanes wait, and how much merges."""
    return Side(make, arguments, is_plain=False, count_waits=count_waits)


def compare(bench, row, sides, turns):
    """Record the figure "row: name" for each of the named `sides`, from `turns` timings after a warm-up."""
    if not bench.wants(row):
        return
    here = _Trials(bench)
    homes = {name: _unpatched(bench) if side.is_plain else here for name, side in sides.items()}
    for name, side in sides.items():
        bench.calibration = homes[name].call("prepare", name, side, bench.calibration)
    before = {name: here.trials[name].queue.statistics() for name, side in sides.items() if side.count_waits}

    samples, chance = {name: [] for name in sides}, random.Random(0)
    for _ in range(2 if bench.quick else turns):
        for name in chance.sample(list(sides), len(sides)):  # so that no side always follows the same other one
            samples[name].append(homes[name].call("sample", name))

    for name in sides:
        bench.record(f"{row}: {name}", samples[name], "us")
        if name in before:
            after = here.trials[name].queue.statistics()
            for count in ("waits", "submitted"):
                added = getattr(after, count) - getattr(before[name], count)
                bench.record(f"{row}: {count} per command", [added / (after.commands - before[name].commands)], "")
        if digest := homes[name].call("finish", name):
            bench.check(row, name, digest)


class _Trials:
    """The trials of one process, by the names of their sides."""

    def __init__(self, bench):
        self.bench, self.trials = bench, {}

    def call(self, verb, *arguments):
        return getattr(self, verb)(*arguments)

    def prepare(self, name, side, calibration):
        """Set a side up and warm it. The calibration goes in and comes back, so all sides run the same loop counts."""
        self.bench.calibration = calibration
        self.trials[name] = side.make(self.bench, *side.arguments)
        gc.collect()
        for _ in range(1 if self.bench.quick else WARM_UPS):
            self.sample(name)
            BUILDER.wait()
        return self.bench.calibration

    def sample(self, name):
        return self.trials[name].sample()

    def finish(self, name):
        """Drop a trial, and give the hash of its result if it has one."""
        trial = self.trials.pop(name)
        return trial.result and hashlib.sha256(b"".join(array.tobytes() for array in trial.result())).hexdigest()


class _UnpatchedTrials:
    """Passes each call to the `_Trials` of a second process, which ends with this one."""

    def __init__(self, bench):
        spawn = multiprocessing.get_context("spawn")
        self.pipe, theirs = spawn.Pipe()
        spawn.Process(target=_serve, args=(theirs, bench.device.name, bench.quick), daemon=True).start()
        theirs.close()

    def call(self, *request):
        try:
            self.pipe.send(request)
            return self.pipe.recv()
        except (EOFError, ConnectionError):
            raise RuntimeError("the process that runs the plain sides has died") from None


_unpatched = functools.cache(_UnpatchedTrials)


def _serve(pipe, device_name, quick):
    trials = _Trials(Bench(best_device(), quick))
    assert trials.bench.device.name == device_name
    while True:
        try:
            request = pipe.recv()
        except EOFError:
            return
        answer = trials.call(*request)
        assert not hasattr(cl.Kernel, "_clsched"), "a plain side ran on a patched pyopencl"
        pipe.send(answer)
