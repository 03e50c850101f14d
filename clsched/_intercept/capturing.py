"""`queue.capture`: runs a step twice while noting its commands and the buffers that it makes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from clsched._core.bulk import collector_paused
from clsched._driver import calls
from clsched._errors import BadType, Error
from clsched._intercept.rebind import rebind, stand_in
from clsched._runtime import memory
from clsched._runtime.dispatcher import LOCK
from clsched._runtime.recording import Recording
from clsched._runtime.tick import Tick


def _make_buffer(*args: Any, **kwargs: Any) -> Any:
    buffer = calls.Buffer(*args, **kwargs)
    for tell in memory.on_allocation:
        tell(buffer)
    return buffer


_BUFFER = stand_in(calls.Buffer, calls.Buffer, _make_buffer)


def capture(queue: Any, step: Callable[[], object]) -> Tick:
    if not callable(step):
        raise BadType(f"capture takes a function to call, not {type(step).__name__}")
    scheduler = queue._clsched
    recording = Recording(scheduler)
    with LOCK:
        if any(isinstance(watcher, Recording) for watcher in scheduler.watchers):
            raise Error("this queue is being captured already, and captures do not nest")
        scheduler.watch(recording)
        is_native = scheduler.direct
        recording.begin_call()
        memory.on_release.add(recording)
        memory.on_allocation.append(recording.allocated)
        rebind([(calls.Buffer, _BUFFER)])
    try:
        if is_native:
            raise Error("a step cannot be captured inside `with queue.native()`")
        step()
        recording.begin_call()
        step()
    finally:
        with LOCK:
            memory.on_release.discard(recording)
            memory.on_allocation.remove(recording.allocated)
            if not memory.on_allocation:
                rebind([(_BUFFER, calls.Buffer)])
            scheduler.unwatch(recording)
    with collector_paused():
        return Tick(queue, recording)
