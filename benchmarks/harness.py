"""Timing, and the kernel of known duration that most suites use."""

import gc
import hashlib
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
    def __init__(self, device, quick):
        self.device, self.quick = device, quick
        self.context = cl.Context([device])
        self.figures = {}  # name: {median, low, high, unit}
        self.digests = {}
        self.mismatches = []
        self.program = cl.Program(self.context, SPIN).build()
        self.items = ITEMS if device.type & cl.device_type.GPU else 16
        self.calibration = {}  # microseconds: rounds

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

    def time(self, name, work, finish, per, repeats=7, host_only=False):
        gc.collect()
        samples = [time_once(work, finish, per, host_only) for _ in range(2 if self.quick else repeats)]
        self.record(name, samples, "us")

    def record(self, name, samples, unit):
        median = statistics.median(samples)
        self.figures[name] = {"median": median, "low": min(samples), "high": max(samples), "unit": unit}
        print(f"{name:<52} {median:10.2f} {unit:<3} ({min(samples):.2f} to {max(samples):.2f})", flush=True)

    def check(self, work, mode, arrays):
        """Every way of running a piece of work must give the bits of the first."""
        digest = hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()
        if self.digests.setdefault(work, digest) != digest:
            self.mismatches.append(f"{work}: {mode}")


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
