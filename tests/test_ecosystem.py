"""Code that we did not write gives the same bits, plain and under `clsched run`.

The packages come with the `ecosystem` extra, and CLBlast from the system; a test without its package is skipped.
"""

import ctypes.util
import importlib.util
import os
import re

import pytest

from tests.helpers import cli, python

START = """
import hashlib, warnings, numpy as np, pyopencl as cl, pyopencl.array as cla
warnings.simplefilter("ignore")
data = np.random.default_rng(0).random((64, 64), np.float32)
make_queue = lambda: cl.CommandQueue(cl.create_some_context(interactive=False))
"""
END = "\nprint(hashlib.sha256(b''.join(np.asarray(result).tobytes() for result in results)).hexdigest())"
CLBLAST = os.environ.get("CLBLAST_LIBRARY") or ctypes.util.find_library("clblast")

WORKLOADS = {
    "pyopencl": """
from pyopencl import algorithm, clmath, clrandom, elementwise, reduction, scan, tools
queue = make_queue()
context, pool = queue.context, tools.MemoryPool(tools.ImmediateAllocator(queue))
x = cla.to_device(queue, data.ravel(), pool)
noise = clrandom.PhiloxGenerator(context, seed=1).uniform(queue, x.shape, np.float32)
twice = elementwise.ElementwiseKernel(context, "float *x", "x[i] *= 2")
norm = reduction.ReductionKernel(context, np.float32, "0", "a + b", "x[i] * x[i]", "float *x")
y = clmath.sin(x) * noise
twice(x)
kept, count, _ = algorithm.copy_if(y, "ary[i] > 0.3f")
sums = scan.InclusiveScanKernel(context, np.float32, "a + b", neutral="0")(x + y)
results = [norm(y).get(), kept.get()[: count.get()], sums.get(), cla.concatenate([x[:9], y[9:]]).get()]
""",
    "loopy": """
import loopy as lp
queue = make_queue()
kernel = lp.make_kernel("{[i]: 0 <= i < n}", "out[i] = f * a[i] + b[i]", lang_version=(2018, 2))
run, a = kernel.executor(queue.context), cla.to_device(queue, data.ravel())
outs = [a] * 4
for _ in range(3):
    outs = [run(queue, a=a, b=out, f=np.float32(f))[1][0] for f, out in enumerate(outs)]
results = [out.get() for out in outs]
""",
    "gputools": """
import gputools
image = gputools.OCLArray.from_array(data)
filtered = [gputools.gaussian_filter(image, 2), gputools.max_filter(image, 3), gputools.min_filter(image, 3)]
results = [array.get() for array in filtered] + [gputools.convolve(data, data[:3, :3]), gputools.scale(data[None], 2)]
""",
    "pyclesperanto_prototype": """
import pyclesperanto_prototype as cle
image = cle.push(data)
blurs = [cle.gaussian_blur(image, sigma_x=sigma, sigma_y=sigma) for sigma in (1, 2, 3)]
labels = cle.connected_components_labeling_box(cle.greater_constant(blurs[0], constant=0.55))
results = [cle.pull(cle.subtract_images(blurs[1], blurs[2])), cle.pull(labels)]
""",
    "clblast": f"""
import contextlib
from ctypes import CDLL, byref, c_float, c_size_t, c_void_p
queue, axpy = make_queue(), CDLL({CLBLAST!r}).CLBlastSaxpy
x, y = cla.to_device(queue, data), cla.to_device(queue, data)
for native in [getattr(queue, "native", None)] * 3 + [None] * 3:  # then through queue.int_ptr
    x *= 1.5
    with native() if native else contextlib.nullcontext(queue) as real:
        vectors = [part for a in (x, y) for part in (c_void_p(a.data.int_ptr), c_size_t(0), c_size_t(1))]
        assert axpy(c_size_t(x.size), c_float(2), *vectors, byref(c_void_p(real.int_ptr)), None) == 0
    x = x + y
results = [x.get(), y.get()]
""",
}


@pytest.mark.parametrize("package", WORKLOADS)
def test_a_workload_gives_the_same_bits(package):
    if not (CLBLAST if package == "clblast" else importlib.util.find_spec(package)):
        pytest.skip(f"{package} is not installed")
    code = START + WORKLOADS[package] + END
    ours = cli("run", "--stats", "-", input=code)
    assert ours.stdout == python("-", input=code).stdout
    assert int(re.search(r"(\d+) commands", ours.stderr)[1]) > 5
