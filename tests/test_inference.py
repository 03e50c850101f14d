"""The source analysis never calls a written argument read-only, and proves nearly all that are."""

import json
import logging
import os
import random
import re
import sys
import threading
from pathlib import Path

import pyopencl as cl
import pytest

import clsched
from clsched import Access
from clsched._driver.macros import DeviceCompiler
from clsched._engine.launch import function_of
from clsched._files import cache_dir
from clsched._kernels.inference import analyse as analysis
from clsched._kernels.inference.source import gather
from tests import corpus
from tests.helpers import build, read_only, script, written_by_running

# The answers in this file are model-labelled. All writes but the `unconfirmed` ones were seen on PoCL.
CASES = json.loads(Path(__file__).with_name("kernels.json").read_text())
COPY = "kernel void k(global int *a, global int *b) { b[0] = a[0]; }\n"


def test_the_hard_cases(analyse):
    proven = wanted = 0
    for case in CASES:
        kernel = analyse(case["source"], case["options"]).kernels.get(case["kernel"])
        found = {i for i, a in enumerate(kernel.arguments) if a.access is Access.READ} if kernel else set()
        if case["name"].startswith("device_"):  # one branch is live; which one is tested by running, below
            assert not set(case["writes"]) <= found, case["name"]
        else:
            assert not found & set(case["writes"]), case["name"]
        proven += len(found & set(case["never_written"]))
        wanted += len(case["never_written"])
    assert proven >= 0.93 * wanted


CONDITIONS = [
    "#ifdef __ENDIAN_LITTLE__",
    "#if __OPENCL_VERSION__ >= 300",
    "#if __OPENCL_C_VERSION__ > 120",
    "#ifdef __SPIR__",
    "#if __clang_major__ == 18",
    "#ifdef M_PI_H",
    "#if FLT_MANT_DIG == 24",
    "#ifndef as_int",
    "#ifdef __IMAGE_SUPPORT__",
    "/* \n */ # /**/ ifdef /*\n*/ __SPIR64__",
    "#if\\\ndef __SPIR\\\n__",
    "#if 0\n don't /*\n#elif defined __SPIR__",
    "#define INDIRECT defined(__SPIR__)\n#if INDIRECT",
    "#define ID(x) x\n#if ID(__SPIR__)",
    "#if __has_builtin(__builtin_ia32_pause)",
    '#define Q "/*"\n#ifdef __SPIR__ // */',
    "#if CLK_LOCAL_MEM_FENCE == 1",
    "#ifdef cl_khr_fp16",
    "#if __LINE__ > 2",
]


@pytest.mark.parametrize("source", [
    *(pytest.param((c["source"], c["options"]), id=c["name"]) for c in CASES if c["name"].startswith("device_")),
    *((f"kernel void k(global int *a, global int *b, global int *c, int n) {{\n{condition}\na[0] = c[0];\n#else\n"
       "b[0] = c[0];\n#endif\n}", "") for condition in CONDITIONS),
])  # fmt: skip
def test_conditionals_go_as_they_do_on_the_device(queue, source):
    kernel = build(queue.context, *source)
    written = written_by_running(queue, kernel, 3)
    assert len(written) == 1 and not written & read_only(kernel)


def generated_kernel(chance, name):
    def pointer(depth=2):
        if not depth:
            return chance.choice("abcdpq")
        x, y = pointer(depth - 1), pointer(depth - 1)
        forms = [
            x,
            x,
            f"({x} + 1)",
            f"(n ? {x} : {y})",
            f"&({x})[1]",
            f"same({x})",
            f"({y}, {x})",
            f"PAREN({x})",
            f"((global int *)(global uchar *){x})",
            f"second({y}, {x})",
            f"({{ {x}; }})",
            f"(&((global pair *){x})->y)",
        ]
        return chance.choice(forms)

    statements = [
        "sum += *{0};",
        "sum += vload2(0, {0}).y;",
        "sum += get({0});",
        "p = {0};",
        "q = {0};",
        "if ({0}) sum++;",
        "sum += sizeof *{0};",
        "({0})[1] = sum;",
        "(*{0})++;",
        "set({0}, sum);",
        "atomic_inc({0});",
        "vstore2((int2)(sum), 0, {0});",
        "{{ box v = {{ {0} }}; v.p[2] = sum; }}",
        "{{ global int **r = &p; *r = {0}; }}",
        "1[{0}] ^= 4096;",
        "((global pair *){0})->y = sum;",
        "STORE({0});",
    ]
    body = "\n".join(chance.choice(statements).format(pointer()) for _ in range(chance.randint(1, 4)))
    return (
        f"kernel void {name}(global int *a, global int *b, global int *c, global int *d, global int *out, int n) {{\n"
        f"int sum = 1000; global int *p = a, *q = b;\nfor (int j = 0; j < 2; j++) {{\n{body}\n}}\nout[0] = sum; }}\n"
    )


