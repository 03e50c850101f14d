"""A disk cache that may be damaged, shared or read-only: each of those is just a miss."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.metadata
import json
import logging
from pathlib import Path
from typing import Any

from clsched._files import cache_dir, write_atomically

log = logging.getLogger("clsched")


@functools.cache
def _code_version() -> bytes:
    """An answer is only as good as the code that gave it, so no release trusts another's."""
    files = sorted(Path(__file__).parents[1].glob("*/*.py"))
    libclang = importlib.metadata.version("libclang").encode()
    return hashlib.sha256(libclang + b"".join(file.read_bytes() for file in files)).digest()


def key(*parts: object) -> str:
    return hashlib.sha256(_code_version() + ascii(parts).encode()).hexdigest()


def _seal(key: str, text: str) -> str:
    return hashlib.sha256((key + text).encode()).hexdigest()


class Cache:
    """Values that JSON can hold, in 256 folders. Each keeps its newest few."""

    def __init__(self, name: str, files_per_folder: int) -> None:
        self._name, self._files_per_folder = name, files_per_folder

    def _path(self, key: str) -> Path:
        return cache_dir() / self._name / key[:2] / key[2:]

    def load(self, key: str) -> Any:
        try:
            seal, _, text = self._path(key).read_text("ascii").partition("\n")
        except (OSError, ValueError):
            return None
        return json.loads(text) if seal == _seal(key, text) else None

    def store(self, key: str, value: Any) -> None:
        path, text = self._path(key), json.dumps(value)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, f"{_seal(key, text)}\n{text}")
        except OSError as error:
            log.info("nothing is cached in %s: %s", self._name, error)
            return
        with contextlib.suppress(OSError):  # another process may be pruning too
            for old in sorted(path.parent.iterdir(), key=lambda file: file.stat().st_mtime)[: -self._files_per_folder]:
                old.unlink()


ACCESS = Cache("access", 64)
WIDENED = Cache("widened", 4)
