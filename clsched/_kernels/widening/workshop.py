"""Compiles widened programs where no launch has to wait for that, and notes the result on disk.

NVIDIA's driver holds up a context's launches while it compiles for that context, and PoCL holds up the whole process's.
So a program is first compiled in a context of our own, or for PoCL in a child process. The driver's own cache then
makes the build in the program's context short.
"""

from __future__ import annotations

import base64
import pickle
import subprocess
import sys
import threading
from collections.abc import Sequence

import pyopencl as cl

from clsched import _child
from clsched._driver import calls, devices
from clsched._kernels.inference import cache
from clsched._kernels.widening import trial
from clsched._kernels.widening.built import Built, binary_of
from clsched._kernels.widening.layout import CannotMerge, Widened
from clsched._kernels.widening.subject import Subject

_DELAY = 0.05  # seconds; a program that ends meanwhile has no build to wait for


class Workshop:
    """With `is_awaited` the program waits for each build anyway, so its own context serves."""

    def __init__(self, is_awaited: bool) -> None:
        self._is_awaited = is_awaited
        self._contexts: dict[cl.Device, cl.Context] = {}
        self._child: subprocess.Popen[bytes] | None = None
        self._is_ending = threading.Event()

    def compiled(
        self, subject: Subject, device: cl.Device, widened: Widened, group: Sequence[int], may_compile: bool
    ) -> bytes | None:
        """The binary, which is empty where the driver's cache has it all. None if that would need compiling."""
        is_by_group = devices.compiles_at_launch(device)
        compiler = subject.recipe.compiler.identity if subject.recipe else None
        key = cache.key(widened, is_by_group and group, devices.model(device), compiler, subject.program.headers)
        stored = cache.WIDENED.load(key)
        if stored is not None:
            return base64.b64decode(stored)
        if not (may_compile and (self._is_awaited or device in self._contexts or not self._is_ending.wait(_DELAY))):
            return None
        binary, can_start_child = b"", not self._is_awaited and _child.is_possible()
        if not is_by_group:
            context = self._context(subject, device)
            if widened.is_binary:
                self._try_registers(context, device)
            binary = binary_of(Built(widened, context, device).program, device)
            if not widened.is_binary:
                Built(widened, context, device, binary)  # the driver may have more to do for that
        elif can_start_child and not self._run_child(device, widened, group):
            return None
        if not widened.is_binary:
            subject.check_unchanged()
        cache.WIDENED.store(key, base64.b64encode(binary).decode())
        return binary

    def _context(self, subject: Subject, device: cl.Device) -> cl.Context:
        if self._is_awaited and subject.context is not None:
            return subject.context
        if device not in self._contexts:
            self._contexts[device] = calls.new_context(device)
        return self._contexts[device]

    def _try_registers(self, context: cl.Context, device: cl.Device) -> None:
        key = cache.key(trial.SOURCE, devices.model(device))
        if (agree := cache.WIDENED.load(key)) is None:
            cache.WIDENED.store(key, agree := trial.answers_agree(context, device))
        if not agree:
            raise CannotMerge("this driver's work-item functions use other registers than widening expects")

    def _run_child(self, device: cl.Device, *job: object) -> bool:
        """False if the program ended first."""
        address = cl.get_platforms().index(device.platform), devices.model(device)
        pipe = subprocess.PIPE
        self._child = child = _child.start(__name__, stdin=pipe, stdout=subprocess.DEVNULL, stderr=pipe)
        if self._is_ending.is_set():
            child.kill()
        _, complaint = child.communicate(pickle.dumps((*address, *job)))
        if child.returncode and not self._is_ending.is_set():
            cause = complaint.decode(errors="replace").strip()[-1000:] or f"status {child.returncode}"
            raise CannotMerge(f"its widened copy did not build: {cause}")
        return not child.returncode

    def abandon(self) -> None:
        """The program is ending, so build only in a context that we have paid for already. For any thread."""
        self._is_ending.set()
        if self._child is not None:
            self._child.kill()

    def close(self) -> None:
        while self._contexts:
            calls.release_context(self._contexts.popitem()[1].int_ptr)


def main() -> None:
    """That child."""
    platform, model, widened, group = pickle.load(sys.stdin.buffer)
    for device in cl.get_platforms()[platform].get_devices():
        if devices.model(device) == model:
            try:
                Built(widened, cl.Context([device]), device).try_group(group)
            except cl.Error as error:
                sys.exit(str(error))
            return
