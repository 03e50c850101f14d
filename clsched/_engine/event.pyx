"""The events that our commands return. The driver is asked for a real one only if the program keeps ours."""

cimport cython
from cpython.object cimport PyObject, PyTypeObject
from libcpp.atomic cimport memory_order_relaxed

import pyopencl as cl

cdef extern from "structmember.h":
    """
    #define slot_offset(descriptor) (((PyMemberDescrObject *)(descriptor))->d_member->offset)
    """
    Py_ssize_t slot_offset(object descriptor)


@cython.final
@cython.no_gc
@cython.freelist(16)
cdef class Ticket:
    """Ties an event to its command, and tells the planner when the program has dropped it."""

    def __dealloc__(self):
        if self.original is None:
            self.record.command.is_held.store(False, memory_order_relaxed)


@cython.final
cdef class Number:
    """In the wait list of its own queue, it stands for an event without keeping that."""

    def __init__(self, event):
        self.value = ticket_of(event).record.command.step.number


class Event(cl.Event):
    """Its base is never initialised, so pyopencl's C++ cannot take it for a real event by mistake."""

    __slots__ = ("_clsched",)
    __module__ = "clsched"


cdef object _Event = Event, NannyEvent = cl.NannyEvent
cdef tuple NO_ARGUMENTS = ()
cdef Py_ssize_t TICKET_AT = slot_offset(Event._clsched)  # an array brings a dozen events to each operation


cdef object _event_with(object engine, Record record, object original):
    cdef Ticket ticket = Ticket.__new__(Ticket)
    ticket.engine, ticket.record, ticket.original = engine, record, original
    event = (<PyTypeObject *>_Event).tp_new(<type>_Event, <PyObject *>NO_ARGUMENTS, NULL)
    event._clsched = ticket
    return event


cdef object new_event(object engine, Record record):
    record.command.is_held.store(True, memory_order_relaxed)
    return _event_with(engine, record, None)


cdef object array_event(object event):
    """What an array keeps in an event's place. It equals that, but in its own queue's wait lists it orders nothing."""
    cdef Ticket ticket = ticket_of(event)
    if ticket is None or ticket.original is not None:
        return event
    return _event_with(ticket.engine, ticket.record, event)


def event_for(engine, Record record):
    """Another event for a command that has a real one."""
    return new_event(engine, record)


cpdef Ticket ticket_of(object event):
    """None for any object that is not the event of one of our commands."""
    if type(event) is _Event:
        ticket = (<PyObject **>(<char *><PyObject *>event + TICKET_AT))[0]
        return None if ticket == NULL else <Ticket>ticket
    return getattr(event, "_clsched", None) if type(event) is NannyEvent else None


def real_event(event):
    """The driver's event behind one of ours, which stands for that launch alone. Any other object is left as it is."""
    if type(event) is not _Event:
        return event
    cdef Ticket ticket = event._clsched
    ticket.engine.export(ticket.record.number)  # submits and flushes it
    return ticket.record.event


def own_event(event):
    """The same, but one that no other command has. The members of a batch share theirs, so each gets a marker."""
    real = real_event(event)
    if type(event) is not _Event or not (<Ticket>event._clsched).record.is_merged:
        return real
    cdef Ticket ticket = event._clsched
    if ticket.record.alias is None:
        marker = ticket.engine.ring.one_event(ticket.record.number, [real])
        if ticket.record.alias is None:  # unless another thread was quicker
            ticket.record.alias = marker
    return ticket.record.alias


def export(wait_for):
    """A wait list for any driver queue, in which each event of ours stands for everything up to it."""
    if wait_for is None:
        return None
    cdef Ticket ticket
    events = []
    for event in wait_for:
        ticket = ticket_of(event)
        if ticket is None:
            events.append(event)
        else:
            events.append(real_event(event))
            events += ticket.engine.export(ticket.record.number)  # rule: our events stand for all before
    return events
