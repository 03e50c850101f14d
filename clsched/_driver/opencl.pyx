"""Fills the table of OpenCL functions from the loader that pyopencl uses, so that we link to none."""

import ctypes

# In the order of `Functions`.
NAMES = """
    clGetMemObjectInfo clGetKernelInfo clGetEventInfo clGetEventProfilingInfo clRetainEvent clReleaseEvent
    clRetainKernel clReleaseKernel clFlush clFinish clWaitForEvents clSetKernelArg clEnqueueMarkerWithWaitList
    clEnqueueNDRangeKernel clEnqueueCopyBuffer clEnqueueCopyBufferRect clEnqueueFillBuffer
""".split()


def load(library):
    """Take each function from a ctypes library. Call it before any other compiled code."""
    addresses = [ctypes.cast(getattr(library, name), ctypes.c_void_p).value for name in NAMES]
    assert <size_t>len(addresses) * sizeof(size_t) == sizeof(Functions)
    for index, address in enumerate(addresses):
        (<void **>&driver)[<int>index] = <void *><size_t>address


cdef size_t _owner(Query query, size_t handle, uint32_t which) noexcept:
    """A handle to compare and never to use: Intel's runtime refuses an object that the program has dropped."""
    cdef size_t owner = 0
    query(<Handle>handle, which, sizeof(owner), &owner, NULL)
    return owner


def program_of_kernel(size_t kernel):
    return _owner(driver.clGetKernelInfo, kernel, KERNEL_PROGRAM)


def queue_of_event(size_t event):
    return _owner(driver.clGetEventInfo, event, EVENT_QUEUE)


def context_of_event(size_t event):
    return _owner(driver.clGetEventInfo, event, EVENT_CONTEXT)


def finish_holding_the_gil(size_t queue):
    """For a queue whose commands are short and wait for nothing."""
    driver.clFinish(<Handle>queue)
