"""For `clsched compare`: notes a hash of all that the host reads back, on plain queues and on ours alike.

A program may change an array as soon as a read has ended, and rectangles and images leave gaps in theirs. So all but
the simplest reads are hashed from a copy that is made on the device just before.
"""

from __future__ import annotations

import contextlib
import hashlib
import math
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from clsched._driver import calls
from clsched._driver.entry_points import ENTRY_POINTS, EntryPoint
from clsched._engine.event import real_event
from clsched._engine.gates import is_pending, poll_until_ended
from clsched._errors import Error, user_line
from clsched._intercept.rebind import rebind
from clsched._memory import allocations
from clsched._memory.memory import owner
from clsched._replay import tick
from clsched._replay.recording import is_being_captured

_LAST_WAIT = 10.0  # seconds, for reads that the program never waited for


class Read(NamedTuple):
    line: str
    is_ordered: bool  # it was made by the main thread
    size: int
    digest: str


class _Copy(NamedTuple):
    target: Any  # a buffer, or for SVM an array
    event: cl.Event


class ReadLog:
    def __init__(self, on_read: Callable[[], None]) -> None:
        self._on_read = on_read
        self._lock = threading.RLock()
        self.clear()
        for entry in ENTRY_POINTS.values():
            if entry.original is not None and (entry.name in ("download", "map") or entry.original is calls.svm_memcpy):
                rebind(entry.original.function, self._logging(entry))
        tick.on_transfer.append(self._replaying)
        self._zeroing = allocations.listening(_zero)  # for good
        self._zeroing.__enter__()

    def clear(self) -> None:
        self._reads: list[Read] = []
        self._unhashed: deque[tuple[int, _Copy]] = deque()  # by position in `_reads`

    def _logging(self, entry: EntryPoint) -> Callable[..., Any]:
        def read(*args: Any, **kwargs: Any) -> Any:
            named = dict(zip(entry.parameters, args, strict=False)) | kwargs
            engine = getattr(named.get("queue"), "_clsched", None)
            if len(named) != len(args) + len(kwargs) or (engine is not None and is_being_captured(engine)):
                return entry.original.function(*args, **kwargs)
            is_simple = entry.original is calls.read_buffer and named.get("is_blocking", True)
            named["wait_for"] = list(named.get("wait_for") or ())
            copy = None if is_simple else _copy(entry, named)
            if copy is not None:  # for an out-of-order queue
                named["wait_for"].append(copy.event)
            result = entry.original.function(**named)
            if is_simple or copy is not None:
                self._note(copy or named["hostbuf"])
            return result

        return read

    def _replaying(self, queue: Any, entry: EntryPoint, named: dict[str, Any]) -> None:
        if not is_being_captured(queue._clsched) and (copy := _copy(entry, named | {"queue": queue})):
            self._note(copy)

    def _note(self, source: Any) -> None:
        self._on_read()
        read = Read(user_line(), threading.current_thread() is threading.main_thread(), 0, "never ended")
        with self._lock:
            if isinstance(source, _Copy):
                self._unhashed.append((len(self._reads), source))
            self._reads.append(read if isinstance(source, _Copy) else _hashed(read, source))
            while self._unhashed and not is_pending(real_event(self._unhashed[0][1].event)):
                self._hash(*self._unhashed.popleft())

    def _hash(self, position: int, copy: _Copy) -> None:
        host = copy.target
        with contextlib.suppress(cl.Error):  # it failed, and the program hears of that by itself
            calls.event_wait(real_event(copy.event))
            if not isinstance(host, np.ndarray):
                host = np.empty(copy.target.size, np.uint8)
                calls.read_buffer(calls.plain_queue(copy.target.context), copy.target, host)
            self._reads[position] = _hashed(self._reads[position], host)

    def finish(self) -> list[Read]:
        poll_until_ended([real_event(copy.event) for _, copy in list(self._unhashed)], _LAST_WAIT)
        for position, copy in list(self._unhashed):
            if not is_pending(real_event(copy.event)):
                self._hash(position, copy)
        return self._reads


def _hashed(read: Read, host: Any) -> Read:
    content = host.tobytes("A") if isinstance(host, np.ndarray) else memoryview(host).tobytes("A")
    return read._replace(size=len(content), digest=hashlib.sha256(content).hexdigest()[:32])


def _zero(block: Any) -> None:
    """Programs read padding that they never wrote. A pool's block may still be in use, and is left alone."""
    if isinstance(block, calls.Buffer) and not block.flags & (cl.mem_flags.COPY_HOST_PTR | cl.mem_flags.USE_HOST_PTR):
        with contextlib.suppress(cl.Error):
            calls.event_wait(calls.fill_buffer(calls.plain_queue(block.context), block, b"\0", 0, block.size))


def _copy(entry: EntryPoint, named: dict[str, Any]) -> _Copy | None:
    """Copy what this call would give the host. None if that is nothing, or if pyopencl is about to refuse the call."""
    try:
        if entry.original is calls.svm_memcpy:
            is_read = isinstance(named["dst"], calls.SVM) and not isinstance(owner(named["dst"].mem), calls.SVMPointer)
        else:
            is_read = entry.name == "download" or (entry.name == "map" and named["flags"] & cl.map_flags.READ)
        if not is_read:
            return None
        copy = _enqueue(entry, named)
    except Error:  # of an earlier command, and the program's to hear
        raise
    except (cl.Error, AttributeError, KeyError, TypeError, ValueError):
        return None
    named["queue"].flush()
    return copy


def _enqueue(entry: EntryPoint, named: dict[str, Any]) -> _Copy:
    queue, waits = named["queue"], named.get("wait_for")
    source = named["src" if "src" in named else entry.roles[0][0]]
    if isinstance(source, calls.SVMPointer):
        size = named.get("byte_count") or named.get("size") or min(source.size, named.get("dst", source).size)
        host = np.empty(size, np.uint8)
        return _Copy(host, calls.svm_memcpy.function(queue, False, calls.SVM(host), source, waits, size))
    if "region" in named:
        size = math.prod(named["region"]) * (source.element_size if "origin" in named else 1)
    elif "hostbuf" in named:
        size = getattr(named["hostbuf"], "nbytes", None) or memoryview(named["hostbuf"]).nbytes
    else:
        size = int(np.prod(named["shape"])) * np.dtype(named["dtype"]).itemsize
    target = calls.Buffer(queue.context, cl.mem_flags.READ_WRITE, size)
    if "origin" in named:
        event = calls.image_to_buffer.function(queue, source, target, named["origin"], named["region"], 0, waits)
    elif "region" in named:
        place = named["buffer_origin"], (0,), named["region"], named.get("buffer_pitches"), None
        event = calls.copy_rectangle.function(queue, source, target, *place, waits)
    else:
        offset = named.get("src_offset", named.get("offset", 0))
        event = calls.copy_buffer.function(queue, source, target, size, offset, 0, waits)
    return _Copy(target, event)
