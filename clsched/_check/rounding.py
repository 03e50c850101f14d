"""Compares merged launches with single ones, on floating-point kernels that a seed generates."""

from __future__ import annotations

import enum
import random
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from clsched._driver import calls
from clsched._engine.watcher import Watcher

_ITEMS, _SCALARS, _OUTPUTS = 192, 3, 3
_MEMBERS = 6  # the last two have the scalars of the first two, so some merge whatever must be equal

# Each # is an operand. All stay finite, since no compiler promises which of two NaNs an operation passes on.
_ARITHMETIC = ["# * # + #", "# - # * #", "# * #", "# + #", "# - #", "-(# * #)", "# / s0 + #", "# / (2 + fabs(#))"]
_CALLS = ["fma(#, #, #)", "sqrt(fabs(#)) + #", "fmin(#, #)", "blend(#, #)", "fmod(#, 1 + fabs(#))", "floor(#) * s2"]
_INEXACT = ["mad(#, #, #)", "sin(#)", "exp(-fabs(#))", "acos(tanh(#))", "rsqrt(1 + fabs(#))", "log(1 + hypot(#, #))"]
_CHOICES = ["(# < # ? # * # : #)", "(T)n * # / 4", "(T)(i % 5) / 4 * #"]
_NATIVE = ["native_divide(#, s1) - #", "native_rsqrt(1 + fabs(#)) + #", "native_cos(#) * #"]
_OPTIONS = ["", "", "-cl-mad-enable", "-cl-denorms-are-zero -cl-mad-enable", "-cl-fast-relaxed-math"]


class Outcome(enum.Enum):
    SAME = "merged, with the same bits"
    DIFFERENT = "merged, with other bits"
    SINGLE = "went singly"


class Sample(NamedTuple):
    source: str
    options: str
    real: type[np.floating[Any]]
    size: tuple[int]
    group: tuple[int] | None


class MergeAll(Watcher):
    merges_all = True


def generate(seed: int, has_doubles: bool) -> Sample:
    chance = random.Random(seed)
    is_double = chance.random() < 0.25 and has_doubles
    forms = 3 * _ARITHMETIC + chance.choice([[], _CALLS]) + chance.choice([[], _CHOICES])
    is_exact = chance.random() < 0.6  # some drivers merge only such kernels
    forms += [] if is_exact else _INEXACT + ([] if is_double else chance.choice([[], _NATIVE]))
    bounded = "clamp({}, (T)-1, (T)1)" if is_exact else "sin({})"
    names = ["a[i]", "b[i]", "a[i ^ 1]", "(T)0.3f", *(f"s{index}" for index in range(_SCALARS))]

    def expression() -> str:
        first, *parts = chance.choice(forms).split("#")
        return first + "".join(chance.choice(names + names[-3:]) + part for part in parts)

    lines: list[str] = []
    for output in range(_OUTPUTS):  # a store between them decides what `restrict` lets the compiler reuse
        for _ in range(chance.randint(1, 4)):
            name = f"t{len(lines)}"
            lines.append(f"T {name} = {expression()};")
            names.append(name)
            if chance.random() < 0.2:
                lines.append(
                    f"for (int r = 0; r < n; r++) {name} = ({name} + {bounded.format(expression())}) * (T)0.4f;"
                )
        lines.append(f"out[{output * _ITEMS} + i] = {names[-1]} + {expression()};")
    restrict = chance.choice(["", "restrict"])
    pointers = ", ".join(f"global T *{restrict} {name}" for name in ("a", "b", "out"))
    scalars = ", ".join(f"T s{index}" for index in range(_SCALARS))
    source = [
        "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\ntypedef double T;" if is_double else "typedef float T;",
        chance.choice(["", "", "", "#pragma OPENCL FP_CONTRACT OFF"]),
        chance.choice(["", "__attribute__((noinline))"]) + " T blend(T x, T y) { return x * (T)0.7f + y * y / 3; }",
        f"kernel void generated({pointers}, {scalars}, int n) {{",
        "int i = get_global_id(0);",
        *lines,
        "}",
    ]
    real = np.float64 if is_double else np.float32
    size, group = chance.choice([((_ITEMS,), None), ((_ITEMS,), (32,)), ((61,), None), ((_ITEMS,), (12,))])
    return Sample("\n".join(source), chance.choice(_OPTIONS), real, size, group)


def compare(queue: Any, seed: int) -> Outcome:
    """`queue` is one of ours, with merging on and several lanes."""
    context, data = queue.context, np.random.default_rng(seed)
    sample = generate(seed, "cl_khr_fp64" in queue.device.extensions)
    program = cl.Program(context, sample.source).build(sample.options, cache_dir=False)  # type: ignore[arg-type]
    kernel = cl.Kernel(program, "generated")
    scalars = data.uniform(0.6, 1.1, (_MEMBERS - 2, _SCALARS)).astype(sample.real)
    inputs = [
        cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=row)
        for row in data.uniform(-1, 1, (_MEMBERS + 1, _ITEMS)).astype(sample.real)
    ]

    def run(queue: Any) -> bytes:
        results = np.zeros((1 + _MEMBERS, _OUTPUTS * _ITEMS), sample.real)
        outputs = [cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=row) for row in results]
        for output, member in zip(outputs, [0, *range(_MEMBERS)], strict=True):  # a kernel's first launch goes singly
            values = (*scalars[member % len(scalars)], np.int32(1 + member % 2))
            kernel(queue, sample.size, sample.group, inputs[member], inputs[member + 1], output, *values)
        for row, output in zip(results, outputs, strict=True):
            cl.enqueue_copy(queue, row, output)
        return results.tobytes()

    before, watcher = queue.statistics().merged, MergeAll()
    queue._clsched.watch(watcher)
    try:
        is_same = run(queue) == run(calls.plain_queue(context, queue.device))
    finally:
        queue._clsched.unwatch(watcher)
    if not is_same:
        return Outcome.DIFFERENT
    return Outcome.SAME if queue.statistics().merged > before else Outcome.SINGLE
