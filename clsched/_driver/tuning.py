"""What `clsched doctor --save` stores: lane counts, and whether merging kept the bits."""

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
        for name, entry in _entries("devices", stored.get("devices")):
            if type(entry.get("lanes")) is not int or not 1 <= entry["lanes"] <= MAX_LANES:
                raise ValueError(f"the lanes of {name} are not a whole number from 1 to {MAX_LANES}")
        for name, entry in _entries("merging", stored.get("merging", {})):
            if type(entry.get("same_bits")) is not bool or type(entry.get("driver")) is not str:
                raise ValueError(f"the merging of {name} does not have a driver's version, and true or false")
    except FileNotFoundError:
        return {"format": FORMAT, "version": VERSION, "devices": {}}
    except (OSError, ValueError, RecursionError) as error:
        is_garbled = isinstance(error, (json.JSONDecodeError, UnicodeDecodeError, RecursionError))
        cause = f"it is not JSON ({error})" if is_garbled else getattr(error, "strerror", error)
        raise Error(f"cannot use {path()}: {cause}. Correct or delete it.") from error
    return stored


def _entries(name: str, section: object) -> list[tuple[str, dict[str, Any]]]:
    if not (isinstance(section, dict) and all(isinstance(entry, dict) for entry in section.values())):
        raise ValueError(f'it has no "{name}" that is a JSON object with an object for each device')
    return list(section.items())


def saved_lanes(device: str) -> int | None:
    try:
        return _load()["devices"].get(device, {}).get("lanes")
    except Error as error:
        warn(f"{error} The built-in lane count is used.")
        return None


def saved_merging(device: str, driver: str) -> bool | None:
    """Whether merging kept the bits with this version of the driver, if that is known."""
    try:
        entry = _load().get("merging", {}).get(device)
    except Error:  # `saved_lanes` warns of it
        return None
    return entry["same_bits"] if entry and entry["driver"] == driver else None


def save_lanes(lanes: dict[str, int]) -> None:
    _save("devices", {device: {"lanes": count} for device, count in lanes.items()})


def save_merging(device: str, driver: str, same_bits: bool) -> None:
    _save("merging", {device: {"driver": driver, "same_bits": same_bits}})


def _save(section: str, entries: dict[str, Any]) -> None:
    """Other devices' entries are kept, and a file that cannot be read is never overwritten."""
    stored = _load()
    stored.setdefault(section, {}).update(entries)
    path().parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path(), json.dumps(stored, indent=2) + "\n")
