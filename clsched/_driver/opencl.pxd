# The OpenCL functions that compiled code calls. Every handle is a `void *`.

from libc.stdint cimport uint32_t, uint64_t

ctypedef void *Handle

cdef enum:
    MEM_OBJECT_ALLOCATION_FAILURE = -4
    OUT_OF_HOST_MEMORY = -6  # this and the two before it are what pyopencl retries after a collection
    FAILED_IN_WAIT_LIST = -14
    MEM_TYPE = 0x1100
    MEM_FLAGS = 0x1101
    MEM_SIZE = 0x1102
    MEM_CONTEXT = 0x1106
    MEM_ASSOCIATED_MEMOBJECT = 0x1107
    MEM_OBJECT_BUFFER = 0x10F0
    MEM_WRITE_ONLY = 1 << 1
    MEM_READ_ONLY = 1 << 2
    MEM_USE_HOST_PTR = 1 << 3
    KERNEL_PROGRAM = 0x1194
    EVENT_QUEUE = 0x11D0
    EVENT_STATUS = 0x11D3
    EVENT_CONTEXT = 0x11D4
    PROFILING_QUEUED = 0x1280
    PROFILING_START = 0x1282
    PROFILING_END = 0x1283

ctypedef int (*Query)(Handle, uint32_t, size_t, void *, size_t *) noexcept nogil
ctypedef int (*Action)(Handle) noexcept nogil

cdef struct Functions:
    Query clGetMemObjectInfo
    Query clGetKernelInfo
    Query clGetEventInfo
    Query clGetEventProfilingInfo
    Action clRetainEvent
    Action clReleaseEvent
    Action clRetainKernel
    Action clReleaseKernel
    Action clFlush
    Action clFinish
    int (*clWaitForEvents)(uint32_t, Handle *) noexcept nogil
    int (*clSetKernelArg)(Handle, uint32_t, size_t, const void *) noexcept nogil
    int (*clEnqueueMarkerWithWaitList)(Handle, uint32_t, Handle *, Handle *) noexcept nogil
    int (*clEnqueueNDRangeKernel)(
        Handle, Handle, uint32_t, size_t *, size_t *, size_t *, uint32_t, Handle *, Handle *
    ) noexcept nogil
    int (*clEnqueueCopyBuffer)(
        Handle, Handle, Handle, size_t, size_t, size_t, uint32_t, Handle *, Handle *
    ) noexcept nogil
    int (*clEnqueueCopyBufferRect)(
        Handle, Handle, Handle, size_t *, size_t *, size_t *, size_t, size_t, size_t, size_t,
        uint32_t, Handle *, Handle *
    ) noexcept nogil
    int (*clEnqueueFillBuffer)(
        Handle, Handle, const void *, size_t, size_t, size_t, uint32_t, Handle *, Handle *
    ) noexcept nogil

cdef Functions driver


cdef inline int status_of(Handle event) noexcept nogil:
    """Positive while pending, 0 when complete, negative after a failure."""
    cdef int status = 0
    cdef int code = driver.clGetEventInfo(event, EVENT_STATUS, sizeof(status), &status, NULL)
    return code or status


cdef inline uint64_t time_of(Handle event, uint32_t moment) noexcept nogil:
    """Nanoseconds on the device's clock, or 0 if the driver has none to give."""
    cdef uint64_t time = 0
    driver.clGetEventProfilingInfo(event, moment, sizeof(time), &time, NULL)
    return time
