"""Estimates how a part of a trace runs without a profile, as it is or after a change.

A command is made by the host, launched by the submitter, alone or in a batch, and then runs as soon as its parents have
ended and the chip, a lane or the link to the host has room. A wait holds the host until its commands have ended.
"""

from __future__ import annotations

import functools
import itertools
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

import attrs

from clsched._core.batches import Batcher
from clsched._profile import typical
from clsched._profile.loop import Loop
from clsched._profile.orderings import Dependencies
from clsched._profile.trace import EXPOSES, RUNS_NATIVE, CommandRecord, QueueRecord, Trace, WaitRecord


class Costs(NamedTuple):
    """In seconds."""

    launch: float
    transfer: float  # in its place, for a copy to or from the host
    member: float  # each further one of a batch
    wake: float  # from a command's end until the host goes on
    timer: float  # what timing adds to a command's length
    empty: float  # the length that is measured for a kernel that does nothing


_GPU = Costs(6.5e-6, 15e-6, 0.5e-6, 7e-6, 3e-6, 5.5e-6)  # measured on NVIDIA
_CPU = Costs(4e-6, 6e-6, 0.3e-6, 12e-6, 0.0, 0.0)  # and on PoCL
_FREE = Costs(0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
OWN_WORK = 200e-6  # seconds between two calls, beyond which the host is doing more than making a command
_ROUND = 256  # commands that the engine plans together
_SAMPLE = 4000  # commands of a loop, or three ticks if those have more
_SAMPLE_WITHOUT_LOOP = 10_000


class Step(NamedTuple):
    command: CommandRecord
    gap: float  # the host's own seconds before it
    length: float
    is_needed: bool = True  # else it stands only for the order that it gave


class Pause(NamedTuple):
    wait: WaitRecord
    gap: float


class Estimate(NamedTuple):
    """The time for all of it, and for how long each thing that could limit it is at work."""

    seconds: float
    host: float
    launches: float
    transfers: float
    chain: float
    chip: float
    lanes: float


@attrs.frozen(slots=False)
class Model:
    """Its commands are numbered from 0, whatever part of the trace they are."""

    queues: list[QueueRecord]
    steps: list[Step]
    pauses: list[Pause]
    parents: list[set[int]]
    has_free_launches: bool = False

    @classmethod
    def of(cls, dependencies: Dependencies, loop: Loop | None) -> Model:
        trace = dependencies.trace
        command_gaps, wait_gaps = typical.gaps(trace)
        steps = list(map(Step, trace.commands, command_gaps, typical.lengths(trace, loop)))
        pauses = [
            Pause(wait._replace(until=wait.before) if wait.until is None else wait, gap)
            for wait, gap in zip(trace.waits, wait_gaps, strict=True)
            if wait.what not in (RUNS_NATIVE, EXPOSES)
        ]
        return cls(trace.queues, steps, pauses, [{edge.parent for edge in edges} for edges in dependencies.edges])

    def sample(self, loop: Loop | None) -> Model:
        """Enough to judge by: whole ticks from the middle of the loop, and whatever comes between them."""
        if loop is None:
            first = max(len(self.steps) - _SAMPLE_WITHOUT_LOOP, 0) // 2
            return self.part(first, min(first + _SAMPLE_WITHOUT_LOOP, len(self.steps)))
        starts = loop.starts[len(loop.starts) > 3 :]  # the first tick may be a warm-up, with a pause behind it
        count = min(max(_SAMPLE // loop.period, 3), len(starts))
        first = (len(starts) - count) // 2
        return self.part(starts[first], starts[first + count - 1] + loop.period)

    def part(self, first: int, end: int) -> Model:
        def inside(numbers: Iterable[int]) -> Iterable[int]:
            return (number - first for number in numbers if number >= first)

        steps = [
            s._replace(command=s.command._replace(after=tuple(inside(s.command.after)))) for s in self.steps[first:end]
        ]
        steps[:1] = [step._replace(gap=0.0) for step in steps[:1]]
        pauses = [
            Pause(wait._replace(before=wait.before - first, until=max((wait.until or 0) - first, 0)), gap)
            for wait, gap in self.pauses
            if first < wait.before < end
        ]
        return Model(self.queues, steps, pauses, [set(inside(parents)) for parents in self.parents[first:end]])

    @functools.cached_property
    def commands(self) -> list[CommandRecord]:
        return [step.command for step in self.steps]

    # Changes

    def with_steps(self, change: Callable[[Step], Step]) -> Model:
        return attrs.evolve(self, steps=list(map(change, self.steps)))

    def with_commands(self, commands: list[CommandRecord]) -> Model:
        """They may use other memory, so their parents are found again."""
        edges = Dependencies(Trace(self.queues, commands, [], 0)).edges
        steps = [step._replace(command=command) for step, command in zip(self.steps, commands, strict=True)]
        return attrs.evolve(self, steps=steps, parents=[{edge.parent for edge in own} for own in edges])

    def without(self, pauses: Iterable[Pause]) -> Model:
        """The host's own work stays, but for the slow start that it has after a wait."""
        gone = set(pauses)
        after = {pause.wait.before for pause in gone}
        others = [step.gap for at, step in enumerate(self.steps) if at not in after]
        usual = statistics.median(others[1:]) if len(others) > len(self.steps) // 4 + 1 else OWN_WORK
        steps = [
            step._replace(gap=min(step.gap, usual)) if at in after and step.gap < OWN_WORK else step
            for at, step in enumerate(self.steps)
        ]
        idle = [Pause(p.wait._replace(until=0), p.gap) if p in gone else p for p in self.pauses]
        return attrs.evolve(self, steps=steps, pauses=idle)

    # Answers

    @functools.cached_property
    def depth(self) -> int:
        """The commands in the longest chain."""
        depths: list[int] = []
        for parents in self.parents:
            depths.append(1 + max((depths[parent] for parent in parents), default=0))
        return max(depths, default=0)

    @functools.cached_property
    def leaders(self) -> list[int]:
        """For each command, the oldest in its launch, as the engine would group them once their kernels are widened."""
        commands = self.commands
        if not any(command.kind for command in commands):
            return list(range(len(commands)))
        queue = self.queues[Counter(command.queue for command in commands).most_common(1)[0][0]]
        # A wait or a transfer drains the window, and the command after a wait goes at once.
        waited = {wait.before: wait.until or 0 for wait, _ in self.pauses if wait.until}
        cuts = {0, len(commands), *waited, *(min(at + 1, len(commands)) for at in waited)}
        cuts.update(at + 1 for at, command in enumerate(commands) if typical.is_transfer(command))
        batcher, leaders, retired = Batcher(), [], 0
        for begin, end in itertools.pairwise(sorted(cuts)):
            retired = max(retired, waited.get(begin, 0))
            for first in range(begin, end, _ROUND):
                numbers = range(first, min(first + _ROUND, end))
                filled = [self._share(at) / (self._length(at) or 1) for at in numbers]
                found = batcher.group_window(
                    list(map(self._offer, numbers)), [(queue.slots, queue.members, 0)], retired, filled
                )
                leaders += [leader - 1 for leader, _, _ in found]
        return leaders

    def _offer(self, at: int) -> tuple[list[int], float, bool, bytes | None, list[int]]:
        command = self.steps[at].command
        kind = b"%d" % command.kind if command.kind else None
        parents, buffers = [parent + 1 for parent in self.parents[at]], [abs(hash(use[1:3])) for use in command.uses]
        return parents, self._length(at), bool(command.fence), kind, buffers

    def _costs(self, queue: int) -> Costs:
        return _GPU if self.queues[queue].is_gpu else _CPU

    def _length(self, at: int) -> float:
        command, _, length, _ = self.steps[at]
        return max(length - self._costs(command.queue).timer, length / 4)

    def _share(self, at: int) -> float:
        """For how long it would keep the whole chip busy."""
        command, _, length, _ = self.steps[at]
        work = max(length - self._costs(command.queue).empty, length / 20)
        return work * typical.part_filled(command, self.queues[command.queue])

    @functools.cached_property
    def estimate(self) -> Estimate:
        pauses = defaultdict(list)
        for pause in self.pauses:
            pauses[pause.wait.before].append(pause)
        host = submitter = launches = 0.0
        ends: list[float] = []
        chains: list[float] = []
        done: list[float] = [0.0]  # when all commands before each have ended
        free: defaultdict[tuple[str, int, bool], float] = defaultdict(float)  # when each resource is
        busy: defaultdict[tuple[str, int, bool], float] = defaultdict(float)  # and for how long it has been in use
        for at, (command, gap, _, is_needed) in enumerate(self.steps):
            queue, is_leader, length = self.queues[command.queue], self.leaders[at] == at, self._length(at)
            costs = _FREE if self.has_free_launches else self._costs(command.queue)
            for wait, own in pauses.get(at, ()):
                host = max(host + own, done[wait.until] + self._costs(wait.queue).wake if wait.until else 0.0)
            is_transfer = typical.is_transfer(command)
            launch = (costs.transfer if is_transfer else costs.launch if is_leader else costs.member) * is_needed
            host, launches = host + gap, launches + launch
            submitter = max(submitter, host) + launch
            end = max([submitter, *(ends[parent] for parent in self.parents[at])]) + length
            needs = {("lanes", command.queue, False): length / (1 if queue.is_exposed else queue.lanes) * is_leader}
            if is_transfer:  # pinned ones go both ways at once
                is_upload = not command.is_pageable and command.name == "upload"
                needs["transfers", command.queue, is_upload] = length
            else:
                needs["chip", command.queue, False] = self._share(at)
            for resource, seconds in needs.items():
                free[resource], busy[resource] = max(free[resource], submitter) + seconds, busy[resource] + seconds
                end = max(end, free[resource])
            if is_transfer or queue.lanes == 1 or queue.is_exposed:  # the caller makes that call itself
                host = submitter
            ends.append(end)
            done.append(max(done[-1], end))
            chains.append(length + max((chains[parent] for parent in self.parents[at]), default=0.0))

        def most(name: str) -> float:
            return max((seconds for resource, seconds in busy.items() if resource[0] == name), default=0.0)

        own = sum(step.gap for step in self.steps) + sum(pause.gap for pause in self.pauses)
        return Estimate(
            done[-1], own, launches, most("transfers"), max(chains, default=0.0), most("chip"), most("lanes")
        )

    def gain(self, changed: Model) -> float:
        return self.estimate.seconds / changed.estimate.seconds if changed.estimate.seconds else 1.0
