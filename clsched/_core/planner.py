"""Which lane a command takes, and what it waits for there.

A command's id is `number << LANE_BITS | lane`, so ids compare in submission order.
`decide` changes nothing that matters; only `commit` does. A refused enqueue therefore leaves no trace.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable, Sequence

from clsched._core.access import Region
from clsched._core.hazards import Hazards

LANE_BITS = 6
MAX_LANES = 1 << LANE_BITS
LANE_MASK = MAX_LANES - 1


class Planner:
    def __init__(self, lanes: int) -> None:
        self.hazards = Hazards()
        self.newest = 0
        self.retired = 0  # this command and all before it are complete
        self.fence = 0  # the newest fence: all before it precede it, all after it follow it
        self.tails = [0] * lanes
        self._awaited = [[0] * lanes for _ in range(lanes)]  # [lane][other]: newest command waited for
        self._by_last_use = OrderedDict.fromkeys(range(lanes))

    def decide(
        self, reads: Iterable[Region], writes: Iterable[Region], after: Sequence[int] = ()
    ) -> tuple[int, list[int]]:
        """The lane, and the commands on other lanes to wait for. `after` adds parents."""
        parents = self.hazards.parents(reads, writes)
        if after:
            parents += after
        parents.sort(reverse=True)

        # Behind a parent that ends its lane, a chain needs no event at all.
        tails = self.tails
        for parent in parents:
            if tails[parent & LANE_MASK] == parent:
                lane = parent & LANE_MASK
                break
        else:
            lane = next(iter(self._by_last_use))

        fence, retired = self.fence, self.retired
        waits = []
        covered = 1 << lane
        for parent in parents:
            if parent <= retired or parent <= fence:
                break
            other = parent & LANE_MASK
            if not covered >> other & 1:
                covered |= 1 << other
                if self._awaited[lane][other] < parent:
                    waits.append(parent)
        if fence > retired and tails[lane] < fence and not waits:
            waits.append(fence)
        return lane, waits

    def decide_fence(self) -> tuple[int, list[int]]:
        """Fences take lane 0, so each follows the one before."""
        floor, awaited = max(self.retired, self.fence), self._awaited[0]
        tails = enumerate(self.tails)
        return 0, [tail for lane, tail in tails if lane and tail > floor and tail > awaited[lane]]

    def commit(self, lane: int, waits: Iterable[int], reads: Iterable[Region], writes: Iterable[Region]) -> int:
        """Note that the driver took the command, and give it its id."""
        command = self.newest = (self.newest | LANE_MASK) + 1 + lane
        self.tails[lane] = command
        self._by_last_use.move_to_end(lane)
        for parent in waits:
            self._awaited[lane][parent & LANE_MASK] = parent
        self.hazards.record(command, lane, reads, writes)
        return command

    def skip(self, commands: int) -> None:
        """Use up the numbers of commands that run without an id of their own."""
        self.newest += commands << LANE_BITS

    def retire(self, command: int) -> None:
        if command > self.retired:
            self.retired = command
            self.hazards.sweep(command)
