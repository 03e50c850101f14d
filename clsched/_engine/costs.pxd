# How long launches take on one queue's device.

cimport cython
from libc.stdint cimport int64_t, uint64_t
from libcpp.unordered_map cimport unordered_map

from clsched._engine.record cimport Record


cdef struct Cost:
    float samples[3]  # seconds, newest first
    float seconds  # their median
    float alone  # about the least of late; company on the device makes a sample up to four times as long
    int countdown  # launches until the next sample; below 0 while several are wanted in a row
    bint samples_batch  # the next sample may share its launch
    int losses  # samples in a row in which merging was slower on the device
    int64_t rest, last_rest  # launches that go singly because of that


@cython.final
cdef class Costs:
    cdef unordered_map[uint64_t, Cost] known  # by `Record.work`
    cdef uint64_t wide  # work-items
    cdef bint is_cpu
    cdef object unread  # the sampled records, oldest first

    cdef int price(self, Record record) except -1
    cdef void _weigh_merging(self, Record record, Cost *cost) noexcept
    cpdef bint is_brief(self, float seconds, uint64_t items) noexcept
    cdef bint _gains(self, float seconds, float share, uint64_t items) noexcept
    cdef float _share(self, float seconds, uint64_t items) noexcept
    cdef int learn(self, uint64_t submitted) except -1
    cdef int _read(self, Record record) except -1
