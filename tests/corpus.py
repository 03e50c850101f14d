"""Real kernels against an independent oracle: the `readonly` marks that LLVM puts in PoCL's bitcode.

python -m tests.corpus       (downloads the wheels of gputools and silx into a temporary folder)
"""

import contextlib
import re
import struct
import subprocess
import sys
import tempfile
import time
import warnings
import zipfile
from pathlib import Path
from statistics import median
from typing import NamedTuple
from unittest import mock

import numpy as np
import pyopencl as cl

from clsched import Access
from clsched._cli import pocl
from clsched._driver.macros import DeviceCompiler
from clsched._kernels.inference.analyse import analyse
from clsched._kernels.inference.source import gather

# Their kernels expect these from the Python that builds them; a file that needs more is skipped.
DEFINES = (
    "DTYPE=float FS=2 BS=3 FSIZE=3 FSIZE_X=3 FSIZE_Y=3 FSIZE_Z=3 FUNC=max(res,val) DEFAULT=0 NIMAGE=1024 "
    "WORKGROUP_SIZE=64 MAX_CONST_SIZE=16384 IMAGETYPE=float READ_IMAGE=read_imagef TYPENAME=float "
    "SAMPLER_FILTER=CLK_FILTER_LINEAR SAMPLER_ADDRESS=CLK_ADDRESS_CLAMP"
)


class Tally(NamedTuple):
    programs: int
    read_only: int  # by LLVM, or by us where it gives up
    proven: int
    wrong: list  # we say never written, and LLVM sees a write
    unconfirmed: list  # we say never written, and LLVM does not say
    missed: list


def pyopencl_programs(context):
    """The (name, source, options) of all that a tour of pyopencl's array modules builds."""
    import pyopencl.array as cla
    from pyopencl import algorithm, bitonic_sort, clmath, clrandom

    found, build = [], cl.Program.build

    def noting(self, options=None, *args, **kwargs):
        found.append((f"pyopencl {len(found)}", self._source, options))
        return build(self, options, *args, **kwargs)

    fresh = cl.Context(context.devices)  # or pyopencl would reuse its kernels
    queue = cl.CommandQueue(fresh)
    with mock.patch.object(cl.Program, "build", noting):
        x, z = clrandom.rand(queue, 64, np.float32), cla.zeros(queue, 64, np.complex64)
        keys = cla.arange(queue, 64, dtype=np.int32)
        x + x, x * z, x / 2, x > x, clmath.sin(x), clmath.frexp(x), cla.dot(x, x), cla.max(x), cla.cumsum(x)
        cla.take(x, keys), cla.if_positive(x, x, x), cla.multi_put([x], keys, x.shape), x.astype(np.int32)
        algorithm.copy_if(x, "ary[i] > 0.5"), algorithm.unique(keys)
        bitonic_sort.BitonicSort(queue.context)(x)
        algorithm.RadixSort(queue.context, "int *k", key_expr="k[i]", sort_arg_names=["k"])(keys, key_bits=4)
    queue.finish()
    return found


def package_programs(package, folder):
    subprocess.run([sys.executable, "-m", "pip", "download", "-q", "--no-deps", "-d", folder, package], check=True)
    (archive,) = Path(folder).glob(f"{package}-*.whl")
    zipfile.ZipFile(archive).extractall(folder)
    for file in sorted(Path(folder, package).rglob("*.cl")):
        options = [f"-D{define}" for define in DEFINES.split() if define.partition("=")[0] in file.read_text("latin-1")]
        yield f"{package}/{file.name}", file.read_text("latin-1"), [*options, "-I", str(file.parent)]


def _llvm_marks(program):
    """By kernel, the attributes of each argument."""
    import llvmlite.binding as llvm

    binary = bytes(program.binaries[0])
    start = binary.index(b"BC\xc0\xde")
    (size,) = struct.unpack_from("<I", binary, start - 4)
    module = llvm.parse_bitcode(binary[start : start + size])
    return {f.name: [b" ".join(argument.attributes).decode() for argument in f.arguments] for f in module.functions}


def _built(context, programs):
    for name, source, options in programs:
        with contextlib.suppress(cl.RuntimeError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            program = cl.Program(context, source).build(options)
            yield (
                name,
                source,
                program,
                program.get_build_info(context.devices[0], cl.program_build_info.OPTIONS),
            )


def compare(context, programs, timings=None):
    count, read_only, proven, wrong, unconfirmed, missed = 0, 0, 0, [], [], []
    compiler = DeviceCompiler(context, context.devices)
    for name, source, program, options in _built(context, programs):
        started = time.perf_counter()
        report = analyse(gather(source, options), compiler)
        if timings is not None:
            timings.append(time.perf_counter() - started)
        count, marks = count + 1, _llvm_marks(program)
        for kernel in filter(None, program.kernel_names.split(";")):
            ours = report.kernels.get(kernel)
            for index, attributes in enumerate(marks[kernel]):
                argument = ours.arguments[index] if ours else None
                if (argument and not argument.is_memory) or "byval" in attributes:
                    continue
                where = f"{name}: {kernel} argument {index}"
                says_read = argument is not None and argument.access is Access.READ
                is_read = bool(re.search("readonly|readnone", attributes))
                if says_read and not is_read:
                    if argument.evidence == "never written":
                        (wrong if "writeonly" in attributes else unconfirmed).append(where)
                elif is_read:
                    read_only, proven = read_only + 1, proven + says_read
                    if not says_read:
                        missed.append(f"{where}: {report.failure or argument.evidence}")
    return Tally(count, read_only, proven, wrong, unconfirmed, missed)


def main():
    pocl.use_driver(fetch=True)
    (platform, *_) = (platform for platform in cl.get_platforms() if "Portable" in platform.name)
    context, failed = cl.Context(platform.get_devices()[:1]), False
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict("os.environ", CLSCHED_CACHE_DIR=folder):
        for package in ("pyopencl", "gputools", "silx"):
            programs = pyopencl_programs(context) if package == "pyopencl" else package_programs(package, folder)
            timings = []
            tally = compare(context, programs, timings)
            print(
                f"{package}: {tally.programs} programs, {tally.proven} of {tally.read_only} proven, "
                f"{len(tally.wrong)} wrong, {len(tally.unconfirmed)} unconfirmed; "
                f"median {median(timings) * 1e3:.0f} ms cold"
            )
            for kind in ("wrong", "unconfirmed", "missed"):
                for where in getattr(tally, kind):
                    print(f"  {kind}: {where}")
            failed |= bool(tally.wrong) or tally.proven < 0.98 * tally.read_only
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
