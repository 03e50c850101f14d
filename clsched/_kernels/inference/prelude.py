"""The part of OpenCL C that clang does not build in: types and constants.

Only names and types matter to the analysis. A constant that a conditional tests gets its value from the device.
"""

from __future__ import annotations

import functools

_SCALARS = "char uchar short ushort int uint long ulong float double half"
_WIDTHS = (2, 3, 4, 8, 16)

_TYPES = """
typedef unsigned char uchar; typedef unsigned short ushort; typedef unsigned int uint; typedef unsigned long ulong;
typedef __SIZE_TYPE__ size_t; typedef __PTRDIFF_TYPE__ ptrdiff_t;
typedef __INTPTR_TYPE__ intptr_t; typedef __UINTPTR_TYPE__ uintptr_t;
typedef uint cl_mem_fence_flags;
#if __OPENCL_C_VERSION__ >= 120
int printf(__constant const char *, ...);
#endif
#define __kernel_exec(width, type) __kernel
#define kernel_exec(width, type) __kernel
#if __OPENCL_C_VERSION__ >= 200
typedef enum memory_scope {  // clang's builtins look for these two by their tags
    memory_scope_work_item, memory_scope_work_group, memory_scope_device, memory_scope_all_svm_devices,
    memory_scope_all_devices = memory_scope_all_svm_devices, memory_scope_sub_group } memory_scope;
typedef enum memory_order { memory_order_relaxed, memory_order_acquire = 2, memory_order_release,
                            memory_order_acq_rel, memory_order_seq_cst } memory_order;
typedef int kernel_enqueue_flags_t, clk_profiling_info;
typedef struct { size_t sizes[10]; } ndrange_t;
#endif
"""

_INTEGERS = """
CHAR_BIT=8 CHAR_MAX=127 CHAR_MIN=(-128) SCHAR_MAX=127 SCHAR_MIN=(-128) UCHAR_MAX=255 SHRT_MAX=32767
SHRT_MIN=(-32768) USHRT_MAX=65535 INT_MAX=2147483647 INT_MIN=(-INT_MAX-1) UINT_MAX=4294967295U
LONG_MAX=9223372036854775807L LONG_MIN=(-LONG_MAX-1) ULONG_MAX=18446744073709551615UL
FP_ILOGB0=INT_MIN FP_ILOGBNAN=INT_MAX ATOMIC_FLAG_INIT=0 CL_COMPLETE=0 CL_SUBMITTED=2
CLK_LOCAL_MEM_FENCE=1 CLK_GLOBAL_MEM_FENCE=2 CLK_IMAGE_MEM_FENCE=4
CLK_NORMALIZED_COORDS_FALSE=0 CLK_NORMALIZED_COORDS_TRUE=1 CLK_ADDRESS_NONE=0 CLK_ADDRESS_CLAMP_TO_EDGE=2
CLK_ADDRESS_CLAMP=4 CLK_ADDRESS_REPEAT=6 CLK_ADDRESS_MIRRORED_REPEAT=8 CLK_FILTER_NEAREST=16 CLK_FILTER_LINEAR=32
"""
_IMAGE_FORMATS = """
R A RG RA RGB RGBA BGRA ARGB INTENSITY LUMINANCE Rx RGx RGBx DEPTH SNORM_INT8 SNORM_INT16 UNORM_INT8 UNORM_INT16
UNORM_SHORT_565 UNORM_SHORT_555 UNORM_INT_101010 SIGNED_INT8 SIGNED_INT16 SIGNED_INT32 UNSIGNED_INT8
UNSIGNED_INT16 UNSIGNED_INT32 HALF_FLOAT FLOAT ABGR sRGB sRGBA sRGBx sBGRA UNORM_INT_101010_2 UNORM_INT24 DEPTH_STENCIL
"""
_ENQUEUE = """
SUCCESS ENQUEUE_FAILURE INVALID_QUEUE INVALID_NDRANGE INVALID_EVENT_WAIT_LIST DEVICE_QUEUE_FULL INVALID_ARG_SIZE
EVENT_ALLOCATION_FAILURE OUT_OF_RESOURCES ENQUEUE_FLAGS_NO_WAIT ENQUEUE_FLAGS_WAIT_KERNEL
ENQUEUE_FLAGS_WAIT_WORK_GROUP PROFILING_COMMAND_EXEC_TIME
"""
_MATHS = "E LOG2E LOG10E LN2 LN10 PI PI_2 PI_4 1_PI 2_PI 2_SQRTPI SQRT2 SQRT1_2"
_PRECISION = "DIG MANT_DIG MAX_10_EXP MAX_EXP MIN_10_EXP MIN_EXP RADIX"
_LIMITS = {"FLT": "6 24 38 128 -37 -125 2", "DBL": "15 53 308 1024 -307 -1021 2", "HALF": "3 11 4 16 -4 -13 2"}

