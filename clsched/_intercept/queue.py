"""The queue that users hold."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyopencl as cl

from clsched._driver import calls, devices
from clsched._engine import loans, process, reports
from clsched._engine.engine import SHARED, Engine, is_same_queue
from clsched._engine.ring import Ring, is_on_device
from clsched._engine.statistics import Statistics
from clsched._errors import BadType, BadValue, Error, warn
from clsched._intercept.events import users_queue
from clsched._intercept.patching import patch
from clsched._intercept.rebind import rebind, stand_in
from clsched._replay.capture import capture
from clsched._replay.tick import Tick

if TYPE_CHECKING:
    from pyopencl import CommandQueue as _Plain
else:
    _Plain = calls.Queue  # the program may have put something else in its place by now


class CommandQueue(_Plain):
    """A `pyopencl.CommandQueue` that overlaps independent commands and gives the same results.

    `lanes` is the number of driver queues to spread them over: by default `CLSCHED_LANES`, else what suits
    the device. Independent launches run as one where that cannot change a bit. `merge=True` also merges kernels whose
    last bits might change, and `merge=False` nothing; the default is `CLSCHED_MERGE`.
    `lazy_waits` lets a wait return early if the program cannot tell: by default `CLSCHED_LAZY_WAITS`, else not.
    """

    __module__ = "clsched"

    _clsched: Engine

    # The base is never initialised. Any call into pyopencl's C++ that we have not patched therefore raises
    # a TypeError, where it would have raced.
    def __init__(
        self,
        context: cl.Context,
        device: cl.Device | None = None,
        properties: Any = None,
        *,
        lanes: int | None = None,
        merge: bool | None = None,
        lazy_waits: bool | None = None,
    ) -> None:
        if SHARED.refusal:
            raise Error(SHARED.refusal)
        lanes = Defaults.lanes if lanes is None else devices.checked_lanes(lanes)
        merge = switch("merge", Defaults.merge if merge is None else merge)
        is_lazy = bool(switch("lazy_waits", Defaults.lazy_waits if lazy_waits is None else lazy_waits))
        patch()
        ring = Ring(context, device, properties, Defaults.forced_lanes or lanes)
        self._clsched = process.open_engine(self, ring, merge, is_lazy)

    # pyopencl.array asks for the first two several times in each operation. A subclass may assign to any.
    @functools.cached_property
    def context(self) -> cl.Context:  # type: ignore[override]
        return self._clsched.ring.context

    @functools.cached_property
    def device(self) -> cl.Device:  # type: ignore[override]
        return self._clsched.ring.device

    @functools.cached_property
    def lanes(self) -> int:
        return self._clsched.ring.size

    def statistics(self) -> Statistics:
        return self._clsched.statistics()

    def pending(self) -> str:
        """What is in flight and what each command waits for. Safe from another thread or a signal handler."""
        return reports.pending(self._clsched.flight)

    @contextlib.contextmanager
    def native(self) -> Iterator[cl.CommandQueue]:
        """A real queue for native code, fenced before and after. Do not use it outside the block."""
        engine = self._clsched
        engine.interrupt("runs native code")
        with loans.lending(engine) as home:
            yield home

    def capture(self, step: Callable[[], object], *, before: Callable[[], object] | None = None) -> Tick:
        """Call `step` twice, for real, and keep its commands for `Tick.replay`.

        `before` is called ahead of both calls and of each replay, and is not captured. Set Parameters in it.
        """
        return capture(self, step, before)

    @property
    def int_ptr(self) -> int:
        """The handle of a real queue. Native code may use it at any time, so scheduling ends for good."""
        engine = self._clsched
        SHARED.note_use(None)  # as it is about to be by native code
        if not engine.is_exposed:
            engine.interrupt("reads queue.int_ptr")
            loans.lend_for_good(engine)
            if engine.ring.size > 1:
                warn(
                    "queue.int_ptr was read, so this queue runs on one lane from now on. To keep the others, "
                    "give native code the queue from `with queue.native() as plain:` instead."
                )
        return engine.ring.home.int_ptr

    @staticmethod
    def from_int_ptr(int_ptr_value: int, retain: bool = True) -> cl.CommandQueue:
        """The clsched queue that gave out this handle. Any other handle is native code's, and stays plain."""
        return users_queue(calls.Queue.from_int_ptr(int_ptr_value, retain))

    __eq__ = is_same_queue

    def __hash__(self) -> int:
        return hash(self._clsched.ring.home)

    def __repr__(self) -> str:
        ring = self._clsched.ring
        return f"<clsched.CommandQueue of {ring.size} lanes on {ring.device.name.strip()!r}>"


class Defaults:
    """What new queues get."""

    lanes: int | None = None  # from `install`, for those that do not say
    merge: bool | None = None  # likewise
    lazy_waits: bool | None = None  # likewise
    forced_lanes: int | None = None  # by a command such as `clsched check`, whatever they say


def switch(name: str, given: object) -> bool | None:
    """An option that is on or off: as it is given, else as its environment variable says, else None."""
    if given is not None:
        return _checked(name, given)
    variable = f"CLSCHED_{name.upper()}"
    text = os.environ.get(variable, "").strip()
    if text not in ("", "0", "1"):
        raise BadValue(f"{variable} must be 0 or 1, not {text!r}")
    return text == "1" if text else None


def _checked(name: str, given: object) -> bool:
    if not isinstance(given, (int, np.bool_)) or given not in (False, True):
        raise BadType(f"{name} must be True, False or None, not {given!r}")
    return bool(given)


def _make(context: cl.Context, device: Any = None, properties: Any = None, **options: Any) -> cl.CommandQueue:
    if is_on_device(properties):  # kernels enqueue on it, and the host never does
        return calls.plain_queue(context, device, properties)
    return CommandQueue(context, device, properties, **options)


_STAND_IN = stand_in(calls.Queue, CommandQueue, _make)
_construct = calls.constructor(calls.Queue)


def install(lanes: int | None = None, *, merge: bool | None = None, lazy_waits: bool | None = None) -> None:
    """From now on `pyopencl.CommandQueue(...)` makes ours, in every module. Queues made before stay plain."""
    lanes = None if lanes is None else devices.checked_lanes(lanes)
    merge = None if merge is None else _checked("merge", merge)
    lazy_waits = None if lazy_waits is None else _checked("lazy_waits", lazy_waits)
    Defaults.lanes, Defaults.merge, Defaults.lazy_waits = lanes, merge, lazy_waits
    patch()
    _construct.redirect(_make)  # for references that were stored before
    rebind(calls.Queue, _STAND_IN)  # for subclasses that are defined later
