"""Legal programs that could hide a write from the analysis, and ordinary ones that it must still see through."""

import attrs
import numpy as np
import pyopencl as cl
import pytest

import clsched
from clsched import Access
from clsched._driver import calls
from clsched._engine.launch import function_of
from clsched._kernels import origins
from clsched._kernels.inference import prelude
from clsched._kernels.inference.source import gather
from tests import corpus
from tests.generated import grammar
from tests.generated.run import Bench
from tests.helpers import build, orders, read_only, written_by_running

K = "kernel void k(global int *a, global int *b, int n) {%s}\n"
OVERLOAD = "__attribute__((overloadable))"
JOIN = "#define Y(x, y) x##y\n#define X(x, y) Y(x, y)\n"
IS_SET = JOIN + "#define S_(x, y, ...) y\n#define S(...) S_(__VA_ARGS__)\n#define C1 0,\n"

WRITES_A = {  # and only reads b
    "a tag like a qualifier": (
        "typedef struct __local_stats { int n; } T; kernel void k(global T *a, global int *b, int n) { a->n = -*b; }"
    ),
    "a tag like another": (
        "typedef struct __constants { int n; } T; kernel void k(global T *a, global int *b, int n) { a->n = -*b; }"
    ),
    "a helper named like a load": "void vload_it(global int *p) { *p = -1; }" + K % "vload_it(a);",
    "an overload of the kernel": K % "*a = -*b;" + f"{OVERLOAD} void k(global float *a, global float *b, int n) {{}}",
    "a pasted version": (
        JOIN + "#define O__OPENCL_VERSION__ b\n#define O120 a\n#define O200 a\n#define O210 a\n#define O300 a\n"
        "#define O310 a\n" + K % "*X(O, __OPENCL_VERSION__) = -1;"
    ),
    "a macro's name made by pasting": IS_SET
    + "#define ON S(X(C, __ENDIAN_LITTLE__) a, b, 0)\n#define Z O##N\n"
    + K % "*Z = -1;",
    "nested pasting of the program's own names": JOIN + "#define abc a\n" + K % "*X(X(a, b), c) = -1;",
    "one paste with an underscore": "#define P(x, y) x##_##y\n#define o_ut a\n" + K % "*P(o, ut) = -1;",
    "a device's macro as a value": K % "*a = -__OPENCL_VERSION__ * *b;",
    "a guard on a builtin": (
        "#ifdef __has_builtin\n#if __has_builtin(__builtin_none)\n#error\n#endif\n#endif\n" + K % "*a = -*b;"
    ),
    "a pointer in a full list": "typedef struct { int n; global int *p; } s;"
    + K % "s v[1] = {{ 1, a }}; v->p[n] = -*b;",
    "a pointer in a named member": "typedef struct { global int *p; } s;" + K % "s v = { .p = a }; v.p[n] = -*b;",
    "unrolled": K % '_Pragma("unroll") for (int i = 0; i < 2; i++) a[i] = true ? -*b ?: 1 : 0;',
}


@pytest.mark.parametrize("case", WRITES_A)
def test_the_write_is_found_and_the_read_is_proven(queue, case):
    kernel = build(queue.context, WRITES_A[case])
    assert written_by_running(queue, kernel, 2) == {0}
    assert (read_only(kernel), function_of(kernel).beyond) == ({1}, None)


