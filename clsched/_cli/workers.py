"""Reaches the Python processes that a program starts, and hears back from them."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import signal
import sys
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

VARIABLE = "CLSCHED_CHILDREN"


def reach_children(message: str) -> None:
    """Every Python that starts from now on runs `startup/sitecustomize.py`, which finds the message."""
    folders = [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")]
    os.environ.update({VARIABLE: message, "PYTHONPATH": os.pathsep.join(filter(None, folders))})


def new_mailbox() -> str:
    """The path of a file that exists only once something is posted."""
    return os.path.join(tempfile.gettempdir(), f"clsched-{uuid.uuid4().hex}")


def post(mailbox: str, sender: str, letter: dict[str, Any]) -> None:
    """It replaces what that sender posted before. One write keeps it apart from other senders'."""
    with open(mailbox, "ab", buffering=0, opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        file.write(b"\n" + json.dumps({sender: letter}).encode())


def collect(mailbox: str) -> dict[str, Any]:
    """The letters by sender. The mailbox is gone afterwards."""
    letters: dict[str, Any] = {}
    with contextlib.suppress(FileNotFoundError):
        for line in Path(mailbox).read_bytes().splitlines():
            with contextlib.suppress(ValueError):  # its sender was killed as it wrote
                letters |= json.loads(line)
        os.unlink(mailbox)
    return letters


def at_the_end(last_words: Callable[[], None]) -> None:
    """Call it as this worker ends, perhaps more than once. A forked one has no exit handlers, and pools kill theirs."""
    pid = os.getpid()

    def speak() -> None:
        if os.getpid() == pid:
            last_words()

    def speak_and_die(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        try:
            speak()
        finally:
            signal.raise_signal(number)

    atexit.register(speak)
    if "multiprocessing.util" in sys.modules:
        sys.modules["multiprocessing.util"].Finalize(None, speak, exitpriority=0)
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        with contextlib.suppress(ValueError):  # only the main thread may
            signal.signal(signal.SIGTERM, speak_and_die)
