"""The examples, the code in the docs, and the benchmarks all run. Each checks its own result."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.helpers import ROOT, python

PAGES = [page for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")] if "```python" in page.read_text("utf-8")]


@pytest.mark.parametrize("name", ["cholesky", "ensemble", "image_pipeline"])
def test_an_example_checks_its_result(name):
    assert " match" in python(ROOT / "examples" / f"{name}.py").stdout


def test_two_mpi_ranks_give_the_bits_of_one_process():
    mpiexec = shutil.which("mpiexec", path=os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]))
    if mpiexec is None:
        pytest.skip("no mpiexec; install the `mpi` extra")
    example = ROOT / "examples" / "mpi_stencil.py"
    two = subprocess.run([mpiexec, "-n", "2", sys.executable, example], capture_output=True, text=True, timeout=200)
    assert two.stdout.startswith("2 ranks"), two.stderr
    assert two.stdout[1:] == python(example).stdout[1:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_on_a_page_runs(page, tmp_path):
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
    assert "Warning" not in python("-c", code, cwd=tmp_path).stderr.replace("CompilerWarning", "")


def test_links_between_pages_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_benchmarks_run_and_agree(tmp_path):
    python("-m", "benchmarks", "--quick", "--json", tmp_path / "report.json")
    report = json.loads((tmp_path / "report.json").read_text())
    assert report["mismatches"] == [] and len(report["targets"]) > 40