# Clang declares a builtin only if the macros of its features are defined. The driver has checked the program's use.
_FEATURES = """
atomic_order_acq_rel atomic_order_seq_cst atomic_scope_all_devices atomic_scope_device work_group_collective_functions
integer_dot_product_input_4x8bit integer_dot_product_input_4x8bit_packed
"""
_EXTENSIONS = """
subgroup_extended_types subgroup_non_uniform_vote subgroup_ballot subgroup_non_uniform_arithmetic subgroup_shuffle
subgroup_shuffle_relative subgroup_clustered_reduce subgroup_rotate extended_bit_ops integer_dot_product
"""
_FLOAT_ATOMICS = [
    f"fp{bits}_{space}_atomic_{what}"
    for bits in (16, 32, 64)
    for space in ("global", "local")
    for what in ("add", "min_max", "load_store")
]
_BY_VERSION = """
#define __opencl_subgroup_builtins 1
#if __OPENCL_C_VERSION__ == 200
#define __opencl_c_generic_address_space 1
#define __opencl_c_read_write_images 1
#define __opencl_c_pipes 1
#define __opencl_c_device_enqueue 1
#endif
"""
POSTLUDE = """
#ifndef __opencl_c_generic_address_space
#define __opencl_c_named_address_space_builtins 1
#endif
"""
"""Follows the device's macros, which may take the generic address space away."""


def _types() -> list[str]:
    vectors = [f"{scalar}{n}" for scalar in _SCALARS.split() for n in ("", *_WIDTHS)]
    return [*vectors, "size_t", "ptrdiff_t", "intptr_t", "uintptr_t"]


@functools.cache
def _constants() -> dict[str, str]:
    macros = {"NULL": "(void *)0", "ATOMIC_VAR_INIT(value)": "value"}
    macros |= {f"as_{name}(x)": f"__builtin_astype((x), {name})" for name in _types()}
    macros |= dict(pair.split("=") for pair in _INTEGERS.split())
    macros |= {f"CLK_{name}": str(value) for value, name in enumerate((_ENQUEUE + _IMAGE_FORMATS).split())}
    macros["CLK_NULL_QUEUE"] = "0"
    for name, type_ in (("EVENT", "clk_event_t"), ("RESERVE_ID", "reserve_id_t")):
        macros[f"CLK_NULL_{name}"] = f"__builtin_astype((size_t)-1, {type_})"
    macros |= {"MAXFLOAT": "1.0f", "HUGE_VALF": "1.0f", "INFINITY": "1.0f", "NAN": "1.0f", "HUGE_VAL": "1.0"}
    for prefix, suffix, one in (("FLT", "_F", "1.0f"), ("DBL", "", "1.0"), ("HALF", "_H", "(half)1")):
        limits = _LIMITS[prefix].split()
        macros |= {f"M_{name}{suffix}": one for name in _MATHS.split()}
        macros |= {f"{prefix}_{name}": one for name in ("MAX", "MIN", "EPSILON")}
        macros |= {f"{prefix}_{name}": value for name, value in zip(_PRECISION.split(), limits, strict=True)}
    return macros


@functools.cache
def unpasteable() -> frozenset[str]:
    """Their values are in parentheses, so pasting one is an error and never gives another name than on the device."""
    return frozenset(name.partition("(")[0] for name in _constants())


@functools.cache
def text() -> str:
    lines = ["#pragma OPENCL EXTENSION cl_khr_fp16 : enable", _TYPES, _BY_VERSION]
    for scalar in _SCALARS.split():
        lines += [f"typedef {scalar} {scalar}{n} __attribute__((ext_vector_type({n})));" for n in _WIDTHS]
    lines += [f"#define {name} ({value})" for name, value in _constants().items()]
    lines += [f"#define __opencl_c_{name} 1" for name in _FEATURES.split()]
    lines += [f"#define __opencl_c_ext_{name} 1" for name in _FLOAT_ATOMICS]
    lines += ["#define cl_ext_float_atomics 1"]
    lines += [f"#define cl_khr_{name} 1" for name in _EXTENSIONS.split()]
    return "\n".join(lines) + "\n"