def test_generated_kernels_write_nothing_that_is_called_read_only(queue):
    helpers = """
        #define PAREN(x) (x)
        #define STORE(x) *(x) += sum
        typedef struct { int x, y; } pair;
        typedef struct { global int *p; } box;
        global int *same(global int *x) { return x; }
        global int *second(global int *x, global int *y) { return y; }
        int get(global int *x) { return *x; }
        void set(global int *x, int v) { x[3] = v; }
    """
    chance, compiler = random.Random(0), DeviceCompiler(queue.context, [queue.device])
    sources = [generated_kernel(chance, f"k{number}") for number in range(60)]
    program = cl.Program(queue.context, helpers + "".join(sources)).build("-w")
    proofs = writes = 0
    for number, source in enumerate(sources):
        report = analysis.analyse(gather(helpers + source, ""), compiler).kernels[f"k{number}"]
        proven = {i for i, argument in enumerate(report.arguments) if argument.access is Access.READ}
        written = written_by_running(queue, cl.Kernel(program, f"k{number}"), 5)
        assert not proven & written, source
        proofs, writes = proofs + len(proven), writes + len(written - {4})
    assert proofs > 60 and writes > 30


def test_pyopencls_own_kernels_against_pocls_bitcode(context, needs_pocl):
    tally = corpus.compare(context, corpus.pyopencl_programs(context))
    assert tally.wrong == []
    assert tally.proven >= 0.98 * tally.read_only > 20


def test_access_names_reads_writes_images_and_constants(context):
    source = """kernel void k(global int *r, global int *w, global int *rw, constant int *c, local int *l, int n,
                              read_only image2d_t in, write_only image2d_t out) { w[0] = r[0] + rw[0]++; }"""
    expected = {0: "read", 1: "write", 2: "read_write", 3: "read", 6: "read", 7: "write"}
    assert clsched.kernel_access(build(context, source)) == {index: Access(word) for index, word in expected.items()}


@pytest.mark.parametrize("source, expected", [
    ("global int g; kernel void k(global int *a) { a[0] = g; }", "program-scope variable g"),
    ("int f(void) { static global int n; return n++; } kernel void k(void) { f(); }", "static variable n"),
    ("typedef struct { global int *p; } s; kernel void k(global s *a) { *a->p = 1; }", "pointers stored in a"),
    ("typedef struct { global int *p; } s; kernel void k(s a) { *a.p = 1; }", "pointers stored in a"),
    ("kernel void k(global ulong *a) { *(global int *)a[0] = 1; }", "pointer from an integer"),
    ("kernel void k(global ulong *a) { **(global int *global *)a = 1; }", "reinterprets"),
    ("kernel void k(ulong a) { union { ulong u; global int *p; } x = { a }; *x.p = 1; }", "union"),
    ("kernel void k(read_only pipe int p) { int x; read_pipe(p, &x); }", "pipe"),
    ('void say(void) { printf("x"); } kernel void k(void) { say(); }', "calls printf"),
    ("void elsewhere(void); kernel void k(void) { elsewhere(); }", "calls elsewhere"),
    ('kernel void k(void) { __asm__("nop"); }', "assembly"),
    ("global int g; constant int c = 1; kernel void j(void) { g = 1; }"
            "kernel void k(global int *a) { *a = c; }", None),
    ("kernel void k(global int *a) { global int *p = 0, *q = NULL; if (a != p) *a = q == 0; }", None),
])  # fmt: skip
def test_state_beyond_the_arguments_is_found(analyse, source, expected):
    beyond = analyse(source, "-cl-std=CL2.0").kernels["k"].beyond
    assert beyond is None if expected is None else expected in beyond


