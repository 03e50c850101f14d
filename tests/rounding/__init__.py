"""Compares merged launches with single ones, on generated kernels: `python -m tests.rounding --kernels N`."""

import enum
import functools
import os
import warnings

import numpy as np
import pyopencl as cl

import clsched
from clsched._cli.common import best_device
from clsched._driver import calls
from clsched._files import cache_dir
from clsched._kernels.widening import ptx_rounding
from tests.helpers import merging_all
from tests.rounding.kernels import ITEMS, OUTPUTS, SCALARS, generate

MEMBERS = 6  # the last two have the scalars of the first two, so some merge whatever must be equal
RUNS = 1 + MEMBERS  # a kernel's first launch goes singly
ROW = 8 * OUTPUTS * ITEMS  # bytes


class Outcome(enum.Enum):
    SAME = "merged, with the same bits"
    DIFFERENT = "gave other bits"
    SINGLE = "went singly"


@functools.cache
def _memory(context):
    """A plain queue, a buffer that has room for all others, the inputs, and each side's outputs.

    Processes that share a GPU take turns at each wait, so there are few waits and no allocations.
    """
    rows = [cl.Buffer(context, 0, ROW) for _ in range(3 * RUNS)]
    return calls.plain_queue(context), cl.Buffer(context, 0, 2 * RUNS * ROW), rows[:RUNS], rows[RUNS:]


def compare(queue, seed):
    """`queue` is one of ours, with several lanes. Any NaN counts as any other."""
    (plain, whole, inputs, outputs), data = _memory(queue.context), np.random.default_rng(seed)
    sample = generate(seed, "cl_khr_fp64" in queue.device.extensions)
    kernel = cl.Kernel(cl.Program(queue.context, sample.source).build(sample.options, cache_dir=False), "generated")
    scalars = data.uniform(0.6, 1.1, (MEMBERS - 2, SCALARS)).astype(sample.real)
    host = data.uniform(-1, 1, (2, RUNS, ROW // np.dtype(sample.real).itemsize)).astype(sample.real)
    cl.enqueue_copy(plain, whole, host)
    for number, buffer in enumerate(inputs):
        cl.enqueue_copy(plain, buffer, whole, byte_count=ROW, src_offset=number * ROW)
    for buffer in outputs:
        cl.enqueue_fill_buffer(plain, buffer, np.int32(0), 0, ROW)

    def run(queue, outputs):
        for output, member in zip(outputs, [0, *range(MEMBERS)], strict=True):
            pairs = zip(sample.carriers, scalars[member % len(scalars)], strict=True)
            values = *(carrier.pack(value) for carrier, value in pairs), np.int32(1 + (member in (1, 2, 4, 5)))
            kernel(queue, sample.size, sample.group, inputs[member], inputs[member + 1], output, *values)
        queue.finish()

    run(plain, outputs[:RUNS])
    before = queue.statistics().merged
    with merging_all(queue):
        run(queue, outputs[RUNS:])
    for number, buffer in enumerate(outputs):
        cl.enqueue_copy(plain, whole, buffer, byte_count=ROW, dst_offset=number * ROW)
    cl.enqueue_copy(plain, host, whole)
    host[np.isnan(host)] = np.nan
    if host[0].tobytes() != host[1].tobytes():
        return Outcome.DIFFERENT
    return Outcome.SAME if queue.statistics().merged > before else Outcome.SINGLE


@functools.cache
def _queue(merge):
    warnings.simplefilter("ignore", cl.CompilerWarning)
    # NVIDIA's driver runs out of connections for a dozen processes, and they would queue for its cache.
    os.environ.update(CUDA_DEVICE_MAX_CONNECTIONS="2", CUDA_CACHE_PATH=str(cache_dir() / str(os.getpid())))
    return clsched.CommandQueue(cl.Context([best_device()]), lanes=2, merge=merge)


def compare_here(seed, merge, keeps_rule):
    """On this process's own queue. Without the rule, every argument of a PTX kernel may differ between members."""
    if not keeps_rule:
        ptx_rounding.may_fuse = lambda module: False
    return compare(_queue(merge), seed)
