"""Every enqueue function of pyopencl's extension but the launch, and what it does to its arguments.

In a signature, `:r` and `:w` mark a memory object (or a list of them) that is read or written, and `:R` and
`:W` a host array. Flags describe kernels, so a copy into a READ_ONLY buffer is a write like any other.
"""

from __future__ import annotations

import sys
from typing import Any

from clsched._driver import calls

_RECT = "buffer_origin host_origin region buffer_pitches host_pitches wait_for is_blocking"
_PITCHES = "row_pitch slice_pitch wait_for is_blocking"
_ARRAY = "shape dtype order strides wait_for is_blocking"
_JOIN = "markers and barriers join all lanes"
_GL = "OpenGL's use of the objects cannot be seen"


class EntryPoint:
    def __init__(self, name: str, signature: str, fence: str | None = None, can_repeat: bool = True) -> None:
        self.name = name  # in profiles and errors
        self.fence = fence
        self.can_repeat = can_repeat  # in a tick
        words = [tuple(map(sys.intern, word.split(":"))) for word in signature.split()]  # pyopencl finds those faster
        self.parameters = [word[0] for word in words]
        self.roles = [word for word in words if len(word) == 2]
        self.can_block = "is_blocking" in self.parameters
        self.takes_waits = "wait_for" in self.parameters
        self.gives_event = True
        self.original: Any = None  # stays None where pyopencl was built without it


ENTRY_POINTS = {
    "_enqueue_read_buffer": EntryPoint("download", "queue mem:r hostbuf:W src_offset wait_for is_blocking"),
    "_enqueue_write_buffer": EntryPoint("upload", "queue mem:w hostbuf:R dst_offset wait_for is_blocking"),
    "_enqueue_copy_buffer": EntryPoint("copy", "queue src:r dst:w byte_count src_offset dst_offset wait_for"),
    "_enqueue_fill_buffer": EntryPoint("fill", "queue mem:w pattern offset size wait_for"),
    "_enqueue_read_buffer_rect": EntryPoint("download", f"queue mem:r hostbuf:W {_RECT}"),
    "_enqueue_write_buffer_rect": EntryPoint("upload", f"queue mem:w hostbuf:R {_RECT}"),
    "_enqueue_copy_buffer_rect": EntryPoint(
        "copy", "queue src:r dst:w src_origin dst_origin region src_pitches dst_pitches wait_for"
    ),
    "_enqueue_read_image": EntryPoint("download", f"queue mem:r origin region hostbuf:W {_PITCHES}"),
    "_enqueue_write_image": EntryPoint("upload", f"queue mem:w origin region hostbuf:R {_PITCHES}"),
    "_enqueue_copy_image": EntryPoint("copy", "queue src:r dest:w src_origin dest_origin region wait_for"),
    "_enqueue_copy_image_to_buffer": EntryPoint("copy", "queue src:r dest:w origin region offset wait_for"),
    "_enqueue_copy_buffer_to_image": EntryPoint("copy", "queue src:r dest:w offset origin region wait_for"),
    "enqueue_fill_image": EntryPoint("fill", "queue mem:w color origin region wait_for"),
    "enqueue_migrate_mem_objects": EntryPoint("migrate", "queue mem_objects:w flags wait_for", None, False),
    # Drivers keep one host copy for all maps of an object, so even a map for reading counts as a write.
    "enqueue_map_buffer": EntryPoint("map", f"queue buf:w flags offset {_ARRAY}", None, False),
    "enqueue_map_image": EntryPoint("map", f"queue img:w flags origin region {_ARRAY}", None, False),
    "_enqueue_svm_memcpy": EntryPoint("copy", "queue is_blocking dst:w src:r wait_for byte_count"),
    "_enqueue_svm_memfill": EntryPoint("fill", "queue dst:w pattern byte_count wait_for"),
    "_enqueue_svm_map": EntryPoint("map", "queue is_blocking flags svm:w wait_for size", None, False),
    "_enqueue_svm_unmap": EntryPoint("unmap", "queue svm:w wait_for", None, False),
    "_enqueue_svm_migrate_mem": EntryPoint("migrate", "queue svms:w flags wait_for", None, False),
    "_enqueue_marker": EntryPoint("marker", "queue", _JOIN),
    "_enqueue_marker_with_wait_list": EntryPoint("marker", "queue wait_for", _JOIN),
    "_enqueue_barrier": EntryPoint("barrier", "queue", _JOIN),
    "_enqueue_barrier_with_wait_list": EntryPoint("barrier", "queue wait_for", _JOIN),
    "_enqueue_wait_for_events": EntryPoint("barrier", "queue wait_for", _JOIN),
    "enqueue_acquire_gl_objects": EntryPoint("acquire GL", "queue mem_objects wait_for", _GL, False),
    "enqueue_release_gl_objects": EntryPoint("release GL", "queue mem_objects wait_for", _GL, False),
    "enqueue_copy_buffer_p2p_amd": EntryPoint(
        "copy", "platform queue src dst byte_count wait_for", "it copies between devices", False
    ),
}

for _name, _entry in ENTRY_POINTS.items():
    _entry.original = calls.optional(_name)
    if _entry.original is not None:
        calls.expect_parameters(_name, _entry.parameters)
        _entry.gives_event = _name not in ("_enqueue_barrier", "_enqueue_wait_for_events")
