from collections.abc import Sequence

MAX_SLOTS: int

class Batcher:
    def group_window(
        self,
        commands: Sequence[tuple[Sequence[int], float, bool, bytes | None, Sequence[int]]],
        widths: Sequence[tuple[int, int, float]] | None,
        retired: int = 0,
        filled: float | list[float] = 0,
    ) -> list[tuple[int, list[int], bool]]: ...
