"""`pyopencl.array` without orderings that it does not need.

An array waits for its old events, which would drain the ring, and gives them to every operation. And the operations
take a view as its whole buffer and an offset.
"""

from clsched._engine.arguments cimport binding_of
from clsched._engine.engine cimport Engine
from clsched._engine.event cimport Ticket, array_event, ticket_of

import contextlib
import functools

import pyopencl as cl
from pyopencl import elementwise
from pyopencl.tools import context_dependent_memoize

from clsched._driver import calls

cdef Py_ssize_t MAX_EVENTS = 12  # pyopencl waits beyond this many
cdef object original, NannyEvent = cl.NannyEvent

# Item i of these kernels uses element i or 0 of each array, or in `reverse` element n - 1 - i. That leaves out `take`,
# `put`, `diff` and the reductions over a subset.
ELEMENTWISE = """
    arange array_binop array_comparison array_scalar_binop array_scalar_comparison axpbyz axpbz bessel binary_func copy
    divide fill float_binary_func frexp hankel_01 if_positive logical_not minmaximum modf multiply pow rdivide_elwise
    reverse unary_func unop
""".split()
REDUCTIONS = ["all", "any", "dot", "minmax", "sum"]


def add_event(self, evt):
    """Add *evt* to :attr:`events`. If that list is long, forget the events that *evt* stands for."""
    evt = array_event(evt)
    events = self.events
    cdef Ticket newest = ticket_of(evt) if len(events) >= MAX_EVENTS else None
    if newest is not None:
        events[:] = [event for event in events if not _is_covered(event, newest)]
    if len(events) < MAX_EVENTS:
        events.append(evt)
    else:
        original(self, evt)


cdef bint _is_covered(object event, Ticket newest) except -1:
    """Whether an array loses nothing by forgetting the event: hazards order it, and waits include it."""
    cdef Ticket ticket = ticket_of(event)
    if ticket is None:
        return calls.status(event) == 0
    number = ticket.record.command.step.number
    if ticket.engine is not newest.engine or number > newest.record.command.step.number:
        return False
    if number > (<Engine>ticket.engine).flight.retired and NannyEvent in (type(event), type(ticket.original)):
        ticket.engine.flight.keep(number, event)  # dropping it now would wait
    return True


def _vouching(getter, bint is_reduction):
    """Wrap a function that gives one of pyopencl's own kernels, to note that the kernel keeps to its arrays' views."""

    @context_dependent_memoize
    @functools.wraps(getter)
    def wrapper(*args, **kwargs):
        found = getter(*args, **kwargs)
        binding_of(found.stage_1_inf.kernel if is_reduction else found).keeps_to_views = True
        return found

    return wrapper


def _vouch_for(module, names):
    for name in [f"get_{name}_kernel" for name in names]:
        if hasattr(module, name):
            setattr(module, name, _vouching(getattr(module, name), module is not elementwise))


def patch():
    global original
    from pyopencl.array import Array

    original, Array.add_event = Array.add_event, add_event
    _vouch_for(elementwise, ELEMENTWISE)
    with contextlib.suppress(ImportError):  # without Mako there are no reductions
        from pyopencl import reduction

        _vouch_for(reduction, REDUCTIONS)
