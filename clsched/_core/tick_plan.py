"""Plans a whole tick: an order, a lane for each command, and the fewest waits that keep every hazard."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import networkx as nx

from clsched._core.edges import Use, find_edges

# Host and device costs in seconds, as measured on NVIDIA. They steer speed, never order.
_LAUNCH = 5e-6
_EVENT = 3e-6
_WAIT = 2e-6
_HOP = 10e-6


class Step(NamedTuple):
    command: int
    lane: int
    waits: tuple[int, ...]  # commands of the same tick
    waits_on_previous: tuple[int, ...]  # commands of the tick before


def plan_tick(
    commands: Sequence[tuple[Sequence[Use], bool]],
    edges: Sequence[tuple[int, int]],
    durations: Sequence[float],
    lanes: int,
) -> list[Step]:
    """The steps in submission order. `edges` adds order, with the commands of two ticks numbered on.

    Planning two copies finds the edges between ticks: a hazard that spans more than one tick has a
    writer at one end, which also runs in every tick between.
    """
    count = len(commands)
    graph: nx.DiGraph[int] = nx.DiGraph()
    graph.add_nodes_from(range(count))
    previous: list[set[int]] = [set() for _ in commands]
    hazards = ((edge.parent, edge.child) for edge in find_edges([*commands, *commands]))
    for parent, child in itertools.chain(edges, hazards):
        if child < count:
            graph.add_edge(parent, child)
        elif parent < count:
            previous[child - count].add(parent)

    serial = [Step(command, 0, (), ()) for command in range(count)]
    if lanes == 1 or count < 2:
        return serial
    placed, makespan = _place(graph, durations, lanes)
    steps = _reduce(placed, graph, previous, lanes)
    waits = [wait for step in steps for wait in step.waits + step.waits_on_previous]
    host_time = count * _LAUNCH + len(waits) * _WAIT + len(set(waits)) * _EVENT
    serial_time = max(count * _LAUNCH, sum(durations))
    return steps if max(host_time, makespan) < serial_time else serial


def _place(graph: nx.DiGraph[int], durations: Sequence[float], lanes: int) -> tuple[dict[int, int], float]:
    """List scheduling against a host that submits one command at a time, critical path first."""
    rank = list(durations)
    for command in reversed(range(len(rank))):
        rank[command] += max((rank[child] for child in graph.succ[command]), default=0.0)
    missing = dict(graph.in_degree)
    blocked = [(0.0, command) for command, parents in missing.items() if not parents]  # by ready time
    ready: list[tuple[float, int]] = []  # by rank
    lane_of: dict[int, int] = {}
    ends: dict[int, float] = {}
    free, tails = [0.0] * lanes, [-1] * lanes
    now = 0.0
    while blocked or ready:
        now += _LAUNCH
        while blocked and (not ready or blocked[0][0] <= max(now, min(free))):
            command = heapq.heappop(blocked)[1]
            heapq.heappush(ready, (-rank[command], command))
        command = heapq.heappop(ready)[1]
        parents = graph.pred[command]
        behind = [lane_of[parent] for parent in parents if tails[lane_of[parent]] == parent]
        starts = {}
        for lane in (*behind, free.index(min(free))):
            arrivals = (ends[parent] + (_HOP if lane_of[parent] != lane else 0) for parent in parents)
            starts[lane] = max(now, free[lane], *arrivals)
        # A lane of its own must pay for the event that it needs.
        lane = min(starts, key=lambda lane: starts[lane] + (0 if lane in behind else _HOP))
        lane_of[command], tails[lane] = lane, command
        free[lane] = ends[command] = starts[lane] + durations[command]
        for child in graph.succ[command]:
            missing[child] -= 1
            if not missing[child]:
                heapq.heappush(blocked, (max(ends[parent] for parent in graph.pred[child]), child))
    return lane_of, max(free)


def _reduce(lane_of: dict[int, int], graph: nx.DiGraph[int], previous: Sequence[set[int]], lanes: int) -> list[Step]:
    """The transitive reduction of two ticks, lane order included.

    Lanes are chains, so one clock per lane says what a command follows. That makes this linear, where
    `networkx.transitive_reduction` is quadratic.
    """
    order = list(lane_of)
    count = len(order)
    position = {command: index for index, command in enumerate(order)}
    clocks: list[list[int]] = []  # [position][lane]: the newest position on that lane that it follows
    lane_clocks = [[-1] * lanes for _ in range(lanes)]
    waits: list[list[int]] = []
    for here, command in enumerate(order + order):
        parents = [position[parent] + here - position[command] for parent in graph.pred[command]]
        if here >= count:
            parents += [position[parent] for parent in previous[command]]
        clock = lane_clocks[lane_of[command]].copy()
        waits.append([])
        for parent in sorted(parents, reverse=True):
            if clock[lane_of[order[parent % count]]] < parent:
                waits[here].append(parent)
                clock = list(map(max, clock, clocks[parent]))
        clock[lane_of[command]] = here
        clocks.append(clock)
        lane_clocks[lane_of[command]] = clock
    # No path between two commands of one tick leaves that tick, so both copies wait alike within it.
    return [
        Step(
            command,
            lane_of[command],
            tuple(order[wait - count] for wait in waits[count + index] if wait >= count),
            tuple(order[wait] for wait in waits[count + index] if wait < count),
        )
        for index, command in enumerate(order)
    ]
