# One function's launches on one device, as members of batches.

cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libcpp cimport bool
from libcpp.atomic cimport atomic
from libcpp.string cimport string
from libcpp.vector cimport vector

from clsched._core.batches cimport Batcher, Width
from clsched._driver.opencl cimport Handle
from clsched._engine.record cimport Command, Grid
from clsched._engine.threads cimport Mutex

cdef enum State:
    WANTED, READY, REFUSED

cdef struct Group:  # a group size that launches have asked for. Some drivers compile for each.
    size_t size[3]
    State state
    int missed  # launches that would have had company
    int due_at  # the builder is asked when so many are missed
    int error  # of a merged launch that the driver refused, until the builder has reported it

cdef struct Field:  # an argument, as `widening.layout` has it
    int role
    int64_t size
    size_t offset


@cython.final
cdef class Merger:
    cdef readonly object subject, device
    cdef readonly bint from_source  # it may be widened from that, if need be
    cdef bint sees_groups, sees_size, is_cpu
    cdef atomic[bool] is_due  # the builder has something to do
    cdef public bint is_queued  # and has been asked
    cdef readonly object sample  # of the arguments: their sizes, and a bit for each that is a buffer
    cdef object __weakref__
    cdef char gap[64]  # callers read all that above at each launch, and the submitter takes this lock as often
    cdef Mutex groups_lock
    cdef vector[Group] groups

    # These are set once, before any group is ready.
    cdef readonly object built
    cdef vector[Field] fields
    cdef uint64_t buffers
    cdef size_t stride
    cdef vector[Width] widths
    cdef vector[Handle] kernels  # by width

    cdef Mutex launch_lock  # for the kernels' arguments, and for these two
    cdef vector[char] table
    cdef vector[int] filled  # by width: the slots that hold a buffer

    cdef void offer(self, Command *command, Batcher batcher, string &kind) noexcept nogil
    cdef void note_company(self, Command *command) noexcept nogil
    cdef int launch(
        self, Command *leader, Batcher batcher, Handle queue, uint32_t count, Handle *waits, Handle *event
    ) noexcept nogil
    cdef int take_sample(self, Command *command) except -1
    cdef int insist(self, Command *command) except -1

    cdef void _choose_group(self, Grid *grid, size_t *group) noexcept nogil
    cdef void _add_geometry(self, Grid *grid, size_t *group, string &kind) noexcept nogil
    cdef Group *_find(self, size_t *size) noexcept nogil
    cdef bint _add_arguments(self, Command *command, Batcher batcher, string &kind) noexcept nogil
    cdef int _bind(self, Command *leader, Batcher batcher, int width) noexcept nogil
