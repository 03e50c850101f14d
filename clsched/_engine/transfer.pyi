from collections.abc import Callable, Iterable
from typing import Any

import pyopencl as cl

from clsched._driver.entry_points import EntryPoint
from clsched._engine.engine import Engine
from clsched._memory.memory import Memory

def transfer(engine: Engine, entry: EntryPoint, named: dict[str, Any], wait_for: Any) -> Any: ...
def submit_call(
    engine: Engine,
    name: str,
    call: Callable[[cl.CommandQueue, list[cl.Event]], cl.Event],
    wait_for: Any,
    written: Iterable[Memory] = (),
    fence: str | None = None,
) -> cl.Event: ...
