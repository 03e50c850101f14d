"""Reaches the Python processes that a program starts, and hears back from them."""

from __future__ import annotations

import _thread
import atexit
import contextlib
import ctypes
import faulthandler
import json
import os
import signal
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

VARIABLE = "CLSCHED_CHILDREN"
_GRACE = 0.5  # seconds in which a worker that is told to end must begin to report


def reach_children(message: str) -> None:
    """Every Python that starts from now on runs `startup/sitecustomize.py`, which finds the message."""
    folders = [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")]
    os.environ.update({VARIABLE: message, "PYTHONPATH": os.pathsep.join(filter(None, folders))})


def new_mailbox() -> str:
    """The path of a file that exists only once something is posted."""
    chosen, folder = tempfile.tempdir, tempfile.gettempdir()
    tempfile.tempdir = chosen  # the program may yet set TMPDIR
    return os.path.join(folder, f"clsched-{uuid.uuid4().hex}")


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
            if sys.platform != "win32":  # where nothing can put off the end
                _end_if_unheeded(speak_and_die)


def _end_if_unheeded(handler: object) -> None:
    """Python calls no handler while the main thread waits for a kernel, say, and SIGTERM must end such a worker too."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    faulthandler.register(signal.SIGTERM, writer, all_threads=False, chain=True)  # it writes from the signal itself
    os.register_at_fork(after_in_child=lambda: os.dup2(os.open(os.devnull, os.O_WRONLY), writer))

    def watch() -> None:
        os.read(reader, 1)
        time.sleep(_GRACE)
        if signal.getsignal(signal.SIGTERM) is handler:
            ctypes.pythonapi.PyOS_setsig(signal.SIGTERM, None)  # the default; `signal.signal` is the main thread's
            os.kill(os.getpid(), signal.SIGTERM)

    _thread.start_new_thread(watch, ())
