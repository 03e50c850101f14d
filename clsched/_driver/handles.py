"""Notes what was made before `import clsched`, and from then on which kernels native code may know."""

from __future__ import annotations

import contextlib
import gc
from typing import Any

import pyopencl as cl

from clsched._driver.redirect import Original

originals: dict[str, Any] = {}  # by their paths in pyopencl's extension
had_programs = True  # before the import


def instances_of(*classes: type) -> list[Any]:
    """Those that exist now, and whose past we therefore do not know."""
    return [found for found in gc.get_objects() if issubclass(type(found), classes)]


def _expose(kernel: Any) -> Any:
    kernel._clsched_is_exposed = True
    if binding := vars(kernel).get("_clsched"):
        binding.is_exposed = True
    return kernel


def _note_early() -> bool:
    """Expose the kernels that exist already. Returns whether any kernel or program does."""
    early = instances_of(cl.Kernel, cl._cl._Program)
    for found in early:
        if isinstance(found, cl.Kernel):
            _expose(found)
    return bool(early)


with contextlib.suppress(AttributeError, TypeError):  # an unsupported pyopencl, which `calls.verify` reports
    _get = originals["Kernel.int_ptr.fget"] = Original(vars(cl.Kernel)["int_ptr"].fget)
    _wrap = Original(cl.Kernel.from_int_ptr)
    _get.redirect(lambda kernel: _get(_expose(kernel)))
    _wrap.redirect(lambda *args, **kwargs: _expose(_wrap(*args, **kwargs)))
    had_programs = _note_early()
