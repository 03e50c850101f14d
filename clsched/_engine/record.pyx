"""Our copy of one command: what the driver must be told, which regions it uses, and what it keeps alive."""

cimport cython
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.string cimport memcpy, memset

from clsched._core.hazards cimport region_of
from clsched._core.plan cimport ANY_LANE
from clsched._driver.opencl cimport driver, status_of
from clsched._engine.threads cimport prefetch_to_write
from clsched._memory.memory cimport BUFFER, HOST, IMAGE, PIPE, POOLED, SVM

import pyopencl as cl

from clsched._core.access import Access
from clsched._driver import calls
from clsched._engine.details import MemoryUse

cdef tuple ORIGINS = ("mark", "declare", "source", "unknown", "command")
cdef dict COMMAND_TYPES = {
    LAUNCH: cl.command_type.NDRANGE_KERNEL,
    COPY: cl.command_type.COPY_BUFFER,
    COPY_RECTANGLE: cl.command_type.COPY_BUFFER_RECT,
    FILL: cl.command_type.FILL_BUFFER,
}
# Drivers allocate at the first use. A failure on this many bytes is likely enough that the caller must see it.
cdef uint64_t LARGE = 4 << 20

cdef vector[Command *] _spares  # of dead records; allocating their vectors anew would cost a third of a launch
cdef size_t MAX_SPARES = 2048


cdef Command *_blank_command() except NULL:
    if _spares.empty():
        return new Command()
    cdef Command *command = _spares.back()
    _spares.pop_back()
    memset(&command.step.number, 0, <char *>&command.sizes - <char *>&command.step.number)
    command.step.parents.clear()
    command.step.waits.clear()
    command.sizes.clear()
    command.values.clear()
    command.uses.clear()
    command.operands.clear()
    if _spares.size() >= 2:  # they were last used a thousand commands ago, and partly on the submitter's core
        prefetch_to_write(_spares[_spares.size() - 2], sizeof(Command))
        prefetch_to_write(_spares.back().step.parents.data(), 64)
        prefetch_to_write(_spares.back().sizes.data(), 64)
        prefetch_to_write(_spares.back().values.data(), 64)
    return command


cdef Record new_record(Handle context, str name):
    cdef Record record = Record.__new__(Record)
    record.command, record.context, record.name, record.is_plain = _blank_command(), context, name, True
    record.command.step.lane = ANY_LANE
    return record


cdef object memory_use(Use use, Operand operand, object labels):
    access = Access.READ if not use.writes else Access.READ_WRITE if use.reads else Access.WRITE
    label, memory = labels[operand.index], <object>operand.memory
    return MemoryUse(label, memory, region_of(use.span), access, ORIGINS[operand.origin])


