# From commands and their costs to lanes, waits and events.

from libc.stdint cimport uint64_t
from libcpp.deque cimport deque
from libcpp.vector cimport vector

cpdef enum:
    MAX_LANES = 64
    ANY_LANE = -1

cpdef enum Track:  # which of a lane's driver queues takes a command
    PLAIN
    TIMED  # it times its commands, which makes them dearer
    HOME  # lane 0's third queue, which native code may use too

cdef cppclass Step:
    # The vectors come first, so that the rest can be zeroed.
    vector[uint64_t] parents  # from the caller: in any order, with repeats
    vector[uint64_t] waits  # from the plan: commands that have an event
    # What the caller knows.
    uint64_t number
    float cost  # seconds on the device
    bint is_fence
    bint is_awaited  # the host may wait for it, and so for all before it
    Track track
    # What the batches decide.
    uint64_t leader  # the oldest command in its launch, which is mostly itself
    Step *next_member  # of that launch
    # What the plan decides. A caller may set `lane` and `signals` beforehand.
    int lane
    bint signals  # it needs an event
    uint64_t cover  # the first command from its leader on, on its lane, that has an event


cdef struct Placed:
    int lane
    uint64_t leader, cover
    bint has_child

cdef struct Lane:
    uint64_t tail  # its newest command
    uint64_t last_long  # its newest long command
    uint64_t free_at  # the launch by which its long work should have ended
    Track track  # of the tail
    uint64_t awaited[MAX_LANES]  # on each other lane, the newest command that it has waited for


cdef class Planner:
    cdef vector[Lane] lanes
    cdef size_t used  # no lane from this one on has had a command; each lane that is looked at costs a cache line
    cdef deque[Placed] placed  # the commands after `retired`
    cdef vector[Step *] *window  # while it is being planned
    cdef vector[uint64_t] parents  # the leaders that the batch at hand follows: newest first, none retired
    cdef uint64_t retired
    cdef uint64_t launches  # so far; the plan's clock
    cdef uint64_t fence  # the newest: all before it precede it, and all after it follow it
    cdef int trunk  # the lane that short commands share
    cdef readonly uint64_t waits  # between lanes, so far

    cdef void plan(self, vector[Step *] &window, uint64_t retired) noexcept nogil
    cdef void _place(self, Step *step) noexcept nogil
    cdef void _stand_for_members(self, Step *leader) noexcept nogil
    cdef int _choose(self, Step *step, bint is_long) noexcept nogil
    cdef void _follow(self, Step *step, uint64_t parent) noexcept nogil
    cdef uint64_t _event_for(self, uint64_t command) noexcept nogil
    cdef Placed *_find(self, uint64_t command) noexcept nogil
