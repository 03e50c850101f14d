"""pyopencl's own tests and examples, run plain and under `clsched run`, with the differences printed.

    python -m tests.compat [--tests test_array.py ...] [--source FOLDER]

It checks compatibility, not ordering. The release that is installed is downloaded into the user's cache.
"""

import argparse
import os
import re
import subprocess
import sys
import tarfile
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

import pyopencl as cl
from tqdm import tqdm

from clsched._cli import pocl
from clsched._files import cache_dir

WAYS = [[sys.executable], [sys.executable, "-m", "clsched", "run"]]
PYTEST = ["-m", "pytest", "-q", "-c", os.devnull, "--rootdir", ".", "-p", "no:cacheprovider"]
BATCH = 8  # test functions in one process


def download():
    folder = cache_dir() / "pyopencl-source" / cl.VERSION_TEXT
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            pip = [
                sys.executable,
                "-m",
                "pip",
                "download",
                "-q",
                "--no-deps",
                "--no-binary",
                "pyopencl",
                "-d",
                scratch,
            ]
            subprocess.run([*pip, f"pyopencl=={cl.VERSION_TEXT}"], check=True)
            (archive,) = Path(scratch).glob("*.tar.gz")
            with tarfile.open(archive) as tar:
                tar.extractall(scratch, filter="data")
            Path(scratch, archive.name.removesuffix(".tar.gz")).rename(folder)
    return folder


def run(command, folder, timeout):
    try:
        done = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        return "timed out"
    return "passed" if done.returncode == 0 else f"exit code {done.returncode}"


def collect(file, select):
    """pytest is asked, because some test functions are generated."""
    command = [sys.executable, *PYTEST, "--collect-only", "-k", select, file.name]
    listing = subprocess.run(command, cwd=file.parent, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if listing.returncode not in (0, 5):  # 5: none is selected
        sys.exit(f"pytest cannot collect {file.name}:\n{listing.stdout}{listing.stderr}")
    return list(dict.fromkeys(re.findall(rf"^{file.name}::(\w+)", listing.stdout, re.MULTILINE)))


def outcomes(python, file, functions, timeout):
    """Of an example, or of each case of some test functions."""
    if not functions:
        return {file.name: run([*python, file.name], file.parent, min(timeout, 120))}
    tests = [f"{file.name}::{function}" for function in functions]
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.xml")
        ending = run([*python, *PYTEST, f"--junitxml={report}", *tests], file.parent, timeout)
        if report.exists() and ending in ("passed", "exit code 1"):
            return dict(cases(file, report))
    if len(functions) == 1:
        return {tests[0]: ending}
    # A crash or a hang must not cost the others their results, nor go unreported if it needs their company.
    found = {f"{tests[0]} and {len(tests) - 1} more in one process": ending}
    for function in functions:
        found |= outcomes(python, file, [function], timeout)
    return found


def cases(file, report):
    numbers = Counter()  # their ids hold addresses
    for case in ElementTree.parse(report).iter("testcase"):
        problem = next((child for child in case if child.tag in ("failure", "error", "skipped")), None)
        function = case.get("name").partition("[")[0]
        numbers[function] += 1
        outcome = "passed" if problem is None else f"{problem.tag}: {problem.get('message', '')[:200]}"
        yield f"{file.name}::{function}#{numbers[function]}", outcome


def main():
    parser = argparse.ArgumentParser("python -m tests.compat")
    parser.add_argument("--source", type=Path, help="an unpacked pyopencl release, instead of a download")
    parser.add_argument("--tests", nargs="*", metavar="FILE", help="only these test files, and no examples")
    parser.add_argument("-k", default="", help="only the test functions that match, as in pytest")
    parser.add_argument("--jobs", type=int, default=min(4, os.cpu_count() or 1), help="processes at a time")
    parser.add_argument("--timeout", type=float, default=1800, help="seconds for each process")
    options = parser.parse_args()
    pocl.use_driver(fetch=True)
    source = (options.source or download()).absolute()
    files = [source / "test" / name for name in options.tests or ()] or sorted(source.glob("test/test_*.py"))
    jobs = []
    for file in files:
        chosen = collect(file, options.k)
        jobs += [(file, chosen[at : at + BATCH]) for at in range(0, len(chosen), BATCH)]
    jobs += [] if options.tests else [(file, []) for file in sorted(source.glob("examples/*.py"))]

    regressions = passed = 0
    with ThreadPoolExecutor(options.jobs) as pool:
        results = pool.map(lambda job: [outcomes(way, *job, options.timeout) for way in WAYS], jobs)
        for plain, ours in tqdm(results, total=len(jobs), disable=None):
            for name in plain | ours:
                before, after = plain.get(name), ours.get(name)
                passed += before == "passed"
                regressions += before == "passed" != after or (before is None and after != "passed")
                if before != after or not before.startswith(("passed", "skipped")):
                    tqdm.write(f"{name}\n  plain:   {before}\n  clsched: {after}")
    print(f"{passed} pass plain; {regressions} of those fail under clsched")
    return int(regressions > 0 or not passed)


if __name__ == "__main__":
    sys.exit(main())
