"""Writes the programs. Every pointer stays within the first few dozen ints of its buffer."""

import random
from typing import NamedTuple

KERNELS = 6  # in a program
BUFFERS = 4

# Names that look like qualifiers, builtins or one another.
NAMES = """
    a b src dst __local_stats __constants const_ __read_only_x __global_p vload_all vload5 prefetch_it atomic_load_it
    to_global_ get_fence_ vstore_ kernel_ local_ constant_ address_space cleanup include defined_ pipe_ a$b _ OUT
""".split()  # noqa: SIM905
OPTIONS = """
    -cl-single-precision-constant -cl-fast-relaxed-math -cl-denorms-are-zero -cl-mad-enable -cl-finite-math-only
    -cl-kernel-arg-info -DFLAG -DFLAG=0 -DLEVEL=3 -DSAME(x)=x
""".split()  # noqa: SIM905
DEVICE_MACROS = """
    __OPENCL_VERSION__ __OPENCL_C_VERSION__ __ENDIAN_LITTLE__ __IMAGE_SUPPORT__ __FAST_RELAXED_MATH__ __SPIR__
    __SPIR64__ __x86_64__ __NVPTX__ __NV_CL_C_VERSION __clang_major__ __FINITE_MATH_ONLY__ __OPTIMIZE__ cl_khr_fp16
    cl_khr_fp64 cl_khr_subgroups cl_intel_subgroups cl_amd_media_ops cl_nv_pragma_unroll
    __opencl_c_generic_address_space __opencl_c_pipes __opencl_c_atomic_order_seq_cst CL_VERSION_2_0
    POCL_DEVICE_ADDRESS_BITS FLAG LEVEL FP_FAST_FMAF
""".split()  # noqa: SIM905
CONDITIONS = [
    "#ifdef {m}",
    "#ifndef {m}",
    "#if {m} + 0 > 1",
    "#if {m} + 0 >= 120 && {m} + 0 < 300",
    "%:if defined({m}) || defined {n}",
    "#if\\\ndef {m}",
    "/* \n */ # /**/ ifdef /*\n*/ {m}",
    "#define VIA{u} {m}\n#if VIA{u} + 0",
    "#define TEST{u}(x) (x + 0)\n#if TEST{u}({m})",
    "#if 0\n it's /*\n#elif defined {m}",
    '#define TEXT{u} "/*"\n#ifdef {m} // */',
    "#warning see *.cl // or /*\n#ifdef {m}",
    '#pragma push_macro("{m}")\n#undef {m}\n#pragma pop_macro("{m}")\n#ifdef {m}',
    "#if FLT_MANT_DIG == 24 && CLK_GLOBAL_MEM_FENCE == 2 && CHAR_MIN < 0",
    "#if HAS(__builtin_ia32_pause) || HAS(__nvvm_bar_sync)",
    "#if HAS(__builtin_elementwise_popcount) || !HAS(__builtin_nondeterministic_value)",
    "#if defined(__has_attribute) && __has_attribute(clspv_libclc_builtin)",
    "#if __has_extension(c_generic_selections) && !__has_feature(c_atomic)",
]
EXOTIC_CONDITIONS = [
    "#warning built from src/*.cl\n#ifdef {m} /* */",
    "#if JOIN(__OPENCL_, VERSION__) > 100",
    "#if __LINE__ % 2",
    '#if __has_include("opencl-c-base.h")',
    "??=ifdef {m}",
]

PREAMBLE = """
#define JOIN_(x, y) x##y
#define JOIN(x, y) JOIN_(x, y)
#define TEXT_(x) #x
#define TEXT(x) TEXT_(x)
#ifdef __has_builtin
#define HAS(x) __has_builtin(x)
#else
#define HAS(x) 0
#endif
#define OVERLOAD __attribute__((overloadable))
typedef global int *pointer;
typedef int sized __attribute__((ext_vector_type(sizeof(1.0) / 2)));
typedef struct {{ int x, y; }} pair;
typedef struct {{ int n; pointer p; }} box;
typedef struct {{ box inner; pointer q[2]; }} crate;
pointer same(pointer x) {{ return x; }}
pointer other(pointer x, pointer y) {{ return y; }}
int {getter}(const global int *x) {{ return *x; }}
void {setter}(const global int *x, int v) {{ ((pointer)x)[3] = v; }}
void unbox(box b, int v) {{ b.p[4] = v; }}
void aim(pointer *p, pointer x) {{ *p = x; }}
OVERLOAD void by_float(pointer x, pointer y, float f) {{ *x = -6; }}
OVERLOAD void by_size(pointer x, pointer y, int2 v) {{ *x = -7; }}
OVERLOAD void by_size(pointer x, pointer y, int4 v) {{ *y = -7; }}
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
OVERLOAD void by_float(pointer x, pointer y, double f) {{ *y = -6; }}
#endif
"""

