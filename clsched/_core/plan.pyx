"""Plans a window of commands: the lane of each, what it waits for there, and which need an event.

A batch is placed as its leader, and its other members get no place of their own.

Costs steer the choice of a lane and nothing else. Whatever lane is chosen, the waits keep every hazard.
"""

from libcpp.algorithm cimport reverse, sort, unique

# All are seconds, as measured on NVIDIA. A command is *long*, and so worth a lane, if the device's clock gives it more
# than the host needs to put it there: its launch, and an event and a wait for each parent.
cdef float LONG = 10e-6
cdef float PARENT_COST = 2.5e-6
cdef size_t MOST_PARENTS = 6  # more than these mostly share lanes
# Time is counted in launches, which keeps the plan pure. A launch takes longer than this, so lanes are rather too many.
cdef float LAUNCH = 4e-6
cdef float MOST_SLACK = 64  # launches of delay that a command may take on to save a wait
cdef float HORIZON = 1024  # launches; the host is never further ahead of the device


cdef class Planner:
    """Commands come in the order of their numbers, with none left out."""

    def __init__(self, int lanes):
        self.lanes.resize(lanes)

    cdef void plan(self, vector[Step *] &window, uint64_t retired) noexcept nogil:
        """Fill in each step. `retired` and all before it are known to have ended."""
        cdef uint64_t covers[MAX_LANES]
        cdef Step *step
        cdef size_t index
        while self.retired < retired:
            self.placed.pop_front()
            self.retired += 1
        for index in range(self.used):
            if self.lanes[index].last_long <= retired:
                self.lanes[index].free_at = 0
        self.window = &window
        for step in window:
            if step.leader == step.number:
                self._place(step)
            else:
                step.lane, step.track = self._find(step.leader).lane, window[step.leader - window.front().number].track
                self.placed.push_back(Placed(step.lane, step.leader, 0, False))
            if step.is_awaited or step == window.back():
                for index in range(self.used):
                    if self.lanes[index].tail >= window.front().number:
                        self._event_for(self.lanes[index].tail)
        for index in reversed(range(window.size())):
            step = window[index]
            if step.leader == step.number:
                if step.signals:
                    covers[step.lane] = step.number
                while step != NULL:
                    step.cover = self._find(step.number).cover = covers[step.lane]
                    step = step.next_member

    cdef void _place(self, Step *step) noexcept nogil:
        cdef uint64_t parent
        cdef size_t index
        cdef float backlog
        self.launches += 1
        self._stand_for_members(step)
        cdef bint is_long = step.cost > LONG + PARENT_COST * min(self.parents.size(), MOST_PARENTS)
        # A member's child may come in the next window, and would otherwise wait for all that this one puts behind it.
        step.signals |= is_long and step.next_member != NULL
        if step.lane == ANY_LANE:
            step.lane = 0 if step.is_fence else self._choose(step, is_long)
        cdef Lane *lane = &self.lanes[step.lane]
        self.used = max(self.used, <size_t>step.lane + 1)

        if step.is_fence:  # rule: a fence follows all
            for index in range(self.used):
                if self.lanes[index].tail > self.fence:
                    self._follow(step, self.lanes[index].tail)
        for parent in self.parents:
            self._follow(step, parent)
            self._find(parent).has_child = True
        if lane.tail < self.fence and step.waits.empty():  # rule: all follows a fence
            self._follow(step, self.fence)
        self.waits += step.waits.size()
        if lane.track != step.track and lane.tail > self.retired:  # rule: a lane's queues take turns
            step.waits.push_back(self._event_for(lane.tail))

        lane.tail, lane.track = step.number, step.track
        if is_long:
            backlog = max(lane.free_at, self.launches) - self.launches + step.cost / LAUNCH
            lane.last_long, lane.free_at = step.number, self.launches + <uint64_t>min(backlog, HORIZON)
        if step.is_fence:
            self.fence = step.number
        self.placed.push_back(Placed(step.lane, step.number, 0, False))

    cdef void _stand_for_members(self, Step *leader) noexcept nogil:
        """Fill `parents` for a whole batch, and give its leader the event, lane and track that any member needs."""
        cdef uint64_t parent, first = self.window.front().number
        cdef Step *step = leader
        self.parents.clear()
        while step != NULL:
            for parent in step.parents:  # rule: a batch follows the parents of all
                if parent >= first:  # it may be newer than this leader, and so not yet placed
                    parent = self.window[0][parent - first].leader
                elif parent > self.retired:
                    parent = self._find(parent).leader
                if parent > self.retired and parent >= self.fence:
                    self.parents.push_back(parent)
            step.signals |= step.is_awaited
            leader.signals, leader.track = leader.signals or step.signals, max(leader.track, step.track)
            leader.lane = max(leader.lane, step.lane)
            step = step.next_member
        sort(self.parents.begin(), self.parents.end())
        self.parents.erase(unique(self.parents.begin(), self.parents.end()), self.parents.end())
        reverse(self.parents.begin(), self.parents.end())

    cdef int _choose(self, Step *step, bint is_long) noexcept nogil:
        """The lane for a command that has `self.parents`."""
        cdef uint64_t parent, slack, now = self.launches
        cdef Placed *newest
        cdef int lane, first_free = 0
        if self.placed.empty():  # nothing is in flight
            return self.trunk
        # Straight behind a parent, a chain needs no event. Short commands leave the trunk only to follow long ones.
        for parent in self.parents:
            lane = self._find(parent).lane
            if self.lanes[lane].tail == parent and (is_long or self.lanes[lane].free_at > now):
                return lane
        if not is_long and self.lanes[self.trunk].free_at <= now:
            return self.trunk
        # Each lane in use costs an event in every window, so a further one is taken only if these are busy.
        for lane in range(<int>self.lanes.size()):
            if self.lanes[lane].free_at < self.lanes[first_free].free_at:
                first_free = lane
            if self.lanes[first_free].free_at <= now:
                break
        if not is_long:
            self.trunk = first_free
        elif not self.parents.empty():
            # A little more backlog is cheaper than a wait. That holds for one child, or no fork would spread.
            newest = self._find(self.parents.front())
            slack = 0 if newest.has_child else <uint64_t>min(step.cost / LAUNCH, MOST_SLACK)
            if self.lanes[newest.lane].free_at <= max(now, self.lanes[first_free].free_at) + slack:
                return newest.lane
        return first_free

    cdef void _follow(self, Step *step, uint64_t parent) noexcept nogil:
        """Make the step wait for a command, unless its lane is already behind that."""
        if parent <= self.retired:
            return
        cdef int other = self._find(parent).lane
        cdef uint64_t *awaited = &self.lanes[step.lane].awaited[other]
        if other != step.lane and awaited[0] < parent:
            awaited[0] = self._event_for(parent)
            step.waits.push_back(awaited[0])

    cdef uint64_t _event_for(self, uint64_t command) noexcept nogil:
        """The command whose event stands for this one. It is too late to ask for one in an earlier window."""
        cdef uint64_t first = self.window.front().number
        if command < first:
            return self._find(command).cover
        self.window[0][command - first].signals = True
        return command

    cdef Placed *_find(self, uint64_t command) noexcept nogil:
        return &self.placed[command - self.retired - 1]

    def plan_window(self, commands, uint64_t retired=0, leaders=None):
        """`plan` for (parents, cost, is a fence, is awaited, track, lane) tuples. Gives (lane, waits, cover)s."""
        cdef vector[Step] steps
        cdef vector[Step *] window
        cdef Step *step
        steps.resize(len(commands))
        for command in commands:
            step = &steps[window.size()]
            step.number = self.retired + self.placed.size() + window.size() + 1
            step.parents, step.cost, step.is_fence, step.is_awaited, step.track, step.lane = command
            step.leader = leaders[window.size()] if leaders else step.number
            window.push_back(step)
            if step.leader != step.number:
                leader = window[step.leader - window.front().number]
                step.next_member, leader.next_member = leader.next_member, step
        self.plan(window, retired)
        return [(step.lane, step.waits, step.cover) for step in window]
