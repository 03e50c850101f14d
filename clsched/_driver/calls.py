"""pyopencl's own calls, taken before anything is patched."""

from __future__ import annotations

import re
from typing import Any

import pyopencl as cl

from clsched._errors import Error

SUPPORTED = "2025.1 to 2026.1"

native: Any = cl._cl
_missing: list[str] = []


def original(path: str) -> Any:
    """A name in pyopencl's extension. One that has moved is reported by `verify`, not at import."""
    found = native
    for name in path.split("."):
        found = getattr(found, name, None)
    if found is None:
        _missing.append(path)
    return found


def expect_parameters(name: str, parameters: list[str]) -> None:
    """We find arguments by position and by name, so a changed signature counts as a moved name."""
    signature = (getattr(native, name).__doc__ or "").partition("\n")[0]
    if re.findall(r"[(,] ?(\w+):", signature) != parameters:
        _missing.append(f"{name}({', '.join(parameters)})")


def expect(owner: Any, name: str) -> None:
    if not hasattr(owner, name):
        _missing.append(f"{owner.__name__}.{name}")


def verify() -> None:
    if _missing:
        raise Error(
            f"clsched cannot schedule pyopencl {cl.VERSION_TEXT}: it relies on "
            f"{', '.join(sorted(set(_missing)))}, which this version lacks. "
            f"Install a supported pyopencl ({SUPPORTED}) or a newer clsched."
        )


def optional_class(name: str) -> Any:
    """A class that builds against old OpenCL headers lack. There, nothing is an instance of it."""
    return getattr(native, name, None) or type(name, (), {})


Queue: Any = cl.CommandQueue
Buffer: Any = cl.Buffer
PooledBuffer = original("PooledBuffer")
SVMPointer = optional_class("SVMPointer")
SVM = optional_class("SVM")
RawProgram = original("_Program")

nd_range = original("enqueue_nd_range_kernel")
marker = original("_enqueue_marker_with_wait_list")
read_buffer = original("_enqueue_read_buffer")
write_buffer = original("_enqueue_write_buffer")
copy_buffer = original("_enqueue_copy_buffer")
image_to_buffer = original("_enqueue_copy_image_to_buffer")
map_buffer = original("enqueue_map_buffer")
svm_memcpy: Any = getattr(native, "_enqueue_svm_memcpy", None)
unmap = original("MemoryMap.release")

wait_for_events = original("wait_for_events")
event_wait = original("Event.wait")
event_info = original("Event.get_info")
event_time = original("Event.get_profiling_info")
set_callback = original("Event.set_callback")

kernel_call = original("Kernel.__call__")
kernel_source = original("Kernel._source")
set_args = original("Kernel.set_args")
set_arg = original("Kernel.set_arg")
set_arg_bytes = original("Kernel._set_arg_buf")
set_objects = original("Kernel._set_arg_multi")
set_bytes = original("Kernel._set_arg_buf_multi")
set_numbers = original("Kernel._set_arg_buf_pack_multi")
set_invokers = original("Kernel._set_enqueue_and_set_args")
build = original("_Program._build")

STATUS = cl.event_info.COMMAND_EXECUTION_STATUS


def status(event: cl.Event) -> int:
    """Positive while pending, 0 when complete, negative after a failure."""
    return event_info(event, STATUS)


def plain_event(event: cl.Event) -> cl.Event:
    """Another handle on the event. Unlike the NannyEvent of a copy, it can be kept and dropped freely."""
    return cl.Event.from_int_ptr(event.int_ptr)
