"""The limit: the fan-out's kernels as a CUDA graph. Skipped without CuPy."""

import numpy as np

from benchmarks.harness import DECAY, repeat

SOURCE = """
extern "C" __global__ void spin(float *shared, float *other, float *out, int rounds, float decay) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float x = out[i] + shared[i] + other[i];
    for (int round = 0; round < rounds; round++) x = fmaf(x, decay, 0.001f);
    out[i] = fmaf(out[i], 0.25f, 0.5f * x - floorf(0.5f * x));
}
"""


def run(bench):
    if "NVIDIA" not in bench.device.vendor:
        return
    try:
        import cupy
    except ImportError:
        return
    kernel = cupy.RawKernel(SOURCE, "spin")
    shared, *outs = (cupy.asarray(np.random.default_rng(0).random(bench.items, np.float32)) for _ in range(129))
    for microseconds in (200, 60):
        if not bench.wants(f"fan-out {microseconds}"):
            continue
        for mode, width in (("one CUDA stream", 1), ("CUDA graph", 32)):
            main, *streams = (cupy.cuda.Stream(non_blocking=True) for _ in range(width + 1))
            arguments = [(shared, shared, out, bench.rounds(microseconds), DECAY) for out in outs]
            kernel((bench.items // 256,), (256,), arguments[0])
            cupy.cuda.Device().synchronize()
            main.begin_capture()
            fork = main.record()
            for lane, stream in enumerate(streams):
                stream.wait_event(fork)
                for launch in arguments[lane::width] * 8:
                    kernel((bench.items // 256,), (256,), launch, stream=stream)
                main.wait_event(stream.record())
            graph = main.end_capture()
            work = repeat(lambda graph=graph, main=main: graph.launch(main), 1)
            work()
            main.synchronize()
            bench.time(f"fan-out {microseconds}: {mode}", work, main.synchronize, 8 * len(outs), repeats=5)
