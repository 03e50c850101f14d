"""PoCL in the user's cache, for a machine with no OpenCL driver. Only commands and tests use this."""

from __future__ import annotations

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

from clsched._errors import Error
from clsched._files import cache_dir

_PACKAGE = "pocl-cpu 7.*"
_LIST_DEVICES = "import pyopencl as c; assert any(p.get_devices() for p in c.get_platforms())"

NO_DRIVER = (
    "no OpenCL driver was found. Install your GPU vendor's driver or PoCL (Debian: pocl-opencl-icd), "
    "or run `clsched demo` once, which fetches PoCL into your cache."
)


def _prefix() -> Path:
    return cache_dir() / "pocl"


def _is_fetched() -> bool:
    return (_prefix() / "complete").exists()


def has_driver() -> bool:
    """Asked in a child process, because the OpenCL loader looks for drivers only once."""
    try:
        child = subprocess.run([sys.executable, "-c", _LIST_DEVICES], capture_output=True, timeout=60)
    except subprocess.TimeoutExpired:
        return True
    return child.returncode != 1  # a driver that crashes or hangs is still the user's to hear about


def use_driver(*, fetch: bool) -> None:
    """Point this process at the cached PoCL unless a driver is installed. Call it before any OpenCL."""
    if not (fetch or _is_fetched()) or has_driver():
        return
    if not _is_fetched():
        _fetch()
    print(f"clsched: no OpenCL driver is installed; using PoCL (CPU) from {_prefix()}", file=sys.stderr)
    os.environ["OCL_ICD_VENDORS"] = str(_prefix() / "etc" / "OpenCL" / "vendors")


def _fetch() -> None:
    import filelock

    prefix = _prefix()
    print(
        "clsched: no OpenCL driver was found. Fetching PoCL, a driver for CPUs, from conda-forge\n"
        f"         (about 130 MB to download, 500 MB on disk) into {prefix}",
        file=sys.stderr,
        flush=True,
    )
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(prefix.with_suffix(".lock")):
            if not _is_fetched():
                # Packages have their prefix written into them, so they cannot be installed aside and
                # moved. A prefix without its mark is what an interrupted run left.
                shutil.rmtree(prefix, ignore_errors=True)
                asyncio.run(_install(prefix))
                (prefix / "complete").touch()
    except Exception as error:
        raise Error(f"could not fetch PoCL: {error}. Run again to retry, or install a driver.") from error


async def _install(prefix: Path) -> None:
    import rattler

    downloads = prefix.with_name("downloads")
    records = await rattler.solve(
        ["conda-forge"],
        [_PACKAGE],
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=sys.stderr.isatty())
    shutil.rmtree(downloads, ignore_errors=True)
