"""Floating-point kernels from a seed, with all that a second compilation has been seen to round otherwise."""

import random
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

ITEMS, SCALARS, OUTPUTS = 192, 3, 3

# Each # is an operand.
ARITHMETIC = ["# * # + #", "# - # * #", "# * #", "# + #", "# - #", "-(# * #)", "# / s0 + #", "# / (2 + fabs(#))"]
FAMILIES = {
    "calls": [
        "fma(#, #, #)",
        "sqrt(fabs(#)) + #",
        "fmin(#, #)",
        "blend(#, #)",
        "fmod(#, 1 + fabs(#))",
        "floor(#) * s2",
    ],
    "inexact": [
        "mad(#, #, #)",
        "sin(#)",
        "exp(-fabs(#))",
        "acos(tanh(#))",
        "rsqrt(1 + fabs(#))",
        "log(1 + hypot(#, #))",
    ],
    "native": [
        "native_divide((float)#, (float)s1) - #",
        "native_rsqrt(1 + (float)fabs(#)) + #",
        "native_cos((float)#) * #",
    ],
    "choices": [
        "(# < # ? # * # : #)",
        "(n > 1 ? # * # : #) + #",
        "(T)(i % 5) / 4 * #",
        "(T)get_global_id(2) / 4 * # + #",
    ],
    "addresses": ["a[(i + n) % 192] * # + #", "table[n] * # - #", "# * # + table[n + 1]", "b[n] * # + #"],
    "counts": ["(T)n * # / 4", "# * # + n"],
    "conversions": [
        "(T)(int)(# * (T)1e10f) / (T)3e9f",
        "(T)(uchar)(# * 400) / 256",
        "(T)(uint)(# * 1000) / (T)4e9f",
        "(T)convert_short_sat_rte(# * # * 9999) / 32768",
        "(float)(# * #) + #",
        "as_float(as_uint((float)(# * #)) ^ 1u << 31) + #",
    ],
    "zeros": [
        "copysign((T)0.5f, (T)(int)(# / 99))",
        "copysign(#, # * 0)",
        "copysign(#, (T)-0.0f + (T)0 * #)",
        "(T)(int)(# / 99)",
    ],
}
OPTIONS = ["", "", "-cl-mad-enable", "-cl-denorms-are-zero -cl-mad-enable", "-cl-fast-relaxed-math"]
GRIDS = [((ITEMS,), None), ((ITEMS,), (32,)), ((61,), None), ((ITEMS,), (12,)), ((8, 4, 6), (4, 2, 2))]


class Carrier(NamedTuple):
    """A way to pass a number. `@` stands for the argument's name."""

    type: str
    unpacked: str
    pack: Callable  # from the number, as a T


def _bits(value):
    return np.float32([value, 1 - value]).view(np.uint32)


CARRIERS = [
    Carrier("uint", "as_float(@)", lambda value: _bits(value)[0]),
    Carrier("ulong", "as_float((uint)@)", lambda value: _bits(value).view(np.uint64)[0]),
    Carrier("ulong", "(1 - as_float((uint)(@ >> 32)))", lambda value: _bits(value).view(np.uint64)[0]),
    Carrier("long", "as_float2(@).x", lambda value: _bits(value).view(np.int64)[0]),
    Carrier("ushort", "as_float((uint)@ << 16)", lambda value: np.uint16(_bits(value)[0] >> 16)),
    Carrier("uchar4", "as_float(@)", lambda value: _bits(value)[0]),
    Carrier("uint", "as_float(@ + 0x3F000000)", lambda value: _bits(value)[0] - np.uint32(0x3F000000)),
    Carrier("int", "(@ / (T)1024)", lambda value: np.int32(value * 1024)),
    Carrier("float2", "@.x", _bits),
    Carrier("Pair", "as_float(@.bits[0])", _bits),
    Carrier("Pair", "as_float(@.bits[n / 9])", _bits),
    Carrier("Either", "@.real[0]", _bits),
    Carrier("uint", "unpack(@)", lambda value: _bits(value)[0]),
]
PLAIN = Carrier("T", "@", lambda value: value)

