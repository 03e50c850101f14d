"""The scheduler behind `clsched check`: it tests claims against memory, and can run in a hostile order."""

from __future__ import annotations

import random
from collections import deque
from collections.abc import Iterable
from typing import Any, ClassVar

import pyopencl as cl

from clsched._core.planner import LANE_MASK, MAX_LANES
from clsched._driver import calls
from clsched._errors import user_line
from clsched._runtime.claims import Trial
from clsched._runtime.command import Command
from clsched._runtime.details import Launch
from clsched._runtime.dispatcher import LOCK
from clsched._runtime.ring import Ring
from clsched._runtime.scheduler import Scheduler
from clsched._runtime.watcher import Watcher


class Checker(Scheduler):
    """Without a seed it has one lane.

    With one, each launch waits behind a user event. When the host needs a result, those open one at a time, in
    a random order that respects every known dependency. So only one kernel runs at a time in either case.
    """

    can_replay = False
    seed: ClassVar[int | None] = None
    findings: ClassVar[dict[tuple[str, str, str], str]] = {}  # by kernel, argument and line
    launches: ClassVar[int] = 0

    def __init__(self, ring: Ring) -> None:
        ring.resize(1 if self.seed is None else MAX_LANES)
        self._trials: deque[Trial] = deque()
        self._gated: list[tuple[Command, cl.UserEvent, Trial]] = []
        self._random = random.Random(self.seed)
        super().__init__(ring)
        self.watch(Watcher())  # keeps it scheduling, and its launches detailed

    def submit(self, command: Command, wait_for: Iterable[cl.Event] | None) -> cl.Event:
        if self.direct or LOCK._is_owned():
            return super().submit(command, wait_for)
        call, line, is_launch = command.call, user_line(), isinstance(command.detail, Launch)
        assert call is not None

        def checked(lane: cl.CommandQueue, events: Any) -> cl.Event:
            if not is_launch or command.has_foreign_event:
                self._open_gates()  # a driver may run a copy inside the call, where a closed gate would hang it
            if not is_launch:
                return call(lane, events)
            is_free = not command.has_foreign_event and self.flight.first_gated() is None
            gate = cl.UserEvent(self.ring.context)
            try:
                calls.marker(lane, [*(events or ()), gate])
                trial = Trial(command, line, lane)
                event = call(lane, None)
                trial.finish(lane)
            except BaseException:
                gate.set_status(0)
                raise
            Checker.launches += 1
            self._trials.append(trial)
            if self.seed is not None and is_free:
                self._gated.append((command, gate, trial))
            else:
                gate.set_status(0)
            # On another lane, what follows the kernel must also follow our copy of its memory.
            return event if self.seed is None else trial.copied

        command.call = checked
        event = super().submit(command, wait_for)
        with LOCK:
            if not 0 < len(self._gated) < MAX_LANES:
                self.flush()
        return event

    def rejoin(self) -> None:
        self._open_gates()
        super().rejoin()
        if self.seed is not None and not self.flight.user_events(self.planner.newest):
            self.wait_for_foreign()  # or timing would decide which launches are gated

    def flush(self) -> None:
        """Every wait and every export of an event comes through here first."""
        super().flush()
        self._open_gates()
        is_free = self.flight.first_gated() is None
        while self._trials and (is_free or calls.status(self._trials[0].copied) <= 0):
            for key, finding in self._trials.popleft().findings(self.ring.idle_queue):
                self.findings.setdefault(key, finding)

    def _open_gates(self) -> None:
        waiting, self._gated = self._gated, []
        if waiting:
            super().flush()
        while waiting:
            ids: set[int] = set()
            lanes, ready = set(), []
            for entry in waiting:
                command = entry[0]
                if command.id & LANE_MASK not in lanes and ids.isdisjoint(command.waits):
                    ready.append(entry)
                ids.add(command.id)
                lanes.add(command.id & LANE_MASK)
            entry = ready[-1] if self._random.random() < 0.5 else self._random.choice(ready)
            waiting.remove(entry)
            entry[1].set_status(0)
            calls.event_wait(entry[2].copied)
