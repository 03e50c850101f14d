"""The limit: some shapes' own kernels as CUDA graphs that have only the true dependencies. Skipped without CuPy."""

from collections import defaultdict

import pyopencl as cl

from benchmarks.graphs import SHAPES
from benchmarks.harness import download

ROWS = ["fan-out 200", "fan-out 60", "fan-out 15, typed", "stencil, typed", "demo"]
GROUP = 256  # as NVIDIA's OpenCL driver chooses for these

AS_CUDA = """
#define get_global_id(axis) (axis ? blockIdx.y * blockDim.y + threadIdx.y : blockIdx.x * blockDim.x + threadIdx.x)
__device__ float2 operator*(float factor, float2 v) { return make_float2(factor * v.x, factor * v.y); }
__device__ float2 swapped(float2 v) { return make_float2(v.y, v.x); }
"""
SPELLINGS = {"global ": "", "kernel ": 'extern "C" __global__ ', "wind[at].yx": "swapped(wind[at])"}


def _translate(cupy, kernel):
    source = kernel.program.source
    for opencl, cuda in SPELLINGS.items():
        source = source.replace(opencl, cuda)
    options = kernel.program.get_build_info(kernel.context.devices[0], cl.program_build_info.OPTIONS)
    flags = ("--prec-div=false", f"--ftz={str('denorms-are-zero' in options).lower()}")  # OpenCL's arithmetic
    translated = cupy.RawKernel(AS_CUDA + source, kernel.function_name, flags)
    translated.compile()
    return translated


def _capture(cupy, main, launches, ticks):
    """A stream for each buffer that is written, so that a stream's own order adds no edge."""
    queue = cl.CommandQueue(launches[0].kernel.context)
    buffers = {id(buffer): buffer for launch in launches for buffer in launch.reads + launch.writes}
    arrays = dict(zip(buffers, map(cupy.asarray, download(queue, buffers.values())), strict=True))
    kernels = {kernel: _translate(cupy, kernel) for kernel in {launch.kernel for launch in launches}}
    streams = {id(launch.writes[-1]): cupy.cuda.Stream(non_blocking=True) for launch in launches}
    cupy.cuda.Device().synchronize()
    main.begin_capture()
    fork, writer, readers = main.record(), {}, defaultdict(list)
    for stream in streams.values():
        stream.wait_event(fork)
    for launch in launches * ticks:
        stream, reads, writes = streams[id(launch.writes[-1])], set(map(id, launch.reads)), set(map(id, launch.writes))
        waits = [writer[key] for key in reads | writes if key in writer]
        for event in waits + [event for key in writes for event in readers.pop(key, ())]:
            stream.wait_event(event)
        width = min(GROUP, launch.size[0])
        block = (width, GROUP // width)[: len(launch.size)]
        grid = tuple(size // each for size, each in zip(launch.size, block, strict=True))
        kernels[launch.kernel](grid, block, [arrays.get(id(each), each) for each in launch.arguments], stream=stream)
        event = stream.record()
        writer |= dict.fromkeys(writes, event)
        for key in reads:
            readers[key].append(event)
    for stream in streams.values():
        main.wait_event(stream.record())
    return main.end_capture(), arrays


def run(bench):
    if "NVIDIA" not in bench.device.vendor:
        return
    try:
        import cupy
    except ImportError:
        return
    main = cupy.cuda.Stream(non_blocking=True)
    for row in filter(bench.wants, ROWS):
        make, ticks = SHAPES[row]
        launches = make(bench)
        graph, _arrays = _capture(cupy, main, launches, ticks)
        graph.launch(main)
        main.synchronize()
        bench.time(f"{row}: CUDA graph", lambda g=graph: g.launch(main), main.synchronize, ticks * len(launches), 5)
