"""The small loops that real programs are made of, as `python app.py` and under `clsched run`; microseconds per pass."""

import json
import re
from pathlib import Path

from benchmarks import untuned

PROGRAM = Path(__file__).with_name("loops.py")
HABITS = re.findall(r"(?m)^def (\w+)", PROGRAM.read_text("utf-8"))
SIDES = ("one queue", "clsched", untuned.LAZY)


def run(bench):
    if not (habits := list(filter(bench.wants, HABITS))):
        return
    runs = untuned.in_turns(bench, SIDES, lambda side: json.loads(untuned.last_line(bench, PROGRAM, side)))
    for habit in habits:
        for side in SIDES:
            bench.record(f"{habit}: {side}", [found[habit][0] for found in runs[side]], "us")
            for found in runs[side]:
                bench.check(habit, side, found[habit][1])
