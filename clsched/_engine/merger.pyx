"""Says which launches of a function may share one, and gives such a batch to the driver.

`widening.layout` has the form of a merged launch. Until the builder has the widened kernel ready for a group size,
launches go singly, and those that would have had company are counted.
"""

cimport cython
from libc.limits cimport INT_MAX
from libc.stdint cimport uint8_t
from libc.string cimport memcmp, memcpy

from clsched._core.batches cimport MAX_SLOTS
from clsched._core.plan cimport Step
from clsched._driver.opencl cimport driver
from clsched._engine.record cimport command_of

import pyopencl as cl

from clsched._driver import calls
from clsched._kernels.widening import layout

cpdef enum:
    MAX_GROUPS = 16
    LOAD_AFTER = 32  # missed launches, after which a widened program is looked for on disk
    BUILD_AFTER = 1000  # and after which it is built

UNKNOWN_GROUP, ODD_GRID = (0, 0, 0), (0, 0, 1)  # in place of a group size, for launches that cannot have one

cdef int SLOT = layout.Role.SLOT, ROW = layout.Role.ROW, SHARED = layout.Role.SHARED
cdef size_t DEPTH_BITS = layout.DEPTH_BITS
cdef size_t[3] MOST_ITEMS = [1 << 30, 65535, (1 << DEPTH_BITS) - 1]
cdef size_t[3] MOST_OFFSET = [1 << 29, 1 << 29, 1 << 18]
cdef float SLOT_COST = 0.08e-6, BYTE_COST = 0.6e-9  # seconds of NVIDIA's enqueue, whether they are used or not


cdef inline void _add(string &kind, uint64_t word) noexcept nogil:
    kind.append(<char *>&word, sizeof(word))


cdef inline size_t _groups(size_t size, size_t group) noexcept nogil:
    return (size + group - 1) // group


cdef inline uint64_t _scale(size_t size, size_t least) noexcept nogil:
    """Equal for sizes within a factor of four. A batch is as large as its largest member."""
    cdef uint64_t scale = 0
    while size > least << 2 * scale:
        scale += 1
    return scale


