"""Whether two queues may use disjoint bytes of one buffer at once, which OpenCL does not promise."""

from __future__ import annotations

import numpy as np
import pyopencl as cl

from clsched._driver import calls

SOURCE = """
kernel void count(global volatile uchar *bytes, uint first, uint rounds) {
    for (uint round = 0; round < rounds; round++) bytes[first + get_global_id(0)] += 1;
}
"""
_QUEUES = 4
_BYTES = 61  # for each queue, so that neighbours share words and cache lines
_ROUNDS = 1001  # long enough for the kernels to overlap
_LAUNCHES = 8


def writes_survive(context: cl.Context, device: cl.Device) -> bool:
    """Try it, on a buffer that the device has yet to allocate and on one that it has yet to be sent."""
    program = calls.new_program(context, SOURCE.encode())
    calls.build(program, b"", [device])
    kernel, queues = calls.new_kernel(program, "count"), [calls.plain_queue(context, device) for _ in range(_QUEUES)]
    host = np.full(_QUEUES * _BYTES, 7, np.uint8)
    fresh = calls.Buffer(context, cl.mem_flags.READ_WRITE, host.nbytes)
    for buffer in (fresh, calls.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=host)):
        for number, queue in enumerate(queues if buffer is fresh else ()):
            calls.fill_buffer(queue, buffer, b"\7", number * _BYTES, _BYTES)
        for number, queue in _LAUNCHES * [*enumerate(queues)]:
            calls.set_args(kernel, buffer, np.uint32(number * _BYTES), np.uint32(_ROUNDS))
            calls.nd_range(queue, kernel, (_BYTES,), None)
            calls.flush(queue)
        for queue in queues:
            calls.finish(queue)
        calls.read_buffer(queues[0], buffer, host)
        if (host != (7 + _LAUNCHES * _ROUNDS) % 256).any():
            return False
    return True
