"""The child process of `clsched doctor`. Each finding is a line of JSON, so a crash loses none before it."""

from __future__ import annotations

import functools
import json
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyopencl as cl

import clsched
from clsched._driver import devices

PREFIX = "clsched-probe: "

_SOURCE = """
kernel void spin(global const float *in, global float *out, int rounds) {
    float x = in[get_global_id(0)];
    for (int round = 0; round < rounds; round++) x = fma(x, 0.99999f, 0.001f);
    out[get_global_id(0)] = x;
}
"""
_KERNELS = 64
_TURNS = 9
_KERNEL_SECONDS = 500e-6
_COPY_BYTES = 16 << 20


def _ask(device: cl.Device, name: str) -> Any:
    try:
        return getattr(device, name)
    except (cl.Error, AttributeError):  # older than the query
        return 0


def _inventory() -> Iterator[dict[str, Any]]:
    for p, platform in enumerate(cl.get_platforms()):
        yield {"platform": p, "name": platform.name.strip(), "version": platform.version.strip()}
        try:
            found = platform.get_devices()
        except cl.Error as error:
            yield {"platform": p, "error": str(error)}
            continue
        for d, device in enumerate(found):
            svm = _ask(device, "svm_capabilities")
            yield {
                "platform": p,
                "device": d,
                "name": device.name.strip(),
                "identity": devices.identity(device),
                "type": "GPU"
                if device.type & cl.device_type.GPU
                else "CPU"
                if device.type & cl.device_type.CPU
                else "other",
                "driver": device.driver_version,
                "compute_units": device.max_compute_units,
                "memory_bytes": device.global_mem_size,
                "largest_allocation_bytes": device.max_mem_alloc_size,
                "unified_memory": devices.has_unified_memory(device),
                "merges": devices.compiles_to_ptx(device),
                "svm": "fine-grained" if svm & 6 else "coarse-grained" if svm else "none",
                "out_of_order": bool(
                    device.queue_properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
                ),
            }


def _once(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _seconds(work: Callable[[], object]) -> float:
    return statistics.median([_once(work) for _ in range(4)][1:])


def recommend(seconds: dict[int, list[float]], usual: int) -> dict[str, Any]:
    """The fewest lanes within 10% of the best, if they clearly beat the `usual` count; else that count.

    Clearly means by 10%, and with no overlap between the two counts' times but for each one's fastest and slowest.
    """
    medians = {lanes: statistics.median(times) for lanes, times in seconds.items()}
    ranges = {lanes: (sorted(times)[1], sorted(times)[-2]) for lanes, times in seconds.items()}
    enough = min(lanes for lanes, median in medians.items() if 0.9 * median <= min(medians.values()))
    is_clear = medians[enough] < 0.9 * medians[usual] and ranges[enough][1] < ranges[usual][0]
    return {
        "speedup_by_lanes": {lanes: medians[1] / median for lanes, median in medians.items()},
        "speedup_range_by_lanes": {n: [medians[1] / high, medians[1] / low] for n, (low, high) in ranges.items()},
        "recommended_lanes": enough if is_clear else usual,
        "is_clear_gain": is_clear,
    }


class _Probes:
    """One work-group per kernel, so that any device with two compute units could overlap them."""

    def __init__(self, device: cl.Device) -> None:
        self.device, self.context = device, cl.Context([device])
        self.program = cl.Program(self.context, _SOURCE).build()
        self.size = (64,) if device.type & cl.device_type.GPU else (1,)
        data, flags = np.ones(64, np.float32), cl.mem_flags
        self.inputs = [
            cl.Buffer(self.context, flags.READ_ONLY | flags.COPY_HOST_PTR, hostbuf=data) for _ in range(_KERNELS)
        ]
        self.outputs = [cl.Buffer(self.context, flags.READ_WRITE, data.nbytes) for _ in range(_KERNELS)]
        self.queues = [cl.CommandQueue(self.context) for _ in range(max(32, devices.usual_lanes(device)))]
        self.rounds = 1000
        for _ in range(4):
            each = self.run(self.queues[:1], count=8) / 8
            self.rounds = min(max(1, round(self.rounds * _KERNEL_SECONDS / each)), 1 << 30)

    def run(self, queues: list[cl.CommandQueue], **how: Any) -> float:
        return _seconds(self._work(queues, **how))

    def _work(
        self, queues: list[cl.CommandQueue], shared: bool = True, chain: bool = False, count: int = _KERNELS
    ) -> Callable[[], None]:
        kernels = [cl.Kernel(self.program, "spin") for _ in range(count)]
        for index, kernel in enumerate(kernels):
            kernel.set_args(self.inputs[0 if shared else index], self.outputs[index], np.int32(self.rounds))

        def work() -> None:
            event = None
            for index, kernel in enumerate(kernels):
                queue, waits = queues[index % len(queues)], [event] if chain and event else None
                event = cl.enqueue_nd_range_kernel(queue, kernel, self.size, self.size, wait_for=waits)
                queue.flush()
            for queue in queues:
                queue.finish()

        return work

    def _time_lanes(self, counts: list[int]) -> dict[int, list[float]]:
        """The counts take turns, so that a busy moment does not fall on one of them."""
        works = {lanes: self._work(self.queues[:lanes]) for lanes in counts}
        turns = [{lanes: _once(work) for lanes, work in works.items()} for _ in range(1 + _TURNS)]
        return {lanes: [turn[lanes] for turn in turns[1:]] for lanes in counts}

    def measure(self) -> Iterator[dict[str, Any]]:
        serial = self.run(self.queues[:1])
        out_of_order = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
        if self.device.queue_properties & out_of_order:
            queue = [cl.CommandQueue(self.context, properties=out_of_order)]
            apart, sharing = serial / self.run(queue, shared=False), serial / self.run(queue)
            yield {"out_of_order_speedup": apart, "out_of_order_speedup_sharing": sharing}
        usual = devices.usual_lanes(self.device)
        yield recommend(self._time_lanes(sorted({1, 2, 4, 8, 16, 32, usual})), usual)
        self.rounds //= 10
        hopping, staying = (self.run(self.queues[:lanes], chain=True) for lanes in (8, 1))
        yield {"cross_lane_wait_us": max(hopping - staying, 0.0) / _KERNELS * 1e6}
        yield {"bandwidth_gb_per_s": dict(self._bandwidths())}

    def _bandwidths(self) -> Iterator[tuple[str, float]]:
        queue, size = self.queues[0], min(_COPY_BYTES, self.device.max_mem_alloc_size)
        buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, size)
        for kind, host in (
            ("pageable", np.empty(size, np.uint8)),
            ("pinned", clsched.pinned_empty(queue, size, np.uint8)),
        ):
            host[:] = 1
            for way, pair in (("upload", (buffer, host)), ("download", (host, buffer))):
                yield f"{kind}_{way}", size / _seconds(functools.partial(cl.enqueue_copy, queue, *pair)) / 1e9


def main(*arguments: str) -> None:
    warnings.simplefilter("ignore", cl.CompilerWarning)
    try:
        if arguments:
            platform, index = map(int, arguments)
            findings = _Probes(cl.get_platforms()[platform].get_devices()[index]).measure()
        else:
            findings = _inventory()
        for finding in findings:
            print(PREFIX + json.dumps(finding), flush=True)
    except cl.Error as error:
        print(PREFIX + json.dumps({"error": str(error)}), flush=True)
