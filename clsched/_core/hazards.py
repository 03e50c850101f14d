"""Which earlier commands a new one conflicts with."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable

from clsched._core.access import END, Name, Region

MAX_SEGMENTS = 4096
"""Per storage. Beyond it a range grows to the segments that it touches, which only adds order."""

SWEEP_AFTER = 16384
"""Lookups of new regions between two sweeps of what has retired."""

SWEEP_SPAN = 1 << 24
"""The most that the retired command may advance between two sweeps."""


class Segment:
    """Bytes with one history: the last writer (0 for none) and each lane's newest reader since."""

    __slots__ = ("writer", "readers")

    def __init__(self, writer: int, readers: dict[int, int]) -> None:
        self.writer = writer
        self.readers = readers

    def is_retired(self, retired: int) -> bool:
        return max(self.readers.values(), default=self.writer) <= retired


class _Storage:
    """`segments[i]` covers the bytes from `starts[i]` to the next start."""

    __slots__ = ("starts", "segments", "cached")

    def __init__(self, starts: list[int], segments: list[Segment]) -> None:
        self.starts = starts
        self.segments = segments
        self.cached: list[Name] = []

    def split(self, at: int) -> bool:
        index = bisect_right(self.starts, at)
        if self.starts[index - 1] == at or at >= END or len(self.starts) >= MAX_SEGMENTS:
            return False
        old = self.segments[index - 1]
        self.segments.insert(index, Segment(old.writer, old.readers.copy()))
        self.starts.insert(index, at)
        return True


class SegmentMap(dict[Name, list[Segment]]):
    """The segments under each region, by its name. A hit is one dict lookup; a miss splits the storage."""

    def __init__(self) -> None:
        super().__init__()
        self.storages: dict[int, _Storage] = {}
        self.misses = 0

    def __missing__(self, name: Name) -> list[Segment]:
        self.misses += 1
        key, start, end = name if isinstance(name, tuple) else (name, 0, END)
        if start >= end:
            return []
        storage = self.storages.get(key)
        if storage is None:
            storage = self.storages[key] = _Storage([0], [Segment(0, {})])
        if storage.split(start) | storage.split(end):
            for stale in storage.cached:
                self.pop(stale, None)
            storage.cached.clear()
        first = bisect_right(storage.starts, start) - 1
        storage.cached.append(name)
        found = self[name] = storage.segments[first : bisect_left(storage.starts, end)]
        return found

    def without(self, retired: int) -> SegmentMap:
        """A map that has forgotten the commands up to `retired`."""
        kept = SegmentMap()
        for key, storage in self.storages.items():
            starts: list[int] = []
            segments: list[Segment] = []
            in_gap = False
            for start, segment in zip(storage.starts, storage.segments, strict=True):
                is_gap = segment.is_retired(retired)
                if not (is_gap and in_gap):
                    starts.append(start)
                    segments.append(segment)
                in_gap = is_gap
            if len(segments) > 1 or not in_gap:
                kept.storages[key] = _Storage(starts, segments)
        return kept


class Hazards:
    """The history of all storage, bounded by the commands in flight. Commands are positive integers."""

    def __init__(self) -> None:
        self.segments = SegmentMap()
        self._swept = 0

    def parents(self, reads: Iterable[Region], writes: Iterable[Region]) -> list[int]:
        """The commands that must finish first, with repeats. Every other hazard follows from them."""
        found: list[int] = []
        segments = self.segments
        for region in reads:
            for segment in segments[region.name]:
                if segment.writer:
                    found.append(segment.writer)  # RAW
        for region in writes:
            for segment in segments[region.name]:
                if segment.readers:
                    found += segment.readers.values()  # WAR; each reader follows the writer
                elif segment.writer:
                    found.append(segment.writer)  # WAW
        return found

    def record(self, command: int, lane: int, reads: Iterable[Region], writes: Iterable[Region]) -> None:
        segments = self.segments
        for region in reads:
            for segment in segments[region.name]:
                segment.readers[lane] = command
        for region in writes:
            for segment in segments[region.name]:
                segment.writer = command
                if segment.readers:
                    segment.readers = {}

    def sweep(self, retired: int) -> None:
        if self.segments.misses >= SWEEP_AFTER or retired - self._swept >= SWEEP_SPAN:
            self.segments, self._swept = self.segments.without(retired), retired
