# Which commands of a window share a launch.

cimport cython
from libc.stdint cimport uint8_t, uint64_t
from libcpp.deque cimport deque
from libcpp.set cimport set
from libcpp.string cimport string
from libcpp.unordered_map cimport unordered_map
from libcpp.vector cimport vector

from clsched._core.plan cimport Step

cpdef enum:
    MAX_SLOTS = 128

cdef enum:
    BUCKETS = 512

cdef struct Width:  # the room in one widened kernel
    int slots  # for buffers; one that several members use takes one
    int members
    float cost  # seconds of the host's, beyond those of any launch

cdef struct Offer:  # what the caller knows of a step that might share a launch
    vector[Width] *widths  # narrowest first; NULL while the widened kernel is not built
    float share  # seconds for which the step would keep the whole device busy
    size_t first_buffer, end_buffer  # in `Batcher.buffers`

cdef struct Entry:
    Offer offer
    int kind  # or -1
    size_t next_parent  # those before it are in batches
    int first_waiter, next_waiter  # a list of the steps that are held up by one
    double start  # the earliest, by the estimates
    bint is_taken
    int width  # of the batch that it leads
    bint has_company  # it would lead a batch, were its kernel built

cdef struct Spread:  # of a batch's members
    double last_start, first_end
    float longest, shares


@cython.final
cdef class Batcher:
    cdef vector[uint64_t] buffers  # of each offer in turn
    cdef vector[uint8_t] slots  # for each of those, once it is in a batch
    cdef vector[Entry] entries  # one for each step
    cdef vector[Step *] steps
    cdef unordered_map[string, int] kinds
    cdef vector[set[int]] ready  # by kind: the steps whose parents are all in batches
    cdef vector[int] members  # of the batch at hand
    cdef uint64_t filled[BUCKETS]  # a hash table of that batch's buffers. A bucket counts if this names its leader.
    cdef uint64_t keys[BUCKETS]
    cdef uint8_t values[BUCKETS]
    cdef int used  # slots
    cdef deque[double] ends  # estimates, for the commands after `retired`
    cdef uint64_t retired
    cdef double clock

    cdef void begin(self, uint64_t retired) noexcept nogil
    cdef void add(self, Step *step) noexcept nogil
    cdef void offer(self, string &kind, vector[Width] *widths, float share, size_t first_buffer) noexcept nogil
    cdef void group(self) noexcept nogil

    cdef void _keep_chains_apart(self, string &kind) noexcept nogil
    cdef void _examine(self, int index) noexcept nogil
    cdef void _recruit(self, int leader) noexcept nogil
    cdef bint _joins(self, Spread *spread, int index) noexcept nogil
    cdef int _find_room(self, int leader, int index) noexcept nogil
    cdef void _close(self) noexcept nogil
