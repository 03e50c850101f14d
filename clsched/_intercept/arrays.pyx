"""`pyopencl.array` without its hidden waits. An array waits for its old events, which would drain the ring."""

from clsched._engine.event cimport Ticket, ticket_of

import pyopencl as cl

from clsched._driver import calls

cdef Py_ssize_t MAX_EVENTS = 12  # pyopencl waits beyond this many
cdef object original


def add_event(self, evt):
    """Add *evt* to :attr:`events`. If that list is long, forget the events that *evt* stands for."""
    if len(self.events) < MAX_EVENTS:
        self.events.append(evt)
        return
    cdef Ticket newest = ticket_of(evt)
    if newest is not None:
        self.events[:] = [event for event in self.events if not _is_covered(event, newest)]
    original(self, evt)


cdef bint _is_covered(object event, Ticket newest) except -1:
    """Whether an array loses nothing by forgetting the event: hazards order it, and waits include it."""
    cdef Ticket ticket = ticket_of(event)
    if ticket is None:
        return calls.status(event) == 0
    if ticket.engine is not newest.engine or ticket.record.command.step.number > newest.record.command.step.number:
        return False
    if type(event) is cl.NannyEvent:
        ticket.engine.flight.keep(ticket.record.number, event)  # dropping it now would wait
    return True


def patch():
    global original
    from pyopencl.array import Array

    original, Array.add_event = Array.add_event, add_event
