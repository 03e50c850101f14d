"""Sees what a binary from pyopencl's cache was built with. Its own check can miss a header, and any variable."""

from __future__ import annotations

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from clsched._driver.macros import ever_adding

_latest = threading.local()


def patch() -> None:
    import pyopencl.cache

    check: Callable[[Any], bool] = pyopencl.cache.check_dependencies

    def noting(dependencies: Any) -> bool:
        if is_hit := check(dependencies):
            _latest.hits = [*getattr(_latest, "hits", ()), {path: digest for path, _, digest in dependencies}]
        return is_hit

    pyopencl.cache.check_dependencies = noting  # type: ignore[assignment]
    # Our builds get entries of their own, since nothing says under which variables the others were made.
    identify = pyopencl.cache.get_device_cache_id
    pyopencl.cache.get_device_cache_id = lambda device: (identify(device), "clsched", *ever_adding(device))


def take_hits() -> list[dict[str, str]]:
    """For each binary that this thread got from the cache since the last call, the digests of its headers by path."""
    return vars(_latest).pop("hits", [])


def was_built_with(hit: dict[str, str], header: str) -> bool:
    from pyopencl.cache import new_hash

    path = Path(header).resolve()
    return hit.get(str(path)) == new_hash(path.read_bytes()).hexdigest()
