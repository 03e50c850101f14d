"""The thread that makes widened kernels for the functions that have shown that they would gain."""

from __future__ import annotations

import logging
import math
import threading
import time
import weakref
from collections import deque

import pyopencl as cl

from clsched._engine.merger import ODD_GRID, UNKNOWN_GROUP, Merger
from clsched._kernels.widening import moves, ways
from clsched._kernels.widening.built import Built
from clsched._kernels.widening.layout import CannotMerge
from clsched._kernels.widening.workshop import Workshop

log = logging.getLogger("clsched")

_GRACE = 1.0  # seconds
_MOST_STACK = 1 << 20  # bytes; an eighth of a thread's, as a rule
NO_GROUP = {
    UNKNOWN_GROUP: "they leave the group size to the driver, and it may be able to tell which that chose",
    ODD_GRID: "their sizes or offsets are very large, or their groups are not all of one size",
}
_movers: weakref.WeakValueDictionary[tuple[int, int], Merger] = weakref.WeakValueDictionary()


def mover_for(context: cl.Context, device: cl.Device) -> Merger:
    """The merger of copies and fills, which all queues on the device share."""
    key = context.int_ptr, device.int_ptr
    return _movers.get(key) or _movers.setdefault(key, Merger(moves.subject(context, device), device, True))


class Builder:
    """Its thread lives only while there is work, and takes one merger at a time."""

    def __init__(self) -> None:
        self._asked: deque[weakref.ref[Merger]] = deque()
        self._thread: threading.Thread | None = None
        self._workshop: Workshop | None = None
        self._stop_at = math.inf  # no merger is taken after this time
        self._thread_lock, self._serving = threading.RLock(), threading.RLock()

    @property
    def is_busy(self) -> bool:
        return self._thread is not None

    def ask(self, merger: Merger) -> None:
        merger.is_queued = True
        self._asked.append(weakref.ref(merger))
        self.resume()

    def resume(self) -> None:
        with self._thread_lock:
            self._stop_at = math.inf
            if self._thread is None and self._asked:
                self._workshop = Workshop(is_awaited=False)
                self._thread = threading.Thread(target=self._run, args=[self._workshop], name="clsched", daemon=True)
                try:
                    self._thread.start()
                except RuntimeError as error:
                    self._thread = None
                    log.info("launches go singly for now, as there is no thread to build on: %s", error)

    def serve_now(self, merger: Merger) -> None:
        with self._serving:
            _serve(merger, Workshop(is_awaited=True))

    def wait(self) -> None:
        """Until all that has been asked for is built."""
        if (thread := self._thread) and thread.ident and thread is not threading.current_thread():
            thread.join()

    def park(self, for_good: bool) -> None:
        """End the thread after the build at hand. At exit a few more may follow, so that the next run has them."""
        self._stop_at = time.monotonic() + _GRACE * for_good
        if for_good and self._workshop is not None:
            self._workshop.abandon()
        self.wait()

    def _run(self, workshop: Workshop) -> None:
        while True:
            while self._asked and time.monotonic() < self._stop_at:
                if (merger := self._asked.popleft()()) is not None:
                    merger.is_queued = False
                    with self._serving:
                        _serve(merger, workshop)
            merger = None
            workshop.close()
            with self._thread_lock:
                if time.monotonic() >= self._stop_at or not self._asked:
                    self._thread = None
                    return


BUILDER = Builder()


def _serve(merger: Merger, workshop: Workshop) -> None:
    """Whatever goes wrong here only means single launches."""
    what = "copies and fills" if merger.subject.is_ours else f"launches of {merger.subject.name}"
    for group, may_compile, refusal in merger.take_due():
        try:
            if refusal:
                raise CannotMerge(f"the driver refused a merged one with status {refusal}")
            if not _prepare(merger, workshop, group, may_compile):
                continue
        except Exception as error:
            merger.decide(group, False)
            cause = error if isinstance(error, CannotMerge) else f"its widened copy failed: {error}"
            log.info("%s cannot merge: %s", what, cause, exc_info=log.isEnabledFor(logging.DEBUG))
        else:
            merger.decide(group, True)
            log.info("%s merge from now on, in groups of %s", what, group)


def _prepare(merger: Merger, workshop: Workshop, group: tuple[int, int, int], may_compile: bool) -> bool:
    """Whether it is ready. If not, it is not yet worth compiling."""
    subject, device, (sizes, buffers) = merger.subject, merger.device, merger.sample
    if group in NO_GROUP:
        raise CannotMerge(NO_GROUP[group])
    widened = ways.widen(subject, device, merger.from_source, sizes)
    if widened.stack_bytes * math.prod(group) > _MOST_STACK:
        raise CannotMerge(f"in groups of {group}, a widened copy's private memory could overflow the stack")
    if buffers != sum(1 << index for index in widened.pointers):
        raise CannotMerge("it is given a buffer where it takes a value, or a value where it takes a buffer")
    binary = workshop.compiled(subject, device, widened, group, may_compile)
    if binary is None:
        return False
    if merger.built is None:
        assert subject.context is not None
        built = Built(widened, subject.context, device, binary)
        if not (binary or widened.is_binary):
            subject.check_unchanged()
        merger.install(built)
        if widened.held_equal:
            equal = ", ".join(map(str, widened.held_equal))
            log.info("launches of %s round alike, and so merge, only if equal in argument %s", subject.name, equal)
    assert merger.built is not None
    merger.built.try_group(group)
    return True
