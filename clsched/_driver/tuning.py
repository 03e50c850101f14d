"""What `clsched doctor --save` stores: lane counts. Any other section of the file is kept as it is."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from clsched._core.plan import MAX_LANES
from clsched._errors import Error, warn
from clsched._files import config_dir, version_fault, write_atomically

FORMAT = "clsched-tuning"
VERSION = 1


def path() -> Path:
    return config_dir() / "tuning.json"


def _load() -> dict[str, Any]:
    try:
        stored = json.loads(path().read_bytes())
        if not isinstance(stored, dict) or stored.get("format") != FORMAT:
            raise ValueError(f'it is not a JSON object with "format": "{FORMAT}"')
        if fault := version_fault(stored, VERSION):
            raise ValueError(f"it {fault}")
        found = stored.get("devices")
        if not (isinstance(found, dict) and all(isinstance(entry, dict) for entry in found.values())):
            raise ValueError('it has no "devices" that is a JSON object with an object for each device')
        for name, entry in found.items():
            if type(entry.get("lanes")) is not int or not 1 <= entry["lanes"] <= MAX_LANES:
                raise ValueError(f"the lanes of {name} are not a whole number from 1 to {MAX_LANES}")
    except FileNotFoundError:
        return {"format": FORMAT, "version": VERSION, "devices": {}}
    except (OSError, ValueError, RecursionError) as error:
        is_garbled = isinstance(error, (json.JSONDecodeError, UnicodeDecodeError, RecursionError))
        cause = f"it is not JSON ({error})" if is_garbled else getattr(error, "strerror", error)
        raise Error(f"cannot use {path()}: {cause}. Correct or delete it.") from error
    return stored


def saved_lanes(device: str) -> int | None:
    try:
        return _load()["devices"].get(device, {}).get("lanes")
    except Error as error:
        warn(f"{error} The built-in lane count is used.")
        return None


def save_lanes(lanes: dict[str, int]) -> None:
    """Other devices' entries are kept, and a file that cannot be read is never overwritten."""
    stored = _load()
    stored["devices"] |= {device: {"lanes": count} for device, count in lanes.items()}
    path().parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path(), json.dumps(stored, indent=2) + "\n")
