"""One run of a program for `clsched compare`, in a process of its own."""

from __future__ import annotations

import subprocess
from collections import Counter
from typing import NamedTuple

import attrs

from clsched import _child
from clsched._cli import workers
from clsched._cli.reads import Read
from clsched._cli.scheduling import Settings, total
from clsched._cli.unscheduled import NO_SIGN


class Outcome(NamedTuple):
    code: int
    errors: str  # what it printed there
    seconds: float | None  # None if it ended without its exit handlers
    reads: list[Read]  # those of the main thread in order, and then the rest sorted
    counts: Counter[str]
    causes: str  # of nothing being scheduled, if that was so
    is_whole: bool  # every process that used OpenCL has reported


def run_side(settings: Settings, words: list[str], given: bytes) -> Outcome:
    """`given` is the program's standard input."""
    settings = attrs.evolve(settings, counts=True, mailbox=workers.new_mailbox())
    command = _child.command("clsched._cli.side_process", settings.to_json(), *words, shares_path=False)
    try:
        child = subprocess.run(command, input=given, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    finally:
        letters = workers.collect(settings.mailbox)
    main = letters.pop("main", {"counts": {}, "reads": None})
    reads = [Read(*read) for read in main["reads"] or ()]
    unordered = [read for read in reads if not read.is_ordered]
    for letter in letters.values():
        unordered += [Read(*read)._replace(is_ordered=False) for read in letter["reads"] or ()]
    return Outcome(
        child.returncode,
        child.stderr.decode(errors="replace"),
        main.get("seconds"),
        [read for read in reads if read.is_ordered] + sorted(unordered),
        total([main, *letters.values()]),
        main.get("causes") or NO_SIGN,
        all(letter["reads"] is not None for letter in (main, *letters.values())),
    )