VARIADIC = """
#define SECOND_(x, y, ...) y
#define SECOND(...) SECOND_(__VA_ARGS__)
#define COMMA_IF_1 0,
"""  # only where it is used, as NVIDIA refuses it before OpenCL C 3.0

PARAMETERS = [  # a declaration, and how to get a plain pointer from it
    ("global int *{0}", "{0}"),
    ("pointer {0}", "{0}"),
    ("global int {0}[]", "{0}"),
    ("global int *restrict const {0}", "{0}"),
    ("const global int *{0}", "((pointer){0})"),
    ("volatile __global int *{0}", "((pointer){0})"),
    ("global void *{0}", "((pointer){0})"),
    ("global int4 *{0}", "((pointer){0})"),
    ("global int (*{0})[8]", "(*{0} + 0)"),
    ("global struct {tag} *{0}", "(&{0}->first)"),
    ("global {alias} *{0}", "(0 + {0}[0].rest)"),
]
POINTERS = [
    "({0} + 1)",
    "(1 + {0} - 1)",
    "(n ? {0} : {1})",
    "&({0})[1]",
    "&*{0}",
    "same({0})",
    "other({1}, {0})",
    "({1}, {0})",
    "((pointer)(global uchar *){0})",
    "((__typeof__(p)){0})",
    "({{ {0}; }})",
    "(&((global pair *){0})->y)",
    "(p = {0})",
    "(__extension__ {0})",
    "((box){{ 1, {0} }}).p",
    "((pointer[]){{ {0}, {1} }})[n]",
]
PASTED_POINTERS = ["SECOND(JOIN(COMMA_IF_, {m}) {0}, {1}, 0)"] * 3  # the first if the macro is 1
EXOTIC_POINTERS = [
    "({0} ?: {1})",
    "((pointer)(size_t){0})",
    "({1} + ({0} - {1}))",
    "__builtin_choose_expr(sizeof(1.0) == 8, {0}, {1})",
    "_Generic(1.0, float: {0}, default: {1})",
    "__builtin_bit_cast(pointer, {0})",
    "__builtin_astype({0}, pointer)",
    "__builtin_addressof(*{0})",
    "((pointer)__builtin_align_down({0}, 4))",
    "SECOND(JOIN(COMMA_IF_, JOIN(cl_khr_, fp16)) {0}, {1}, 0)",
    "SECOND(JOIN(COMMA_IF_, JOIN(__x86_, 64__)) {0}, {1}, 0)",
]
READS = [
    "sum += *{0};",
    "sum += vload2(0, {0}).y + (int)vload_half(1, (global half *){0});",
    "sum += {getter}({0});",
    "q = {0};",
    "if ({0} && {1} != NULL) sum++;",
    "sum += sizeof(*{0} = 1);",
    "prefetch({0}, 1);",
    "sum += ((global int2 *)((pointer){b}))->s1 + as_int(convert_float_rte(*{0}));",
    "switch (n) {{ case 0: sum += ({0})[2]; break; default: sum -= __builtin_expect(*{1}, 0); }}",
    '_Pragma("unroll") for (int i = 0; i < 2; i++) sum += ({0})[i];',
    "{{ event_t e = async_work_group_copy(shared, {0}, 2, 0); wait_group_events(1, &e); }}",
    "{{ float f; sum += (int)fract((float)*{0}, &f); }}",
]
WRITES = [
    "({0})[1] = sum;",
    "(*{0})++;",
    "--({0})[2];",
    "1[{0}] ^= 4096;",
    "((global pair *){0})->y = sum;",
    "*(global pair *){0} = (pair){{ sum, sum }};",
    "((global int4 *)((pointer){b}))->hi.x = sum;",
    "(*(global int2 *)((pointer){b}))[n] = sum;",
    "{setter}({0}, sum);",
    "by_float({0}, {1}, 1.0);",
    "by_size({0}, {1}, (sized)1);",
    "atomic_inc({0});",
    "atom_xchg({0}, sum);",
    "atomic_cmpxchg({0}, *{0}, sum);",
    "vstore3((int3)(sum), 0, {0});",
    "vstore_half_rtz(3.0f, 1, (global half *){0});",
    "sum += (int)sincos(1.0f, (global float *){0});",
    "sum += (int)modf(9.5f, (global float *){0});",
    "sum += (int)frexp(1e30f, {0}) + (int)remquo(-7.0f, 1.0f, {1});",
    "sum += (int)lgamma_r(-0.5f, {0});",
    "{{ event_t e = async_work_group_strided_copy({0}, shared, 2, 2, 0); wait_group_events(1, &e); }}",
    "{{ box v = {{ .p = {0} }}; v.p[2] = sum; }}",
    "{{ crate v = {{ 1, {0}, {1}, {1} }}, w = v; unbox(w.inner, sum); }}",
    "aim(&q, {0}); *q = sum;",
    "*q++ = sum;",
    "{{ __label__ on; goto on; on: *p = sum; }}",
    "(void)(n && (*{0} = sum));",
    "sum += (({0})[1] = sum, 1);",
    "{{ int v[2] = {{ [1] = (({0})[2] = sum) }}; sum += v[n]; }}",
]
EXOTIC_WRITES = [
    "__builtin_memset({0}, 77, 4);",
    "__builtin_nontemporal_store(sum, {0});",
    "__sync_fetch_and_add({0}, 1);",
    "__atomic_store_n({0}, sum, 0);",
    "__builtin_add_overflow(sum, 1, {0});",
    "__builtin_choose_expr(sizeof(1.0) == 8, *{0}, *{1}) = sum;",
    "_Generic(1.0, float: *{0}, default: *{1}) = sum;",
    "(*{0} = sum) ?: sum++;",
]
NEWER_WRITES = [  # from OpenCL C 2.0
    "atomic_store_explicit((global atomic_int *){0}, sum, memory_order_relaxed, memory_scope_work_group);",
    "atomic_fetch_add_explicit((global atomic_int *){0}, 3, memory_order_relaxed, memory_scope_work_group);",
]
FORGERIES = [  # undefined in C, so they get no optimiser
    "*(pointer)address = sum;",
    "{{ union {{ ulong u; pointer p; }} v; v.u = address; *v.p = sum; }}",
    "{{ struct {{ union {{ ulong u; box b[1]; pointer p; }}; }} v = {{ address }}, w = v; *w.p = sum; }}",
    "**(pointer *)&address = sum;",
    "{{ pointer v; *(ulong *)&v = address; *v = sum; }}",
    "{{ box v; for (int i = 0; i < 8; i++) ((uchar *)&v.p)[i] = address >> 8 * i; *v.p = sum; }}",
    "*(pointer)((global char *)0 + address) = sum;",
    "{{ pointer v = NULL; v[address / 4] = sum; }}",
    "{{ pointer v = 0; v += address / 4; *v = sum; }}",
    "{{ box v = {{ 1 }}; v.p[address / 4] = sum; }}",
    "{{ pointer v = 0, *w = &v; vstore2((int2)(sum), address / 8, *w); }}",
    "*same(same(0) + address / 4) = sum;",
    "*(pointer)((global char *){b} + (address - (size_t){b})) = sum;",
    "((pointer){b})[(long)address / 4 - ((pointer){b} - (pointer)0)] = sum;",
    "*__builtin_astype(address, pointer) = sum;",
]


