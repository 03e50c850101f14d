"""Builds a program as a user would, runs its kernels, and compares what changed with what was said."""

import contextlib
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pyopencl as cl

from clsched import Access
from clsched._engine.launch import function_of
from clsched._intercept.patching import patch
from tests.generated.grammar import BUFFERS, KERNELS, generate

_BEFORE = np.arange(1, 1 + 256 * (BUFFERS + 2), dtype=np.int32).reshape(-1, 256)
_WHERE = "kernel void where(global int *p, global ulong *address) { *address = (size_t)p; }"


def standards(device):
    try:
        versions = [f"CL{v.version >> 22}.{v.version >> 12 & 1023}" for v in device.opencl_c_all_versions]
    except cl.Error:  # before OpenCL 3.0
        versions = ["CL1.2"]
    return [version for version in versions if version != "CL1.0"]


class Bench:
    def __init__(self, context):
        patch()
        self.context, self.queue = context, cl.CommandQueue(context)
        self.buffers = [cl.Buffer(context, cl.mem_flags.READ_WRITE, row.nbytes) for row in _BEFORE]
        address = np.zeros(1, np.uint64)
        cl.Program(context, _WHERE).build().where(self.queue, (1,), None, self.buffers[-1], self.buffers[0])
        cl.enqueue_copy(self.queue, address, self.buffers[0])
        self.address, self.tally = address[0], Counter()

    def changed_by(self, kernel):
        for row, buffer in zip(_BEFORE, self.buffers, strict=True):
            cl.enqueue_copy(self.queue, buffer, row)
        for n in (0, 1):
            kernel(self.queue, (1,), (1,), *self.buffers[:-1], self.address, np.int32(n)).wait()
        after = np.empty_like(_BEFORE)
        for row, buffer in zip(after, self.buffers, strict=True):
            cl.enqueue_copy(self.queue, row, buffer)
        return set(np.flatnonzero((after != _BEFORE).any(axis=1)).tolist())

    def build(self, made):
        with tempfile.TemporaryDirectory(prefix="h_") as folder, contextlib.suppress(cl.RuntimeError):
            for name, text in made.headers.items():
                Path(folder, name).write_text(text)
            options = [*made.options, "-w", *([f"-I{folder}", f"-DFOLDER={folder}"] if made.headers else [])]
            return cl.Program(self.context, made.source).build(options)
        return None  # drivers differ in which of the odder forms they take

    def mistakes(self, seed):
        made = generate(seed, standards(self.queue.device))
        program = self.build(made)
        self.tally["programs" if program else "refused by the driver"] += 1
        for number in range(KERNELS if program else 0):
            kernel = cl.Kernel(program, f"k{number}")
            function, changed = function_of(kernel), self.changed_by(kernel)
            proven = {index for index in range(BUFFERS) if function.access(index) is Access.READ}
            has_forged = BUFFERS + 1 in changed
            self.tally.update(
                {
                    "kernels": 1,
                    "not analysed": bool(function.failure),
                    "fences": bool(function.beyond),
                    "forged": has_forged,
                    "written": len(changed & set(range(BUFFERS))),
                    "proven": len(proven),
                }
            )
            if "the analysis failed" in (function.failure or ""):
                yield f"seed {seed}: {function.failure}"
            if proven & changed or (has_forged and not (function.beyond or function.failure)):
                yield f"seed {seed}, k{number}: {sorted(proven)} never written, {sorted(changed)} changed\n{made}"
