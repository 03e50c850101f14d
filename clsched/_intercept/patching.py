"""Patches pyopencl, once, when it is first needed."""

from __future__ import annotations

import threading

from clsched._driver import calls
from clsched._intercept import allocators, arrays, commands, events, kernels, maps
from clsched._intercept.rebind import rebind
from clsched._runtime import process

_lock = threading.Lock()
_is_patched = False


def patch() -> None:
    global _is_patched
    if _is_patched:
        return
    with _lock:
        if _is_patched:
            return
        kernels.expectations()
        commands.expectations()
        calls.verify()  # before the first change, so that a refusal leaves pyopencl as it was
        calls.Queue._clsched = None
        arrays.patch()
        maps.patch()
        rebind([*kernels.patch(), *commands.patch(), *events.patch(), *allocators.patch()])
        process.attach()
        _is_patched = True
