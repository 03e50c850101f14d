"""The queue that users hold."""

from __future__ import annotations

import contextlib
import functools
import operator
import weakref
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import pyopencl as cl

from clsched._driver import calls, devices
from clsched._errors import Error, warn
from clsched._intercept.events import users_queue
from clsched._intercept.patching import patch
from clsched._intercept.rebind import rebind, stand_in
from clsched._runtime.dispatcher import LOCK
from clsched._runtime.ring import Ring, is_on_device
from clsched._runtime.scheduler import Scheduler
from clsched._runtime.staging import Staging
from clsched._runtime.statistics import Statistics

if TYPE_CHECKING:
    from clsched._runtime.tick import Tick

_INFO = cl.command_queue_info


class CommandQueue(cl.CommandQueue):
    """A `pyopencl.CommandQueue` that overlaps independent commands and gives the same results.

    `lanes` is the number of driver queues to spread them over: by default `CLSCHED_LANES`, else what suits
    the device.
    """

    __module__ = "clsched"

    _scheduler_class = Scheduler
    _default_lanes: int | None = None

    # The base is never initialised. Any call into pyopencl's C++ that we have not patched therefore raises
    # a TypeError, where it would have raced.
    def __init__(
        self,
        context: cl.Context,
        device: cl.Device | None = None,
        properties: Any = None,
        *,
        lanes: int | None = None,
    ) -> None:
        if Scheduler.refusal:
            raise Error(Scheduler.refusal)
        lanes = self._default_lanes if lanes is None else devices.checked_lanes(lanes)
        patch()
        ring = Ring(context, device, properties)
        ring.resize(lanes or devices.default_lanes(ring.device))
        self._home = ring.home
        self._staging = Staging(ring)
        self._clsched = self._scheduler_class(ring)
        self._clsched.queue = weakref.ref(self)

    def __del__(self) -> None:
        """Like releasing a driver queue, this flushes and does not wait."""
        if (scheduler := vars(self).get("_clsched")) is not None and not scheduler.refusal:
            scheduler.abandon()

    # pyopencl.array asks for these two several times in each operation.
    @functools.cached_property
    def context(self) -> cl.Context:  # type: ignore[override]
        return self._clsched.ring.context

    @functools.cached_property
    def device(self) -> cl.Device:  # type: ignore[override]
        return self._clsched.ring.device

    @property
    def lanes(self) -> int:
        return self._clsched.ring.size

    def statistics(self) -> Statistics:
        return self._clsched.statistics()

    def pending(self) -> str:
        """What is in flight and what each command waits for. Safe from another thread or a signal handler."""
        scheduler = self._clsched
        lines = [scheduler.flight.describe() or "no scheduled command is in flight"]
        if scheduler.direct:
            lines.append("commands are passing straight to one driver queue, and those are not listed")
        return "\n".join(lines)

    @contextlib.contextmanager
    def native(self) -> Iterator[cl.CommandQueue]:
        """A real queue for native code, fenced before and after. Do not use it outside the block."""
        scheduler = self._clsched
        scheduler.interrupt("runs native code")
        with scheduler.on_home() as home:
            yield home

    def capture(self, step: Callable[[], object]) -> Tick:
        """Call `step` twice, for real, and plan its commands for `Tick.replay`."""
        from clsched._intercept.capturing import capture

        return capture(self, step)

    @property
    def int_ptr(self) -> int:
        """The handle of a real queue. Native code may use it at any time, so scheduling ends for good."""
        scheduler = self._clsched
        if not scheduler.is_pinned:
            scheduler.interrupt("reads queue.int_ptr")
            scheduler.pin()
            if self.lanes > 1:
                warn(
                    "queue.int_ptr was read, so this queue runs on one lane from now on. To keep the others, "
                    "give native code the queue from `with queue.native() as plain:` instead."
                )
        return scheduler.ring.home.int_ptr

    @staticmethod
    def from_int_ptr(int_ptr_value: int, retain: bool = True) -> cl.CommandQueue:
        """The clsched queue that gave out this handle. Any other handle is native code's, and stays plain."""
        return users_queue(calls.Queue.from_int_ptr(int_ptr_value, retain))

    def flush(self) -> None:
        with LOCK:
            self._clsched.flush()
        self._clsched.entry.flush()

    def finish(self) -> None:
        self._clsched.finish()

    def _finalize(self) -> None:
        """After `with`, pyopencl warns of each further use. A wrapper of `home` does the same for us."""
        scheduler = self._clsched
        scheduler.pin()
        scheduler.entry = calls.Queue.from_int_ptr(scheduler.ring.home.int_ptr)
        scheduler.entry._finalize()

    def get_info(self, param: Any) -> Any:
        ring = self._clsched.ring
        if param == _INFO.PROPERTIES:
            return ring.properties
        if param == getattr(_INFO, "PROPERTIES_ARRAY", None):
            return ring.properties_array()
        return ring.home.get_info(param)

    def __eq__(self, other: object) -> bool:
        return other is self or (type(other) is calls.Queue and other == self._home)

    def __hash__(self) -> int:
        return hash(self._home)

    def __repr__(self) -> str:
        return f"<clsched.CommandQueue of {self.lanes} lanes on {self.device.name.strip()!r}>"


for _name in filter(str.isupper, vars(_INFO)):
    if _name.lower() not in vars(CommandQueue):
        setattr(CommandQueue, _name.lower(), property(operator.methodcaller("get_info", getattr(_INFO, _name))))


def _make(context: cl.Context, device: Any = None, properties: Any = None, **options: Any) -> cl.CommandQueue:
    if is_on_device(properties):  # kernels enqueue on it, and the host never does
        return calls.Queue(context, device, properties)
    return CommandQueue(context, device, properties, **options)


_STAND_IN = stand_in(calls.Queue, CommandQueue, _make)


def install(lanes: int | None = None) -> None:
    """From now on `pyopencl.CommandQueue(...)` makes ours, in every module. Queues made before stay plain."""
    lanes = None if lanes is None else devices.checked_lanes(lanes)
    patch()
    CommandQueue._default_lanes = lanes
    rebind([(calls.Queue, _STAND_IN)])
