"""pyopencl's own calls and private names, taken before anything is patched."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyopencl as cl

from clsched._driver import handles, opencl
from clsched._driver.redirect import Original
from clsched._errors import Error

SUPPORTED = "2025.1 to 2026.1"

extension: Any = cl._cl
_missing: list[str] = []


def _find(path: str) -> Any:
    return functools.reduce(lambda owner, name: getattr(owner, name, None), path.split("."), extension)


def _required(path: str) -> Any:
    """A name in pyopencl's extension. One that has moved is reported by `verify`, not at import."""
    found = _find(path)
    if found is None:
        _missing.append(path)
    return found


@functools.cache
def original(path: str) -> Any:
    """A C++ function, callable as it was before it was redirected."""
    try:
        return handles.originals.get(path) or Original(_find(path))
    except TypeError:
        _missing.append(path)
        return None


def optional(path: str) -> Any:
    """The same, or None where pyopencl was built without OpenGL or with old headers."""
    return None if _find(path) is None else original(path)


def constructor(cls: type) -> Any:
    """The call of a C++ class itself. Calls of its subclasses are not affected by redirecting it."""
    try:
        return Original(cls)
    except TypeError:
        _missing.append(f"{cls.__name__}()")


def _optional_class(name: str) -> Any:
    """A class that builds against old headers lack. There, nothing is an instance of it."""
    return _find(name) or type(name, (), {})


def expect_parameters(name: str, parameters: list[str]) -> None:
    """Check a function's signature, since we find its arguments by position and by name."""
    signature = (_find(name).__doc__ or "").partition("\n")[0]
    if re.findall(r"[(,] ?(\w+):", signature) != parameters:
        _missing.append(f"{name}({', '.join(parameters)})")


def verify() -> None:
    """Refuse a pyopencl that lacks anything that was asked for."""
    import pyopencl.cache
    import pyopencl.invoker

    for owner, name in (
        (pyopencl.invoker, "generate_enqueue_and_set_args"),
        (pyopencl.cache, "check_dependencies"),
        (pyopencl.cache, "get_device_cache_id"),
        (cl.Program, "_get_prg"),
        (cl.Program, "_process_build_options"),
    ):
        if not hasattr(owner, name):
            _missing.append(f"{owner.__name__}.{name}")
    if _missing:
        raise Error(
            f"clsched cannot schedule pyopencl {cl.VERSION_TEXT}: it relies on "
            f"{', '.join(sorted(set(_missing)))}, which this version lacks. "
            f"Install a supported pyopencl ({SUPPORTED}) or a newer clsched."
        )


def loader() -> Any:
    """The OpenCL library that pyopencl is linked to. Its wheels bundle one under a name of their own."""
    if sys.platform == "win32":
        bundled = Path(cl.__file__).parent.with_name("pyopencl.libs").glob("OpenCL*.dll")
        return ctypes.CDLL(str(next(bundled, "OpenCL.dll")))
    return ctypes.CDLL(extension.__file__)  # a lookup also searches what it links to


opencl.load(loader())

Queue: Any = cl.CommandQueue
Buffer: Any = cl.Buffer
PooledBuffer = _required("PooledBuffer")
RawProgram = _required("_Program")
SVMPointer = _optional_class("SVMPointer")
SVM = _optional_class("SVM")
DevicePointer = _optional_class("DevicePointerEXT")

nd_range = original("enqueue_nd_range_kernel")
marker = original("_enqueue_marker_with_wait_list")
read_buffer = original("_enqueue_read_buffer")
write_buffer = original("_enqueue_write_buffer")
copy_buffer = original("_enqueue_copy_buffer")
copy_rectangle = original("_enqueue_copy_buffer_rect")
fill_buffer = original("_enqueue_fill_buffer")
image_to_buffer = original("_enqueue_copy_image_to_buffer")
map_buffer = original("enqueue_map_buffer")
svm_memcpy = optional("_enqueue_svm_memcpy")
unmap = original("MemoryMap.release")

flush = original("CommandQueue.flush")
finish = original("CommandQueue.finish")
finalize = original("CommandQueue._finalize")
queue_info = original("CommandQueue.get_info")

wait_for_events = original("wait_for_events")
event_wait = original("Event.wait")
event_info = original("Event.get_info")
event_time = original("Event.get_profiling_info")
event_handle = original("Event.int_ptr.fget")
event_from_handle = original("Event.from_int_ptr")
set_callback = original("Event.set_callback")
set_status = original("UserEvent.set_status")

memory_handle = original("MemoryObjectHolder.int_ptr.fget")
memory_from_handle = original("MemoryObject.from_int_ptr")