@cython.final
@cython.no_gc
@cython.freelist(1024)
cdef class Record:
    def __dealloc__(self):
        if self.command == NULL:
            return
        self.let_go()
        for operand in self.command.operands:
            Py_XDECREF(operand.memory)
        if self.command.event != NULL:
            driver.clReleaseEvent(self.command.event)
        if _spares.size() < MAX_SPARES and self.command.step.parents.capacity() <= 64:
            _spares.push_back(self.command)
        else:
            del self.command

    cdef int use(self, Memory memory, Span span, bint reads, bint writes, Origin origin, int index) except -1:
        """Add a memory operand, and hold its wrapper."""
        # Both are filled in place, as copying a struct that is just made stalls.
        cdef Use *use = &self.command.uses.emplace_back()
        cdef Operand *operand = &self.command.operands.emplace_back()
        use.span, use.reads, use.writes = span, reads, writes
        operand.memory, operand.origin, operand.index = <PyObject *>memory, origin, index
        Py_INCREF(memory)
        if span.key == HOST or memory.wrapper == NULL or memory.context != self.context:
            self.is_plain = False
        if not memory.is_used and memory.wrapper != NULL:
            self.fresh_bytes += memory.size if memory.parent is None else 0
            if memory.size >= LARGE or memory.kind == IMAGE or memory.parent is not None:
                self.is_plain = False  # the driver may only now find fault with it
        if memory.is_unplaced:
            self.fence = "it takes a view whose parent cannot be found"
        elif memory.kind == PIPE:
            self.fence = "it takes a pipe"
        elif memory.kind == SVM:
            self.uses_svm = True
            if memory.synchronises and self.is_launch:
                self.fence = "it may signal to the host through SVM atomics"
        while memory is not None:  # a view goes before its parent, as NVIDIA's driver needs
            if memory.wrapper != NULL:  # rule: a record holds its memory
                self.hold(<object>memory.wrapper)
            memory = memory.parent
        return 0

    cdef void narrow(self, size_t use, int64_t offset, int64_t size) noexcept:
        """Let an operand stand for these bytes of its buffer. A pool's block is a little larger than its array."""
        cdef Memory memory = <Memory>self.command.operands[use].memory
        cdef Span *span = &self.command.uses[use].span
        cdef int64_t whole = memory.size
        if memory.kind in (BUFFER, POOLED) and span.key != HOST and not memory.is_unplaced:
            if size > 0 and 0 <= offset <= whole - size and (offset or size < whole - whole // 8):
                span.start += offset
                span.end = span.start + size  # rule: a view stands for all its bytes
                self.is_narrowed = True

    cdef void widen(self) noexcept:
        """Let each operand stand for its whole object again."""
        cdef size_t use
        for use in range(self.command.operands.size()):
            self.command.uses[use].span = (<Memory>self.command.operands[use].memory).span

    cdef int hold(self, object value) except -1:
        self.command.held.push_back(<PyObject *>value)
        Py_INCREF(value)
        return 0

    cdef int add_value(self, const void *value, int64_t size) except -1:
        """Copy the next argument. A negative size asks for local memory."""
        cdef size_t at = self.command.values.size()
        self.command.sizes.push_back(size)
        if size == sizeof(uint64_t):  # as every buffer is; a copy of a known size needs no call
            memcpy(&self.command.values.emplace_back(), value, sizeof(uint64_t))
        elif size > 0:
            for _ in range((size + 7) >> 3):
                self.command.values.push_back(0)
            memcpy(&self.command.values[at], value, size)
        return 0

    cdef void let_go(self) noexcept:
        """Drop the wrappers. Their destructors may run any code, so the record is done with them first."""
        cdef vector[PyObject *] held
        if self.command.held.empty():
            return
        held.swap(self.command.held)
        for value in held:
            Py_XDECREF(value)
        held.clear()
        held.swap(self.command.held)

    # For profiles, captures, checks and reports.

    @property
    def number(self):
        return self.command.step.number

    @property
    def lane(self):
        """Known once it is submitted, as are `waits` and `event`."""
        return self.command.step.lane

    @property
    def waits(self):
        """The numbers of the commands on other driver queues that it waits for."""
        return self.command.step.waits

    @property
    def cover(self):
        """The number of the first command, from its leader on and on its lane, that has an event."""
        return self.command.step.cover

    @property
    def leader(self):
        """The number of the oldest command in its launch."""
        return self.command.step.leader

    @property
    def is_merged(self):
        return self.command.company > 1

    @property
    def command_type(self):
        """What the driver would call it on its own. Only for one that can gather."""
        return COMMAND_TYPES[self.command.action]

    @property
    def after(self):
        """The numbers of this queue's commands in its `wait_for`."""
        return [self.command.step.parents[index] for index in range(self.explicit_parents)]

    @property
    def event(self):
        return None if self.command.event == NULL else calls.event_from_handle(<size_t>self.command.event)

    @property
    def status(self):
        """Of its own event; 0 if it has none."""
        return 0 if self.command.event == NULL else status_of(self.command.event)

    @property
    def error(self):
        return self.command.error

    @property
    def memory_uses(self):
        cdef Command *command = self.command
        return [memory_use(command.uses[i], command.operands[i], self.labels) for i in range(command.operands.size())]
