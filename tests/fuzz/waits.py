"""The ways in which the host learns that an event is complete. On a plain queue, some need a flush first."""

import threading

import pyopencl as cl

COMPLETE = cl.command_execution_status.COMPLETE


def poll(event, status=lambda event: event.command_execution_status):
    while status(event) != COMPLETE:
        pass


def callback(event):
    called = threading.Event()
    event.set_callback(COMPLETE, lambda _: called.set())
    assert called.wait(30)


EVENT_WAITS = {
    "wait": lambda event: event.wait(),
    "wait_for_events": lambda event: cl.wait_for_events([event]),
    "poll": poll,
    "get_info": lambda event: poll(event, lambda e: e.get_info(cl.event_info.COMMAND_EXECUTION_STATUS)),
    "callback": callback,
}
