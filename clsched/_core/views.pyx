"""When a read is really a write, because the driver moves the bytes first.

Until a buffer has been used whole, NVIDIA gives each of its sub-buffers storage of its own. It copies bytes over when
they are next used through another object, on that command's queue, and other queues do not wait for the copy. So the
first command to use bytes through an object counts as writing them, and the readers after it still overlap.
"""

from cython.operator cimport dereference, postincrement, predecrement
from libc.stdint cimport UINT64_MAX

from clsched._core.hazards cimport region_of, span_of

cdef enum:
    MAX_VIEWS = 4096


cdef class Views:
    """The objects through which one storage's bytes were last used."""

    cdef bint moves(self, Span *span, uint64_t handle, uint64_t era) except -1:
        """Note a use through the object that covers `span`. If bytes may move for it, widen `span` to all of them.

        A caller takes a new `era` whenever objects may have been used unseen.
        """
        cdef uint64_t start = span.start, end = span.end
        cdef map[uint64_t, View].iterator at = self.current.upper_bound(start)
        cdef View view
        if at != self.current.begin():
            view = dereference(predecrement(at)).second
            if dereference(at).first == start and view.end == end and view.handle == handle and view.era == era:
                return False
            if view.end <= start:
                postincrement(at)
        while at != self.current.end() and dereference(at).first < end:
            if dereference(at).second.end != UINT64_MAX:  # a displaced sub-buffer may move whole; a parent stays
                span.start = min(span.start, dereference(at).first)
                span.end = max(span.end, dereference(at).second.end)
            at = self.current.erase(at)
        if self.current.size() >= MAX_VIEWS:  # what is not known counts as moving
            self.current.clear()
        self.current[start] = View(end, handle, era)
        return True

    def use(self, region, handle, era):
        """`moves` for a Region. Gives the bytes that may move, or None."""
        cdef Span span = span_of(region)
        return region_of(span) if self.moves(&span, handle % 2**64, era) else None
