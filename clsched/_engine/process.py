"""The life of engines: their making and dropping, and what happens to all at a fork, at exit and in a collection."""

from __future__ import annotations

import atexit
import contextlib
import gc
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any

import pyopencl as cl

from clsched._engine import lazy, loans
from clsched._engine.builder import BUILDER
from clsched._engine.engine import SHARED, Engine
from clsched._engine.ring import Ring
from clsched._engine.watcher import Watcher
from clsched._errors import Error
from clsched._memory.staging import Staging
from clsched._status import fail_at_exit

WATCH_ALL: list[Watcher] = []
"""These watch every queue that is made."""

on_open: list[Callable[[Engine], object]] = []
on_drop: list[Callable[[Engine], object]] = []
"""These are shown each engine that comes, and each that goes."""

_has_existed = False


def engines() -> list[Engine]:
    """A copy, since any thread may change the list."""
    return list(SHARED.engines)


def has_opened() -> bool:
    """Whether any queue was ever made."""
    return _has_existed


def open_engine(queue: Any, ring: Ring, merge: bool | None, has_lazy_waits: bool) -> Engine:
    global _has_existed
    _has_existed = True
    _drop_idle()
    engine = Engine(ring, merge, has_lazy_waits)
    engine.staging = Staging(ring.context, ring.device, ring.size > 1 and not ring.always_timed)
    engine.queue = weakref.ref(queue)
    weakref.finalize(queue, _abandon, engine).atexit = False  # and it is not called while Python takes us apart
    SHARED.engines.append(engine)
    for watcher in list(WATCH_ALL):
        engine.watch(watcher)
    for tell in on_open:
        tell(engine)
    return engine


def _abandon(engine: Engine) -> None:
    """The queue was dropped. Like releasing a driver queue, this flushes and does not wait."""
    engine.queue = None
    if SHARED.refusal is None:
        engine.flush()
        engine.park()
        _drop_idle()


def _drop_idle() -> None:
    """Let go of the engines whose queue is gone and whose work has ended. A refusal keeps one until exit."""
    for engine in engines():
        if engine.queue is None and not engine.statistics().in_flight and engine.flight.refusal is None:
            lazy.forget(engine)
            with contextlib.suppress(ValueError):  # another thread was quicker
                SHARED.engines.remove(engine)
                for tell in on_drop:
                    tell(engine)


def quiesce(engine: Engine) -> None:
    """Wait for all that can end without the host's help."""
    engine.flush()
    if engine.loans:
        loans.fence_native_code(engine)
        engine.flush()
    engine.flight.gates.await_briefly()
    closed = engine.flight.gates.first_closed()
    engine.settle(engine.flight.newest if closed is None else closed - 1)


def attach() -> None:
    gc.callbacks.append(_on_collection)
    atexit.register(_at_exit)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_park_all, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)


def _on_collection(phase: str, info: dict[str, int]) -> None:
    """Hold nothing that the program has dropped: pyopencl answers a failed allocation with a collection and a retry."""
    if phase == "start" and info["generation"] == 2 and SHARED.refusal is None:
        for engine in engines():
            engine.shed()
        _drop_idle()


def _park_all(for_good: bool = False) -> None:
    """No thread of ours may be inside the driver when the process forks or ends."""
    SHARED.may_defer = False
    if SHARED.refusal is None:
        BUILDER.park(for_good)
        for engine in engines():
            engine.park()


def _after_fork() -> None:
    SHARED.may_defer = True
    if SHARED.refusal is None:
        BUILDER.resume()


def _after_fork_in_child() -> None:
    SHARED.may_defer = True
    if _has_existed:  # the engines stay listed for good: releasing a queue would wait for the driver's threads
        SHARED.refusal = (
            "OpenCL cannot be used after fork: the driver's threads stayed in the parent process. "
            'Use the "spawn" start method of multiprocessing, or fork before making any queue.'
        )


def _at_exit() -> None:
    """Drivers crash when they are unloaded under running kernels. What a user event blocks is cancelled."""
    gc.callbacks.remove(_on_collection)
    _park_all(for_good=True)
    for engine in engines() if SHARED.refusal is None else ():
        with contextlib.suppress(cl.Error, Error):
            quiesce(engine)
            if blockers := engine.flight.gates.unset_user_events():
                for event in dict.fromkeys(blockers):  # or NVIDIA's driver would wait for it as buffers are released
                    event.set_status(-1)
                quiesce(engine)
        if refusal := engine.flight.take_refusal():  # no call came to raise it
            fail_at_exit(1)
            print(f"clsched.Error: {refusal}", file=sys.stderr)
