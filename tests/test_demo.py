"""The demo's physics against analytic solutions, the demo itself, and fetching a driver."""

import math
import os
import shutil

import numpy as np
import pytest
from PIL import Image

import clsched
from clsched._cli import pocl
from clsched._cli.simulation import SUBSTEPS, Simulation, puff
from tests.helpers import cli, script

N = 96
NOTHING = np.zeros((N, N), np.float32)


def run(queue, wind, rates, ticks, diffusivity):
    winds = np.full((N, N, 2), wind, np.float32)
    simulation = Simulation(queue.context, winds, np.array(rates), NOTHING, puff(N, 36, 52, 5), diffusivity)
    for _ in range(ticks):
        simulation.tick(queue)
    return simulation.read(queue)


def test_a_puff_drifts_and_spreads_as_a_gaussian(queue):
    time, diffusivity = 8 * SUBSTEPS, 0.5
    width = math.sqrt(25 + 2 * diffusivity * time)
    exact = 25 / width**2 * puff(N, 36 + 0.6 * time, 52 - 0.3 * time, width)
    (found,) = run(queue, (0.6, -0.3), [0.0], 8, diffusivity)
    assert np.abs(found - exact).max() < 0.02 * exact.max()
    assert found.sum() == pytest.approx(2 * math.pi * 25, rel=1e-4)


def test_the_chain_decays_as_bateman_found(queue):
    rates, ticks = [0.01, 0.02, 0.005], 120
    found = run(queue, (0, 0), rates, ticks, 0.01).sum(axis=(1, 2)) / (2 * math.pi * 25)
    for n, amount in enumerate(found):
        chain = rates[: n + 1]
        terms = (math.exp(-r * ticks) / math.prod(other - r for other in chain if other != r) for r in chain)
        assert amount == pytest.approx(math.prod(chain[:-1]) * sum(terms), rel=0.02)


def test_the_demo_compares_three_runs_and_saves_the_plume(tmp_path, device):
    done = cli("demo", "--size", "48", "--ticks", "4", "--png", tmp_path / "plume.png")
    assert device.name.strip() in done.stdout and "224 kernels per tick" in done.stdout
    assert done.stdout.count("ms per tick") == 3 and "agree bit for bit" in done.stdout
    assert ("expect little gain" in done.stdout) == (not device.type & 4)
    assert len(Image.open(tmp_path / "plume.png").getcolors(1 << 20)) > 100


@pytest.mark.parametrize("when", ["", "clsched.CommandQueue(context)"], ids=["before the queue", "after it"])
def test_the_wind_is_proven_read_only(when):
    done = script(f"""
        from clsched._cli.simulation import Simulation
        {when}
        simulation = Simulation.plume(context, 16, 1)
        print([clsched.kernel_access(kernel)[0].name for kernel, *_ in simulation.launches[-2:]])
    """)
    assert done.stdout == "['READ', 'READ']\n"


@pytest.fixture
def fetches(monkeypatch, tmp_path):
    """The download is stood in for, and breaks off the first time. `.ci/run` does the real one."""
    attempts = []

    async def install(prefix):
        attempts.append(list(prefix.glob("*")))
        prefix.mkdir()
        (prefix / "half").touch()
        if len(attempts) == 1:
            raise OSError("connection lost")

    monkeypatch.setattr(pocl, "_install", install)
    monkeypatch.setattr(os, "environ", {**os.environ, "CLSCHED_CACHE_DIR": str(tmp_path)})
    return attempts


def test_a_cache_without_a_linker_gets_one_only_if_the_machine_has_none(monkeypatch, tmp_path):
    async def install_linker(prefix):
        (prefix / "any-conda-linux-gnu" / "bin").mkdir(parents=True)
        (prefix / "any-conda-linux-gnu" / "bin" / "ld").touch(0o755)

    (tmp_path / "pocl").mkdir(), (tmp_path / "pocl" / "complete").touch(), (tmp_path / "ld").touch(0o755)
    monkeypatch.setattr(pocl, "_install_linker", install_linker)
    monkeypatch.setattr(pocl, "has_driver", lambda: False)
    monkeypatch.setattr(os, "environ", {"CLSCHED_CACHE_DIR": str(tmp_path), "PATH": str(tmp_path)})
    pocl.use_driver(fetch=False)
    assert os.environ["PATH"] == str(tmp_path) and not (tmp_path / "pocl" / "linker").exists()
    (tmp_path / "ld").unlink()
    pocl.use_driver(fetch=False)
    assert shutil.which("ld").startswith(str(tmp_path / "pocl"))


def test_an_installed_driver_is_preferred(fetches):
    pocl.use_driver(fetch=True)
    assert fetches == []


def test_a_fetch_is_announced_and_starts_afresh_after_an_interruption(fetches, monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(pocl, "has_driver", lambda: False)
    pocl.use_driver(fetch=False)
    with pytest.raises(clsched.Error, match="connection lost"):
        pocl.use_driver(fetch=True)
    assert "Fetching PoCL" in capsys.readouterr().err
    pocl.use_driver(fetch=True), pocl.use_driver(fetch=True)
    assert fetches == [[], []] and os.environ["OCL_ICD_VENDORS"].startswith(str(tmp_path))