@pytest.mark.parametrize("save", [
    lambda text: text.replace("\n", "\r\n").encode(),
    lambda text: text.encode("utf-8-sig"),
    lambda text: text.encode("latin-1"),
])  # fmt: skip
def test_files_as_people_save_them_give_the_same_answers(analyse, tmp_path, save):
    header = tmp_path / "put.h"
    clean = "#ifndef PUT_H\n#define PUT_H // caf\xe9\n#define PUT(p, v) \\\n p[0] = v\n#endif\n"
    source = '#include "put.h"\n/* na\xefve */\nkernel void k(global int *a, global int *b) {\n PUT(b, a[0]); }\n'
    header.write_text(clean, encoding="utf-8")
    expected = analyse(source, f"-I {tmp_path}")
    header.write_bytes(save(clean))
    assert analyse(save(source), f"-I {tmp_path}") == expected
    assert [argument.evidence for argument in expected.kernels["k"].arguments] == [
        "never written",
        "written at line 4",
    ]


def test_a_header_counts_as_it_was_at_the_build(context, queue, tmp_path):
    source = "#include NAME\nkernel void k(global int *a, global int *b, int n) { OUT[0] = -1; }"
    kernels = []
    for target in "ab":
        (tmp_path / "out.h").write_text(f"#define OUT {target}\n")
        kernels.append(build(context, '#define NAME "out.h"\n' + source, ["-I", str(tmp_path)]))
    (tmp_path / "out.h").unlink()
    assert [read_only(kernel) for kernel in kernels] == [{1}, {0}]
    assert [written_by_running(queue, kernel, 2) for kernel in kernels] == [{0}, {1}]


@pytest.mark.parametrize("later, expected", [("a", "READ"), ("b", "READ_WRITE")])
def test_a_header_edited_after_a_build_that_was_not_seen_is_not_trusted(tmp_path, device, later, expected):
    if later == "a" and "Intel" in device.platform.name:
        pytest.skip("two builds of one source give different binaries")
    done = script(
        f"""
        import pathlib
        header = pathlib.Path("out.h")
        header.write_text("#define OUT a")
        source = '#include "out.h"\\nkernel void k(global int *a, global int *b) {{ OUT[0] = 1; }}'
        kernel = cl.Program(context, source).build(["-I", {str(tmp_path)!r}]).k
        header.write_text("#define OUT {later}")
        access = clsched.kernel_access(kernel)
        print(access[1].name, access[0] is clsched.Access.READ)
        """,
        cwd=tmp_path,
        env={"PYOPENCL_NO_CACHE": "1"},
    )
    assert done.stdout == f"{expected} False\n"


def test_the_disk_cache_is_used_and_survives_damage_and_racing_writers(analyse, monkeypatch, tmp_path):
    monkeypatch.setenv("CLSCHED_CACHE_DIR", str(tmp_path))
    results = []
    threads = [threading.Thread(target=lambda: results.append(analyse(COPY))) for _ in range(4)]
    for act in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            act(thread)
    (entry,) = (path for path in cache_dir().rglob("*") if path.is_file())
    for damage in (
        b"",
        b"\xff\xfe",
        entry.read_bytes()[:-9],
        entry.read_bytes().replace(b'"write"', b'"read"'),
    ):
        entry.write_bytes(damage)
        results.append(analyse(COPY))
    monkeypatch.setattr(analysis, "_parse", None)
    results.append(analyse(COPY))
    assert len(results) == 9 and all(result == results[0] for result in results)
    assert results[0].kernels["k"].arguments[1].access is Access.WRITE


def test_a_cache_that_cannot_be_written_is_only_a_miss(analyse, monkeypatch):
    monkeypatch.setenv("CLSCHED_CACHE_DIR", os.path.join(__file__, "not a folder"))
    assert analyse(COPY).failure is None


@pytest.mark.parametrize("source, reason", [
    ("kernel void k(global int *a) { *a = " + "(" * 2560 + "1" + ")" * 2560 + "; }", "nesting level"),
    ("kernel void k(global int *a) {" + "a[0] = a[1];" * 30_000 + "}", "limit of 200,000 syntax nodes"),
    ("kernel void k(global int *a) { *a = vendor_builtin(); }", "vendor_builtin"),
], ids=["brackets", "nodes", "error"])  # fmt: skip
def test_past_a_limit_it_steps_aside_and_says_so(analyse, source, reason):
    report = analyse(source)
    assert reason in report.failure
    assert all(argument.access is None for kernel in report.kernels.values() for argument in kernel.arguments)


