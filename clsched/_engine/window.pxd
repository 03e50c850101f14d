# The commands that are not yet submitted, and the thread that submits them.

cimport cython
from libc.stdint cimport uint64_t
from libcpp cimport bool
from libcpp.atomic cimport atomic
from libcpp.string cimport string
from libcpp.unordered_set cimport unordered_set
from libcpp.vector cimport vector

from clsched._core.batches cimport Batcher
from clsched._core.plan cimport Planner, Step
from clsched._engine.lanes cimport Lanes
from clsched._engine.record cimport Command
from clsched._engine.threads cimport Bell, Thread

cdef enum:
    CAPACITY = 2048  # commands that may be gathered
    ROUND = 256  # commands that are planned together


@cython.final
@cython.no_gc
cdef class Window:
    # The callers' side and the submitter's each write cache lines of their own.
    cdef char before[64]
    cdef atomic[uint64_t] newest  # the last command that is published
    cdef atomic[uint64_t] offered  # the submitter is asked to take all up to this
    cdef char between[64]
    cdef atomic[uint64_t] submitted
    cdef atomic[uint64_t] floor  # no record up to this will be looked at again
    cdef atomic[bool] is_taken  # a thread has the turn
    cdef char after[64]
    # These seldom change. floor <= retired <= submitted <= newest.
    cdef atomic[uint64_t] retired
    cdef atomic[uint64_t] waited_after  # the newest command at the program's last wait
    cdef atomic[uint64_t] merging_until  # a command number; up to it, more commands are likely to mean fewer launches
    cdef atomic[uint64_t] refused  # the first that the driver refused and that nobody has reported, or 0
    cdef atomic[uint64_t] lost  # how many commands have not run, since the program was last told
    cdef atomic[bool] is_stalled  # the driver is out of memory, and a caller must collect garbage
    cdef atomic[bool] is_stopping
    cdef atomic[int] claimants  # callers that wait for the turn itself
    cdef atomic[double] crowded_until  # on the host's clock; the submitter has lately had to share its core
    cdef Bell work, progress
    cdef Thread *submitter
    cdef Command *gathered[CAPACITY]  # by number, round and round

    # These belong to the thread that has the turn.
    cdef Batcher batcher
    cdef Planner planner
    cdef Lanes lanes
    cdef vector[Step *] steps  # the round at hand
    cdef size_t done  # how many of those the driver has
    cdef vector[Command *] singles  # what is left of the next one's batch, the leader at the bottom
    cdef unordered_set[uint64_t] missing  # those commands, on which no other may run
    cdef string kind  # room for `Merger.offer`
    cdef Step *confined  # if set, every command goes to the driver queue of this one

    cdef void publish(self, Command *command) noexcept nogil
    cdef int offer(self) except -1
    cdef void stop(self) noexcept
    cdef void raise_floor(self) noexcept

    cdef bint try_turn(self) noexcept nogil
    cdef bint take_turn(self, uint64_t unless_submitted) except -1
    cdef void end_turn(self) noexcept nogil
    cdef void plan_round(self) noexcept nogil
    cdef void end_round(self) noexcept nogil
    cdef bint submit(self, uint64_t upto) noexcept nogil

    cdef void _submit_batch(self, Command *leader) noexcept nogil
    cdef bint _submit_single(self, Command *command) noexcept nogil
    cdef bint _lacks_a_parent(self, Command *command) noexcept nogil
    cdef bint _has_work(self) noexcept nogil
    cdef void _run(self) noexcept nogil
    cdef void _linger(self) noexcept nogil
    cdef void _await_work(self) noexcept nogil
