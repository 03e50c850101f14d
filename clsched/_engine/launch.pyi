from typing import Any

import pyopencl as cl

from clsched._kernels.function import Function

def function_of(kernel: cl.Kernel) -> Function: ...
def kernel_for(function: Function) -> cl.Kernel: ...
def enqueue_nd_range_kernel(
    queue: cl.CommandQueue,
    kernel: cl.Kernel,
    global_work_size: Any,
    local_work_size: Any,
    global_work_offset: Any = None,
    wait_for: Any = None,
    g_times_l: bool = False,
    allow_empty_ndrange: bool = False,
) -> cl.Event: ...
def relaunch(queue: Any, kernel: cl.Kernel, size: Any, group: Any, offset: Any, wait_for: Any) -> cl.Event: ...
def call_kernel(kernel: cl.Kernel, /, *args: Any, **options: Any) -> cl.Event: ...
