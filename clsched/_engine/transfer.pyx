"""From a copy, fill, map or marker to a record."""

from cpython.buffer cimport PyBUF_ANY_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from cpython.number cimport PyNumber_Index
from cpython.object cimport PyObject
from libc.stdint cimport UINT32_MAX, UINT64_MAX, uint32_t, uint64_t

from clsched._driver.opencl cimport MEM_READ_ONLY, MEM_WRITE_ONLY, Handle
from clsched._driver.redirect cimport Original
from clsched._engine.record cimport CALL, COPY, COPY_RECTANGLE, FILL, FROM_COMMAND, Extent, Record, mix, new_record
from clsched._memory.memory cimport IMAGE, Memory, describe, describe_host, is_memory

import math
import sys

import pyopencl.array

from clsched._driver import calls
from clsched._engine import details
from clsched._memory.pinned import is_pageable

cdef tuple LABELS = ("the source", "the target", "the host array", "the mapped memory")
cdef object read_buffer = calls.read_buffer, copy_buffer = calls.copy_buffer, ARRAY_MODULE = vars(pyopencl.array)
cdef float DEVICE_BYTE = 1 / 200e9, HOST_BYTE = 1 / 10e9  # seconds; rough, as they only choose a lane
cdef float SLOW_BYTE = 1 / 5e9  # seconds; few devices need longer to copy one
cdef uint64_t MOST_ITEMS = 1 << 16, MOST_ITEMS_ON_A_CPU = 1 << 10  # beyond these, the driver's own copy is as good


cdef class _Call:
    cdef object entry
    cdef dict named

    def __call__(self, queue, waits):
        cdef list names = ["queue"], values = [queue]
        for name, value in self.named.items():
            names.append(name)
            values.append(value)
        if waits and self.entry.takes_waits:
            names.append("wait_for")
            values.append(waits)
        elif waits:
            calls.marker(queue, waits)
        return (<Original>self.entry.original).call(tuple(values), tuple(names))


cpdef object transfer(Engine engine, object entry, dict named, object wait_for):
    """Submit a call of one of the entry points. `named` has its arguments, without the queue and the wait list."""
    cdef Record record = new_record(engine.context, entry.name)
    cdef _Call call = _Call.__new__(_Call)
    cdef Memory memory
    cdef bint is_read
    cdef str parameter, role
    original = entry.original
    call.entry, call.named = entry, named
    record.call, record.labels, record.fence = call, LABELS, entry.fence
    host = None
    for parameter, role in entry.roles:
        value, is_read = named.get(parameter), role == "r" or role == "R"
        if role == "R" or role == "W":
            host, memory = value, describe_host(value)
            record.use(memory, memory.span, is_read, not is_read, FROM_COMMAND, 2)  # rule: host arrays
            continue
        values = [value]
        if parameter in ("mem_objects", "svms"):
            values = named[parameter] = [] if value is None else list(value)
        for value in values:
            if is_memory(value):  # pyopencl refuses the rest
                memory = describe(value)
                record.use(memory, memory.span, is_read, not is_read, FROM_COMMAND, not is_read)
    try:
        record.size = _size(record, named)
        if host is None:
            _read_extent(record, original, named)
    except (BufferError, KeyError, OverflowError, TypeError, ValueError):  # left to pyopencl, which mostly refuses it
        record.command.action = CALL
    record.command.step.cost = record.size * (DEVICE_BYTE if host is None else HOST_BYTE)
    record.length = record.size * SLOW_BYTE
    if _reads_a_view(record, original):
        record.narrow(0, named.get("src_offset", 0), record.size)
    if engine.merges and record.command.action != CALL:
        _offer_as_launch(record, engine)
    if engine.flight.watchers:
        record.is_pageable = host is not None and is_pageable(host)
        record.detail = details.Transfer(entry, named)
    result = engine.submit(record, wait_for)
    engine.upkeep()
    return result


def submit_call(Engine engine, str name, call, wait_for, written=(), fence=None):
    """Submit any other call that enqueues. It gets a driver queue and a wait list, and writes these memories."""
    cdef Record record = new_record(engine.context, name)
    cdef Memory memory
    record.call, record.labels, record.fence = call, LABELS, fence
    for memory in written:
        record.use(memory, memory.span, False, True, FROM_COMMAND, 3)
    event = engine.submit(record, wait_for)
    engine.upkeep()
    return event


cdef bint _reads_a_view(Record record, object original) except -1:
    """Whether it is an array's download or copy of a part of its buffer."""
    if not (original is read_buffer or original is copy_buffer) or record.command.operands.size() != 2:
        return False
    if record.size == (<Memory>record.command.operands.front().memory).size:
        return False
    caller = sys._getframe().f_back  # of `enqueue_copy`
    return caller is not None and caller.f_globals is ARRAY_MODULE


cdef uint64_t _size(Record record, dict named) except? 0:
    """The bytes that a command moves, as far as its arguments say."""
    cdef uint64_t smallest = UINT64_MAX, pixel = 1
    cdef Memory memory
    for operand in record.command.operands:
        memory = <Memory>operand.memory
        smallest = min(smallest, memory.size)
        if memory.kind == IMAGE and memory.wrapper != NULL:
            pixel = memory.value.element_size
    if type(named.get("region")) in (tuple, list):
        return math.prod(map(int, named["region"])) * pixel
    size = named.get("byte_count", named.get("size"))
    if size is not None and size >= 0:
        return size
    return 0 if record.command.operands.empty() else smallest


