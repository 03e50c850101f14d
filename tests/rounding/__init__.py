"""Compares merged launches with single ones, on generated kernels: `python -m tests.rounding --kernels N`."""

import enum
import functools
import warnings

import numpy as np
import pyopencl as cl

import clsched
from clsched._cli.common import best_device
from clsched._driver import calls
from clsched._kernels.widening import ptx_rounding
from tests.helpers import merging_all
from tests.rounding.kernels import ITEMS, OUTPUTS, SCALARS, generate

MEMBERS = 6  # the last two have the scalars of the first two, so some merge whatever must be equal


class Outcome(enum.Enum):
    SAME = "merged, with the same bits"
    DIFFERENT = "gave other bits"
    SINGLE = "went singly"


def compare(queue, seed):
    """`queue` is one of ours, with several lanes. Any NaN counts as any other."""
    context, data = queue.context, np.random.default_rng(seed)
    sample = generate(seed, "cl_khr_fp64" in queue.device.extensions)
    kernel = cl.Kernel(cl.Program(context, sample.source).build(sample.options, cache_dir=False), "generated")
    scalars = data.uniform(0.6, 1.1, (MEMBERS - 2, SCALARS)).astype(sample.real)
    inputs = [
        cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=row)
        for row in data.uniform(-1, 1, (MEMBERS + 1, ITEMS)).astype(sample.real)
    ]

    def run(queue):
        results = np.zeros((1 + MEMBERS, OUTPUTS * ITEMS), sample.real)
        outputs = [cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=row) for row in results]
        for output, member in zip(outputs, [0, *range(MEMBERS)], strict=True):  # a kernel's first launch goes singly
            pairs = zip(sample.carriers, scalars[member % len(scalars)], strict=True)
            values = *(carrier.pack(value) for carrier, value in pairs), np.int32(1 + (member in (1, 2, 4, 5)))
            kernel(queue, sample.size, sample.group, inputs[member], inputs[member + 1], output, *values)
        for row, output in zip(results, outputs, strict=True):
            cl.enqueue_copy(queue, row, output)
        results[np.isnan(results)] = np.nan
        return results.tobytes()

    before = queue.statistics().merged
    with merging_all(queue):
        if run(queue) != run(calls.plain_queue(context, queue.device)):
            return Outcome.DIFFERENT
    return Outcome.SAME if queue.statistics().merged > before else Outcome.SINGLE


@functools.cache
def _queue(merge):
    warnings.simplefilter("ignore", cl.CompilerWarning)
    return clsched.CommandQueue(cl.Context([best_device()]), lanes=2, merge=merge)


def compare_here(seed, merge, keeps_rule):
    """On this process's own queue. Without the rule, every argument of a PTX kernel may differ between members."""
    if not keeps_rule:
        ptx_rounding.may_fuse = lambda module: False
    return compare(_queue(merge), seed)
