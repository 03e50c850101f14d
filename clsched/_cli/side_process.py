"""The process that `side.py` starts: it runs the program, and posts what it saw."""

from __future__ import annotations

import time

from clsched._cli import workers
from clsched._cli.launcher import launch
from clsched._cli.scheduling import Scheduling, Settings
from clsched._cli.unscheduled import Witness


def main(given: str, *words: str) -> int:
    settings = Settings.from_json(given)
    witness, scheduling, started = Witness(settings.children), Scheduling(settings), time.perf_counter()

    def begin() -> float:
        """Gives the seconds that it took, which are not the program's."""
        before = time.perf_counter()
        scheduling.begin()
        return time.perf_counter() - before

    def report(_: int, ours: float | None) -> None:
        seconds, letter = time.perf_counter() - started - (ours or 0), scheduling.report()
        letter |= {"seconds": seconds, "causes": witness.causes()}
        workers.post(settings.mailbox, "main", letter)

    return launch(list(words), begin, report)
