"""Lends a queue's `home` to code that enqueues where we cannot see: native code, and pyopencl's SVM destructors."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import pyopencl as cl

from clsched._engine.engine import Engine
from clsched._engine.event import real_event, ticket_of


def _lend(engine: Engine) -> None:
    """Put `home` behind all commands so far. Every command goes there until the loan ends."""
    engine.loans += 1
    try:
        engine.join()  # rule: native code follows
        engine.raise_if_refused()
    except BaseException:
        engine.loans -= 1
        raise


@contextlib.contextmanager
def lending(engine: Engine) -> Iterator[cl.CommandQueue]:
    _lend(engine)
    try:
        yield engine.ring.home
    finally:
        try:
            fence_native_code(engine)  # rule: native code precedes
        finally:
            engine.loans -= 1


def lend_for_good(engine: Engine) -> cl.CommandQueue:
    if not engine.is_exposed:
        _lend(engine)
        engine.is_exposed = True
    return engine.ring.home


def fence_native_code(engine: Engine) -> None:
    """Put a fence behind what native code enqueued on `home`. Who knows what that waits for, so it is a gate."""
    event = engine.join()
    ticket = ticket_of(event)
    assert ticket is not None
    engine.flight.gates.entries.append((ticket.record.number, [real_event(event)]))


def lend_for_svm(engine: Engine) -> cl.CommandQueue:
    """`home`, which from now on follows every command that may use SVM, so that a free can be enqueued there."""
    if not engine.frees_svm:
        engine.frees_svm = engine.has_svm = True
        engine.join()
    return engine.ring.home
