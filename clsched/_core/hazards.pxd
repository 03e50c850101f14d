# Which earlier commands a new one conflicts with. Commands are numbered from 1, and 0 stands for none.

from libc.stdint cimport uint64_t
from libcpp.map cimport map
from libcpp.unordered_map cimport unordered_map
from libcpp.vector cimport vector


cdef struct Span:  # a region: the bytes [start, end) of the storage `key`
    uint64_t key, start, end

cdef struct Use:
    Span span
    bint reads, writes

cdef enum Reason:
    RAW, WAR, WAW

cdef struct Hazard:
    uint64_t parent
    Reason reason
    int use  # which of the new command's uses it is about
    bint is_implied  # a WAW that the WARs beside it already order

cdef cppclass Segment:  # bytes with one history
    uint64_t writer
    vector[uint64_t] readers  # since that write, oldest first

cdef struct Touch:
    Segment *segment
    bint writes

ctypedef map[uint64_t, Segment] Storage  # by first byte; each segment runs up to the next

cdef struct Recent:
    uint64_t key
    Storage *storage  # NULL if this entry is empty


cdef class Hazards:
    cdef unordered_map[uint64_t, Storage] storages
    cdef Recent recent[1024]  # in front of that, by the top bits of a hash of the key
    cdef vector[Hazard] found  # by the last `add`
    cdef vector[Touch] touched  # likewise
    cdef uint64_t retired, swept
    cdef size_t new_segments, sweep_after

    cdef int add(self, uint64_t command, vector[Use] &uses) except -1
    cpdef retire(self, uint64_t command)
    cdef Storage *_storage(self, uint64_t key) except NULL
    cdef int _split(self, Storage &storage, uint64_t at) except -1
    cdef int _find(self, Segment &segment, Use &use, int index) except -1
    cdef int _note(self, Segment &segment, bint writes, uint64_t command) except -1

cdef Span span_of(object region) except *
cdef object region_of(Span span)
