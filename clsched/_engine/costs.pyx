"""How long launches take on one queue's device, from a sample now and then. A wrong cost changes no result."""

cimport cython

from clsched._driver.opencl cimport PROFILING_END, PROFILING_START, status_of, time_of

from collections import deque

import pyopencl as cl

cdef float UNKNOWN = 4e-3  # seconds; spreading a short kernel loses little, and chaining a long one much
cdef float CLEARLY_LONG = 30e-6  # the plan treats all that is longer alike
cdef int INTERVAL = 512  # launches between samples; a timed launch costs as much as three others
cdef float DRIFT = 1.02  # by which the least sample rises at each new one, in case the work has grown
cdef size_t MAX_KNOWN = 16384

# A launch is worth merging if making it costs much beside running it. On a CPU, a widened kernel also pays for each
# work-item, and may lose its vector code.
cdef float MOST_TO_MERGE = 500e-6, MOST_SHARE = 50e-6, MOST_ON_A_CPU = 25e-6  # seconds
cdef uint64_t MOST_ITEMS_ON_A_CPU = 4096
cdef float LAUNCH = 3e-6  # seconds; the least that a member saves
cdef int64_t FIRST_REST = 1 << 14


@cython.final
cdef class Costs:
    def __init__(self, device):
        self.unread = deque()
        self.wide = 256 * device.max_compute_units
        self.is_cpu = device.type & cl.device_type.CPU

    cdef int price(self, Record record) except -1:
        """Give a launch its cost, and say whether it is to be timed and whether it may merge."""
        if self.known.size() >= MAX_KNOWN:
            self.known.clear()
        cdef Cost *cost = &self.known[record.work]
        if cost.seconds == 0:  # it is new
            cost[0] = Cost([UNKNOWN, UNKNOWN, UNKNOWN], UNKNOWN, UNKNOWN, -3, False, 0, 0, 0)
        # A kernel that fills the device by itself gains little from company, and its samples grow longer in company.
        record.command.step.cost = cost.seconds / 4 if record.size >= self.wide else cost.seconds
        record.length = 0 if cost.seconds == UNKNOWN else max(cost.seconds, cost.samples[0])
        record.is_sampled = cost.countdown <= 0
        if not record.is_sampled:
            cost.countdown -= 1
        else:
            cost.countdown = cost.countdown + 1 if cost.countdown < -1 else INTERVAL
            self.unread.append(record)
        if record.command.merger != NULL:
            self._weigh_merging(record, cost)
        return 0

    cdef void _weigh_merging(self, Record record, Cost *cost) noexcept:
        """Take the launch's merger away unless it would gain. Every other sample times a whole batch."""
        record.command.share = self._share(cost.alone, record.size)
        cdef bint gains = self._gains(cost.seconds, record.command.share, record.size)
        if record.is_sampled:
            gains, cost.samples_batch = gains and cost.samples_batch, not cost.samples_batch
        if cost.rest or not gains:
            record.command.merger = NULL
        cost.rest -= cost.rest > 0

    cpdef bint is_brief(self, float seconds, uint64_t items) noexcept:
        """Whether a launch of this length and size would gain by merging."""
        return self._gains(seconds, self._share(seconds, items), items)

    cdef bint _gains(self, float seconds, float share, uint64_t items) noexcept:
        if self.is_cpu:
            return seconds < MOST_ON_A_CPU and items <= MOST_ITEMS_ON_A_CPU
        return seconds < MOST_TO_MERGE and share < MOST_SHARE

    cdef float _share(self, float seconds, uint64_t items) noexcept:
        """For how long a launch would keep the whole device busy."""
        return seconds * (1 if self.is_cpu else min(<float>items / self.wide, 1))

    cdef int learn(self, uint64_t submitted) except -1:
        """Read the samples that have ended. Only commands up to `submitted` are looked at."""
        cdef Record record
        while self.unread:
            record = self.unread[0]
            if record.command.step.number > submitted or (record.command.event and status_of(record.command.event) > 0):
                break
            self.unread.popleft()
            self._read(record)
        return 0

    cdef int _read(self, Record record) except -1:
        if record.command.event == NULL or record.command.error or not self.known.count(record.work):
            return 0
        cdef uint64_t start = time_of(record.command.event, PROFILING_START)
        cdef uint64_t end = time_of(record.command.event, PROFILING_END)
        if not 0 < start <= end:
            return 0
        cdef Cost *cost = &self.known[record.work]
        cdef float a = (end - start + 1) * 1e-9, b = cost.samples[0], c = cost.samples[1]
        if record.command.company:
            cost.losses = cost.losses + 1 if a / record.command.company > cost.seconds + LAUNCH else 0
            if cost.losses >= 2:
                cost.rest = cost.last_rest = min(max(FIRST_REST, 4 * cost.last_rest), FIRST_REST << 10)
            return 0
        cost.samples = [a, b, c]
        cost.seconds = max(min(a, b), min(max(a, b), c))
        cost.alone = max(min(a, cost.alone * DRIFT), cost.seconds / 4)
        if cost.seconds != UNKNOWN and min(a, cost.seconds) < min(CLEARLY_LONG, max(a, cost.seconds) / 2):
            cost.countdown = min(cost.countdown, INTERVAL // 32)  # a change, or noise: look again soon
        return 0
