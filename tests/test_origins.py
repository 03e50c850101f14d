"""The analysis speaks of the very program that the driver compiled, and looking at a program does it no harm."""

import os
import signal
import sys
import textwrap
import time

import numpy as np
import pyopencl as cl
import pytest

import clsched
from clsched._driver import devices, variables
from clsched._engine.launch import function_of
from clsched._kernels.inference import analyse, cache
from tests.helpers import build, read_only, script, written_by_running

OUT = '#include "out.h"\nkernel void k(global int *a, global int *b, int n) { *OUT = -1; } kernel void j() {}'
COPY = "kernel void k(global int *a, global int *b, int n) { *b = -*a; }"
PRINT = 'kernel void k(global int *a, global int *b, int n) { printf("x"); }'

pytestmark = pytest.mark.filterwarnings("ignore:Pre-build")


@pytest.fixture
def variants(tmp_path):
    """The folders `a` and `b`, each with a header that chooses that argument."""
    for name in "ab":
        (tmp_path / name / "below").mkdir(parents=True)
        (tmp_path / name / "out.h").write_text(f"#define OUT {name}\n")
        os.utime(tmp_path / name / "out.h", (1e9, 1e9))
    return tmp_path


def agrees(queue, kernel):
    return read_only(kernel) == {0, 1} - written_by_running(queue, kernel, 2)


def test_dot_dot_after_a_link_is_where_the_system_says(queue, variants):
    (variants / "a" / "link").symlink_to(variants / "b" / "below")
    assert agrees(queue, build(queue.context, OUT, ["-I", f"{variants}/a/link/.."]))


def test_a_cached_answer_goes_when_a_header_appears_earlier_on_the_path(queue, variants):
    options = ["-I", f"{variants}/a/below", "-I", f"{variants}/a"]
    assert read_only(build(queue.context, OUT, options)) == {1}
    (variants / "a" / "below" / "out.h").write_text("#define OUT b")
    assert read_only(build(queue.context, OUT, options)) == {0}


def test_a_header_that_drivers_find_differently_proves_nothing(analyse, variants, monkeypatch):
    monkeypatch.chdir(variants / "a")
    assert "drivers differ" in analyse(OUT, f"-I {variants}/b").failure
    monkeypatch.chdir(variants)
    monkeypatch.setenv("CPATH", str(variants / "b"))
    assert "not where the build options point" in analyse(OUT).failure


@pytest.mark.parametrize("change", [
    "shutil.copy2('b/out.h', 'a/out.h')",
    "os.rename('b/out.h', 'a/out.h')",
    "os.rename('a', 'gone'), os.rename('b', 'a')",
    "os.rename('a', 'gone'), os.rename('b', 'a'), os.mkdir('a/new')",
    "os.unlink('link'), os.symlink('b', 'link')",
    "os.unlink('a/out.h')",
    "None",
])  # fmt: skip
def test_a_header_counts_for_an_unseen_build_only_if_nothing_on_its_path_has_changed(variants, device, change):
    is_trusted = change == "None" and devices.has_known_binaries(device)
    (variants / "link").symlink_to("a")
    done = script(
        f"""
        import os, shutil
        program = cl.Program(context, {OUT!r}).build(["-I", "{variants}/link", "-I", "{variants}/b"])
        {change}
        print([access.name for access in clsched.kernel_access(program.k).values()][:2])
        """,
        cwd=variants,
    )
    assert done.stdout == ("['WRITE', 'READ']\n" if is_trusted else "['READ_WRITE', 'READ_WRITE']\n")


def test_a_header_of_an_unseen_build_in_another_directory_is_not_trusted(variants):
    body = f"""
        import os
        program = cl.Program(context, {OUT!r}).build("-I .")
        os.chdir("../b")
        print(clsched.kernel_access(program.k)[0].name)
    """
    assert script(body, cwd=variants / "a", env={"PYOPENCL_NO_CACHE": "1"}).stdout == "READ_WRITE\n"


def test_a_doubtful_header_counts_if_a_second_build_gives_the_same_binary(needs_pocl, variants):
    body = f"""
        program = cl.Program(context, {OUT.removesuffix(" kernel void j() {}")!r}).build("-I .")
        print(clsched.kernel_access(program.k)[1].name)
    """
    assert script(body, cwd=variants / "a").stdout == "READ\n"


def test_a_stale_binary_from_pyopencls_cache_is_not_taken_for_the_new_header(queue, variants, monkeypatch):
    monkeypatch.setattr(cl.characterize, "has_src_build_cache", lambda device: False)
    for _ in range(2):
        assert agrees(queue, build(queue.context, OUT, ["-I", f"{variants}/a"], variants / "cache"))
    (variants / "b" / "out.h").replace(variants / "a" / "out.h")  # with the same time, so that pyopencl sees no change
    kernel = build(queue.context, OUT, ["-I", f"{variants}/a"], variants / "cache")
    assert (written_by_running(queue, kernel, 2), read_only(kernel)) == ({0}, set())


