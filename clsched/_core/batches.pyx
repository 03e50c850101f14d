"""Groups a window's commands into batches, each of which is one launch.

The oldest command that is in no batch *leads* the next one, and takes along later commands of its kind whose parents
are all in earlier batches. So no two members have a hazard, and a batch follows only batches with older leaders: it
stands in its leader's place, and the order of the commands still holds. Costs decide who is taken along, and no more.
"""

cimport cython

# All are seconds.
cdef float LAUNCH = 5e-6  # of the host's time, which each member after the first saves
cdef float BRIEF = 30e-6  # commands shorter than this run in turn on one lane, and hold each other up in any case
cdef float SLACK = 20e-6  # with a quarter of its own time, the most by which a batch may delay a member's end
cdef float MOST_SHARES = 400e-6  # a batch that fills the device grows no longer than this, or than two of its members
cdef float HEAVY = 16e-6  # a share at which the device is the limit, with or without merging
cdef int MOST_REFUSALS = 64  # candidates that one leader turns down, so that a window is grouped in linear time


@cython.final
cdef class Batcher:
    """Commands come in the order of their numbers, with none left out."""

    cdef void begin(self, uint64_t retired) noexcept nogil:
        """Start on a window. `retired` and all before it are known to have ended."""
        while self.retired < retired:
            self.clock = max(self.clock, self.ends.front())
            self.ends.pop_front()
            self.retired += 1
        self.steps.clear()
        self.entries.clear()
        self.buffers.clear()
        if not self.kinds.empty():
            self.kinds.clear()

    cdef void add(self, Step *step) noexcept nogil:
        self.steps.push_back(step)
        self.entries.push_back(Entry(Offer(NULL, 0, 0, 0), -1, 0, -1, -1, 0, False, 0, False))
        self.ends.push_back(0)

    cdef void offer(self, string &kind, vector[Width] *widths, float share, size_t first_buffer) noexcept nogil:
        """The step just added may share a launch with others of its kind. Its buffers are the last in `buffers`."""
        if share > HEAVY:
            self._keep_chains_apart(kind)
        cdef int *number = &self.kinds[kind]
        if not number[0]:
            number[0] = self.kinds.size()
        self.entries.back().kind = number[0] - 1
        self.entries.back().offer = Offer(widths, share, first_buffer, self.buffers.size())

    cdef void _keep_chains_apart(self, string &kind) noexcept nogil:
        """Heavy steps merge only where they fork from one command, and no heavy step carries on from them.

        A batch ends with its slowest member, so on a full device separate chains would lose at every link.
        """
        cdef uint64_t parent, newest = 0, first = self.steps.front().number
        for parent in self.steps.back().parents:
            newest = max(newest, parent)
        kind.append(<char *>&newest, sizeof(newest))
        if newest >= first and self.entries[newest - first].offer.share > HEAVY:
            self.entries[newest - first].kind = -1

    cdef void group(self) noexcept nogil:
        """Give each step its `leader` and `next_member`."""
        cdef int index
        cdef bint is_fenced = False
        self.ready.resize(max(self.ready.size(), self.kinds.size()))
        self.slots.resize(self.buffers.size())
        for index in range(<int>self.steps.size()):
            is_fenced |= self.steps[index].is_fence  # no parent stands for that ordering
            if is_fenced:
                self.entries[index].kind = -1
            self._examine(index)
        for index in range(<int>self.steps.size()):
            if not self.entries[index].is_taken:
                self.members.assign(1, index)
                if self.entries[index].kind >= 0:
                    self._recruit(index)
                self._close()

    cdef void _examine(self, int index) noexcept nogil:
        """Make the step ready, or leave it with the next parent that is in no batch yet."""
        cdef Entry *entry = &self.entries[index]
        cdef vector[uint64_t] *parents = &self.steps[index].parents
        cdef uint64_t parent, first = self.steps.front().number
        while entry.next_parent < parents.size():
            parent = parents[0][entry.next_parent]
            if parent >= first and not self.entries[parent - first].is_taken:  # rule: a member's parents go first
                entry.next_waiter = self.entries[parent - first].first_waiter
                self.entries[parent - first].first_waiter = index
                return
            if parent > self.retired:
                entry.start = max(entry.start, self.ends[parent - self.retired - 1])
            entry.next_parent += 1
        if entry.kind >= 0:
            self.ready[entry.kind].insert(index)

    cdef void _recruit(self, int leader) noexcept nogil:
        """Fill `members` with as many of the ready ones, oldest first, as save the host the most."""
        cdef Entry *entry = &self.entries[leader]
        cdef Spread spread = Spread(0, 1e300, 0, 0)
        cdef int index, width, refusals = 0
        cdef size_t best_count = 1
        cdef float gain, best_gain = 0
        self.members.clear()
        self.used = 0
        for index in self.ready[entry.kind]:
            if not self._joins(&spread, index):
                refusals += 1
                if refusals == MOST_REFUSALS:
                    break
                continue
            self.members.push_back(index)
            if entry.offer.widths == NULL:
                entry.has_company = index != leader
                if entry.has_company:
                    break
                continue
            width = self._find_room(leader, index)
            if width < 0:
                break
            gain = (self.members.size() - 1) * LAUNCH - entry.offer.widths[0][width].cost
            if gain > best_gain:
                best_gain, best_count, entry.width = gain, self.members.size(), width
        self.members.resize(best_count)

    cdef bint _joins(self, Spread *spread, int index) noexcept nogil:
        """Whether a batch can take the step without holding it or another member up. If so, it is counted in."""
        cdef double start = max(self.clock, self.entries[index].start)
        cdef float cost = self.steps[index].cost
        cdef Spread wider = Spread(
            max(spread.last_start, start), min(spread.first_end, start + 1.25 * cost),
            max(spread.longest, cost), spread.shares + self.entries[index].offer.share,
        )
        if not self.members.empty() and (
            wider.last_start + wider.longest > wider.first_end + SLACK
            or wider.shares > max(MOST_SHARES, 2 * wider.longest)
        ):
            return False
        spread[0] = wider
        return True

    cdef int _find_room(self, int leader, int index) noexcept nogil:
        """Give the newest member's buffers their slots. The narrowest width that has room for all, or -1."""
        cdef Offer *offer = &self.entries[index].offer
        cdef uint64_t key, batch = self.steps[leader].number
        cdef size_t at, bucket
        cdef int width
        for at in range(offer.first_buffer, offer.end_buffer):
            key = self.buffers[at]
            bucket = (key * 0x9E3779B97F4A7C15ULL >> 40) % BUCKETS
            while self.filled[bucket] == batch and self.keys[bucket] != key:
                bucket = (bucket + 1) % BUCKETS
            if self.filled[bucket] != batch:
                if self.used == MAX_SLOTS:
                    return -1
                self.filled[bucket], self.keys[bucket], self.values[bucket] = batch, key, self.used
                self.used += 1
            self.slots[at] = self.values[bucket]
        for width in range(<int>offer.widths.size()):
            if self.used <= offer.widths[0][width].slots and <int>self.members.size() <= offer.widths[0][width].members:
                return width
        return -1

    cdef void _close(self) noexcept nogil:
        """Make `members` a batch. Only then do the steps that waited for them become ready."""
        cdef Step *leader = self.steps[self.members.front()]
        cdef Step *previous = NULL
        cdef Step *step
        cdef double end = self.clock
        cdef int index, waiter, following
        for index in self.members:
            step = self.steps[index]
            step.leader = leader.number
            step.next_member = NULL
            if previous != NULL:
                previous.next_member = step
            previous, leader.cost, end = step, max(leader.cost, step.cost), max(end, self.entries[index].start)
            self.entries[index].is_taken = True
            if self.entries[index].kind >= 0:
                self.ready[self.entries[index].kind].erase(index)
        end += leader.cost if leader.cost > BRIEF else 0
        self.clock += LAUNCH
        for index in self.members:
            self.ends[self.steps[index].number - self.retired - 1] = end
        for index in self.members:
            waiter = self.entries[index].first_waiter
            while waiter >= 0:
                following = self.entries[waiter].next_waiter
                self._examine(waiter)
                waiter = following

    def group_window(self, commands, widths, uint64_t retired=0, filled=0):
        """`group` for (parents, cost, is a fence, kind or None, buffers) tuples and (slots, members, cost) widths.

        Gives each command's leader, its slots, and whether it has company. `widths` is None if nothing is built.
        Each command keeps the part `filled` of the device busy, which may be a list with a number for each.
        """
        cdef vector[Step] steps
        cdef vector[Width] known
        cdef Step *step
        cdef size_t first_buffer
        for slots, members, cost in widths or ():
            known.push_back(Width(slots, members, cost))
        steps.resize(len(commands))
        self.begin(retired)
        parts = filled if type(filled) is list else [filled] * len(commands)
        for (parents, cost, is_fence, kind, buffers), part in zip(commands, parts):
            step = &steps[self.steps.size()]
            step.number = self.retired + self.ends.size() + 1
            step.parents, step.cost, step.is_fence = parents, cost, is_fence
            self.add(step)
            if kind is not None:
                first_buffer = self.buffers.size()
                for buffer in buffers:
                    self.buffers.push_back(buffer)
                self.offer(<bytes>kind, &known if widths else NULL, part * cost, first_buffer)
        self.group()
        found = []
        for index in range(steps.size()):
            entry = self.entries[index]
            taken = [self.slots[at] for at in range(entry.offer.first_buffer, entry.offer.end_buffer)]
            found.append((steps[index].leader, taken, entry.has_company))
        return found
