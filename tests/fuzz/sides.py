"""Runs each program on both sides, and names the seed when they differ or when one of them dies.

The scheduled side runs in this process, so that `clsched check` sees it. The reference runs in a child that never
patches pyopencl, and works ahead.
"""

import contextlib
import faulthandler
import os
import subprocess
import sys
import traceback

import pyopencl as cl

from clsched._cli.common import best_device

from .machine import Machine
from .program import digest

PATIENCE = 120  # seconds for one program, in which the driver may have to compile

# A process cannot report its own death. This child prints the last line that it was sent, unless that is empty.
LAST_WORDS = """
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
line = ""
for line in sys.stdin:
    pass
if line.strip():
    print(line, end="")
"""


class Failure(Exception):
    """A program did not give the same bits on both sides. The message names its seed."""


@contextlib.contextmanager
def deadline(seconds):
    """End the process, and print every thread's stack, if the block hangs. It needs no GIL to do so."""
    faulthandler.dump_traceback_later(seconds, exit=True, file=sys.__stderr__)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()


def serve_reference(seeds, patience):
    """Be the reference: write one digest a line, until the seeds end or nobody reads."""
    answers = os.dup(1)
    os.dup2(2, 1)  # what a driver prints is no answer
    with deadline(patience):
        machine = Machine(best_device(), scheduled=False)
    with contextlib.suppress(BrokenPipeError, KeyboardInterrupt):
        for seed in seeds:
            with deadline(patience):
                answer = digest(machine, seed)
            assert not hasattr(cl.Kernel, "_clsched"), "the reference has patched pyopencl"
            os.write(answers, f"{answer}\n".encode())


@contextlib.contextmanager
def reference(seeds, patience):
    """Start the reference, and give the stream of its digests."""
    code = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import serve_reference as serve; "
    command = [sys.executable, "-X", "faulthandler", "-c", f"{code}serve({seeds!r}, {patience})"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as child:
        try:
            yield child.stdout
        finally:
            child.kill()


@contextlib.contextmanager
def last_words():
    """Give a function that sets what is printed if this process dies inside the block."""
    with subprocess.Popen([sys.executable, "-ISc", LAST_WORDS], stdin=subprocess.PIPE, text=True) as child:
        try:
            yield lambda words: print(words, file=child.stdin, flush=True)
        finally:
            print(file=child.stdin)


def compare(seeds, patience=PATIENCE):
    """Run a range of seeds on the best device, and raise `Failure` at the first that does not agree.

    If the scheduled side crashes or hangs, this process ends, and the seed is printed after it.
    """
    if not faulthandler.is_enabled():
        faulthandler.enable(sys.__stderr__)
    device = best_device()
    with reference(seeds, patience) as digests, last_words() as if_we_die:
        if_we_die(f"the scheduled side crashed or hung before seed {seeds.start}")
        with deadline(patience):
            machine = Machine(device)
        for seed in seeds:
            if_we_die(f"seed {seed} crashed or hung the scheduled side on {device.name}")
            expected = digests.readline().strip()
            if not expected:
                raise Failure(f"seed {seed} crashed or hung the reference on {device.name}")
            with deadline(patience):
                try:
                    found = digest(machine, seed)
                except Exception as error:
                    traceback.print_exc()
                    raise Failure(f"seed {seed} raised {error!r} on the scheduled side on {device.name}") from error
            if found != expected:
                raise Failure(f"seed {seed} gives another result on {device.name}")
