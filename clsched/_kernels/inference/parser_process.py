"""The process in which clang runs. `analyse.py` starts it, and sends it one program after another."""

from __future__ import annotations

import contextlib
import os
import pickle
import sys
from collections.abc import Sequence

from clsched._kernels.inference.report import CannotTell

READY = b"the parser of clsched is ready\n"


class _Compiler:
    """Passes questions for the device on to the process that has it."""

    def __init__(self, address_bits: int, identity: str, extensions: frozenset[str]) -> None:
        self.address_bits, self.identity, self.extensions = address_bits, identity, extensions

    def print(self, text: str, options: Sequence[str], room: int) -> str:
        _send((text, options, room))
        return pickle.load(sys.stdin.buffer)


def _send(message: object) -> None:
    sys.stdout.buffer.write(pickle.dumps(message))
    sys.stdout.buffer.flush()


def main() -> None:
    from clsched._kernels.inference.parsing import parse_program  # the program's own process has no use for clang

    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if os.fork():  # a program that waits for all its children must not find us among them
            os._exit(0)
    sys.stdout.flush()
    os.write(sys.stdout.fileno(), READY)
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            source, environment, *compiler = pickle.load(sys.stdin.buffer)
            os.environ.clear()
            os.environ.update(environment)
            try:
                _send(parse_program(source, _Compiler(*compiler)))
            except Exception as error:
                _send(str(error) if isinstance(error, CannotTell) else f"the analysis failed with {error!r}")
