"""Where clsched keeps files, and how it writes them."""

from __future__ import annotations

import os
import uuid
from pathlib import Path

import platformdirs


def cache_dir() -> Path:
    return Path(os.environ.get("CLSCHED_CACHE_DIR") or platformdirs.user_cache_dir("clsched"))


def config_dir() -> Path:
    return Path(os.environ.get("CLSCHED_CONFIG_DIR") or platformdirs.user_config_dir("clsched"))


def write_atomically(path: Path, text: str) -> None:
    """Readers see the old file or the new one, whatever happens to this process."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        draft.write_text(text, encoding="utf-8", errors="backslashreplace")
        os.replace(draft, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        if draft.exists():
            draft.unlink()