@cython.final
cdef class Merger:
    def __init__(self, subject, device, bint from_source):
        self.from_source = from_source
        self.subject, self.device, self.is_cpu = subject, device, device.type & cl.device_type.CPU
        self.sees_groups, self.sees_size = subject.sees_groups, subject.sees_size

    # For the thread that has a window's turn

    cdef void offer(self, Command *command, Batcher batcher, string &kind) noexcept nogil:
        """Tell the batcher all in which members must agree, and which buffers need a slot."""
        cdef size_t first_buffer = batcher.buffers.size()
        self._choose_group(&command.grid, command.merged_group)
        self.groups_lock.lock()
        cdef Group *group = self._find(command.merged_group)
        cdef State state = REFUSED if group == NULL else group.state
        self.groups_lock.unlock()
        if state == REFUSED:
            return
        kind.clear()
        _add(kind, <size_t>command.merger)
        _add(kind, state)
        self._add_geometry(&command.grid, command.merged_group, kind)
        if state == WANTED:
            batcher.offer(kind, NULL, command.share, first_buffer)
        elif self._add_arguments(command, batcher, kind):
            batcher.offer(kind, &self.widths, command.share, first_buffer)

    cdef void _add_geometry(self, Grid *grid, size_t *group, string &kind) noexcept nogil:
        cdef size_t axis
        _add(kind, grid.dimensions)
        for axis in range(3):
            _add(kind, group[axis] << 32 | grid.offset[axis])
            _add(kind, grid.size[axis] if self.sees_size else _scale(grid.size[axis], 1024 if axis == 0 else 4))

    cdef void _choose_group(self, Grid *grid, size_t *group) noexcept nogil:
        """Set `group`. Where the choice is ours, few work-items get small groups, to reach more of a GPU."""
        cdef size_t axis, items = grid.size[0] * grid.size[1] * grid.size[2]
        cdef size_t room = 64 if self.is_cpu else 32 if items <= 1024 else 128 if items <= 16384 else 256
        cdef bint is_odd = False
        for axis in range(3):
            is_odd |= grid.size[axis] > MOST_ITEMS[axis] or grid.offset[axis] >= MOST_OFFSET[axis]
            is_odd |= grid.has_group and grid.size[axis] % grid.group[axis] != 0
        if is_odd or (self.sees_groups and not grid.has_group):
            group[0], group[1], group[2] = 0, 0, is_odd
            return
        for axis in range(3):
            if grid.has_group:
                group[axis] = grid.group[axis]
            elif self.sees_size:  # so there can be no padding
                group[axis] = min(room, grid.size[axis])
                while grid.size[axis] % group[axis]:
                    group[axis] -= 1
            else:
                group[axis] = room if axis < min(grid.dimensions, 2) else 1
                while axis == 0 and grid.dimensions > 1 and group[0] > 8 and group[0] >= 2 * grid.size[0]:
                    group[0] //= 2
            room //= group[axis]

    cdef Group *_find(self, size_t *size) noexcept nogil:
        """With `groups_lock`. NULL if this group size is one too many."""
        cdef size_t index
        for index in range(self.groups.size()):
            if not memcmp(self.groups[index].size, size, 3 * sizeof(size_t)):
                return &self.groups[index]
        if self.groups.size() == MAX_GROUPS:
            return NULL
        self.groups.push_back(Group([size[0], size[1], size[2]], WANTED, 0, LOAD_AFTER, 0))
        return &self.groups.back()

    cdef bint _add_arguments(self, Command *command, Batcher batcher, string &kind) noexcept nogil:
        """False if they are not of the sorts and sizes that the kernel was widened for."""
        cdef uint64_t *value = command.values.data()
        cdef size_t index
        cdef int64_t size
        if command.buffers != self.buffers:
            return False
        for index in range(self.fields.size()):
            size = command.sizes[index]
            if max(size, 0) != self.fields[index].size:
                return False
            if self.fields[index].role == SLOT:
                batcher.buffers.push_back(value[0])
            if self.fields[index].role == SHARED:  # rule: members agree in what they share
                _add(kind, size)
                kind.append(<char *>value, max(size, 0))
            value += (max(size, 0) + 7) >> 3
        return True

    cdef void note_company(self, Command *command) noexcept nogil:
        self.groups_lock.lock()
        cdef Group *group = self._find(command.merged_group)
        group.missed += group.missed < BUILD_AFTER
        if group.missed >= group.due_at:
            self.is_due.store(True)
        self.groups_lock.unlock()

    cdef int launch(
        self, Command *leader, Batcher batcher, Handle queue, uint32_t count, Handle *waits, Handle *event
    ) noexcept nogil:
        """Submit a batch of the round at hand. After an error code, launches of this group size go singly."""
        cdef size_t *group = leader.merged_group
        cdef size_t[3] size = [0, 0, 0]
        cdef size_t axis, members = 0
        cdef Step *step = &leader.step
        while step != NULL:
            for axis in range(3):
                size[axis] = max(size[axis], _groups(command_of(step).grid.size[axis], group[axis]) * group[axis])
            step, members = step.next_member, members + 1
        cdef size_t code = (leader.grid.offset[2] << DEPTH_BITS | size[2] // group[2]) << 2 | leader.grid.dimensions
        cdef size_t[3] offset = [leader.grid.offset[0], leader.grid.offset[1], code]
        cdef int width = batcher.entries[leader.step.number - batcher.steps.front().number].width
        size[2] *= members
        self.launch_lock.lock()
        cdef int error = self._bind(leader, batcher, width) or driver.clEnqueueNDRangeKernel(
            queue, self.kernels[width], 3, offset, size, group, count, waits, event
        )
        self.launch_lock.unlock()
        if error:
            self.groups_lock.lock()
            self._find(group).state, self._find(group).error = REFUSED, error
            self.groups_lock.unlock()
            self.is_due.store(True)
        return error

    cdef int _bind(self, Command *leader, Batcher batcher, int width) noexcept nogil:
        cdef Handle kernel = self.kernels[width]
        cdef Handle slots[MAX_SLOTS]
        cdef char *row = self.table.data()
        cdef Step *step = &leader.step
        cdef Command *command
        cdef uint64_t *value
        cdef uint8_t *slot
        cdef Field *field
        cdef size_t index, first = batcher.steps.front().number
        cdef int used = 0, error = 0, shared = 1 + self.widths[width].slots
        while step != NULL:
            command = command_of(step)
            value = command.values.data()
            slot = batcher.slots.data() + batcher.entries[step.number - first].offer.first_buffer
            for index in range(3):
                (<uint32_t *>row)[index] = command.grid.size[index]
            for index in range(self.fields.size()):
                field = &self.fields[index]
                if field.role == SLOT:
                    memcpy(&slots[slot[0]], value, sizeof(Handle))
                    row[field.offset], used = slot[0], max(used, slot[0] + 1)
                    slot += 1
                elif field.role == ROW:
                    memcpy(row + field.offset, value, field.size)
                elif command == leader:
                    error = error or driver.clSetKernelArg(
                        kernel, shared, field.size or -command.sizes[index], value if field.size else NULL
                    )
                    shared += 1
                value += (field.size + 7) >> 3
            step, row = step.next_member, row + self.stride
        for index in range(<size_t>used, <size_t>self.filled[width]):  # a stale handle would be followed
            slots[index] = NULL
        for index in range(<size_t>max(used, self.filled[width])):
            error = error or driver.clSetKernelArg(kernel, 1 + index, sizeof(Handle), &slots[index])
        self.filled[width] = self.widths[width].slots if error else used
        return error or driver.clSetKernelArg(kernel, 0, self.widths[width].members * self.stride, self.table.data())

    # Under the GIL, for the builder

    cdef int take_sample(self, Command *command) except -1:
        self.sample = [max(size, 0) for size in command.sizes], command.buffers
        return 0

    cdef int insist(self, Command *command) except -1:
        """Count this launch's group size as missed long enough."""
        self._choose_group(&command.grid, command.merged_group)
        self.groups_lock.lock()
        cdef Group *group = self._find(command.merged_group)
        if group != NULL and group.state == WANTED:
            group.missed = group.due_at = BUILD_AFTER
            self.is_due.store(True)
        self.groups_lock.unlock()
        return 0

    def geometry(self, bytes grid):
        """For a profile, from the bytes of a `Grid`: its batch's group size, and what members must agree in."""
        cdef Grid copy
        cdef size_t[3] group
        cdef string kind
        memcpy(&copy, <char *>grid, sizeof(Grid))
        self._choose_group(&copy, group)
        self._add_geometry(&copy, group, kind)
        return tuple(group), kind

    def take_due(self):
        """(group size, whether it is worth a build, the driver's error) for each that the builder should see to."""
        cdef vector[Group] due
        cdef Group *group
        cdef size_t index
        self.is_due.store(False)
        self.groups_lock.lock()
        for index in range(self.groups.size()):
            group = &self.groups[index]
            if group.error or (group.state == WANTED and group.missed >= group.due_at):
                due.push_back(group[0])
                group.error, group.due_at = 0, BUILD_AFTER if group.missed < BUILD_AFTER else INT_MAX
        self.groups_lock.unlock()
        return [(tuple(each.size), each.missed >= BUILD_AFTER, each.error) for each in due]

    def install(self, built):
        """Take the widened kernels, once."""
        form = built.widened.layout
        for role, size, offset in zip(form.roles, form.sizes, form.offsets):
            self.fields.push_back(Field(role, size, offset))
        self.built, self.buffers, self.stride = built, self.sample[1], form.stride
        for width, kernel in zip(built.widened.widths, built.kernels):
            cost = SLOT_COST * width.slots + BYTE_COST * width.members * form.stride
            self.widths.push_back(Width(width.slots, width.members, cost))
            self.kernels.push_back(<Handle><size_t>calls.kernel_handle(kernel))
            self.filled.push_back(width.slots)
            self.table.resize(max(self.table.size(), <size_t>(width.members * form.stride)))

    def decide(self, size, bint is_ready):
        """From now on, launches of this group size merge, or are no longer offered."""
        cdef size_t[3] wanted = size
        self.groups_lock.lock()
        self._find(wanted).state = READY if is_ready else REFUSED
        self.groups_lock.unlock()
