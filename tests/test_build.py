"""The build: when it asks for a compiler, when it stops for want of headers, and what it rebuilds."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import build_backend

ROOT = Path(__file__).parent.parent

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it relies on Linux's layout of Python and compilers")
each_hook = pytest.mark.parametrize("hook", ["get_requires_for_build_wheel", "get_requires_for_build_editable"])


def python(*arguments, cwd=ROOT, **environment):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True)


def ask(hook, **environment):
    """Call a hook of the backend in a process of its own, as an installer does."""
    return python("-c", f"import build_backend; print(*build_backend.{hook}(), end='')", **environment)


@pytest.fixture
def needs_compiler():
    if not os.environ.get("CXX") and not shutil.which("c++"):
        pytest.skip("no C++ compiler is installed")


@each_hook
def test_a_working_compiler_needs_no_download(hook, needs_compiler):
    answer = ask(hook)
    assert (answer.returncode, answer.stdout) == (0, ""), answer.stderr


@each_hook
def test_zig_is_requested_when_the_path_has_no_compiler(hook, tmp_path):
    if os.path.isabs(sysconfig.get_config_var("CXX")):
        pytest.skip("this Python finds its compiler without PATH")
    assert ask(hook, PATH=str(tmp_path), CXX="").stdout.startswith("ziglang")


@pytest.mark.parametrize("lack", ["-nostdinc++", "-nostdlib"])
def test_zig_is_requested_when_the_compiler_lacks_its_standard_library(lack, needs_compiler):
    crippled = " ".join([*build_backend.system_compiler(), lack])
    assert ask("get_requires_for_build_wheel", CXX=crippled).stdout.startswith("ziglang")


@each_hook
def test_missing_headers_stop_the_build_and_name_their_package(hook, tmp_path):
    (tmp_path / sys.platlibdir).symlink_to(Path(sys.base_prefix, sys.platlibdir))  # a Python with no include folder
    answer = ask(hook, PYTHONHOME=str(tmp_path), PYTHONPATH=os.pathsep.join(sys.path))
    assert answer.returncode == 1
    assert "Traceback" not in answer.stderr
    for package in ("python3-dev ", f"python3.{sys.version_info.minor}-dev", "python3-devel"):
        assert package in answer.stderr


def test_only_what_changed_is_rebuilt(tmp_path, needs_compiler):
    for name in ("setup.py", "build_backend.py"):
        shutil.copy(ROOT / name, tmp_path)
    package = tmp_path / "clsched"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "limits.pxd").write_text("cdef enum:\n    LIMIT = 1\n")
    (package / "user.pxd").write_text("from clsched cimport limits\n")
    (package / "user.pyx").write_text("limit = limits.LIMIT\n")
    (package / "other.pyx").touch()

    def rebuilt(*options, flags="-O0"):
        build = python("setup.py", "build_ext", "--inplace", *options, cwd=tmp_path, CXXFLAGS=flags)
        assert build.returncode == 0, build.stderr
        return {name for name in ("user", "other") if f"{name}.cpp" in build.stdout}

    assert rebuilt() == {"user", "other"}
    (package / "limits.pxd").write_text("cdef enum:\n    LIMIT = 2\n")
    assert rebuilt() == {"user"}
    assert python("-c", "from clsched.user import limit; print(limit)", cwd=tmp_path).stdout == "2\n"
    assert rebuilt("--only", "clsched.other", flags="-O0 -g") == {"other"}
