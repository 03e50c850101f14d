"""The commands that are not yet submitted, and the thread that submits them.

Callers publish commands under the GIL. Whichever thread has the *turn* plans and submits them, in rounds: the
submitter when it is offered work, or a caller that cannot go on before they are with the driver. While one round is
being submitted the next gathers, so rounds grow exactly when the driver is the limit.

The submitter never takes the GIL, since pyopencl's destructors wait for the device while they hold it.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport UINT64_MAX
from libcpp.atomic cimport memory_order_release

from clsched._driver.opencl cimport FAILED_IN_WAIT_LIST, MEM_OBJECT_ALLOCATION_FAILURE, OUT_OF_HOST_MEMORY
from clsched._engine.merger cimport Merger
from clsched._engine.record cimport command_of
from clsched._engine.threads cimport now, offer_core, prefetch_to_write, relax

# All are seconds. A thread spins before it sleeps, since waking it costs as much as several launches.
cdef double PATIENCE = 200e-6
cdef double TIME_SLICE = 500e-6  # a spin that overruns by this much has lost its core to another thread
cdef double LINGER = 500e-6
cdef double LULL = 30e-6  # without a new command
cdef double CROWDED_FOR = 0.1
cdef double SIGNAL_INTERVAL = 0.05
cdef double FOR_EVER = 1e6


cdef void _run_submitter(void *window) noexcept nogil:
    (<Window>window)._run()


@cython.final
@cython.no_gc
cdef class Window:
    def __init__(self, ring):
        self.batcher, self.planner, self.lanes = Batcher(), Planner(ring.size), Lanes(ring)

    def __dealloc__(self):
        self.stop()

    # Under the GIL

    cdef void publish(self, Command *command) noexcept nogil:
        """Append the next command. The caller has seen to it that there is room."""
        self.gathered[command.step.number % CAPACITY] = command
        self.newest.store(command.step.number, memory_order_release)

    cdef int offer(self) except -1:
        """Leave all that is published to the submitter, which is started on first need."""
        self.offered.store(self.newest.load())
        if self.submitter == NULL:
            self.submitter = new Thread(_run_submitter, <void *>self)
        self.work.ring()
        return 0

    cdef void stop(self) noexcept:
        """End the submitter, after the round that it may be in."""
        if self.submitter != NULL:
            self.is_stopping.store(True)
            self.work.ring()
            self.submitter.join()
            del self.submitter
            self.submitter = NULL
            self.is_stopping.store(False)

    cdef void raise_floor(self) noexcept:
        """Forget what has retired, unless a round is under way. Each new round does so too."""
        if self.offered.load() <= self.submitted.load() and self.try_turn():
            if self.steps.empty():
                self.lanes.forget(self.retired.load())
                self.floor.store(self.retired.load())
            self.end_turn()

    # The turn

    cdef bint try_turn(self) noexcept nogil:
        return not self.is_taken.load() and not self.is_taken.exchange(True)

    cdef bint take_turn(self, uint64_t unless_submitted) except -1:
        """Wait for the turn. False if another thread submitted that command first, which UINT64_MAX rules out."""
        if self.try_turn():
            return True
        cdef int claim = unless_submitted == UINT64_MAX
        cdef double give_up = now() + PATIENCE
        cdef uint64_t heard
        self.claimants.fetch_add(claim)
        try:
            while self.submitted.load() < unless_submitted:
                if self.try_turn():
                    return True
                if now() < give_up:
                    relax()
                    continue
                with nogil:
                    heard = self.progress.listen()
                    if self.is_taken.load() and self.submitted.load() < unless_submitted:
                        self.progress.sleep(heard, SIGNAL_INTERVAL)
                    self.progress.leave()
                PyErr_CheckSignals()
            return False
        finally:
            self.claimants.fetch_sub(claim)
            if not self.is_taken.load():  # interrupted, and the submitter may have stood aside for us
                self.work.ring()

    cdef void end_turn(self) noexcept nogil:
        self.is_taken.store(False)
        self.progress.ring()
        if self._has_work():
            self.work.ring()

    # With the turn

    cdef void plan_round(self) noexcept nogil:
        """Plan what has gathered. There is something, and no round is open."""
        cdef uint64_t number, first = self.submitted.load() + 1, retired = self.retired.load()
        cdef uint64_t end = min(first + ROUND, self.newest.load() + 1)
        cdef Command *command
        if not self.missing.empty() and not self.lost.load():
            self.missing.clear()
        self.lanes.forget(retired)
        self.batcher.begin(retired)
        for number in range(first, end):
            if number + 6 < end:  # they are in the caller's cache
                prefetch_to_write(self.gathered[(number + 6) % CAPACITY], sizeof(Command))
                command = self.gathered[(number + 3) % CAPACITY]
                prefetch_to_write(command.step.parents.data(), 64)
                prefetch_to_write(command.sizes.data(), 64)
                prefetch_to_write(command.values.data(), 64)
            command = self.gathered[number % CAPACITY]
            if self.confined != NULL:
                command.step.lane, command.step.track = self.confined.lane, self.confined.track
            command.step.is_awaited = command.is_held.load()
            self.steps.push_back(&command.step)
            self.lanes.commands.push_back(command)
            self.batcher.add(&command.step)
            if command.merger != NULL and self.confined == NULL and end - first > 1:
                (<Merger>command.merger).offer(command, self.batcher, self.kind)
        self.batcher.group()
        self.planner.plan(self.steps, retired)
        self.floor.store(retired)

    cdef void end_round(self) noexcept nogil:
        cdef uint64_t last = self.steps.back().number
        self.steps.clear()
        self.done = 0
        self.lanes.start()
        self.submitted.store(last)

    cdef bint submit(self, uint64_t upto) noexcept nogil:
        """Submit whole rounds until the driver has this command. False if that stalled for want of memory."""
        cdef Step *step
        while self.submitted.load() < upto:
            if self.is_stalled.load():
                return False
            if self.steps.empty():
                self.plan_round()
            while self.done < self.steps.size():
                step = self.steps[self.done]
                if self.singles.empty() and step.leader == step.number:
                    self._submit_batch(command_of(step))
                while not self.singles.empty():
                    if not self._submit_single(self.singles.back()):
                        return False
                    self.singles.pop_back()
                self.done += 1
            self.end_round()
        return True

    cdef void _submit_batch(self, Command *leader) noexcept nogil:
        """Submit it as one launch, or else leave it in `singles`. The leader goes last: its event stands for all."""
        cdef Step *step = leader.step.next_member
        if self.batcher.entries[self.done].has_company:
            (<Merger>leader.merger).note_company(leader)
        if step != NULL and self.missing.empty() and self.lanes.enqueue_batch(leader, self.batcher):
            self.merging_until.store(leader.step.number + 2 * ROUND, memory_order_release)
            return
        self.singles.push_back(leader)
        while step != NULL:
            step.waits = leader.step.waits
            self.singles.push_back(command_of(step))
            step = step.next_member

    cdef bint _submit_single(self, Command *command) noexcept nogil:
        """False if it is to be tried again after a collection."""
        cdef int code = FAILED_IN_WAIT_LIST if self._lacks_a_parent(command) else self.lanes.enqueue(command)
        if OUT_OF_HOST_MEMORY <= code <= MEM_OBJECT_ALLOCATION_FAILURE and not command.is_retried:
            command.is_retried = True
            self.is_stalled.store(True)
            return False
        if code:
            command.error = code
            self.lanes.enqueue_marker(command)
            self.missing.insert(command.step.number)
            if not self.lost.fetch_add(1):
                self.refused.store(command.step.number)
        return True

    cdef bint _lacks_a_parent(self, Command *command) noexcept nogil:
        """On a plain queue, the parent's call would have raised before this command was made."""
        if not self.missing.empty():
            for parent in command.step.parents:
                if self.missing.count(parent):
                    return True
        return False

    # The submitter

    cdef bint _has_work(self) noexcept nogil:
        return self.offered.load() > self.submitted.load() and not (
            self.is_taken.load() or self.is_stalled.load() or self.claimants.load()
        )

    cdef void _run(self) noexcept nogil:
        while not self.is_stopping.load():
            if not self._has_work():
                self._await_work()
                continue
            self._linger()
            if self._has_work() and self.try_turn():
                if self.submitted.load() < self.offered.load():
                    self.submit(self.submitted.load() + 1)
                self.end_turn()

    cdef void _linger(self) noexcept nogil:
        """While launches merge, let more gather for as long as they keep coming: larger rounds give fewer launches.

        A program that waits often would find its last round still to do, so rounds stay small beside its last wait.
        """
        cdef uint64_t submitted = self.submitted.load(), seen = 0, newest
        cdef double started = now(), heard = started, looked
        while submitted < self.merging_until.load() and self.submitted.load() == submitted and self._has_work():
            newest, looked = self.newest.load(), now()
            if newest != seen:
                seen, heard = newest, looked
            if newest - submitted >= min(<uint64_t>ROUND, (newest - min(newest, self.waited_after.load())) // 4):
                return
            if looked > heard + LULL or looked > started + LINGER:
                return
            while now() < looked + LULL / 4:  # each look takes a cache line from the caller
                offer_core()

    cdef void _await_work(self) noexcept nogil:
        cdef double give_up = now() + PATIENCE
        while not self._has_work() and now() < give_up:
            offer_core()
        if now() > give_up + TIME_SLICE:
            self.crowded_until.store(now() + CROWDED_FOR)
        if self._has_work():
            return
        cdef uint64_t heard = self.work.listen()
        if not (self._has_work() or self.is_stopping.load()):
            self.work.sleep(heard, FOR_EVER)
        self.work.leave()
