"""Steps in which native code uses a kernel's or an event's handle. Every `do_` function is one kind of step."""

import ctypes

import numpy as np
import pyopencl as cl

from clsched._driver import calls

from .lazy import ONE, read_natively

OPENCL = calls.loader()


def set_natively(kernel_handle, index, value):
    """`value` is a buffer or a numpy scalar."""
    data = np.uintp(calls.memory_handle(value)) if isinstance(value, cl.MemoryObjectHolder) else value
    code = OPENCL.clSetKernelArg(ctypes.c_void_p(kernel_handle), index, ctypes.c_size_t(data.nbytes), data.tobytes())
    assert code == 0


def wait_natively(event_handle):
    assert OPENCL.clWaitForEvents(1, ctypes.byref(ctypes.c_void_p(event_handle))) == 0


def do_set_arguments_natively(run):
    """Point a kernel at the buffer that a slow launch writes, behind pyopencl's back, and change its scalar."""
    kernel, (old, new) = cl.Kernel(run.machine.program, "add"), (run.buffer(), run.buffer())
    run.open_gates()
    kernel(run.queue, (1,), None, old, ONE, np.uint32(0))
    run.add(run.queue, (1,), None, new, ONE, np.uint32(2 * run.machine.slow))
    set_natively(kernel.int_ptr, 0, new)
    set_natively(kernel.int_ptr, 1, np.uint32(run.random.getrandbits(32)))
    cl.enqueue_nd_range_kernel(run.queue, kernel, (1,), None).wait()
    run.read_elsewhere(old), run.read_elsewhere(new)


def do_wait_natively(run):
    """The handle of a short launch's event stands for the slow, unrelated launch before it too."""
    proof, unrelated = run.buffer(), run.buffer()
    run.open_gates()
    run.add(run.queue, (1,), None, proof, ONE, np.uint32(2 * run.machine.slow))
    event = run.add(run.queue, (1,), None, unrelated, ONE, np.uint32(0))
    wait_natively(event.int_ptr)
    read_natively(run, calls.memory_handle(proof))
