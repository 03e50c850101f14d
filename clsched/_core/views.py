"""When a read is really a write, because the driver moves the bytes first.

Until a buffer has been used whole, NVIDIA gives each of its sub-buffers storage of its own. It copies bytes over when
they are next used through another object, on that command's queue, and other queues do not wait for the copy. So the
first command to use bytes through an object counts as writing them, and the readers after it still overlap.
"""

from __future__ import annotations

import operator
from bisect import bisect_left, bisect_right
from typing import NamedTuple

from clsched._core.access import END, Region

MAX_VIEWS = 4096


class _View(NamedTuple):
    start: int
    end: int
    handle: int
    era: object


_start, _end = operator.attrgetter("start"), operator.attrgetter("end")


class Views:
    """The objects through which one storage's bytes were last used."""

    def __init__(self) -> None:
        self._current: list[_View] = []  # disjoint, and in order

    def use(self, region: Region, handle: int, era: object) -> Region | None:
        """Note a use through the object that covers `region`, and give the bytes that may move for it.

        A caller takes a new `era` whenever objects may have been used unseen.
        """
        view, views = _View(region.start, region.end, handle, era), self._current
        first, last = bisect_right(views, view.start, key=_end), bisect_left(views, view.end, key=_start)
        displaced = views[first:last]
        if displaced == [view]:
            return None
        views[first:last] = [view]
        if len(views) > MAX_VIEWS:  # what is not known counts as moving
            views.clear()
        # A displaced sub-buffer may move whole. A parent stays where it is.
        moving = [view, *(other for other in displaced if other.end != END)]
        return Region(region.key, min(map(_start, moving)), max(map(_end, moving)))
