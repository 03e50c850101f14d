"""Which earlier commands a new one conflicts with. Lanes play no part here."""

from cython.operator cimport dereference, postincrement, predecrement
from libc.stdint cimport UINT64_MAX
from libc.string cimport memset
from libcpp.algorithm cimport upper_bound

from clsched._core.access import END, Region

cpdef enum:
    MAX_SEGMENTS = 4096  # per storage; beyond it a range grows to the segments that it touches, which only adds order
    SWEEP_AFTER = 16384  # new segments between two sweeps of what has retired
    SWEEP_SPAN = 1 << 18  # the most commands that may retire between two sweeps

ctypedef map[uint64_t, Segment].iterator Cursor


cdef Span span_of(object region) except *:
    return Span(region.key, min(region.start, END - 1), min(region.end, END - 1))


cdef object region_of(Span span):
    return Region(span.key, span.start, END if span.end == UINT64_MAX else span.end)


cdef inline Cursor _holding(Storage &storage, uint64_t byte) noexcept:
    cdef Cursor at = storage.upper_bound(byte)
    return predecrement(at)


cdef inline bint _is_retired(Segment &segment, uint64_t retired) noexcept:
    return (segment.writer if segment.readers.empty() else segment.readers.back()) <= retired


cdef inline void _report(vector[Hazard] &found, uint64_t parent, Reason reason, int use, bint is_implied) noexcept:
    cdef Hazard *hazard = &found.emplace_back()  # filled in place, as copying a struct that is just made stalls
    hazard.parent, hazard.reason, hazard.use, hazard.is_implied = parent, reason, use, is_implied


cdef class Hazards:
    """The history of all storage. Its size is bounded by the commands that have not retired."""

    def __init__(self, sweep_after=SWEEP_AFTER):
        self.sweep_after = sweep_after

    cdef int add(self, uint64_t command, vector[Use] &uses) except -1:
        """Leave the command's hazards in `found`, and make it part of the history. Every other hazard follows."""
        cdef Storage *storage
        cdef Cursor at
        cdef Span span
        cdef size_t index
        self.found.clear()
        self.touched.clear()
        for index in range(uses.size()):
            span = uses[index].span
            if span.start < span.end and (span.start or span.end != UINT64_MAX):
                self._split(self._storage(span.key)[0], span.start)
                self._split(self._storage(span.key)[0], span.end)
        for index in range(uses.size()):
            span = uses[index].span
            if span.start < span.end:
                storage = self._storage(span.key)
                at = _holding(storage[0], span.start) if span.start else storage.begin()
                while at != storage.end() and dereference(at).first < span.end:
                    self._find(dereference(at).second, uses[index], index)
                    self.touched.emplace_back().segment = &dereference(at).second
                    self.touched.back().writes = uses[index].writes
                    if storage.size() == 1:
                        break
                    postincrement(at)
        for touch in self.touched:  # only now, or the command would conflict with itself
            self._note(touch.segment[0], touch.writes, command)
        return 0

    cdef Storage *_storage(self, uint64_t key) except NULL:
        cdef Recent *recent = &self.recent[key * 0x9E3779B97F4A7C15ULL >> 54]
        if recent.storage == NULL or recent.key != key:
            recent.key, recent.storage = key, &self.storages[key]
            if recent.storage.empty():
                recent.storage[0][0].writer = 0
                self.new_segments += 1
        return recent.storage

    cdef int _split(self, Storage &storage, uint64_t at) except -1:
        """Make a segment start at this byte."""
        if at == 0 or at == UINT64_MAX or storage.size() >= MAX_SEGMENTS or storage.count(at):
            return 0
        cdef Segment *whole = &dereference(_holding(storage, at)).second
        cdef Segment *part = &storage[at]
        part[0] = whole[0]  # rule: a split keeps its history
        self.new_segments += 1
        return 0

    cdef int _find(self, Segment &segment, Use &use, int index) except -1:
        cdef uint64_t reader
        if segment.writer and use.reads:  # rule: RAW
            _report(self.found, segment.writer, RAW, index, False)
        if segment.writer and use.writes:  # rule: WAW
            _report(self.found, segment.writer, WAW, index, not segment.readers.empty())
        if use.writes:  # rule: WAR
            for reader in segment.readers:
                _report(self.found, reader, WAR, index, False)
        return 0

    cdef int _note(self, Segment &segment, bint writes, uint64_t command) except -1:
        cdef vector[uint64_t] *readers = &segment.readers
        if writes:
            segment.writer = command
            readers.clear()
        elif segment.writer != command and (readers.empty() or readers.back() != command):
            if readers.size() == readers.capacity():  # a buffer that is only ever read must not grow for ever
                readers.erase(readers.begin(), upper_bound(readers.begin(), readers.end(), self.retired))
            readers.push_back(command)
        return 0

    cpdef retire(self, uint64_t command):
        """Note that this command and all before it have ended, and now and then forget them."""
        self.retired = command
        if self.new_segments < self.sweep_after and command - self.swept < SWEEP_SPAN:
            return
        self.new_segments, self.swept = 0, command
        memset(self.recent, 0, sizeof(self.recent))
        cdef unordered_map[uint64_t, Storage].iterator entry = self.storages.begin()
        cdef Storage *storage
        cdef Cursor at
        cdef bint in_gap, is_gap
        while entry != self.storages.end():
            storage, in_gap = &dereference(entry).second, False
            at = storage.begin()
            while at != storage.end():
                is_gap = _is_retired(dereference(at).second, command)
                if is_gap and in_gap:
                    at = storage.erase(at)
                else:
                    postincrement(at)
                in_gap = is_gap
            if in_gap and storage.size() == 1:
                entry = self.storages.erase(entry)
            else:
                postincrement(entry)

    def enter(self, uint64_t command, uses):
        """`add` for (region, reads, writes) triples. Gives (parent, reason, which use, is implied) for each hazard."""
        cdef vector[Use] converted
        for region, reads, writes in uses:
            converted.push_back(Use(span_of(region), reads, writes))
        self.add(command, converted)
        return [(h.parent, ("RAW", "WAR", "WAW")[h.reason], h.use, h.is_implied) for h in self.found]

    def newest_writer(self, region):
        """The last command that wrote any of these bytes, or 0."""
        cdef Span span = span_of(region)
        cdef uint64_t newest = 0
        if not self.storages.count(span.key):
            return 0
        cdef Storage *storage = &self.storages[span.key]
        cdef Cursor at = _holding(dereference(storage), span.start)
        while at != storage.end() and dereference(at).first < span.end:
            newest = max(newest, dereference(postincrement(at)).second.writer)
        return newest

    def segments(self):
        """How many segments each storage has, by key."""
        return {entry.first: entry.second.size() for entry in self.storages}