cdef int _read_numbers(size_t *numbers, int count, object given, size_t default) except -1:
    if type(given) not in (tuple, list) or len(given) > count:
        raise TypeError
    for index in range(count):
        numbers[index] = PyNumber_Index(given[index]) if index < len(given) else default
    return 0


cdef int _read_extent(Record record, object original, dict named) except -1:
    """Copy the arguments of a fill or a copy between buffers, so that it can gather."""
    cdef Extent *at = &record.command.extent
    cdef Py_buffer pattern
    cdef size_t index, count
    if original is copy_buffer and record.command.operands.size() == 2:
        at.source_origin[0] = PyNumber_Index(named.get("src_offset", 0))
        at.target_origin[0] = PyNumber_Index(named.get("dst_offset", 0))
        PyNumber_Index(named.get("byte_count", 0))
        at.region[0], record.command.action = record.size, COPY  # by default, all of the smaller buffer
    elif original is calls.copy_rectangle and record.command.operands.size() == 2:
        _read_numbers(at.source_origin, 3, named["src_origin"], 0)
        _read_numbers(at.target_origin, 3, named["dst_origin"], 0)
        _read_numbers(at.region, 3, named["region"], 1)
        _read_numbers(at.source_pitches, 2, () if named.get("src_pitches") is None else named["src_pitches"], 0)
        _read_numbers(at.target_pitches, 2, () if named.get("dst_pitches") is None else named["dst_pitches"], 0)
        record.command.action = COPY_RECTANGLE
    elif original is calls.fill_buffer and record.command.operands.size() == 1:
        at.target_origin[0], at.region[0] = PyNumber_Index(named["offset"]), PyNumber_Index(named["size"])
        PyObject_GetBuffer(named["pattern"], &pattern, PyBUF_ANY_CONTIGUOUS)
        record.add_value(pattern.buf, pattern.len)
        at.pattern_size, record.command.action = pattern.len, FILL
        PyBuffer_Release(&pattern)
    else:
        return 0
    cdef Memory memory
    cdef Memory source = <Memory>record.command.operands.front().memory
    cdef Memory target = <Memory>record.command.operands.back().memory
    at.source, at.target = <Handle>source.handle, <Handle>target.handle
    # The driver has the last word on every new combination of these, so none needs a check of ours.
    cdef size_t *numbers = at.source_origin
    count = (sizeof(Extent) - 2 * sizeof(Handle)) // sizeof(size_t)
    for index in range(count):
        record.shape = mix(record.shape, numbers[index])
    record.shape = mix(mix(record.shape, record.command.action), hash(tuple(named)))
    for memory in (source, target):
        record.shape = mix(mix(record.shape, memory.size), memory.kind == IMAGE)
    if source.span.key == target.span.key:
        record.shape = mix(mix(mix(record.shape, source.span.start), target.span.start), source.handle == target.handle)
    return 0


cdef bint _flatten(uint32_t *place, size_t *origin, size_t *pitches, size_t *region) noexcept:
    """Set a rectangle's first byte and its two pitches. False if one needs more than 32 bits."""
    cdef uint64_t row = pitches[0] or region[0], plane = pitches[1] or row * region[1]
    cdef uint64_t first = origin[0] + origin[1] * row + origin[2] * plane
    place[0], place[1], place[2] = first, row if region[1] > 1 else 0, plane if region[2] > 1 else 0
    return max(first, row, plane) <= UINT32_MAX


cdef int _offer_as_launch(Record record, Engine engine) except -1:
    """Give a small copy or fill the grid and the arguments of the kernel in `widening.moves` too."""
    cdef Extent *at = &record.command.extent
    cdef bint is_fill = record.command.action == FILL
    cdef Memory source = <Memory>record.command.operands.front().memory
    cdef Memory target = <Memory>record.command.operands.back().memory
    cdef uint32_t[4] read = [0, 0, 0, 0], written
    cdef size_t[3] region = [at.region[0], max(at.region[1], 1), max(at.region[2], 1)]
    cdef Handle nothing = NULL
    cdef size_t index
    if target.flags & MEM_READ_ONLY or (not is_fill and source.flags & MEM_WRITE_ONLY):  # those bind kernels only
        return 0
    if not _flatten(written, at.target_origin, at.target_pitches, region) or at.pattern_size > sizeof(read):
        return 0
    if not (at.pattern_size if is_fill else _flatten(read, at.source_origin, at.source_pitches, region)):
        return 0
    cdef uint64_t bits = region[0] | read[0] | read[1] | read[2] | written[0] | written[1] | written[2]
    cdef size_t unit = 1 if bits % 4 else 4 if bits % 16 else 16
    if not 0 < record.size // unit <= (MOST_ITEMS_ON_A_CPU if engine.shares_cores else MOST_ITEMS):
        return 0
    for index in range(sizeof(read) if is_fill else 0):
        (<char *>read)[index] = (<char *>record.command.values.data())[index % at.pattern_size]
    written[3] = unit
    record.command.sizes.clear()
    record.command.values.clear()
    record.add_value(read, sizeof(read))
    record.add_value(written, sizeof(written))
    record.add_value(&nothing if is_fill else &at.source, sizeof(Handle))
    record.add_value(&at.target, sizeof(Handle))
    record.command.grid.dimensions, record.command.grid.size = 3, [region[0] // unit, region[1], region[2]]
    record.command.buffers, record.command.merger = 0b1100, <PyObject *>engine.mover
    record.command.share = record.command.step.cost
    return 0