def test_flags_from_the_environment_count_and_spoil_no_later_build(queue, needs_pocl, monkeypatch):
    source = "kernel void k(global int *a, global int *b, int n) {\n#ifdef OTHER\n*b = -1;\n#else\n*a = -1;\n#endif\n}"
    for flags, expected in (("-DOTHER", {0}), ("", {1})):
        monkeypatch.setenv("POCL_EXTRA_BUILD_FLAGS", flags)
        kernel = build(queue.context, source)
        assert read_only(kernel) == expected and agrees(queue, kernel)


CHOICE = "#ifndef OUT\n#define OUT a\n#endif\nkernel void k(global int *a, global int *b, int n) { *OUT = -1; }"


@pytest.mark.parametrize("platform, name", [
    ("AMD Accelerated Parallel Processing", "AMD_OCL_BUILD_OPTIONS_APPEND"),
    ("AMD Accelerated Parallel Processing", "AMD_COMGR_DRIVER_OPTIONS_APPEND"),
    ("Intel(R) OpenCL Graphics", "InjectInternalBuildOptions"),
    ("Intel(R) OpenCL Graphics", "NEO_OCL_InjectApiBuildOptions"),
    ("Intel(R) OpenCL Graphics", "IGC_ExtraOCLOptions"),
    ("NVIDIA CUDA", "CLI_AppendBuildOptions"),
])  # fmt: skip
def test_the_variables_that_add_options_are_known_by_platform(platform, name):
    environment = {name: "-DOUT=b", "HOME": "/", "AMD_OCL_BUILD_OPTIONS": " "}
    assert variables.adding(environment, platform) == {name: "-DOUT=b"}
    assert bool(variables.adding(environment, "rusticl")) == name.startswith("CLI")


@pytest.mark.parametrize("setting", [
    "os.environ['CLI_AppendBuildOptions'] = '-DOUT=b'",
    "os.environ['CLI_AppendBuildOptions'] = '-DOUT=b'; build(context, CHOICE); os.environ.popitem()",
    "os.putenv('POCL_EXTRA_BUILD_FLAGS', '-DOUT=b')",
], ids=["not read", "taken back", "behind Python's back"])  # fmt: skip
def test_an_option_that_the_driver_may_or_may_not_have_read_proves_nothing(device, setting):
    if "POCL" in setting and "Portable" not in device.platform.name:
        pytest.skip("it is PoCL's variable")
    done = script(f"""
        import os
        from tests.helpers import build, read_only
        clsched.install()
        CHOICE = {CHOICE!r}
        {setting}
        print(read_only(build(context, CHOICE)))
    """)
    assert done.stdout == "set()\n"


@pytest.mark.parametrize("before, expected", [
    ("import clsched; clsched.install()", "{0} {1}"),
    ("import clsched", "{0} {1}"),
    ("import clsched; os.environ[FLAGS] = '-DOUT=b'", "{1} set()"),
    ("", "{1} set()"),
], ids=["watched", "before the queue", "taken back", "before the import"])  # fmt: skip
def test_a_binary_that_pyopencl_cached_under_a_variable_proves_nothing(needs_pocl, tmp_path, before, expected):
    start = textwrap.dedent(f"""
        import os, pyopencl as cl, pyopencl.characterize
        pyopencl.characterize.has_src_build_cache = lambda device: False
        context, FLAGS = cl.create_some_context(interactive=False), "POCL_EXTRA_BUILD_FLAGS"
        def build():
            return cl.Program(context, {CHOICE!r}).build(cache_dir={str(tmp_path)!r})
    """)
    script("build()", start, env={"POCL_EXTRA_BUILD_FLAGS": "-DOUT=b"})
    body = f"""
        {before}
        program = build() and build()  # the second is from the cache
        os.environ.pop(FLAGS, None)
        from tests.helpers import clsched, read_only, written_by_running
        kernel = program.k
        print(written_by_running(clsched.CommandQueue(context), kernel, 2), read_only(kernel))
    """
    assert script(body, start).stdout == expected + "\n"


@pytest.mark.parametrize("rebuild", [lambda p, o: p.build(o), lambda p, o: cl.Program.build.__wrapped__(p, o)])
def test_a_program_that_is_built_again_is_analysed_again(queue, rebuild):
    program = cl.Program(queue.context, "kernel void k(global int *a, global int *b, int n) { *OUT = -1; }")
    program.int_ptr  # noqa: B018 (only an uncached program can be built again)
    for name in "ab":
        assert agrees(queue, cl.Kernel(rebuild(program, f"-DOUT={name}"), "k"))
        queue.finish()


