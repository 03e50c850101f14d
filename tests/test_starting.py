"""Starting programs: console scripts, worker processes, and programs that give clsched nothing to do."""

import argparse
import importlib.metadata
import multiprocessing
import os
import re
import subprocess
import sys

import pytest

import clsched
from clsched._cli.commands import _parser
from tests.helpers import ROOT, child_environment, cli

WORK = """
import numpy as np, pyopencl as cl, pyopencl.array as cla

def work(n=4):
    queue = cl.CommandQueue(cl.create_some_context(False))
    assert cla.arange(queue, n, dtype=np.int32).get()[-1] == n - 1
    return getattr(queue, "lanes", 0)
"""
POOL = """
if __name__ == "__main__":
    import multiprocessing, sys
    with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
        print(set(pool.map(work, [4, 5, 6], 1)))
"""
WITHOUT_PYOPENCL = """
import ctypes, pyopencl
count = ctypes.c_uint()
assert ctypes.CDLL(pyopencl._cl.__file__).clGetPlatformIDs(0, None, ctypes.byref(count)) == 0
"""


def test_run_takes_a_console_script(tmp_path):
    (tmp_path / "test_it.py").write_text(WORK + "def test_it(): assert work() == 3")
    (tmp_path / "pytest").mkdir()  # a folder of that name, which is no program
    done = cli("run", "--lanes", "3", "--stats", "pytest", "-q", "test_it.py", cwd=tmp_path)
    assert "1 passed" in done.stdout and "1 queue, 2 commands" in done.stderr


@pytest.mark.parametrize("command, expected", [("run", ""), ("check", "0 findings in 1"), ("profile", "critical path")])
def test_a_console_script_that_has_no_file_is_found_by_its_entry_point(tmp_path, command, expected):
    (tmp_path / "tool.py").write_text(WORK + "def main():\n import sys; print(sys.argv, work() > 0); return 3")
    (tmp_path / "tool-1.dist-info").mkdir()
    (tmp_path / "tool-1.dist-info" / "METADATA").write_text("Name: tool\nVersion: 1\n")
    (tmp_path / "tool-1.dist-info" / "entry_points.txt").write_text("[console_scripts]\nmy-tool = tool:main\n")
    done = cli(command, "my-tool", "-x", env={"PYTHONPATH": str(tmp_path)}, cwd=tmp_path, check=False)
    assert (done.returncode, done.stdout) == (3, "['my-tool', '-x'] True\n") and expected in done.stderr


@pytest.mark.parametrize("words, message", [
    (["run", "python", "app.py", "a b"], "leave out `python`, as in `clsched run app.py 'a b'`"),
    (["compare", sys.executable, "-u", "-m", "app"], "as in `clsched compare -m app`"),
    (["check", "python3"], "as in `clsched check app.py`"),
    (["profile", "ls"], "ls is not a Python program"),
    (["run", "no-such-tool"], "nor a console script"),
    (["access", "-DX", "app.py"], "are for a file of kernels"),
])  # fmt: skip
def test_what_is_no_python_program_is_explained(words, message):
    done = cli(*words, check=False)
    assert done.returncode == 2 and message in done.stderr


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_children_reaches_workers_and_counts_their_commands(app, tmp_path, method):
    program = app(WORK + POOL, preamble="")
    done = cli("run", "--children", "--lanes", "3", "--stats", program, method, env={"TMPDIR": str(tmp_path)})
    assert done.stdout == "{3}\n" and "3 queues, 6 commands" in done.stderr and "nothing" not in done.stderr
    assert not list(tmp_path.glob("clsched-*"))


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_without_children_only_forked_workers_are_scheduled(app, method):
    done = cli("run", "--lanes", "3", app(WORK + POOL, preamble=""), method)
    assert done.stdout == ("{3}\n" if method == "fork" else "{0}\n")
    assert bool(re.search(r"nothing was scheduled.*workers.*--children", done.stderr)) == (method != "fork")


def test_children_reaches_a_subprocess_and_keeps_its_own_sitecustomize(app, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import builtins; builtins.MARK = 'kept'")
    child = WORK + "import sys; print(work(), MARK, any('startup' in folder for folder in sys.path))"
    program = app(f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])", preamble="")
    done = cli("run", "--children", "--lanes", "2", program, env={"PYTHONPATH": str(tmp_path)})
    assert done.stdout == "2 kept False\n" and "nothing" not in done.stderr


@pytest.mark.parametrize("command, code", [("run", 0), ("profile", 0), ("check", 2), ("compare", 2)])
@pytest.mark.parametrize("source, cause", [(WORK + POOL, "in those workers"), (WITHOUT_PYOPENCL, "without pyopencl")])
def test_each_command_says_why_nothing_was_scheduled(app, tmp_path, command, code, source, cause):
    done = cli(command, app(source, preamble=""), "spawn", cwd=tmp_path, check=False)
    assert done.returncode == code and re.search(f"clsched {command}: nothing was .*{cause}", done.stderr)
    assert "0 findings" not in done.stderr


def test_stats_counts_the_waits_that_were_skipped(app):
    program = app("a = lab.buffer()\nfor n in range(99): lab.put(a, n).wait()\nassert lab.value(a) == 98")
    assert 0 < int(re.search(r"(\d+) waits skipped", cli("run", "--lazy-waits", "--stats", program).stderr)[1]) < 99
    assert "skipped" not in cli("run", "--stats", program).stderr


@pytest.mark.parametrize("buffering", ["", "1"])
@pytest.mark.parametrize("words", [["access", "k.cl"], ["access", "app.py"], ["report", "trace.json"], ["--help"]])
def test_a_closed_pipe_is_no_traceback(app, tmp_path, words, buffering):
    app("pass")
    (tmp_path / "k.cl").write_text("kernel void k(global int *a) { *a = 1; }")
    (tmp_path / "trace.json").write_bytes((ROOT / "tests" / "trace-v1.json").read_bytes())
    reader, writer = os.pipe()
    os.close(reader)
    environment = child_environment({"PYTHONUNBUFFERED": buffering})
    command = [sys.executable, "-m", "clsched", *words]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True, cwd=tmp_path, env=environment)
    os.close(writer)
    assert "Pipe" not in done.stderr and done.returncode in ((0, 141) if words == ["--help"] else (141,))


@pytest.mark.parametrize("access_takes_program", [True, False])
def test_every_option_has_help_text_and_is_in_the_docs(access_takes_program):
    parser, docs = _parser(access_takes_program), (ROOT / "docs" / "api.md").read_text("utf-8")
    for name, command in parser._subparsers._group_actions[0].choices.items():
        assert command.format_help() and all(action.help for action in command._actions), name
        flags = [action.option_strings for action in command._actions[1:] if action.help is not argparse.SUPPRESS]
        rows = "".join(line for line in docs.splitlines() if line.startswith(f"| `clsched {name}"))
        assert [flag for flag in flags if flag and f"`{flag[0]}" not in rows] == [], name


def test_the_version_is_that_of_the_installed_package():
    assert cli("--version").stdout == f"clsched {clsched.__version__}\n"
    assert clsched.__version__ == importlib.metadata.version("clsched")
