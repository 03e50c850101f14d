"""When a read is really a write, because the driver moves the bytes first.

Until a buffer has been used whole, NVIDIA gives each of its sub-buffers storage of its own. It copies bytes over when
they are next used through another object, on that command's queue, and other queues do not wait for the copy. So the
first command to use bytes through an object counts as writing them, and the readers after it still overlap.
"""

from __future__ import annotations

import operator
from bisect import bisect_left, bisect_right

from clsched._core.access import END, Region

MAX_VIEWS = 4096

_View = tuple[int, int, int, object]  # start, end, handle, era
_start, _end = operator.itemgetter(0), operator.itemgetter(1)


class Views:
    """The objects through which one storage's bytes were last used."""

    def __init__(self) -> None:
        self._current: list[_View] = []  # disjoint, and in order
        self._by_handle: dict[int, _View] = {}

    def use(self, region: Region, handle: int, era: object) -> Region | None:
        """Note a use through the object that covers `region`, and give the bytes that may move for it.

        A caller takes a new `era` whenever objects may have been used unseen.
        """
        start, end = region.start, region.end
        view, views = (start, end, handle, era), self._current
        if self._by_handle.get(handle) == view:
            return None
        first, last = bisect_right(views, start, key=_end), bisect_left(views, end, key=_start)
        for low, high, other, _ in views[first:last]:
            self._by_handle.pop(other, None)
            if high != END:  # a displaced sub-buffer may move whole; a parent stays where it is
                start, end = min(start, low), max(end, high)
        views[first:last] = [view]
        self._by_handle[handle] = view
        if len(views) > MAX_VIEWS:  # what is not known counts as moving
            self._current, self._by_handle = [], {}
        return region if (start, end) == view[:2] else Region(region.key, start, end)
