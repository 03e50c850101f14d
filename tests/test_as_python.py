"""A program finds under each command what it finds under `python`: its modules, path, threads and signals."""

import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import pytest

import clsched
from tests.helpers import child_environment, cli, python

SCRIPT = shutil.which("clsched", path=sysconfig.get_path("scripts"))
COMMANDS = ["run", "check", "profile", "access"]
needs_posix = pytest.mark.skipif(os.name != "posix", reason="it needs signals")

WORK = """
def work():
    import os, numpy as np, pyopencl as cl
    context = cl.create_some_context(interactive=False)
    queue, out = cl.CommandQueue(context), np.int32([0])
    kernel = cl.Program(context, "kernel void k(global int *a) { *a = 7; } // %s" % os.urandom(8).hex()).build().k
    buffers = [cl.Buffer(context, cl.mem_flags.READ_WRITE, 4) for _ in range(8)]
    for buffer in buffers * 4:
        kernel(queue, (1,), None, buffer)
    cl.enqueue_copy(queue, out, buffers[0])
    assert out[0] == 7
    return hasattr(queue, "lanes")
"""


def script(*words, env=None, **options):
    """Through the console script, which does not put the working directory on the path as `python -m` does."""
    return python(SCRIPT, *words, env=env, **options)


@pytest.fixture(scope="module")
def names(tmp_path_factory):
    """Of all the modules that pyopencl does without, so that a program may have its own of those names."""
    folder = tmp_path_factory.mktemp("names")
    (folder / "app.py").write_text(WORK + "work(); import sys; print(*sys.modules)")
    needed = {name.partition(".")[0] for name in python(folder / "app.py").stdout.split()}
    installed = ["attr", "attrs", "clang", "filelock", "mako", "networkx", "PIL", "platformdirs", "tqdm"]
    found = {*sys.stdlib_module_names, *installed} - needed - set(sys.builtin_module_names)
    tried = {"msvcrt", "nt", "winreg", "org"}  # the standard library looks for these, whoever imports it
    return sorted(name for name in found - tried if not name.startswith("_") and name not in ("runpy", "distutils"))


def lay_traps(folder, names):
    folder.mkdir(exist_ok=True)
    for name in names:
        (folder / f"{name}.py").write_text(f"MINE = 7; open({str(folder / name)!r} + '.ran', 'w').close()")


def sprung(folder):
    return sorted(path.stem for path in folder.glob("*.ran"))


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_programs_own_modules_are_the_ones_that_it_imports(tmp_path, names, command, moment):
    names = sorted({*names, "attr", "attrs"})  # pyopencl looks for these, and does without
    lay_traps(tmp_path, names)
    steps = [f"print(sum(__import__(name).MINE for name in {names}))", "assert work()"]
    (tmp_path / "app.py").write_text(WORK + "\n".join(steps if moment == "before" else steps[::-1]))
    done = script(command, "app.py", cwd=tmp_path)
    assert done.stdout.startswith(f"{7 * len(names)}\n") and "Traceback" not in done.stderr
    assert {"statistics", "html", "networkx"} <= set(names)


@pytest.mark.parametrize("command", [*COMMANDS, "compare"])
@pytest.mark.parametrize("where", ["beside it", "the working directory", "PYTHONPATH"])
def test_no_module_of_a_programs_runs_unless_it_imports_that(tmp_path, names, command, where):
    if command == "compare" and where != "the working directory":
        pytest.skip("one of its many runs is as good as `run`")
    traps = tmp_path / "traps"
    lay_traps(traps, names)
    program = (traps if where == "beside it" else tmp_path) / "app.py"
    program.write_text(WORK + "work()")
    environment = {"PYTHONPATH": str(traps)} if where == "PYTHONPATH" else {}
    words = ["--lanes", "1"] * (command == "compare")
    script(command, *words, program, cwd=tmp_path if environment else traps, env=environment)
    assert sprung(traps) == []


def test_python_m_clsched_and_the_builds_for_merging_import_nothing_from_the_working_directory(tmp_path, names):
    lay_traps(tmp_path / "traps", [*names, "pickle", "struct", "numpy", "pyopencl"])
    (tmp_path / "app.py").write_text("from tests.test_merging import LOOP; exec(LOOP)")
    environment = {"CLSCHED_CACHE_DIR": str(tmp_path / "cache")}
    done = cli("run", "--merge", "--stats", tmp_path / "app.py", 20_000, cwd=tmp_path / "traps", env=environment)
    assert sprung(tmp_path / "traps") == [] and int(done.stderr.split()[-2]) > 0


def test_a_folder_that_the_program_puts_on_its_path_counts_and_no_module_is_loaded_twice(tmp_path):
    lay_traps(tmp_path / "lib", ["statistics"])
    (tmp_path / "app.py").write_text(
        WORK
        + """
import sys, clsched
assert work()
sys.path.insert(0, "lib")
import statistics, attrs, importlib.util
from clsched._engine import statistics as ours
spec = importlib.util.find_spec("json")
spec.loader.exec_module(by_hand := importlib.util.module_from_spec(spec))
assert by_hand.loads is sys.modules["clsched._files"].json.loads
print(statistics.MINE, attrs is ours.attrs, type(importlib.util.find_spec("pyopencl").loader).__name__)"""
    )
    assert script("run", "app.py", cwd=tmp_path).stdout == "7 True SourceFileLoader\n"


