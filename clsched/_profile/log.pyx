"""The part of a profile that runs for every command. It copies a few numbers, and keeps each event.

Times are asked for only at the end: on NVIDIA that takes 4 us a command, during which the submitter cannot launch.

Python may run in the middle of a hook and call it again, so a row is appended only once all that it needs is at hand.
"""

from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.stdint cimport uint32_t, uint64_t
from libcpp.deque cimport deque
from libcpp.string cimport string
from libcpp.unordered_map cimport unordered_map
from libcpp.vector cimport vector

from clsched._core.hazards cimport Use
from clsched._driver.opencl cimport (
    PROFILING_END, PROFILING_QUEUED, PROFILING_START, Handle, driver, status_of, time_of,
)
from clsched._engine.engine cimport Engine, shared
from clsched._engine.record cimport CALL, Command, Grid, Operand, Record, memory_use, mix
from clsched._engine.threads cimport now
from clsched._memory.memory cimport describe, is_memory
from clsched._profile.sites cimport Sites

from collections import namedtuple

from clsched._engine.watcher import Wait
from clsched._profile import trace

# All that the commands of a loop have in common, whatever their buffers.
Shape = namedtuple(
    "Shape", "name function labels size groups fence is_pageable can_repeat can_gather grid sizes values"
)
Entry = namedtuple("Entry", "queue number lane shape site called held queued start end lost uses")

cdef enum Loss:
    NONE, UNFINISHED, AFTER_INT_PTR, IN_NATIVE, FAILED, UNTIMED

cdef tuple LOSSES = (None, trace.UNFINISHED, trace.AFTER_INT_PTR, trace.IN_NATIVE, trace.FAILED, trace.UNTIMED)
cdef dict WAITS = {Wait.ASKED: trace.WAITS, Wait.COPY: trace.BLOCKS, Wait.DROP: trace.DROPS}
cdef object DROP = Wait.DROP
cdef size_t CLOCK_INTERVAL = 64  # commands

cdef struct Row:
    uint64_t number
    double called
    Handle event  # owned, from when it retires until the log is closed
    uint64_t queued, start, end  # on the device's clock
    float held
    uint32_t shape, site, operands, queue
    short lane
    char loss
    char ties_clocks  # the driver probably got it soon after the call

cdef struct Used:
    Use use
    Operand operand

cdef struct Stop:
    uint32_t queue, site
    uint64_t before, upto
    double start, end


cdef uint64_t _digest_of_launch(Command *command) noexcept:
    """Of its sizes and of every argument that is no buffer."""
    cdef uint64_t digest = command.grid.dimensions
    cdef size_t index, word, at = 0
    for index in range(3):
        digest = mix(mix(mix(digest, command.grid.size[index]), command.grid.group[index]), command.grid.offset[index])
    for index in range(command.sizes.size()):
        digest = mix(digest, command.sizes[index])
        for word in range(<size_t>(max(command.sizes[index], 0) + 7) >> 3):
            digest = digest if command.buffers >> index % 64 & 1 else mix(digest, command.values[at + word])
        at += (max(command.sizes[index], 0) + 7) >> 3
    return digest


cdef uint64_t _digest_of_transfer(dict arguments) except? 0:
    cdef uint64_t digest = 0
    for name, value in arguments.items():
        if name in ("pattern", "color"):
            value = memoryview(value).tobytes("A")
        elif name == "hostbuf" or is_memory(value):
            continue
        digest = mix(digest, hash(value if type(value) in (int, bool, bytes) else repr(value)))
    return digest


cdef void _read_times(Row *row) noexcept:
    row.start, row.end = time_of(row.event, PROFILING_START), time_of(row.event, PROFILING_END)
    row.queued = time_of(row.event, PROFILING_QUEUED) if row.ties_clocks else 0
    row.loss = NONE if row.start and row.end else FAILED if status_of(row.event) else UNTIMED
    driver.clReleaseEvent(row.event)
    row.event = NULL


