# Our copy of one command. The submitter sees only its `Command`.

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t
from libcpp cimport bool
from libcpp.atomic cimport atomic
from libcpp.vector cimport vector

from clsched._core.hazards cimport Span, Use
from clsched._core.plan cimport Step
from clsched._driver.opencl cimport Handle
from clsched._engine.threads cimport Mutex
from clsched._memory.memory cimport Memory

cdef enum Action:
    CALL  # the caller makes pyopencl's own call
    LAUNCH
    COPY
    COPY_RECTANGLE
    FILL

cdef enum Origin:  # of what we know about an access; `ORIGINS` has the names
    FROM_MARK, FROM_DECLARE, FROM_SOURCE, FROM_NOTHING, FROM_COMMAND

cdef struct Grid:
    unsigned dimensions
    bint has_offset, has_group  # without them, and past `dimensions`, offsets are 0 and sizes 1
    size_t offset[3]
    size_t size[3]
    size_t group[3]

cdef struct Extent:  # of a copy or a fill; a linear one uses the first of each three
    Handle source, target
    size_t source_origin[3]
    size_t target_origin[3]
    size_t region[3]
    size_t source_pitches[2]
    size_t target_pitches[2]
    size_t pattern_size

cdef struct Operand:
    PyObject *memory  # owned
    Origin origin
    int index  # into the record's labels

cdef cppclass Command:  # it is used again, and then all from `step.number` up to `sizes` is zeroed
    Step step  # first, for `command_of`
    Action action
    Handle kernel  # ours, not the user's
    Mutex *kernel_lock  # queues share that kernel
    Grid grid
    Extent extent
    uint64_t buffers  # a bit for each argument that is a buffer or null
    PyObject *merger  # borrowed from what the record holds; NULL if it must go singly
    float share  # seconds for which it would keep the whole device busy
    size_t merged_group[3]
    int company  # the commands in its launch, if the driver took several as one
    Handle event  # owned; NULL unless `step.signals`
    atomic[bool] is_held  # the program has not dropped its lazy event
    int error  # the driver's answer if it refused, or else that of a command that this one depends on
    bint is_retried
    vector[int64_t] sizes  # of each argument, negated for local memory
    vector[uint64_t] values  # their bytes, each starting on a new word; a fill's start with its pattern
    # These are for the caller's side alone.
    vector[Use] uses
    vector[Operand] operands  # one for each use
    vector[PyObject *] held  # owned: wrappers, and the kernel


@cython.final
@cython.no_gc
cdef class Record:
    cdef Command *command  # owned
    cdef Handle context
    cdef uint64_t shape  # equal for commands that the driver accepts or refuses alike
    cdef uint64_t work  # equal for launches that take about as long; 0 for other commands
    cdef uint64_t fresh_bytes  # of the held memory that no command used before
    cdef float length  # seconds on the device, rather too many than too few; 0 if unknown
    cdef uint64_t work_before  # for `LazyWaits`
    cdef bint is_narrowed  # an operand stands for an array's view or a marked range, and not for its whole object
    cdef size_t explicit_parents  # the first so many came from `wait_for`
    cdef bint is_plain  # all its operands are plain memory objects, which it holds
    cdef bint is_opaque, uses_svm
    cdef readonly bint is_sampled  # it is timed, to learn its cost
    cdef readonly bint is_join  # one of our own fences, which is no command of the program's
    cdef readonly bint is_launch
    cdef readonly str name
    cdef public str fence  # why it orders against everything
    cdef public object call  # (driver queue, wait list) -> what pyopencl returns
    cdef public object labels  # of its operands
    cdef public object foreign  # events in `wait_for` that are not this queue's, or None
    cdef public bint is_gated  # one of those was pending
    cdef public object alias  # the driver event that native code is given, once its handle is asked for
    cdef list kept  # these live until it retires
    cdef public object detail  # all that the call said, while something watches that needs it
    cdef object function  # of a launch, until the watchers have seen it
    cdef public uint64_t size  # work-items, or bytes
    cdef public bint is_pageable
    cdef double called  # on the host's clock, while something watches

    cdef int use(self, Memory memory, Span span, bint reads, bint writes, Origin origin, int index) except -1
    cdef void narrow(self, size_t use, int64_t offset, int64_t size) noexcept
    cdef void widen(self) noexcept
    cdef int hold(self, object value) except -1
    cdef int add_value(self, const void *value, int64_t size) except -1
    cdef void let_go(self) noexcept

cdef Record new_record(Handle context, str name)
cdef object memory_use(Use use, Operand operand, object labels)


cdef inline Command *command_of(Step *step) noexcept nogil:
    return <Command *>step


cdef inline uint64_t mix(uint64_t digest, uint64_t value) noexcept nogil:
    """Fold a value into a digest."""
    digest = (digest ^ value) * 0x9E3779B97F4A7C15ULL
    return digest ^ digest >> 29
