"""The records from their publishing until they are forgotten: waiting for them, and retiring them in order.

Dropping a wrapper can run any code, which may come back here. So every loop moves its counter before it drops
anything, and looks its record up afresh.
"""

cimport cython
from libcpp.vector cimport vector

from clsched._driver.opencl cimport Handle, driver, status_of
from clsched._engine.record cimport Command
from clsched._engine.threads cimport prefetch_to_write

from clsched._engine import reports
from clsched._engine.gates import Gates

cdef uint64_t MAX_FRESH_BYTES = 1 << 30


cdef bint _wait_for(list records) except -1:
    """Block until their events have ended. Whether all succeeded."""
    cdef vector[Handle] events
    cdef Record record
    cdef size_t index
    cdef int code
    for record in records:
        events.push_back(record.command.event)
    if events.empty():
        return True
    with nogil:
        code = driver.clWaitForEvents(events.size(), events.data())
        if code:  # the driver may have given up at the first failure
            for index in range(events.size()):
                driver.clWaitForEvents(1, &events[index])
    return code == 0


cdef bint _have_ended(list records) except -1:
    cdef Record record
    for record in records:
        if status_of(record.command.event) > 0:
            return False
    return True


@cython.final
cdef class Flight:
    def __init__(self, Window window, ring):
        self.window, self.lanes = window, ring.size
        self.hazards, self.costs, self.gates = Hazards(), Costs(ring.device), Gates(ring)
        self.records, self.watchers, self.gated = [], (), self.gates.entries
        self.max_fresh_bytes = min(MAX_FRESH_BYTES, ring.device.global_mem_size // 16)

    cdef int append(self, Record record) except -1:
        self.records.append(record)
        self.newest = record.command.step.number
        self.fresh_bytes += record.fresh_bytes
        return 0

    cpdef Record record(self, uint64_t number):
        """One that has not been forgotten."""
        return self.records[number - self.forgotten - 1]

    cpdef list frontier(self, uint64_t upto):
        """For each lane, the record whose event stands for its commands up to this submitted one."""
        cdef uint64_t number, seen = 0, lane
        cdef Record record
        cdef int lanes = 0
        cdef list found = []
        number = upto
        while number > self.retired and lanes < self.lanes:
            record = self.record(number)
            lane, is_fence = <uint64_t>1 << record.command.step.lane, record.command.step.is_fence
            if not seen & lane and record.command.step.leader == number:  # rule: a member ran with its leader
                seen, lanes = seen | lane, lanes + 1
                record = self.record(record.command.step.cover)
                if record.command.event != NULL:
                    found.append(record)
            if is_fence:  # rule: a wait covers all before
                break
            number -= 1
        return found

    cpdef settle(self, uint64_t upto):
        """Block until all up to this submitted command have ended, and retire them."""
        if upto <= self.retired:
            return
        cdef list frontier = self.frontier(upto)
        self._forget()  # now, while the device is busy
        if self.gated:
            self.gates.await_user_events(upto)
        self._retire(upto, not _wait_for(frontier))

    cpdef poll(self):
        """Retire most of what has ended. A query costs a quarter of a launch, so few commands are asked."""
        cdef uint64_t upto = self.window.submitted.load()
        cdef list frontier
        self._forget()
        if upto <= self.retired or not _have_ended(self.frontier(self.retired + 1)):
            return
        while upto > self.retired:
            frontier = self.frontier(upto)
            if _have_ended(frontier):
                self._retire(upto, not _wait_for(frontier))  # a status is no synchronisation point
                return
            upto = (self.retired + upto) // 2

    cdef int _retire(self, uint64_t upto, bint has_failed) except -1:
        cdef Record record
        self._note_refusal()
        if self.gated:
            has_failed |= <bint>self.gates.has_failed(upto)
        if has_failed and self.failure is None:
            self.failure = reports.failure(self.in_flight(upto), self.gates)
        if upto <= self.retired:  # another thread was quicker
            return 0
        self.retired = upto
        self.window.retired.store(upto)
        self.hazards.retire(upto)
        self.costs.learn(upto)
        while self.gated and self.gated[0][0] <= upto:
            self.gated.popleft()
        while self.cleared < upto:
            if self.unheld == self.cleared:
                self._let_go_of_next()
                continue
            self.cleared += 1
            record = self.record(self.cleared)
            for watcher in self.watchers:
                watcher.retired(record)
            record.kept = None
        return 0

    cpdef let_go(self, uint64_t down_to):
        """Drop the wrappers of the oldest submitted commands, until at most so many fresh bytes are held.

        Those are held for speed alone. A pool reissues a dropped block at once, which chains independent work through
        it, and NVIDIA's driver blocks the host when a buffer in use is released.
        """
        while (self.fresh_bytes > down_to or not down_to) and self.unheld < self.window.submitted.load():
            self._let_go_of_next()

    cdef int _let_go_of_next(self) except -1:
        self.unheld += 1
        cdef Record record = self.record(self.unheld)
        self.fresh_bytes -= record.fresh_bytes
        if self.unheld + 4 <= self.window.submitted.load():  # the submitter's core has had them since
            prefetch_to_write(self.record(self.unheld + 4).command, sizeof(Command))
        record.let_go()
        return 0

    cdef int _forget(self) except -1:
        """Free the records that neither this side nor the submitter will look at again."""
        if self.cleared > self.window.floor.load() + 1:
            self.window.raise_floor()
        cdef uint64_t upto = min(self.cleared, self.window.floor.load())
        cdef Py_ssize_t count = upto - self.forgotten
        if count > 0:
            spent = self.records[:count]  # so that none dies before both lines below have run
            if upto - self.forgotten == <uint64_t>count:  # else making that list ran a destructor that came here
                self.forgotten = upto
                del self.records[:count]
            del spent
        return 0

    cdef int _note_refusal(self) except -1:
        """Before its record is forgotten."""
        if self.window.refused.load():
            self.refusal = self.record(self.window.refused.exchange(0))
        return 0

    cpdef take_refusal(self):
        """The error for the commands that did not run, or None. All so far must have been submitted."""
        self._note_refusal()
        refusal, self.refusal = self.refusal, None
        if type(refusal) is Record:
            return reports.refusal(refusal, self.window.lost.exchange(0) - 1)
        return refusal

    def keep(self, uint64_t number, value):
        """Keep an object alive until this command retires."""
        kept = [value]  # made first, as a collection in here may retire the command
        if number > self.cleared:
            record = self.record(number)
            if record.kept is None:
                record.kept = kept
            else:
                record.kept.append(value)

    def in_flight(self, upto=None):
        """The records that have not retired, up to a command."""
        return self.records[self.retired - self.forgotten:max((upto or self.newest) - self.forgotten, 0)]

    @property
    def submitted(self):
        return self.window.submitted.load()
