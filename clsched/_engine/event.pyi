from collections.abc import Iterable
from typing import Any

import pyopencl as cl

from clsched._engine.engine import Engine
from clsched._engine.record import Record

class Ticket:
    engine: Engine
    record: Record

class Number:
    def __init__(self, event: cl.Event) -> None: ...

class Event(cl.Event): ...

def event_for(engine: Engine, record: Record) -> Event: ...
def ticket_of(event: object) -> Ticket | None: ...
def real_event(event: Any) -> Any: ...
def export(wait_for: Iterable[Any] | None) -> list[Any] | None: ...