PRELUDE = """
typedef struct { uint bits[2]; } Pair;
typedef union { ulong whole; float real[2]; } Either;
constant float table[4] = {0.3f, -0.7f, 0.9f, 0.1f};
"""
STATEMENTS = [  # each changes the newest value, `$`, and % is an expression
    "for (int r = 0; r < n; r++) $ = ($ + clamp((T)(%), (T)-1, (T)1)) * (T)0.4f;",
    "if (n > 1) $ += %;",
    "for (int j = 0; j < n + 20; j++) $ += a[(i + j) * 7 & 127] * b[j] / 8;",
    "out[i] = $ * s1; $ = out[i] + %;",
    "{ T own[3] = {$, %, s2}; $ = own[i * n & 1] * own[2] + own[0]; }",
]
# NVIDIA's assembler carries a product across a branch, to fuse it with a sum there, if an operand is a parameter.
KEPT_PRODUCTS = [
    f"{{ T kept = {factor} * #; $ += kept; {branch} $ -= kept; }}"
    for factor in ("s1", "#")
    for branch in (STATEMENTS[0], "if (n > 1) $ += # / (2 + fabs($));")
]
GROUP_SUM = """
spare[place] = $ * s0; barrier(CLK_LOCAL_MEM_FENCE);
for (int j = 0; j < get_local_size(0); j++) $ += spare[j] / 16;
barrier(CLK_LOCAL_MEM_FENCE);
"""


class Sample(NamedTuple):
    source: str
    options: str
    real: type
    size: tuple
    group: tuple | None
    carriers: list


def generate(seed, has_doubles):
    chance = random.Random(seed)
    is_double = chance.random() < 0.25 and has_doubles
    forms = 3 * ARITHMETIC + [form for family in FAMILIES.values() if chance.random() < 0.3 for form in family]
    if chance.random() < 0.15:  # with few operations, there is often no pair to fuse
        forms = chance.sample(forms, 2)
    carriers = [chance.choice(CARRIERS) if chance.random() < 0.5 else PLAIN for _ in range(SCALARS)]
    size, group = chance.choice(GRIDS)
    statements = STATEMENTS + KEPT_PRODUCTS + [GROUP_SUM] * 2 * bool(group)
    names = ["a[i]", "b[i]", "a[i ^ 1]", "(T)0.3f", *(f"s{index}" for index in range(SCALARS))]

    def expression(forms=forms):
        first, *parts = chance.choice(forms).split("#")
        return first + "".join(chance.choice(names + names[-3:]) + part for part in parts)

    lines = [f"T s{index} = {each.unpacked.replace('@', f'p{index}')};" for index, each in enumerate(carriers)]
    for output in range(chance.choice([1, OUTPUTS, OUTPUTS])):  # a store between them limits what the compiler reuses
        for _ in range(chance.randint(1, 4)):
            name = f"t{len(lines)}"
            lines.append(f"T {name} = {expression()};")
            names.append(name)
            if chance.random() < 0.3:
                lines.append(expression(statements).replace("%", expression()).replace("$", name))
        lines.append(f"out[{output * ITEMS} + i] = {names[-1]} {chance.choice('++*')} ({expression()});")
    restrict, apart = chance.choice(["", "restrict"]), chance.choice(["", "__attribute__((noinline))"])
    parameters = [f"global T *{restrict} {name}" for name in ("a", "b", "out")]
    parameters += [f"{carrier.type} p{index}" for index, carrier in enumerate(carriers)]
    source = [
        "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\ntypedef double T;" if is_double else "typedef float T;",
        chance.choice(["", "", "", "#pragma OPENCL FP_CONTRACT OFF"]),
        PRELUDE,
        f"{apart} T blend(T x, T y) {{ return x * (T)0.7f + y * y / 3; }}",
        f"{apart} float unpack(uint bits) {{ return as_float(bits); }}",
        f"kernel void generated({', '.join(parameters)}, int n) {{",
        "int i = get_global_id(0) + 8 * get_global_id(1) + 32 * get_global_id(2);",
        "local T spare[32]; int place = get_local_id(0) + 4 * get_local_id(1) + 8 * get_local_id(2);" * bool(group),
        *lines,
        "}",
    ]
    return Sample(
        "\n".join(source), chance.choice(OPTIONS), np.float64 if is_double else np.float32, size, group, carriers
    )
