"""Patches pyopencl, once, when it is first needed."""

from __future__ import annotations

import threading
from typing import Any

import pyopencl as cl

from clsched._driver import arrays as array_answers
from clsched._driver import calls, handles
from clsched._engine import process
from clsched._intercept import allocators, arrays, builds, commands, events, kernels, maps

_lock = threading.Lock()
_is_patched = False


def _flush(queue: Any) -> None:
    if queue._clsched is None:
        return calls.flush(queue)
    queue._clsched.warn_if_finalized()
    queue._clsched.flush()
    queue._clsched.raise_if_refused()
    calls.flush(queue._clsched.ring.home)


def _finish(queue: Any) -> None:
    if queue._clsched is None:
        return calls.finish(queue)
    queue._clsched.warn_if_finalized()
    queue._clsched.finish()


def _finalize(queue: Any) -> None:
    """The end of a `with` block. pyopencl warns of each further use, and so do we."""
    if queue._clsched is None:
        return calls.finalize(queue)
    queue._clsched.is_finalized = True


def _get_info(queue: Any, param: int) -> Any:
    return calls.queue_info(queue, param) if queue._clsched is None else queue._clsched.ring.info(param)


def patch() -> None:
    global _is_patched
    if _is_patched:
        return
    with _lock:
        if _is_patched:
            return
        calls.verify()  # before the first change, so that a refusal leaves pyopencl as it was
        owners: list[Any] = [calls.Queue, cl.Kernel]
        for owner in owners:
            owner._clsched = None  # its Engine or its Binding
        for buffer in handles.instances_of(calls.Buffer):
            buffer._clsched_is_early = True
        calls.flush.redirect(_flush)
        calls.finish.redirect(_finish)
        calls.finalize.redirect(_finalize)
        calls.queue_info.redirect(_get_info)
        for part in (allocators, array_answers, arrays, builds, commands, events, kernels, maps):
            part.patch()
        process.attach()
        _is_patched = True