make_kernel = original("Kernel.__init__")
set_invokers = original("Kernel._set_enqueue_and_set_args")
kernel_call = original("Kernel.__call__")
kernel_handle = original("Kernel.int_ptr.fget")
set_arg = original("Kernel.set_arg")
set_arg_bytes = original("Kernel._set_arg_buf")
set_arg_null = original("Kernel._set_arg_null")
set_arg_svm = optional("Kernel._set_arg_svm")
set_objects = original("Kernel._set_arg_multi")
set_bytes = original("Kernel._set_arg_buf_multi")
set_numbers = original("Kernel._set_arg_buf_pack_multi")
clone_kernel = optional("Kernel.clone")
all_kernels = original("_Program.all_kernels")
build = original("_Program._build")
link = original("_Program.link")
_kernel_source = _required("Kernel._source")

STATUS = cl.event_info.COMMAND_EXECUTION_STATUS


def status(event: cl.Event) -> int:
    """Positive while pending, 0 when complete, negative after a failure."""
    return event_info(event, STATUS)


def plain_event(event: cl.Event) -> cl.Event:
    """Another handle on the event. Unlike the NannyEvent of a copy, it can be kept and dropped freely."""
    return event_from_handle(event_handle(event))


def plain_queue(context: cl.Context, device: cl.Device | None = None, properties: Any = 0) -> cl.CommandQueue:
    """A real queue, even after `install`."""
    queue = Queue.__new__(Queue)
    queue.__init__(context, device, properties)
    return queue


def new_context(device: cl.Device) -> cl.Context:
    """Made without the GIL, which pyopencl would hold for the tenth of a second that NVIDIA's driver takes."""
    create, code = loader().clCreateContext, ctypes.c_int()
    create.restype = ctypes.c_void_p
    handle = create(None, 1, ctypes.byref(ctypes.c_void_p(device.int_ptr)), None, None, ctypes.byref(code))
    if code.value:
        raise Error(f"the driver refused another context, with status {code.value}")
    return cl.Context.from_int_ptr(handle)


def release_context(handle: int) -> None:
    """Give up the reference that `new_context` kept, once its wrapper has gone, and so without the GIL too."""
    loader().clReleaseContext(ctypes.c_void_p(handle))


def error_record(routine: str, code: int, message: str) -> Any:
    """The argument of pyopencl's exceptions."""
    return extension._ErrorRecord(routine=routine, code=code, msg=message)


def raw_program(program: Any) -> Any:
    return program if isinstance(program, RawProgram) else program._get_prg()


def new_program(context: cl.Context, source: bytes) -> Any:
    """From source in any encoding, where pyopencl 2025.1 takes only text."""
    create, code = loader().clCreateProgramWithSource, ctypes.c_int()
    create.restype = ctypes.c_void_p
    text, length = ctypes.c_char_p(source), ctypes.c_size_t(len(source))
    handle = create(ctypes.c_void_p(context.int_ptr), 1, ctypes.byref(text), ctypes.byref(length), ctypes.byref(code))
    if code.value:
        raise cl.RuntimeError(error_record("clCreateProgramWithSource", code.value, ""))
    return RawProgram.from_int_ptr(handle, retain=False)


def new_kernel(program: Any, name: str) -> cl.Kernel:
    """A kernel of our own, which does not keep what we know of its program alive."""
    kernel = cl.Kernel.__new__(cl.Kernel)
    make_kernel(kernel, program, name)
    return kernel


def set_args(kernel: cl.Kernel, *values: object) -> None:
    for index, value in enumerate(values):
        if value is None:  # which `set_arg` refuses in pyopencl 2025.1
            set_arg_null(kernel, index)
        else:
            set_arg(kernel, index, value)


def build_options(context: cl.Context, options: Any) -> str:
    """What pyopencl gives the driver for a build with these options."""
    return os.fsdecode(cl.Program._process_build_options(context, options)[0])


def is_pyopencls_header(path: str) -> bool:
    return Path(path).resolve().is_relative_to(Path(cl.__file__).resolve().parent)


def is_from(raw: Any, kind: str) -> bool:
    """Whether a program was made from "SOURCE" or "BINARY". Only the object that made it knows."""
    return raw.kind() == getattr(extension.program_kind, kind)


def program_context(program: Any) -> Any:
    """pyopencl forgets it in a build through its cache, after which the program cannot be built again."""
    return vars(program).get("_context")


def program_source(program: Any) -> str | bytes | None:
    return vars(program).get("_source")


def kernel_source(kernel: cl.Kernel) -> str | bytes | None:
    with contextlib.suppress(TypeError):  # how pyopencl says that there is none
        return _kernel_source.__get__(kernel)
    return None


def bound_queue(svm: Any) -> Any:
    """The queue on which an SVM allocation will be freed."""
    return svm._queue


def bound_queue_getter(owner: str) -> str:
    """The path of the function behind `bound_queue`, for that class."""
    return f"{owner}._queue.fget"


def wrap_invoker_maker(wrap: Callable[[Any], Any]) -> None:
    """Wrap the function that generates the Python code behind `kernel(...)`."""
    import pyopencl.invoker

    pyopencl.invoker.generate_enqueue_and_set_args = wrap(pyopencl.invoker.generate_enqueue_and_set_args)
