"""Gives planned commands to the driver, with the wait lists and flushes that they need."""

cimport cython
from libc.stdint cimport int64_t, uint32_t

from clsched._core.plan cimport HOME, Step
from clsched._driver.opencl cimport driver
from clsched._engine.merger cimport Merger
from clsched._engine.record cimport COPY, COPY_RECTANGLE, LAUNCH, Extent, Grid, command_of


cdef inline size_t queue_of(Command *command) noexcept nogil:
    """Home comes first, and then the plain and the timed queue of each lane."""
    return 0 if command.step.track == HOME else 1 + 2 * command.step.lane + command.step.track


cdef int _set_arguments(Command *command) noexcept nogil:
    cdef uint64_t *value = command.values.data()
    cdef int64_t size
    cdef uint32_t index = 0
    cdef int code = 0
    for size in command.sizes:
        if size > 0:
            code = code or driver.clSetKernelArg(command.kernel, index, size, value)
            value += (size + 7) >> 3
        else:
            code = code or driver.clSetKernelArg(command.kernel, index, -size, NULL)
        index += 1
    return code


@cython.final
cdef class Lanes:
    def __init__(self, ring):
        self.needs_flushes = ring.needs_flushes
        self.wrappers = [ring.home]
        for pair in zip(ring.plain, ring.timed):
            self.wrappers += pair
        for queue in self.wrappers:
            self.queues.push_back(<Handle><size_t>queue.int_ptr)
        self.is_unflushed.resize(self.queues.size())

    cdef void forget(self, uint64_t retired) noexcept nogil:
        while self.forgotten < retired:
            self.commands.pop_front()
            self.forgotten += 1

    cdef size_t prepare(self, Command *command) noexcept nogil:
        """Fill `wait_list` for the command, and give the queue that it is about to be put on."""
        cdef size_t queue = queue_of(command)
        cdef Command *parent
        cdef uint64_t number
        if queue != self.last_queue:
            self.start()
        self.wait_list.clear()
        for number in command.step.waits:
            parent = self.commands[number - self.forgotten - 1]
            self._flush(queue_of(parent))  # OpenCL asks for that before another queue waits
            if parent.event != NULL:
                self.wait_list.push_back(parent.event)
        self.is_unflushed[queue], self.last_queue = True, queue
        return queue

    cdef int enqueue(self, Command *command) noexcept nogil:
        """Submit a launch, a copy or a fill. Gives the driver's error code."""
        cdef Handle queue = self.queues[self.prepare(command)]
        cdef uint32_t count = self.wait_list.size()
        cdef Handle *waits = self.wait_list.data() if count else NULL
        cdef Handle *event = &command.event if command.step.signals else NULL
        cdef Grid *grid = &command.grid
        cdef Extent *at = &command.extent
        cdef int code
        self.events += command.step.signals
        if command.action == LAUNCH:
            command.kernel_lock.lock()
            code = _set_arguments(command) or driver.clEnqueueNDRangeKernel(
                queue, command.kernel, grid.dimensions, &grid.offset[0] if grid.has_offset else NULL, grid.size,
                &grid.group[0] if grid.has_group else NULL, count, waits, event,
            )
            command.kernel_lock.unlock()
            return code
        if command.action == COPY:
            return driver.clEnqueueCopyBuffer(
                queue, at.source, at.target, at.source_origin[0], at.target_origin[0], at.region[0], count, waits, event
            )
        if command.action == COPY_RECTANGLE:
            return driver.clEnqueueCopyBufferRect(
                queue, at.source, at.target, at.source_origin, at.target_origin, at.region, at.source_pitches[0],
                at.source_pitches[1], at.target_pitches[0], at.target_pitches[1], count, waits, event,
            )
        return driver.clEnqueueFillBuffer(
            queue, at.target, command.values.data(), at.pattern_size, at.target_origin[0], at.region[0],
            count, waits, event,
        )

    cdef bint enqueue_batch(self, Command *leader, Batcher batcher) noexcept nogil:
        """Submit a batch as one launch, whose event all its members share. False if the driver refused that."""
        cdef Handle queue = self.queues[self.prepare(leader)]
        cdef uint32_t count = self.wait_list.size()
        cdef Handle *event = &leader.event if leader.step.signals else NULL
        cdef Step *step = leader.step.next_member
        cdef Handle *waits = self.wait_list.data() if count else NULL
        if (<Merger>leader.merger).launch(leader, batcher, queue, count, waits, event):
            return False
        leader.company = 1
        while step != NULL:
            leader.company, step = leader.company + 1, step.next_member
        step = leader.step.next_member
        while step != NULL:
            command_of(step).company = leader.company
            if step.signals:
                command_of(step).event = leader.event
                driver.clRetainEvent(leader.event)
            step = step.next_member
        self.events += leader.step.signals
        self.batches, self.merged = self.batches + 1, self.merged + leader.company
        return True

    cdef void enqueue_marker(self, Command *command) noexcept nogil:
        """Put a marker in a command's place. Later commands rely on it for the order of all that it waited for."""
        cdef Handle queue = self.queues[self.prepare(command)]
        cdef uint32_t count = self.wait_list.size()
        if driver.clEnqueueMarkerWithWaitList(queue, count, self.wait_list.data() if count else NULL, &command.event):
            command.event = NULL

    cdef void start(self) noexcept nogil:
        """See that the device starts on what was enqueued last. Home is left as lazy as a plain queue."""
        if self.needs_flushes and self.last_queue:
            self._flush(self.last_queue)

    cdef void flush(self) noexcept nogil:
        cdef size_t queue
        for queue in range(self.queues.size()):
            self._flush(queue)

    cdef void flush_behind(self, Command *command) noexcept nogil:
        driver.clFlush(self.queues[queue_of(command)])

    cdef void _flush(self, size_t queue) noexcept nogil:
        if self.is_unflushed[queue]:
            self.is_unflushed[queue] = False
            self.flushes += 1
            driver.clFlush(self.queues[queue])