BOMB = "#define A0 ~~~~~~~~~~\n" + "".join(f"#define A{n + 1} {f'A{n} ' * 10}\n" for n in range(5))
DEEP = {
    "casts": "*a = " + "(int)" * 8000 + "*a;",
    "sums": "*a = 1" + " + *a" * 20_000 + ";",
    "commas": "*a = (1" + ", *a" * 3000 + ");",
    "assignments": "*a = " * 50_000 + "1;",
    "branches": "if (*a) *a = 1; else " * 20_000 + ";",
    "a macro": f"\n{BOMB}*a = A5 *a;",
    "a directive": "\n#if " + "!" * 500_000 + "1\n#endif\n",
}


@pytest.mark.parametrize("shape", DEEP)
def test_no_depth_ends_the_process_and_the_kernel_is_a_fence(analyse, shape):
    report = analyse(f"kernel void k(global int *a) {{ {DEEP[shape]} }}")
    assert re.search("very deep|nests deeper", report.failure) and report.beyond and not report.kernels
    assert analyse(COPY + f"// {shape}").failure is None


def test_the_parser_is_no_child_to_wait_for_and_may_be_killed(tmp_path):
    if sys.platform != "linux":
        pytest.skip("it reads /proc")
    body = """
        import contextlib, glob, os, time
        from tests.helpers import build, read_only
        clsched.install()
        for text in ("", " "):
            print(read_only(build(context, "kernel void k(global int *a, global int *b) { *b = *a; }" + text)))
            for folder in glob.glob("/proc/[0-9]*"):
                with contextlib.suppress(OSError):
                    if open(f"{folder}/cmdline", "rb").read()[:-1].endswith(b".parser_process"):
                        if os.environ["CLSCHED_CACHE_DIR"].encode() in open(f"{folder}/environ", "rb").read():
                            os.kill(int(folder[6:]), 9), print("killed"), time.sleep(0.2)
            with contextlib.suppress(ChildProcessError):
                print(os.wait())
    """
    assert script(body, env={"CLSCHED_CACHE_DIR": str(tmp_path)}).stdout.split() == ["{0}", "killed"] * 2


def test_without_a_python_to_parse_in_kernels_are_fences_and_the_user_is_told(analyse, monkeypatch):
    monkeypatch.setattr(analysis, "_idle", {})
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    with pytest.warns(clsched.Warning, match="kernels are not analysed"):
        assert analyse(COPY + "// frozen").beyond


def test_a_huge_source_or_an_unknown_option_steps_aside(context):
    assert "limit of 8 MiB" in function_of(build(context, COPY + " " * (10 << 20))).failure
    with pytest.raises(Exception, match="-include"):
        gather(COPY, "-include other.h")


@pytest.mark.parametrize("how", ["binary", "link"])
def test_a_program_without_source_is_read_write_and_the_log_says_why(context, caplog, how):
    if how == "binary":
        program = cl.Program(context, context.devices, cl.Program(context, COPY).build().binaries).build()
    else:
        with pytest.warns(UserWarning, match="Pre-build"):
            program = cl.link_program(context, [cl.Program(context, COPY).compile()])
    with caplog.at_level(logging.INFO, "clsched"):
        assert set(clsched.kernel_access(program.k).values()) == {Access.READ_WRITE}
    assert re.search("kernel k: cannot tell .* binary, SPIR-V or link", caplog.text)


@pytest.mark.parametrize("when", ["", "clsched.CommandQueue(context)"], ids=["before the queue", "after it"])
def test_a_program_from_pyopencls_binary_cache_is_analysed(tmp_path, when):
    done = script(f"""
        import pyopencl.characterize
        pyopencl.characterize.has_src_build_cache = lambda device: False
        {when}
        for _ in range(2):
            cached = cl.Program(context, SOURCE).build(cache_dir={str(tmp_path)!r})
        print(cached._build_duration_info[1], clsched.kernel_access(cached.add)[0].name)
    """)
    assert done.stdout == "True READ\n"
