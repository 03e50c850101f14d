"""Timing, and the kernel of known duration that most suites use."""

import functools
import gc
import json
import resource
import statistics
import time

import numpy as np
import pyopencl as cl

SPIN = """
kernel void spin(global float *shared, global float *other, global float *out, int rounds, float decay) {
    int i = get_global_id(0);
    float x = out[i] + shared[i] + other[i];
    for (int round = 0; round < rounds; round++) x = fma(x, decay, 0.001f);
    out[i] = fma(out[i], 0.25f, 0.5f * x - floor(0.5f * x));
}
"""
SPIN_TYPES = [None, None, None, np.int32, np.float32]
DECAY = np.float32(0.99999)
ITEMS = 4096


class Bench:
    """What a suite works with: the device, the options of the run, and the figures so far.

    With `report`, that file always holds the figures so far, so that a crash loses none.
    """

    def __init__(self, device, quick, only=(), program_rounds=None, report=None):
        self.device, self.quick, self.only, self.program_rounds = device, quick, only, program_rounds
        self.report = report
        self.figures = {}  # name: {median, low, high, unit}
        self.digests = {}
        self.mismatches = []
        self.items = ITEMS if device.type & cl.device_type.GPU else 16
        self.calibration = {}  # microseconds: rounds

    @functools.cached_property
    def context(self):
        return cl.Context([self.device])

    @functools.cached_property
    def program(self):
        return cl.Program(self.context, SPIN).build()

    def wants(self, row):
        """Whether `--only` lets the row of this name run."""
        return not self.only or row.startswith(tuple(self.only))

    def scaled(self, count):
        return max(2, count // 20) if self.quick else count

    def kernel(self, typed=False):
        kernel = cl.Kernel(self.program, "spin")
        if typed:
            kernel.set_scalar_arg_dtypes(SPIN_TYPES)
        return kernel

    def buffers(self, count, items=ITEMS):
        data = np.random.default_rng(0).random(items, np.float32)
        return [cl.Buffer(self.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=data) for _ in range(count)]

    def rounds(self, microseconds):
        """The loop count at which `spin` takes this long by the device's own clock."""
        if microseconds not in self.calibration:
            queue = cl.CommandQueue(self.context, properties=cl.command_queue_properties.PROFILING_ENABLE)
            kernel, buffers, rounds = self.kernel(), self.buffers(3), 1000
            for _ in range(8):
                events = [kernel(queue, (self.items,), None, *buffers, np.int32(rounds), DECAY) for _ in range(9)]
                queue.finish()
                took = statistics.median(event.profile.end - event.profile.start for event in events) / 1e3
                rounds = max(1, round(rounds * microseconds / took))
            self.calibration[microseconds] = np.int32(rounds)
        return self.calibration[microseconds]

    def time(self, name, work, finish, per, repeats):
        gc.collect()
        self.record(name, [time_once(work, finish, per) for _ in range(2 if self.quick else repeats)], "us")

    def record(self, name, samples, unit):
        median = statistics.median(samples)
        self.figures[name] = {"median": median, "low": min(samples), "high": max(samples), "unit": unit}
        spread = f"({min(samples):.3f} to {max(samples):.3f})" if len(samples) > 1 else ""
        print(f"{name:<52} {median:10.3f} {unit:<3} {spread}".rstrip(), flush=True)
        self._save()

    def check(self, row, side, digest):
        """Note a mismatch unless this side gave the same bits as the row's first side."""
        if self.digests.setdefault(row, digest) != digest:
            self.mismatches.append(f"{row}: {side}")
            self._save()

    def _save(self):
        if self.report:
            found = {"device": self.device.name.strip(), "driver": self.device.driver_version}
            draft = self.report.with_suffix(".draft")
            draft.write_text(json.dumps(found | {"figures": self.figures, "mismatches": self.mismatches}))
            draft.replace(self.report)


def time_once(work, finish, per, host_only=False):
    """Microseconds for each of the `per` units in `work`, with or without the wait for the device."""
    started = time.perf_counter()
    work()
    submitted = time.perf_counter()
    finish()
    return ((submitted if host_only else time.perf_counter()) - started) * 1e6 / per


def download(queue, buffers):
    arrays = [np.empty(buffer.size, np.uint8) for buffer in buffers]
    for array, buffer in zip(arrays, buffers, strict=True):
        cl.enqueue_copy(queue, array, buffer)
    return arrays


def resident_megabytes():
    try:
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * resource.getpagesize() / 1e6
    except OSError:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def repeat(step, times):
    def work():
        for _ in range(times):
            step()

    return work