@pytest.mark.parametrize("how", ["binary", "link"])
@pytest.mark.parametrize("source", [COPY, PRINT])
def test_a_program_without_source_is_a_fence_if_it_may_print(context, device, how, source):
    if (how, source) == ("link", PRINT) and devices.is_nvidia(device):
        pytest.skip("the driver crashes, with plain pyopencl too")
    if how == "binary":
        program = cl.Program(context, [device], cl.Program(context, source).build(cache_dir=False).binaries).build()
    else:
        program = cl.link_program(context, [cl.Program(context, source).compile()])
    is_known = how == "link" or devices.has_known_binaries(device)
    function = function_of(program.k)
    assert "source is not available" in function.failure
    assert bool(function.beyond) == (source == PRINT or not is_known)


@pytest.mark.parametrize("when", ["", "clsched.CommandQueue(context)"], ids=["before the queue", "after it"])
def test_a_kernel_that_is_not_launched_is_not_compiled(needs_pocl, tmp_path, when):
    body = f"""
        {when}
        linked = cl.link_program(context, [cl.Program(context, SOURCE + "kernel void idle() {{}}").compile()])
        Lab(linked, clsched.CommandQueue(context)).put(cl.Buffer(context, 0, 1024), 1).wait()
    """
    script("import warnings; warnings.simplefilter('ignore')\nif True:" + body, env={"POCL_CACHE_DIR": str(tmp_path)})
    assert {path.name for path in tmp_path.rglob("*.so")} == {"put.so"}


@pytest.mark.parametrize("when", ["", "clsched.CommandQueue(context)"], ids=["before the queue", "after it"])
def test_objects_outlive_the_program_the_parent_and_the_queue_that_they_came_from(when):
    """Intel's runtime refuses each of the three once the last reference to it is dropped."""
    done = script(f"""
        {when}
        add, put = sorted(cl.Program(context, SOURCE).build().all_kernels(), key=lambda k: k.function_name)
        a, b = (cl.Buffer(context, 0, 4096).get_sub_region(0, 1024) for _ in "ab")
        def foreign():
            return cl.enqueue_marker(cl.CommandQueue(context))
        queue, rounds = clsched.CommandQueue(context), np.uint32(0)
        put(queue, (1,), None, a, np.int32(1), np.uint32(1_000_000), wait_for=[foreign()])
        put(queue, (1,), None, b, np.int32(0), rounds)
        queue.capture(lambda: add(queue, (1,), None, a, b, rounds)).replay(3)
        cl.enqueue_copy(queue, host := np.empty(256, np.int32), b)
        print(set(host.tolist()), clsched.kernel_access(add)[0].name)
    """)
    assert done.stdout.startswith("{5} READ\n" if when else "{5} READ")


def test_a_declaration_from_before_the_queue_outlives_its_kernel():
    done = script("""
        clsched.declare(program.add, {"src": "write"})
        clsched.CommandQueue(context)
        print(clsched.kernel_access(cl.Kernel(program, "add"))[0].name)
    """)
    assert done.stdout == "WRITE\n"


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the handlers through glibc")
def test_the_analysis_changes_no_signal_handler_and_no_variable(tmp_path):
    body = """
        import ctypes, subprocess
        def state():
            actions = [ctypes.create_string_buffer(256) for _ in range(32)]
            for number, action in enumerate(actions):
                ctypes.CDLL(None).sigaction(number, None, action)
            return [action.raw[:8] for action in actions], subprocess.check_output("env")
        kernel = program.add
        before = state()
        print(clsched.kernel_access(kernel)[0].name, "libclang.so" in open("/proc/self/maps").read(), state() == before)
    """
    assert script(body, env={"CLSCHED_CACHE_DIR": str(tmp_path)}).stdout == "READ False True\n"


@pytest.mark.parametrize("error", [KeyboardInterrupt, TimeoutError])
@pytest.mark.parametrize("where", [analyse._Parser.send, analyse._Parser.receive, cache.Cache.store])
def test_what_a_signal_raises_reaches_the_program_and_leaves_nothing_half_done(queue, where, error):
    source = f"typedef struct {{ int x; }} s; // {time.time()}\n" + COPY.replace("*b =", "((global s *)b)->x =")
    kernel, buffer = build(queue.context, source), cl.Buffer(queue.context, 0, 4)

    def handle(number, frame):
        raise error

    def press(frame, event, argument):
        if frame.f_code is where.__code__:
            sys.setprofile(None)
            signal.raise_signal(signal.SIGINT)

    usual = signal.signal(signal.SIGINT, handle)
    try:
        with pytest.raises(error):
            sys.setprofile(press)
            kernel(queue, (1,), None, buffer, buffer, np.int32(0))
    finally:
        sys.setprofile(None)
        signal.signal(signal.SIGINT, usual)
    assert agrees(queue, kernel) and agrees(queue, build(queue.context, source))
    assert clsched.kernel_access(kernel)[0] is clsched.Access.READ