@pytest.mark.parametrize("source, reason", [
    ("#warning from src/*.cl\n" + K % "\n#if __OPENCL_VERSION__\n*a = 1;\n#endif\n/**/", "seems to open a comment"),
    ("#pragma mark src/*.cl\n" + K % "\n#if __OPENCL_VERSION__\n*a = 1;\n#endif\n", "seems to open one"),
    (JOIN + "#define O5 a\n" + K % "*X(O, __LINE__) = 1;", "depends on __LINE__"),
    (JOIN + "#define O1 a\n" + K % "*X(O, CLK_LOCAL_MEM_FENCE) = 1;", "pasting formed"),
    ("#if 0\n#elifdef cl_khr_icd\n#endif\n" + K % "*a = 1;", "#elifdef"),
    ("#include_next <x.h>\n" + K % "*a = 1;", "include_next"),
    ('#include "missing.h"\n' + K % "*a = 1;", "missing.h is not found"),
    (K % "*__builtin_bit_cast(global int *, a) = 1;", "syntax that the analysis does not follow"),
    (K % "*_Generic(1.0, float: a, default: b) = 1;", "syntax that the analysis does not follow"),
    (K % "*__builtin_addressof(*a) = 1;", "calls __builtin_addressof"),
    (K % "__atomic_store_n(a, 1, 0);", "syntax that the analysis does not follow"),
    ("#pragma OPENCL EXTENSION __cl_clang_function_pointers : enable\nvoid f(int *x) {}"
     + K % "int x __attribute__((cleanup(f)));", "the attribute cleanup"),
    ("void f(global int *p) { *p = 1; }" + K % "(*b = 1, f)(a);", "clang reports"),
    (f"{OVERLOAD} void f(bool p, double x) {{}} {OVERLOAD} void f(global int *p, float x) {{ *p = 1; }}"
     + K % "f((bool)a, 1.0);", "overloads differ"),
], ids=lambda value: value[-30:])  # fmt: skip
def test_the_exotic_proves_nothing_and_says_why(analyse, source, reason):
    report = analyse(source)
    kernel = report.kernels.get("k")
    assert reason in (report.failure or kernel.beyond)
    assert kernel is None or all(argument.access is not Access.READ for argument in kernel.arguments)


@pytest.mark.parametrize(
    "name",
    [
        "X(__x86_, 64__)",
        "X(X(_, _), X(x86_, 64))",
        "X(__NVPT, X__)",
        "X(cl_khr_, subgroup_rotate)",
        "X(L, X(LVM_, 19))",
    ],
)
def test_a_drivers_macro_whose_name_and_value_are_pasted_proves_nothing(analyse, name):
    report = analyse(IS_SET + K % f"*S(X(C, {name}) a, b, 0) = -1;")
    assert "may form the name of one of the driver's macros" in report.failure and not report.kernels


def test_pyopencls_own_kernels_are_all_followed_and_none_is_a_fence(context, analyse):
    for name, source, options in corpus.pyopencl_programs(context):
        report = analyse(source, calls.build_options(context, options))
        assert report.kernels and report.failure is None, name
        assert not any(kernel.beyond for kernel in report.kernels.values()), name


@pytest.mark.parametrize("options", ["", "-cl-single-precision-constant"])
def test_a_call_counts_for_every_overload(analyse, options):
    source = f"{OVERLOAD} void f(global int *p, float x) {{ *p = 1; }} {OVERLOAD} void f(global int *p, double x) {{}}"
    a, b, _ = analyse(source + K % "f(a, 1.0);", options).kernels["k"].arguments
    assert (a.access, b.access) == (Access.WRITE, Access.READ)


def test_a_numbered_address_space_is_not_taken_for_constant(analyse):
    report = analyse("kernel void k(__attribute__((address_space(3))) int *a) { *a = 1; }")
    assert report.kernels["k"].arguments[0].access is Access.WRITE


@pytest.mark.parametrize("forgery", grammar.FORGERIES)
def test_every_way_from_an_integer_to_a_pointer_is_a_fence(analyse, forgery):
    kernel = "kernel void k(pointer b, ulong address, int sum) {" + forgery.format(b="b") + "}"
    report = analyse(grammar.PREAMBLE.format(getter="get", setter="set") + kernel)
    assert report.failure is None and report.kernels["k"].beyond


def test_a_null_argument_is_a_fence_once_there_is_svm(lab, needs_svm):
    kernel, a, b = build(lab.context, K % "if (a) a[n] = 1;"), lab.buffer(), lab.buffer()
    launches = [lambda out=out: kernel(lab.queue, (1,), None, None, out, np.int32(0)) for out in (a, b)]
    assert not orders(*launches)
    lab.put(cl.SVM(cl.csvm_empty(lab.context, 256, np.int32)), 1).wait()
    assert orders(*launches)


@pytest.mark.parametrize("source, beyond", [
    (K % 'vendor_builtin(); printf("x");', "may call printf"),
    (JOIN + K % 'vendor_builtin(); X(pri, ntf)("x");', "may call printf"),
    (K % 'vendor_builtin(); __asm__("");', "may hold inline assembly"),
    ("#if __LINE__\n#endif\n" + K % "", "may call printf, as not all of it could be read"),
    (K % "vendor_builtin(); /* printf */", None),
])  # fmt: skip
def test_after_giving_up_the_worst_is_assumed_of_what_was_not_read(analyse, source, beyond):
    report = analyse(source)
    assert report.failure and report.beyond == beyond


