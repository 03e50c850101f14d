"""The saved trace: Chrome's trace event JSON, which Perfetto opens, with our records under `clsched`."""

from __future__ import annotations

import functools
import json
import math
import types
import typing
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from clsched._core.access import END
from clsched._errors import Error
from clsched._files import version_fault
from clsched._profile.orderings import Dependencies
from clsched._profile.trace import AFTER_INT_PTR, EXPOSES, MAX_COMMANDS, UNTIMED, Trace, place, titles

FORMAT = "clsched-trace"
VERSION = 2
MAX_BYTES = 1 << 30
_ARROWS_PER_COMMAND = 8


def text(dependencies: Dependencies) -> str:
    document = {
        "clsched": {"format": FORMAT, "version": VERSION, **dependencies.trace._asdict()},
        "displayTimeUnit": "ns",
        "traceEvents": list(_events(dependencies)),
    }
    return json.dumps(document, separators=(",", ":"))


def _events(dependencies: Dependencies) -> Iterator[dict[str, Any]]:
    trace = dependencies.trace
    origin = min([0.0, *(command.start for command in trace.commands if command.start is not None)])

    def at(queue: int, lane: int, seconds: float) -> dict[str, Any]:
        return {"pid": queue + 1, "tid": lane + 2, "ts": round((seconds - origin) * 1e6, 3)}

    for number, queue in enumerate(trace.queues):
        yield {
            "ph": "M",
            "name": "process_name",
            "pid": number + 1,
            "args": {"name": f"queue on {queue.device}"},
        }
        for lane in range(-1, queue.lanes):
            name = f"lane {lane}" if lane >= 0 else "host"
            yield {
                "ph": "M",
                "name": "thread_name",
                "pid": number + 1,
                "tid": lane + 2,
                "args": {"name": name},
            }
    for wait in trace.waits:
        length = round((wait.end - wait.start) * 1e6, 3)
        yield {
            "ph": "X",
            "name": wait.what,
            **at(wait.queue, -1, wait.start),
            "dur": length,
            "args": {"line": place(wait)},
        }
    arrows, names = 0, titles(trace)
    for number, command in enumerate(trace.commands):
        if command.start is None:
            continue
        here, details = (
            at(command.queue, command.lane, command.start),
            {"command": number, "line": place(command)},
        )
        yield {
            "ph": "X",
            "name": names[number],
            **here,
            "dur": round(command.duration * 1e6, 3),
            "args": details,
        }
        reasons = {edge.parent: edge.reason for edge in reversed(dependencies.edges[number])}
        for parent_number in sorted(reasons)[-_ARROWS_PER_COMMAND:]:
            parent = trace.commands[parent_number]
            if parent.start is not None:
                arrows += 1
                arrow = {"name": reasons[parent_number], "cat": "dependency", "id": arrows}
                yield {
                    "ph": "s",
                    **arrow,
                    **at(parent.queue, parent.lane, parent.start + parent.duration / 2),
                }
                yield {
                    "ph": "f",
                    "bp": "e",
                    **arrow,
                    **at(command.queue, command.lane, command.start + command.duration / 2),
                }


def load(path: Path) -> Trace:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise Error(f"{path} is over the limit of {MAX_BYTES >> 30} GiB for a trace")
        content = path.read_bytes()
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from error
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        what = "is cut off or damaged" if FORMAT.encode() in content[:200] else "is not a clsched trace: it is not JSON"
        raise Error(f"{path} {what} ({error})") from error
    stored = document.get("clsched") if isinstance(document, dict) else None
    if not isinstance(stored, dict) or stored.get("format") != FORMAT:
        raise Error(f"{path} is not a clsched trace")
    if fault := version_fault(stored, VERSION):
        raise Error(f"the trace {path} {fault}")
    version = int(stored["version"])
    try:
        trace = _checked(_reader(Trace, version)([stored[field] for field in _fields(Trace, version)]))
    except (KeyError, TypeError, ValueError) as error:
        fault = f"{'it has no ' * isinstance(error, KeyError)}{error}"
        raise Error(f"{path} is damaged: {fault} (it says that it has format version {version})") from error
    return _from_version_1(trace) if version == 1 else trace


def _from_version_1(trace: Trace) -> Trace:
    """It has no scalars, so nothing can be said of a capture. Its waits show where `int_ptr` was read."""
    exposed = {wait.queue: wait.before for wait in trace.waits if wait.what == EXPOSES}
    commands = []
    for number, command in enumerate(trace.commands):
        cause = AFTER_INT_PTR if number >= exposed.get(command.queue, math.inf) else UNTIMED
        commands.append(command._replace(values=None, lost=cause if command.start is None else None))
    queues = [queue._replace(is_exposed=number in exposed) for number, queue in enumerate(trace.queues)]
    return trace._replace(queues=queues, commands=commands)


def _fields(kind: Any, version: int) -> list[str]:
    return [field for field in kind._fields if version > 1 or field not in kind._field_defaults]


@functools.cache
def _reader(hint: Any, version: int) -> Callable[[Any], Any]:
    """A function that turns JSON into the annotated type, or raises."""
    container, inside = typing.get_origin(hint), typing.get_args(hint)
    if container in (types.UnionType, typing.Union):
        present = _reader(inside[0], version)
        return lambda value: None if value is None else present(value)
    if container is not None:
        item = _reader(inside[0], version)
        return lambda values: container(map(item, _expect(values, list)))
    if hasattr(hint, "_fields"):
        fields = [_reader(typing.get_type_hints(hint)[field], version) for field in _fields(hint, version)]
        return functools.partial(_read_record, hint, fields)
    return lambda value: _expect(value, hint)


def _read_record(kind: Any, readers: list[Callable[[Any], Any]], values: Any) -> Any:
    if len(_expect(values, list)) != len(readers):
        raise ValueError(f"{str(values)[:40]!r} has {len(values)} fields, and not the {len(readers)} that belong there")
    fields = []
    try:
        for read, value in zip(readers, values, strict=True):
            fields.append(read(value))
    except ValueError as error:
        raise ValueError(f"in {kind._fields[len(fields)]}, {error}") from None
    return kind(*fields)


def _expect(value: Any, kind: Any) -> Any:
    if kind is float and type(value) is int and abs(value) < 1 << 53:  # a tool that rewrote the file dropped ".0"
        value = float(value)
    if kind is int and type(value) is float and value.is_integer():  # or rounded 2**64 through a double
        value = int(value)
    if type(value) is not kind or (kind is float and not abs(value) <= END) or (kind is int and not 0 <= value <= END):
        raise ValueError(f"{str(value)[:40]!r} stands where a {kind.__name__} belongs")
    return value


def _checked(trace: Trace) -> Trace:
    if len(trace.commands) > MAX_COMMANDS:
        raise ValueError(f"it has more than {MAX_COMMANDS:,} commands")
    for number, command in enumerate(trace.commands):
        if (
            command.queue >= len(trace.queues)
            or not command.lane < trace.queues[command.queue].lanes <= 64
            or any(parent >= number for parent in command.after)
            or (command.start is None) != (command.end is None)
        ):
            raise ValueError(f"command {number} refers to what is not there")
    for wait in trace.waits:
        if wait.queue >= len(trace.queues) or not (wait.until or 0) <= wait.before <= len(trace.commands):
            raise ValueError("a wait refers to what is not there")
    if not all(queue.lanes and 0 < queue.slots <= 1024 and 0 < queue.members <= 1024 for queue in trace.queues):
        raise ValueError("a queue has no room for commands")
    return trace
