"""PoCL in the user's cache, for a machine with no OpenCL driver. Only commands and tests use this."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

from clsched import _child
from clsched._errors import Error
from clsched._files import cache_dir

_PACKAGE = "pocl-cpu 7.*"
_LINKER = "linker"  # a prefix of its own within PoCL's, so that adding it leaves a PoCL in use alone
_MARK = "complete"

NO_DRIVER = (
    "no OpenCL driver was found. Install your GPU vendor's driver or PoCL (Debian: pocl-opencl-icd), "
    "or run `clsched demo` once, which fetches PoCL into your cache."
)


def _prefix() -> Path:
    return cache_dir() / "pocl"


def _downloads() -> Path:
    return cache_dir() / "downloads"


def _is_complete(prefix: Path) -> bool:
    return (prefix / _MARK).exists()


def has_driver() -> bool:
    """Asked in a child process, because the OpenCL loader looks for drivers only once."""
    try:
        child = subprocess.run(_child.command(__name__), capture_output=True, timeout=60)
    except subprocess.TimeoutExpired:
        return True
    return child.returncode != 1  # a driver that crashes or hangs is still the user's to hear about


def main() -> int:
    """That child."""
    import pyopencl as cl

    return not any(platform.get_devices() for platform in cl.get_platforms())


def use_driver(*, fetch: bool) -> None:
    """Point this process at the cached PoCL unless a driver is installed. Call it before any OpenCL."""
    prefix = _prefix()
    if not (fetch or _is_complete(prefix)) or has_driver():
        return
    if not _is_complete(prefix):
        news = "no OpenCL driver was found. Fetching PoCL, a driver for CPUs (130 MB to download, 500 MB on disk),"
        _fetch(prefix, _install, news)
    linker = prefix / _LINKER
    if sys.platform == "linux" and not _is_complete(linker) and not shutil.which("ld"):  # an older cache lacks it
        _fetch(linker, _install_linker, "PoCL needs a linker, and there is none. Fetching ld")
    print(f"clsched: no OpenCL driver is installed; using PoCL (CPU) from {prefix}", file=sys.stderr)
    os.environ["OCL_ICD_VENDORS"] = str(prefix / "etc" / "OpenCL" / "vendors")
    if not shutil.which("ld"):
        folders = [os.environ.get("PATH", os.defpath), *map(str, linker.glob("*-conda-linux-gnu/bin"))]
        os.environ["PATH"] = os.pathsep.join(filter(None, folders))


def _fetch(prefix: Path, install: Callable[[Path], Coroutine[Any, Any, None]], news: str) -> None:
    import asyncio

    import filelock

    print(f"clsched: {news}\n         from conda-forge into {prefix}", file=sys.stderr, flush=True)
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(_prefix().with_suffix(".lock")):
            if not _is_complete(prefix):
                # Packages have their prefix written into them, so they cannot be installed aside and
                # moved. A prefix without its mark is what an interrupted run left.
                shutil.rmtree(prefix, ignore_errors=True)
                asyncio.run(install(prefix))
                (prefix / _MARK).touch()
                shutil.rmtree(_downloads(), ignore_errors=True)
    except Exception as error:
        raise Error(f"could not fetch PoCL: {error}. Run again to retry, or install a driver.") from error


async def _install(prefix: Path) -> None:
    await install_package(_PACKAGE, prefix)
    if sys.platform == "linux":
        await _install_linker(prefix / _LINKER)
        (prefix / _LINKER / _MARK).touch()


async def _install_linker(prefix: Path) -> None:
    """PoCL links every kernel with `ld`, which its package does not bring."""
    import rattler

    await install_package(f"ld_impl_{rattler.Platform.current()}", prefix)


async def install_package(package: str, prefix: Path) -> None:
    import rattler

    records = await rattler.solve(
        ["conda-forge"],
        [package],
        gateway=rattler.Gateway(cache_dir=_downloads() / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=_downloads() / "packages", show_progress=sys.stderr.isatty())
