"""Which of the program's waits may return early, and making them good before it could tell.

A command that gathers uses only memory objects, and the queue orders all its own uses of those. So the program can tell
that such a command is still running only by asking, or through another way to that memory. Each of those calls
`make_good` or `share`.
"""

cimport cython

cdef uint64_t MOST_WORK = 10_000_000  # nanoseconds that a skipped wait may leave
cdef double LAUNCH = 3e-6  # seconds that the device spends on the briefest command

# Only one queue at a time has skipped waits that are not made good.
cdef object _debtor = None  # its engine
cdef LazyWaits _debts = None
cdef uint64_t _sharings = 0


cdef inline uint64_t _work_of(Record record) noexcept:
    return <uint64_t>((record.length + LAUNCH) * 1e9)


cdef inline Memory _root(Memory memory):
    while memory.parent is not None:
        memory = memory.parent
    return memory


@cython.final
cdef class LazyWaits:
    def __init__(self, Flight flight):
        self.flight, self.sharings = flight, _sharings

    cdef void note(self, Record record, bint gathers) noexcept:
        """Count in a command that is about to be appended. No Python runs here."""
        cdef bint is_hidden = gathers and record.length > 0 and not record.is_opaque
        for operand in record.command.operands:
            if _root(<Memory>operand.memory).sharers:  # rule: shared memory is waited for
                is_hidden = False
        self._note_sharings()
        if not is_hidden:  # rule: what the host can see is waited for
            self.must_end = record.command.step.number
        record.work_before = self.work
        self.work += _work_of(record)

    cdef void _note_sharings(self) noexcept:
        if self.sharings != _sharings:  # any command in flight may use that memory
            self.sharings, self.must_end = _sharings, self.flight.newest

    cdef uint64_t skip(self, object engine, uint64_t upto) except? 0:
        """Skip what can be skipped of a wait. Gives the command that the caller must still wait for."""
        global _debtor, _debts
        make_good(engine)
        cdef uint64_t least = self._least(upto)
        if least >= upto or (_debtor is not None and _debtor is not engine):  # another thread was quicker
            return upto
        _debtor, _debts, self.owed = engine, self, max(self.owed, upto)
        self.skipped += 1
        return least

    cdef uint64_t _least(self, uint64_t upto) except? 0:
        self._note_sharings()
        cdef uint64_t least = max(self.must_end, self.flight.retired)
        if least >= upto:
            return upto
        cdef uint64_t end = self.flight.record(upto).work_before + _work_of(self.flight.record(upto))
        if end - self.flight.record(least + 1).work_before <= MOST_WORK:
            return least
        least = upto  # leave half, so that the device stays busy and the next waits need not block
        while end - self.flight.record(least).work_before <= MOST_WORK // 2:
            least -= 1
        return least


cpdef int make_good(object unless_of=None) except -1:
    """Wait for all that the program takes for ended, unless that is this engine's."""
    global _debtor, _debts
    if _debtor is None or _debtor is unless_of:
        return 0
    cdef LazyWaits debts = _debts
    _debtor.settle(debts.owed)
    if _debts is debts and debts.owed <= debts.flight.retired:  # else another thread has skipped a wait meanwhile
        _debtor, _debts = None, None
    return 0


def forget(engine):
    """Let go of an engine whose work has ended."""
    if _debtor is engine:
        make_good()


cdef bint is_shared(Memory memory) except -1:
    return _root(memory).sharers != 0


cpdef int share(Memory memory) except -1:
    """The host or native code gets a way of its own to this memory, and so to all that overlaps it."""
    global _sharings
    cdef Memory root = _root(memory)
    _sharings += not root.sharers
    root.sharers += 1
    return make_good()


def unshare(Memory memory):
    cdef Memory root = _root(memory)
    root.sharers -= 1
