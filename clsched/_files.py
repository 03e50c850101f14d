"""Where clsched keeps files, and how it writes them."""

from __future__ import annotations

import json
import os
import uuid
from pathlib import Path

import platformdirs

from clsched._errors import Error


def cache_dir() -> Path:
    return Path(os.environ.get("CLSCHED_CACHE_DIR") or platformdirs.user_cache_dir("clsched"))


def config_dir() -> Path:
    return Path(os.environ.get("CLSCHED_CONFIG_DIR") or platformdirs.user_config_dir("clsched"))


def check_writable(path: Path) -> None:
    """Before the work, so that none is lost."""
    folder = path.absolute().parent
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        cause = "it is a folder" if path.is_dir() else f"{folder} is not a folder that can be written to"
        raise Error(f"cannot write {path}: {cause}")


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


def version_fault(stored: dict[str, object], known: int) -> str | None:
    """What is wrong with a stored file's format version, as the end of a sentence. All up to `known` are read."""
    version = stored.get("version")
    if version in range(1, known + 1):
        return None
    if version is None:
        return "has no format version"
    if type(version) is not int:
        found = "the text " * isinstance(version, str) + json.dumps(version)[:40]
        return f"has {found} for its format version, where a whole number such as {known} belongs"
    readable = f"1 to {known}" if known > 1 else "1"
    return f"has format version {version}, and this clsched reads {readable}" + "; upgrade clsched" * (version > known)
