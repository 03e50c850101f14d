"""Fills the table of OpenCL functions from the loader that pyopencl uses, so that we link to none."""

import ctypes

# In the order of `Functions`.
NAMES = """
    clGetMemObjectInfo clGetEventInfo clGetEventProfilingInfo clRetainEvent clReleaseEvent clFlush clFinish
    clWaitForEvents clSetKernelArg clEnqueueMarkerWithWaitList clEnqueueNDRangeKernel clEnqueueCopyBuffer
    clEnqueueCopyBufferRect clEnqueueFillBuffer
""".split()


def load(library):
    """Take each function from a ctypes library. Call it before any other compiled code."""
    addresses = [ctypes.cast(getattr(library, name), ctypes.c_void_p).value for name in NAMES]
    assert <size_t>len(addresses) * sizeof(size_t) == sizeof(Functions)
    for index, address in enumerate(addresses):
        (<void **>&driver)[<int>index] = <void *><size_t>address


def finish_holding_the_gil(size_t queue):
    """For a queue whose commands are short and wait for nothing."""
    driver.clFinish(<Handle>queue)
