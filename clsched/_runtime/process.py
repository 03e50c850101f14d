"""What happens to all queues at fork, at exit, and when memory runs short."""

from __future__ import annotations

import atexit
import contextlib
import gc
import os
from typing import Any

import pyopencl as cl

from clsched._driver import calls
from clsched._errors import Error
from clsched._runtime import programs
from clsched._runtime.dispatcher import LOCK, Dispatcher
from clsched._runtime.flight import LIVE
from clsched._runtime.scheduler import SCHEDULERS, Scheduler

_never_freed: list[Any] = []


def attach() -> None:
    gc.callbacks.append(_on_collection)
    atexit.register(_at_exit)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=_after_fork)


def _on_collection(phase: str, info: dict[str, int]) -> None:
    """pyopencl answers every failed allocation with a full collection and a retry."""
    if phase == "start" and info["generation"] == 2 and not Scheduler.refusal:
        for scheduler in list(SCHEDULERS):
            scheduler.holds.held.clear()
        programs.sweep()


def _at_exit() -> None:
    """Drivers crash when they are unloaded under running kernels. What a user event blocks is cancelled."""
    gc.callbacks.remove(_on_collection)
    if Scheduler.refusal:
        return
    for scheduler in list(SCHEDULERS):
        with contextlib.suppress(cl.Error, Error):
            scheduler.drain()
            for event in scheduler.flight.user_events(scheduler.planner.newest):
                if calls.status(event) > 0:  # or NVIDIA's driver would wait for it as buffers are released
                    event.set_status(-1)
            scheduler.drain()
    LIVE.clear()


def _after_fork() -> None:
    LOCK.release()
    if not Scheduler.has_existed:
        return
    Dispatcher.refusal = (
        "OpenCL cannot be used after fork: the driver's threads stayed in the parent process. "
        'Use the "spawn" start method of multiprocessing, or fork before making any queue.'
    )
    for scheduler in list(SCHEDULERS):
        scheduler.refuse()
        _never_freed.append(scheduler)  # releasing a queue would wait for those threads