def test_a_fault_in_the_analysis_is_a_fence_and_no_exception(queue, monkeypatch):
    source = K % "*a = -*b; /* a fault */"
    with monkeypatch.context() as patched:
        patched.setattr(origins, "gather", lambda *given: attrs.evolve(gather(*given), directory=0))
        kernel = build(queue.context, source)
        assert written_by_running(queue, kernel, 2) == {0}
    assert "TypeError" in function_of(kernel).failure and queue.statistics().fences == 2
    assert read_only(build(queue.context, source)) == {1}


BUILTINS = {  # by the version that brought them
    "CL1.0": "vstore4(vload4(0, a), 0, o); vstorea_half2_rte(vload_half2(0, (global half *)a), 0, (global half *)o);"
    "float c; int e; *o = sincos(*a, &c) + frexp(*a, &e) + FLT_MAX * M_PI_F + as_float(CHAR_BIT); prefetch(a, 1);",
    "CL1.1": "vstore3(vload3(0, a), 0, o); atomic_inc((global int *)o); *o = shuffle((float2)*a, (uint2)0).x;",
    "CL1.2": "*o = popcount(as_int(*a));",
    "CL2.0": "atomic_fetch_add((global atomic_int *)o, atomic_load((global atomic_int *)a));"
    "atomic_store_explicit((global atomic_int *)o, 1, memory_order_release, memory_scope_device);"
    "work_group_barrier(CLK_IMAGE_MEM_FENCE, memory_scope_work_group); const float *g = a;"
    "*o = work_group_reduce_add(*to_global(g)) + sub_group_reduce_add(vload2(0, g).x) + get_global_linear_id();",
    "CL3.0": "*o = sub_group_shuffle(*a, 0) + sub_group_non_uniform_reduce_add(*a) + bit_reverse(CLK_sRGBA);",
}


@pytest.mark.parametrize("standard", [*BUILTINS, "CL3.1"])
def test_each_standard_has_its_builtins(analyse, standard):
    body = "".join(f"{{{uses}}}" for since, uses in BUILTINS.items() if since <= standard)
    report = analyse(f"kernel void k(global float *a, global float *o) {{{body}}}", f"-cl-std={standard}")
    assert report.failure is None and report.kernels["k"].beyond is None
    assert report.kernels["k"].arguments[0].access is Access.READ


def test_a_test_for_the_generic_address_space_hides_no_builtin(analyse):
    source = "#ifdef __opencl_c_generic_address_space\n#endif\n" + K % "vstore2(vload2(0, b), 0, a);"
    assert [analyse(source, f"-cl-std=CL{version}").failure for version in (1.2, 3.0)] == [None, None]


def test_every_constant_of_the_prelude_is_an_expression(analyse):
    constants = [name for name in prelude.unpasteable() if not name.startswith(("as_", "ATOMIC_VAR"))]
    assert analyse(K % "".join(f"(void){name};" for name in constants), "-cl-std=CL2.0").failure is None


def test_a_header_of_3_mb_that_a_macro_names_is_followed(context, tmp_path):
    (tmp_path / "big.h").write_text("".join(f"int f{n}(int x) {{ return x; }} // {'.' * 1000}\n" for n in range(3000)))
    source = "#include TEXT(FOLDER/big.h)\n" + K % "*a = f7(*b);"
    kernel = build(context, source, [f"-DFOLDER={tmp_path}", "-DT(x)=#x", "-DTEXT(x)=T(x)"])
    assert clsched.kernel_access(kernel) == {0: Access.WRITE, 1: Access.READ}


def test_generated_programs_hide_no_write(context, device):
    if "rusticl" in device.platform.name:
        pytest.skip("the driver crashes on some of them")
    bench = Bench(context)
    assert [mistake for seed in range(16) for mistake in bench.mistakes(seed)] == []
    assert bench.tally["proven"] > 60 < bench.tally["written"] and bench.tally["forged"]
