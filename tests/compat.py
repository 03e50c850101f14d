"""pyopencl's own tests and examples, run plain and under `clsched run`, with the differences printed.

    python -m tests.compat [--tests test_array.py ...] [--source FOLDER]

It checks compatibility, not ordering. The release that is installed is downloaded into the user's cache.
"""

import argparse
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import pyopencl as cl

from clsched._driver import pocl
from clsched._files import cache_dir

WAYS = {"plain": [sys.executable], "clsched": [sys.executable, "-m", "clsched", "run"]}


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


def outcomes_of_tests(python, file, select):
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.xml")
        options = ["-q", "-p", "no:cacheprovider", f"--junitxml={report}", "-k", select]
        ending = run([*python, "-m", "pytest", *options, file.name], file.parent, 3600)
        if not report.exists():
            return {file.name: ending}
        outcomes = {}
        for case in ElementTree.parse(report).iter("testcase"):
            problem = next((child for child in case if child.tag in ("failure", "error", "skipped")), None)
            name = f"{file.name}::{case.get('name').split('<')[0]}#{len(outcomes)}"  # ids hold addresses
            outcomes[name] = "passed" if problem is None else f"{problem.tag}: {problem.get('message', '')[:200]}"
        return outcomes


def main():
    parser = argparse.ArgumentParser("python -m tests.compat")
    parser.add_argument("--source", type=Path, help="an unpacked pyopencl release, instead of a download")
    parser.add_argument("--tests", nargs="*", metavar="FILE", help="only these test files, and no examples")
    parser.add_argument("-k", default="", help="only the tests that match, as in pytest")
    options = parser.parse_args()
    pocl.use_driver(fetch=True)
    source = (options.source or download()).absolute()
    files = (
        [source / "test" / name for name in options.tests] if options.tests else sorted(source.glob("test/test_*.py"))
    )
    files += [] if options.tests else sorted(source.glob("examples/*.py"))
    regressions = passed = 0
    for file in files:
        if file.parent.name == "test":
            plain, ours = (outcomes_of_tests(python, file, options.k) for python in WAYS.values())
        else:
            plain, ours = ({file.name: run([*python, file.name], file.parent, 120)} for python in WAYS.values())
        good = [name for name in plain if plain[name] == "passed"]
        passed += len(good)
        print(f"{file.name}: {len(good)} of {len(plain)} pass plain", flush=True)
        for name in plain | ours:
            if (plain.get(name) == "passed") != (ours.get(name) == "passed"):
                print(f"  {name}\n    plain:   {plain.get(name)}\n    clsched: {ours.get(name)}", flush=True)
                regressions += name in good
    print(f"{passed} pass plain; {regressions} of those fail under clsched")
    return int(regressions > 0 or not passed)


if __name__ == "__main__":
    sys.exit(main())