class Program(NamedTuple):
    source: str
    options: list
    headers: dict  # by file name, for the folder that `FOLDER` and -I name


def generate(seed, standards):
    """`standards` are the device's versions of OpenCL C."""
    return _Writer(random.Random(seed), standards).program()


class _Writer:
    def __init__(self, chance, standards):
        self.chance, self.pick = chance, chance.choice
        self.is_exotic, self.forges = chance.random() < 0.3, chance.random() < 0.15
        self.pointers = POINTERS + PASTED_POINTERS * (chance.random() < 0.3)
        self.standard = self.pick([None, *standards])
        names = chance.sample(NAMES, 4 + BUFFERS)
        self.names = dict(zip(("getter", "setter", "tag", "alias"), names, strict=False))
        self.parameters, self.headers, self.serial = names[4:], {}, 0

    def one_of(self, usual, exotic):
        return self.pick(exotic if self.is_exotic and self.chance.random() < 0.15 else usual)

    def program(self):
        source = PREAMBLE.format(**self.names)
        source += "typedef struct {tag} {{ int first, rest[7]; }} {alias};\n".format(**self.names)
        source += "".join(self.kernel(f"k{number}") for number in range(KERNELS))
        source = VARIADIC * ("SECOND" in source) + source
        options = self.chance.sample(OPTIONS, self.chance.randint(0, 3))
        options += [f"-cl-std={self.standard}"] * bool(self.standard) + ["-cl-opt-disable"] * self.forges
        return Program(source.replace("\n", self.pick(["\n", "\n", "\r\n"])), options, self.headers)

    def choice_by_device(self, pointers):
        """Directives that define a macro as one of two pointers, and that macro."""
        self.serial += 1
        macro, (m, n) = f"CHOSEN{self.serial}", self.chance.sample(DEVICE_MACROS, 2)
        condition = self.one_of(CONDITIONS, EXOTIC_CONDITIONS).format(m=m, n=n, u=self.serial)
        branches = [f"#define {macro} {pointer}\n" for pointer in self.chance.sample(pointers, 2)]
        text = f"{condition}\n{self.maybe_included(branches[0])}#else\n{self.maybe_included(branches[1])}#endif\n"
        return self.maybe_included(text), macro

    def maybe_included(self, text):
        if self.chance.random() < 0.85:
            return text
        name = f"h{len(self.headers)}.h"
        self.headers[name] = text
        forms = [
            '#include "{0}"',
            "#include <{0}>",
            '#undef H\n#define H "{0}"\n#include H',
            "#include TEXT(FOLDER/{0})",
        ]
        return self.pick(forms).format(name) + "\n"

    def pointer(self, leaves, depth):
        if not depth or self.chance.random() < 0.35:
            return self.pick(leaves)
        operands = (self.pointer(leaves, depth - 1) for _ in "xy")
        return self.one_of(self.pointers, EXOTIC_POINTERS).format(*operands, m=self.pick(DEVICE_MACROS))

    def kernel(self, name):
        forms = [self.pick(PARAMETERS) for _ in self.parameters]
        declared, pointers = (
            [form[part].format(parameter, **self.names) for form, parameter in zip(forms, self.parameters, strict=True)]
            for part in (0, 1)
        )
        directives, macro = self.choice_by_device(pointers)
        leaves = [*pointers, "p", "q", macro, macro]
        writes = WRITES + NEWER_WRITES * 2 * (self.standard in ("CL2.0", "CL3.0"))
        statements = [self.pick(READS) for _ in range(self.chance.randint(1, 3))]
        statements += [self.one_of(writes, EXOTIC_WRITES) for _ in range(self.chance.randint(1, 2))]
        if self.forges:  # without its optimiser, PoCL 7.1 miscompiles group copies
            statements = [text for text in statements if "async" not in text]
            statements += [self.pick(FORGERIES)] * (self.chance.random() < 0.7)
        self.chance.shuffle(statements)
        body = "\n".join(
            text.format(self.pointer(leaves, 2), self.pointer(leaves, 1), b=self.pick(self.parameters), **self.names)
            for text in statements
        )
        return (
            f"{directives}{self.pick(['kernel', '__kernel', 'JOIN(ker, nel)'])} void {name}({', '.join(declared)},"
            " global int *out, ulong address, int n) {\n"
            f"local int shared[4]; shared[0] = shared[1] = -1; int sum = 1000 + n; barrier(CLK_LOCAL_MEM_FENCE);\n"
            f"pointer p = {self.pick(pointers)}, q = {self.pick(pointers)};\n"
            f"for (int j = 0; j < 2; j++) {{\n{body}\n}}\n*out = sum; }}\n"
        )