cdef class Log:
    cdef readonly Sites sites
    cdef readonly list shapes, engines
    cdef readonly dict after  # by row: the numbers of the commands in its `wait_for`
    cdef readonly dict made  # by memory: the next row when it was allocated
    cdef readonly uint64_t skip, limit, seen  # commands
    cdef double began
    cdef deque[Row] rows
    cdef deque[Used] used  # of each row in turn
    cdef deque[Stop] stops
    cdef list stops_for  # what the host did at each
    cdef vector[uint64_t] awaited  # by queue: the newest command that is from before the log, or was waited for
    cdef unordered_map[uint64_t, uint32_t] shape_numbers  # by digest
    cdef unordered_map[size_t, size_t] unread  # the rows of the commands in flight, by address

    def __init__(self, uint64_t skip, uint64_t limit):
        self.skip, self.limit, self.began = skip, limit, now()
        self.sites, self.shapes, self.engines, self.stops_for, self.after, self.made = Sites(), [], [], [], {}, {}

    def __dealloc__(self):
        for used in self.used:
            Py_XDECREF(used.operand.memory)

    cdef inline bint _is_recording(self) noexcept:
        return self.skip <= self.seen < self.skip + self.limit

    @property
    def is_recording(self):
        return self._is_recording()

    def switched(self):
        """Recording has just begun, or has reached its limit."""

    def attached(self, Engine engine):
        self.awaited.push_back(engine.flight.newest)
        self.engines.append(engine)

    cdef uint32_t _queue(self, Engine engine) except? 0:
        """Most commands are on the newest queue."""
        cdef Py_ssize_t queue = len(self.engines) - 1
        while self.engines[queue] is not engine:
            queue -= 1
        return queue

    def recorded(self, Engine engine, Record record):
        cdef bint was_recording = self._is_recording()
        cdef uint64_t seen = self.seen + 1
        self.seen = seen
        if was_recording:
            self._add(engine, record)
        if seen == self.skip or seen == self.skip + self.limit:
            self.switched()

    cdef int _add(self, Engine engine, Record record) except -1:
        cdef Command *command = record.command
        cdef uint32_t shape = self._shape(engine, record), site = self.sites.here(), queue = self._queue(engine)
        after = record.after if record.explicit_parents else None
        cdef size_t index, at = self.rows.size()
        self.rows.push_back(Row(
            command.step.number, record.called - self.began, NULL, 0, 0, 0, 0, shape, site, command.operands.size(),
            queue, 0, UNFINISHED, at % CLOCK_INTERVAL == 0 or engine.window.submitted.load() >= command.step.number,
        ))
        for index in range(command.operands.size()):
            self.used.push_back(Used(command.uses[index], command.operands[index]))
            Py_INCREF(<object>command.operands[index].memory)
        if engine.loans and not engine.always_timed:
            self.rows[at].loss = AFTER_INT_PTR if engine.is_exposed else IN_NATIVE
        if command.step.number <= engine.flight.cleared:
            self._take_event(&self.rows[at], command)
        else:
            self.unread[<size_t>command] = at
        if after is not None:
            self.after[at] = after
        self.rows[at].held = now() - record.called
        return 0

    cdef uint32_t _shape(self, Engine engine, Record record) except? 0:
        cdef Command *command = record.command
        cdef bint can_gather = command.action != CALL and record.is_plain and record.fence is None
        cdef bint can_repeat = record.foreign is None and not engine.replays
        cdef uint64_t digest = mix(mix(record.shape, record.size), <size_t><PyObject *>record.fence)
        if record.is_launch:
            can_repeat &= command.action != CALL and command.sizes.size() <= 64
            digest = mix(digest, _digest_of_launch(command))
        else:
            can_repeat &= record.detail is not None and record.detail.entry.can_repeat
            digest = mix(digest, _digest_of_transfer(record.detail.arguments) if can_repeat else 0)
            digest = mix(mix(digest, hash(record.name)), command.grid.dimensions)
        digest = mix(digest, can_gather << 2 | can_repeat << 1 | record.is_pageable)
        if not self.shape_numbers.count(digest):
            group = command.grid.group[0] * command.grid.group[1] * command.grid.group[2]
            groups = record.size // group if command.grid.has_group and group else 0
            grid = (<char *>&command.grid)[:sizeof(Grid) if command.grid.dimensions else 0]
            values = (<char *>command.values.data())[:8 * command.values.size()] if command.values.size() else b""
            shape = tuple.__new__(Shape, (
                record.name, record.function, record.labels, record.size, groups, record.fence, record.is_pageable,
                can_repeat, can_gather, grid, command.sizes, values,
            ))
            self.shapes.append(shape)
            self.shape_numbers[digest] = len(self.shapes) - 1
        return self.shape_numbers[digest]

    def held_back(self, double seconds):
        if self._is_recording() and not self.rows.empty():
            self.rows.back().held += seconds

    def retired(self, Record record):
        if self.unread.count(<size_t>record.command):
            self._take_event(&self.rows[self.unread[<size_t>record.command]], record.command)
            self.unread.erase(<size_t>record.command)

    cdef void _take_event(self, Row *row, Command *command) noexcept:
        row.lane = command.step.lane
        if row.loss == UNFINISHED and (command.error or command.event == NULL):
            row.loss = FAILED
        elif row.loss == UNFINISHED:
            row.event = command.event
            driver.clRetainEvent(row.event)

    def host_waited(self, Engine engine, uint64_t upto, double started, how):
        cdef uint32_t queue = self._queue(engine)
        if self._is_recording() and (upto > self.awaited[queue] or how is not DROP):
            self._stop(queue, upto, started, WAITS[how])
        self.awaited[queue] = max(self.awaited[queue], upto)

    def interrupted(self, Engine engine, what):
        if self._is_recording() or what == trace.EXPOSES:
            self._stop(self._queue(engine), 0, now(), what)

    cdef int _stop(self, uint32_t queue, uint64_t upto, double started, str what) except -1:
        cdef double ended = now()
        cdef uint32_t site = self.sites.here()
        if self.stops.size() < 2 * self.limit + 64:  # a loop may do nothing but wait
            self.stops_for.append(what)
            self.stops.push_back(Stop(queue, site, self.rows.size(), upto, started - self.began, ended - self.began))
        return 0

    def allocated(self, block):
        if self._is_recording() and <uint64_t>len(self.made) < 4 * self.limit:
            self.made[describe(block)] = self.rows.size()

    def close(self):
        """Read the times, and note the lanes of the commands that have not ended."""
        cdef Record record
        cdef size_t at
        for engine in self.engines:
            for record in engine.flight.in_flight():
                if self.unread.count(<size_t>record.command):
                    self.rows[self.unread[<size_t>record.command]].lane = max(record.command.step.lane, 0)
        self.unread.clear()
        for at in range(self.rows.size() if shared.refusal is None else 0):  # a forked child must not call the driver
            if self.rows[at].event != NULL:
                _read_times(&self.rows[at])

    def entries(self, convert):
        """Each row in Python's terms. `convert` gets each different list of uses once, and gives the entry's `uses`."""
        cdef size_t at, index, first = 0
        cdef Row row
        cdef string key
        cdef dict known = {}
        for at in range(self.rows.size()):
            row, labels = self.rows[at], self.shapes[self.rows[at].shape].labels
            key.clear()
            for index in range(first, first + row.operands):
                key.append(<char *>&self.used[index], sizeof(Used))
            uses = known.get((id(labels), <bytes>key))
            if uses is None:
                found = []
                for index in range(first, first + row.operands):
                    found.append(memory_use(self.used[index].use, self.used[index].operand, labels))
                uses = known[id(labels), <bytes>key] = convert(found)
            first += row.operands
            yield Entry(
                row.queue, row.number, row.lane, row.shape, row.site, row.called, row.held, row.queued, row.start,
                row.end, LOSSES[row.loss], uses,
            )

    def waits(self):
        """For each: its queue, the next row, the command waited for, what it was, its start and end, and its site."""
        cdef Stop stop
        for index, what in enumerate(self.stops_for):
            stop = self.stops[index]
            yield stop.queue, stop.before, stop.upto, what, stop.start, stop.end, stop.site
