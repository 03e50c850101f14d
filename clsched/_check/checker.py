"""The watcher behind `clsched check`: it tests claims against memory, and can run launches in a hostile order."""

from __future__ import annotations

import functools
import random
import weakref
from collections import deque
from typing import Any

import pyopencl as cl

from clsched._check.trial import Trial
from clsched._core.plan import MAX_LANES
from clsched._driver import calls
from clsched._engine import process
from clsched._engine.engine import Engine
from clsched._engine.record import Record
from clsched._engine.watcher import Watcher
from clsched._errors import user_line


class Check(Watcher):
    """Gives each queue a Checker, and collects what they find."""

    def __init__(self, seed: int | None) -> None:
        self.seed = seed
        self.lanes = 1 if seed is None else MAX_LANES
        self.findings: dict[tuple[str, str, str], str] = {}  # by kernel, argument and line
        self.launches = 0
        self.checkers: weakref.WeakSet[Checker] = weakref.WeakSet()

    def attached(self, engine: Engine) -> None:
        engine.watch(Checker(self, engine))

    def conclude(self) -> bool:
        """Read the last trials. Whether there are findings."""
        for engine in process.engines():
            process.quiesce(engine)
            engine.flush()
        return bool(self.findings)


class Checker(Watcher):
    """Without a seed the queue has one lane.

    With one, each launch waits behind a user event. When the host needs a result, those are set one at a time, in
    a random order that respects every known dependency. So only one kernel runs at a time in either case.
    """

    spreads_all = wraps_calls = checks_replays = True

    def __init__(self, check: Check, engine: Engine) -> None:
        self._check, self._engine = check, engine
        self._trials: deque[Trial] = deque()
        self._held: list[tuple[Record, cl.UserEvent, Trial]] = []
        self._follows_join = False
        self._random = random.Random(check.seed)
        check.checkers.add(self)

    def _others(self) -> list[Checker]:
        return [checker for checker in list(self._check.checkers) if checker is not self]

    def around(self, record: Record, call: Any) -> Any:
        others = self._others()
        for other in others:
            if other._trials:  # those that can end now need no excuse
                other._engine.flush()
            for trial in list(other._trials):
                trial.excuse(record)
        if record.is_launch and not any(each._engine.flight.gates.unset_user_events() for each in (self, *others)):
            for other in others:  # the fewer commands run beside a kernel, the fewer must be excused
                process.quiesce(other._engine)
        if record.is_launch and not record.is_gated and not self._engine.loans:
            is_free, self._follows_join = self._is_free(), False
            return functools.partial(self._launch, record, call, user_line(), is_free)
        self._follows_join |= record.is_join
        self._run_held()  # a driver may run a copy inside the call, where a launch that is held would hang it
        return functools.partial(self._launch, record, call, user_line(), False) if record.is_launch else call

    def replay_differs(self, difference: str) -> None:
        line = user_line()
        self._check.findings.setdefault(("replay", difference, line), f"{line}: {difference}")

    def _is_free(self) -> bool:
        """Whether all that came before can end without the host's help."""
        gates = self._engine.flight.gates
        if self._check.seed is not None and self._follows_join:
            gates.await_briefly()  # for native code, or timing would decide which launches are held
        return gates.first_closed() is None

    def _launch(self, record: Record, call: Any, line: str, may_hold: bool, lane: cl.CommandQueue, waits: Any) -> Any:
        start = cl.UserEvent(self._engine.ring.context)
        try:
            calls.marker(lane, [*waits, start])
            trial = Trial(record, line, lane)
            for other in self._others():
                for unended in other._engine.flight.in_flight():
                    trial.excuse(unended)
            event = call(lane, [])
            trial.finish(lane)
        except BaseException:
            start.set_status(0)
            raise
        self._check.launches += 1
        self._trials.append(trial)
        if self._check.seed is not None and may_hold:
            self._held.append((record, start, trial))
        else:
            start.set_status(0)
        # On another lane, what follows the kernel must also follow our copy of its memory.
        return event if self._check.seed is None else trial.copied

    def recorded(self, engine: Engine, record: Record) -> None:
        if not 0 < len(self._held) < MAX_LANES:
            self.draining()

    def draining(self) -> None:
        self._run_held()
        is_free = self._engine.flight.gates.first_closed() is None and not self._engine.loans
        while self._trials and (is_free or calls.status(self._trials[0].copied) <= 0):
            for key, finding in self._trials.popleft().findings(self._engine.ring.idle_queue):
                self._check.findings.setdefault(key, finding)

    def _run_held(self) -> None:
        waiting, self._held = self._held, []
        while waiting:
            numbers: set[int] = set()
            lanes, ready = set(), []
            for entry in waiting:
                record = entry[0]
                if record.lane not in lanes and numbers.isdisjoint(record.waits):
                    ready.append(entry)
                numbers.add(record.number)
                lanes.add(record.lane)
            entry = ready[-1] if self._random.random() < 0.5 else self._random.choice(ready)
            waiting.remove(entry)
            entry[1].set_status(0)
            calls.event_wait(entry[2].copied)
