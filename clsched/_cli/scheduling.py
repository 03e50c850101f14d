"""Sets each process of a program up as `run` or `compare` asks, and counts what its queues did."""

from __future__ import annotations

import contextlib
import json
import os
import uuid
from collections import Counter
from typing import TYPE_CHECKING, Any

import attrs

from clsched import _environment
from clsched._cli import workers
from clsched._imports import IMPORTS

if TYPE_CHECKING:
    from clsched._cli.reads import ReadLog
    from clsched._engine.engine import Engine


@attrs.frozen
class Settings:
    lanes: int | None = None
    merge: bool | None = None
    lazy_waits: bool | None = None
    children: bool = False
    is_plain: bool = False  # pyopencl's queues stay its own, and ours have one lane
    spreads: bool = True  # else launches are still deferred, but all to one lane
    counts: bool = False  # workers report as they end, and not only that they have a queue
    logs_reads: bool = False
    mailbox: str = attrs.Factory(workers.new_mailbox)

    def to_json(self) -> str:
        return json.dumps(attrs.asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Settings:
        return cls(**json.loads(text))


class Scheduling:
    """One for each process. A forked worker inherits it, and starts its counts afresh."""

    def __init__(self, settings: Settings, is_worker: bool = False) -> None:
        self.settings = settings
        self._log: ReadLog | None = None
        self._reset(is_worker)
        if settings.is_plain:
            _environment.restore()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=lambda: self._reset(is_worker=True))
        if settings.children and not is_worker:
            workers.reach_children(settings.to_json())

    def begin(self) -> None:
        """For when the program has imported pyopencl."""
        from clsched._engine import process
        from clsched._intercept.queue import Defaults, install

        settings = self.settings
        if settings.logs_reads:
            from clsched._cli.reads import ReadLog

            self._log = ReadLog(self._announce)
        if settings.is_plain:
            Defaults.forced_lanes = 1
        else:
            install(settings.lanes, merge=settings.merge, lazy_waits=settings.lazy_waits)
        process.on_open.append(self._opened)
        process.on_drop.append(self._dropped)

    def _reset(self, is_worker: bool) -> None:
        self._must_announce, self._name = is_worker, uuid.uuid4().hex
        self._engines: set[Engine] = set()
        self._of_dropped: Counter[str] = Counter()
        if self._log is not None:
            self._log.clear()

    def _opened(self, engine: Engine) -> None:
        engine.spreads = self.settings.spreads
        self._engines.add(engine)
        self._announce()

    def _dropped(self, engine: Engine) -> None:
        if engine in self._engines:
            self._engines.remove(engine)
            self._of_dropped += _counts(engine)

    def _announce(self) -> None:
        """Tell the main process that this worker uses OpenCL."""
        if self._must_announce:
            self._must_announce = False
            self._post({"counts": {"queues": 1}, "reads": None})
            if self.settings.counts:
                workers.at_the_end(lambda: self._post(self.report()))

    def _post(self, letter: dict[str, Any]) -> None:
        with contextlib.suppress(OSError):  # the program matters more
            workers.post(self.settings.mailbox, self._name, letter)

    def report(self) -> dict[str, Any]:
        """What this process has done so far."""
        reads = [] if self._log is None else self._log.finish()
        return {"counts": sum(map(_counts, list(self._engines)), self._of_dropped), "reads": reads}


def _counts(engine: Engine) -> Counter[str]:
    of_waits = {} if engine.lazy is None else {"lazy": 1, "skipped": engine.lazy.skipped}
    return Counter({"queues": 1, **attrs.asdict(engine.statistics()), **of_waits})


def total(reports: list[dict[str, Any]]) -> Counter[str]:
    return sum((Counter(report["counts"]) for report in reports), Counter())


def start_in_child() -> None:
    scheduling = Scheduling(Settings.from_json(os.environ[workers.VARIABLE]), is_worker=True)
    IMPORTS.after_import("pyopencl", IMPORTS.apart(scheduling.begin))
