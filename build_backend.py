"""Builds with setuptools, after checking for Python's headers and asking for a compiler if there is none."""

import functools
import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from setuptools.build_meta import build_editable as build_editable
from setuptools.build_meta import build_sdist as build_sdist
from setuptools.build_meta import build_wheel as build_wheel
from setuptools.build_meta import prepare_metadata_for_build_editable as prepare_metadata_for_build_editable
from setuptools.build_meta import prepare_metadata_for_build_wheel as prepare_metadata_for_build_wheel
from setuptools.errors import PlatformError

MSVC = ["cl"]
# Without `-mcpu`, zig makes code that runs only on this machine's kind of processor.
ZIG = [sys.executable, "-m", "ziglang", "c++", "-mcpu=baseline"]

_PROBE = """
#include <thread>
static_assert(__cplusplus >= 201703L);
int main() { std::thread([] {}).join(); }
"""


def python_headers() -> Path:
    """Return the folder that holds Python.h, or stop with the name of the package to install."""
    folder = Path(sysconfig.get_path("include", "nt" if os.name == "nt" else "posix_prefix"))
    if not (folder / "Python.h").is_file():
        raise SystemExit(
            f"clsched needs Python's headers to build, and {folder} has no Python.h. Install python3-dev "
            f"(or python{sysconfig.get_python_version()}-dev) on Debian and Ubuntu, or python3-devel on Fedora."
        )
    return folder


@functools.cache
def system_compiler() -> list[str] | None:
    """Return the command of an installed C++17 compiler that works. If CXX is set, no other is tried."""
    if chosen := os.environ.get("CXX"):
        candidates = [chosen]
    elif os.name == "nt":
        return MSVC if _has_msvc() else None
    else:
        candidates = [sysconfig.get_config_var("CXX") or "c++", "c++", "g++", "clang++"]
    commands = (shlex.split(candidate, posix=os.name != "nt") for candidate in candidates)
    return next(filter(_builds_a_program, commands), None)


def _builds_a_program(compiler: list[str]) -> bool:
    """Compile and link, because a compiler can be installed without its standard library or a linker."""
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "probe.cpp")
        source.write_text(_PROBE)
        command = [*compiler, "-std=c++17", "-pthread", str(source), "-o", str(source.with_suffix(""))]
        try:
            return subprocess.run(command, capture_output=True).returncode == 0
        except OSError:
            return False


def _has_msvc() -> bool:
    from distutils.ccompiler import new_compiler  # setuptools supplies this module

    try:
        new_compiler().initialize()  # type: ignore[attr-defined]
    except PlatformError:
        return False
    return True


def get_requires_for_build_wheel(config_settings: object = None) -> list[str]:
    """Name what the installer must add to the build's environment. It asks this before anything is built."""
    python_headers()
    return [] if system_compiler() else ["ziglang>=0.14"]


get_requires_for_build_editable = get_requires_for_build_wheel
