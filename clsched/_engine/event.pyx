"""The events that our commands return. The driver is asked for a real one only if the program keeps ours."""

cimport cython
from cpython.object cimport PyObject, PyTypeObject
from libcpp.atomic cimport memory_order_relaxed

import weakref

import pyopencl as cl

from clsched._driver import calls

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
cdef object _given = weakref.WeakValueDictionary()  # tickets, by the handles that native code got for them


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


def handle_of(event):
    """Stands in for `Event.int_ptr`. Native code may wait for that event, so it stands for all commands before too."""
    cdef Ticket ticket = ticket_of(event)
    if ticket is None:
        return calls.event_handle(event)
    if ticket.original is not None:
        return handle_of(ticket.original)
    if ticket.record.alias is None:
        alias = _covering_event(ticket.engine, ticket.record)
        if ticket.record.alias is None:  # unless another thread was quicker
            ticket.record.alias = alias
    handle = calls.event_handle(ticket.record.alias)
    _given[handle] = ticket
    return handle


cdef object _covering_event(object engine, Record record):
    """The command's own where that will do, and else a marker. The members of a batch share theirs."""
    events = engine.export(record.number)
    is_held_up = (engine.flight.gates.first_closed() or record.number) < record.number
    if len(events) > 1 and engine.ring.always_timed and not is_held_up:
        engine.settle(record.number - 1)  # since a marker would not have its times
        events = engine.export(record.number)
    if record.is_merged or events not in ([], [record.event]):  # rule: a handle covers all before
        return engine.ring.one_event(record.number, [record.event, *events])
    return record.event


def from_handle(int_ptr_value, retain=True):
    """Stands in for `Event.from_int_ptr`. The handle of one of our events gives one of ours again."""
    event = calls.event_from_handle(int_ptr_value, retain)
    if (ticket := _given.get(int_ptr_value)) is not None:
        event = _Event.__new__(_Event)
        event._clsched = ticket
    return event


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
