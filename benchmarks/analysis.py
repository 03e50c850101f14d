"""The source analysis on the programs that pyopencl's array modules build; milliseconds per program."""

import tempfile
import time
from unittest import mock

from clsched._driver import calls
from clsched._driver.macros import DeviceCompiler
from clsched._kernels.inference.analyse import analyse
from clsched._kernels.inference.source import gather
from tests.corpus import pyopencl_programs


def run(bench):
    if not bench.wants("analysis"):
        return
    programs, compiler = pyopencl_programs(bench.context), DeviceCompiler(bench.context, [bench.device])
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict("os.environ", CLSCHED_CACHE_DIR=folder):
        for name in ("cold", "from disk"):
            samples = []
            for _, source, options in programs:
                flags = calls.build_options(bench.context, options)
                started = time.perf_counter()
                report = analyse(gather(source, flags), compiler)
                samples.append((time.perf_counter() - started) * 1e3)
                assert report.failure is None, report.failure
            bench.record(f"analysis: {name}", samples, "ms")
