import os
import tempfile
import textwrap

import pyopencl as cl
import pytest
from hypothesis import settings

import clsched
from clsched._cli import pocl
from clsched._cli.common import best_device
from clsched._driver.macros import DeviceCompiler
from clsched._engine import process
from clsched._kernels.inference import analyse as analysis
from clsched._kernels.inference.source import gather
from tests.helpers import PREAMBLE, SOURCE, Lab

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Find a driver, then keep the tests and their child processes out of the user's cache and settings."""
    with config.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
        pocl.use_driver(fetch=True)
    folder = tempfile.TemporaryDirectory()
    config.add_cleanup(folder.cleanup)
    os.environ.update(CLSCHED_CACHE_DIR=f"{folder.name}/cache", CLSCHED_CONFIG_DIR=f"{folder.name}/config")
    for name in ("CLSCHED_LANES", "CLSCHED_MERGE", "CLSCHED_LAZY_WAITS"):
        os.environ.pop(name, None)
    device = best_device()
    platform = cl.get_platforms().index(device.platform)
    os.environ["PYOPENCL_CTX"] = f"{platform}:{device.platform.get_devices().index(device)}"
    config.addinivalue_line("filterwarnings", "ignore::pyopencl.CompilerWarning")


@pytest.fixture(scope="session")
def device():
    return best_device()


@pytest.fixture(scope="session")
def context(device):
    context = cl.Context([device])
    clsched.CommandQueue(context)  # so that every test finds pyopencl patched, whichever runs first
    return context


@pytest.fixture(scope="session")
def program(context):
    return cl.Program(context, SOURCE).build()


@pytest.fixture
def queue(context):
    queue = clsched.CommandQueue(context, lanes=4)
    yield queue
    process.quiesce(queue._clsched)


@pytest.fixture
def analyse(context):
    """Without building, so also for sources that would bring a compiler to its knees."""
    compiler = DeviceCompiler(context, context.devices)
    include = cl._find_pyopencl_include_path()
    return lambda source, options="": analysis.analyse(gather(source, f"{options} -I {include}"), compiler)


@pytest.fixture
def lab(program, queue):
    return Lab(program, queue)


@pytest.fixture
def app(tmp_path):
    def write(body, preamble=PREAMBLE + "lab = Lab(program, cl.CommandQueue(context))\n"):
        (tmp_path / "app.py").write_text(preamble + textwrap.dedent(body))
        return tmp_path / "app.py"

    return write


@pytest.fixture
def needs_overlap(device):
    """Intel's runtime keeps one core for the thread that waits, and rusticl runs a device's queues in turn."""
    if device.max_compute_units < 2 + ("Intel" in device.platform.name) or "rusticl" in device.platform.name:
        pytest.skip("the device runs one kernel at a time")


@pytest.fixture
def needs_svm(device):
    if device._get_cl_version() < (2, 0) or not device.svm_capabilities:
        pytest.skip("the device has no SVM")


@pytest.fixture
def needs_pocl(device):
    if "Portable" not in device.platform.name:
        pytest.skip("it relies on what PoCL does")
