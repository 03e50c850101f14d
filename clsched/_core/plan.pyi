import enum
from collections.abc import Sequence

MAX_LANES: int
ANY_LANE: int

class Track(enum.IntEnum):
    PLAIN = 0
    TIMED = 1
    HOME = 2

class Planner:
    waits: int
    def __init__(self, lanes: int) -> None: ...
    def plan_window(
        self,
        commands: Sequence[tuple[Sequence[int], float, bool, bool, Track, int]],
        retired: int = 0,
        leaders: Sequence[int] | None = None,
    ) -> list[tuple[int, list[int], int]]: ...