STATE = """
import os, sys
before = "numpy" in sys.modules
os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
os.environ["TMPDIR"] = os.getcwd()
import json, signal, tempfile, numpy
threads = len(os.listdir("/proc/self/task")) if sys.platform == "linux" else 1
handlers = [str(signal.getsignal(number)) for number in range(1, 16)]
state = [before, threads, sys.path, sys.argv, sys.flags.optimize, __file__, tempfile.gettempdir(), handlers]
with open(f"{sys.argv[-1]}.json", "a") as file:
    print(json.dumps(state), file=file)
"""


@pytest.mark.parametrize("command", [*COMMANDS, "compare"])
def test_a_program_starts_in_the_state_that_python_gives_it(tmp_path, command):
    (tmp_path / "below").mkdir()
    (tmp_path / "below" / "app.py").write_text(STATE + WORK + "work(); sys.exit(3)")
    words = [*["--lanes", "1"] * (command == "compare"), "./below/app.py", "state"]
    assert python("-O", *words[-2:], cwd=tmp_path, check=False).returncode == 3
    done = python("-O", SCRIPT, command, *words, cwd=tmp_path, check=False)
    plain, *ours = (tmp_path / "state.json").read_text().splitlines()
    assert set(ours) == {plain} and json.loads(plain)[:2] == [False, 1]
    assert done.returncode == (0 if command == "compare" else 3)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_worker_starts_so_too_and_has_its_own_modules(tmp_path, method):
    lay_traps(tmp_path, ["statistics", "attr", "attrs"])
    (tmp_path / "app.py").write_text(
        WORK
        + f"""
def worker():
    exec({STATE!r}, {{"__file__": __file__}})
    import attrs
    print(work(), attrs.MINE, __import__("statistics").MINE)

if __name__ == "__main__":
    import multiprocessing
    multiprocessing.get_context({method!r}).Process(target=worker).start()"""
    )
    assert python("app.py", "state", cwd=tmp_path).stdout == "False 7 7\n"
    assert script("run", "--children", "--stats", "app.py", "state", cwd=tmp_path).stdout == "True 7 7\n"
    plain, ours = (tmp_path / "state.json").read_text().splitlines()
    assert ours == plain


@needs_posix
@pytest.mark.parametrize("busy_with", ["time.sleep(99)", "hashlib.pbkdf2_hmac('sha256', b'', b'', 1 << 30)"])
def test_sigterm_ends_a_worker_even_inside_native_code(tmp_path, busy_with):
    (tmp_path / "app.py").write_text(
        WORK
        + f"""
import hashlib, multiprocessing, time

def worker(ready):
    work(), ready.set(), {busy_with}

if __name__ == "__main__":
    spawn = multiprocessing.get_context("spawn")
    process = spawn.Process(target=worker, args=[ready := spawn.Event()])
    process.start(), ready.wait(), time.sleep(0.3), process.terminate(), process.join(10)
    print(process.exitcode)"""
    )
    done = cli("run", "--children", "--stats", tmp_path / "app.py")
    assert done.stdout == "-15\n" and ("33 commands" in done.stderr or "hashlib" in busy_with)


@needs_posix
@pytest.mark.parametrize("command", ["run", "compare"])
def test_sigterm_ends_the_program_with_the_command(tmp_path, command):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "app.py").write_text("import time; pipe = open('pipe', 'w'); time.sleep(99)")
    ours = subprocess.Popen([sys.executable, SCRIPT, command, "app.py"], cwd=tmp_path, env=child_environment({}))
    with open(tmp_path / "pipe") as pipe:
        ours.terminate()
        started = time.monotonic()
        assert pipe.read() == "" and time.monotonic() - started < 60  # the program has let go of it
    assert ours.wait() in (-signal.SIGTERM, 128 + signal.SIGTERM)


def test_what_the_program_has_not_flushed_survives_a_command_that_fails(tmp_path):
    (tmp_path / "app.py").write_text("file = open('result', 'w'); file.write('kept')")
    assert cli("check", "app.py", cwd=tmp_path, check=False).returncode == 2
    assert (tmp_path / "result").read_text() == "kept"


def test_a_compiled_script_runs(tmp_path):
    (tmp_path / "app.py").write_text("print(__name__)")
    python("-m", "compileall", "-b", "app.py", cwd=tmp_path)
    assert cli("run", "app.pyc", cwd=tmp_path).stdout == "__main__\n"


@pytest.mark.parametrize("start", [script, cli], ids=["clsched", "python -m clsched"])
def test_the_commands_work_in_a_clone_that_is_not_compiled(tmp_path, start):
    ignored = shutil.ignore_patterns("*.so", "*.pyd", "__pycache__")
    shutil.copytree(Path(clsched.__file__).parent, tmp_path / "clsched", ignore=ignored)
    (tmp_path / "app.py").write_text(WORK + "import clsched; assert work() or clsched.CommandQueue")
    assert "33 commands" in start("run", "--stats", "app.py", cwd=tmp_path).stderr
    assert "against all" in start("profile", "--compare", "app.py", cwd=tmp_path).stderr
    assert "compute units" in start("doctor", "--timeout", "5", cwd=tmp_path, check=False).stdout
    if start is script:
        assert "same bits" in start("compare", "--lanes", "1", "app.py", cwd=tmp_path).stdout
