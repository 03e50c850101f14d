"""Sees what a binary from pyopencl's cache was built with. Its own check can miss a header, and any variable."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyopencl.cache

from clsched._driver import handles, variables

_latest = threading.local()

# From `import clsched` on, builds get entries of their own: nothing says under which variables the others were made.
with contextlib.suppress(AttributeError):  # an unsupported pyopencl, which `calls.verify` reports
    _identify = pyopencl.cache.get_device_cache_id
    pyopencl.cache.get_device_cache_id = lambda device: (_identify(device), "clsched", *variables.ever_adding(device))


def may_hide_options(device: pyopencl.Device) -> bool:
    """Whether a cached binary, of a build that we did not watch, may have had options from the environment."""
    return handles.had_programs or bool(variables.ever_adding(device))


def patch() -> None:
    check: Callable[[Any], bool] = pyopencl.cache.check_dependencies

    def noting(dependencies: Any) -> bool:
        if is_hit := check(dependencies):
            _latest.hits = [*getattr(_latest, "hits", ()), {path: digest for path, _, digest in dependencies}]
        return is_hit

    pyopencl.cache.check_dependencies = noting  # type: ignore[assignment]


def take_hits() -> list[dict[str, str]]:
    """For each binary that this thread got from the cache since the last call, the digests of its headers by path."""
    return vars(_latest).pop("hits", [])


def was_built_with(hit: dict[str, str], header: str) -> bool:
    path = Path(header).resolve()
    return hit.get(str(path)) == pyopencl.cache.new_hash(path.read_bytes()).hexdigest()
