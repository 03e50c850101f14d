"""Says why a program gave clsched nothing to schedule."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from pathlib import Path

_DRIVER = re.compile(r"(?im)/(?!libOpenCL)[^/\s]*(?:opencl|pocl|intelocl|amdocl|igdrcl)[^/\s]*\.so\S*$")
NO_SIGN = "It made no pyopencl queue."


def _drivers() -> set[str]:
    """The OpenCL drivers in this process, where the system lists them."""
    with contextlib.suppress(OSError):
        return set(_DRIVER.findall(Path("/proc/self/maps").read_text(errors="replace")))
    return set()


def _ended_children() -> tuple[float, float]:
    times = os.times()
    return times.children_user, times.children_system


def has_workers() -> bool:
    """multiprocessing imports one of these as it starts its first process."""
    return any(name.startswith("multiprocessing.popen_") for name in list(sys.modules))


class Witness:
    """Made before the program starts. `children` is the value of `--children`, if the command has that option."""

    def __init__(self, children: bool | None = None) -> None:
        self._drivers, self._ended = _drivers(), _ended_children()
        self._remedy = {
            None: "Call a worker's function in the main process",
            False: "Add --children to reach them",
            True: "None made a pyopencl queue, or they run a Python that lacks clsched or ignores PYTHONPATH",
        }[children]

    def causes(self) -> str | None:
        """For a program that has ended. None if it shows no sign of OpenCL at all."""
        causes, process = [], sys.modules.get("clsched._engine.process")  # there, if the program imported pyopencl
        has_queue = process is not None and process.has_opened()
        has_driver = has_queue or bool(_drivers() - self._drivers)
        if has_workers() or (not has_driver and _ended_children() != self._ended):  # drivers run linkers
            causes.append(f"It started other processes, and its OpenCL work may be in those workers. {self._remedy}.")
        if has_driver:
            seen = "launched nothing through pyopencl" if has_queue else "started OpenCL but made no pyopencl queue"
            causes.append(f"It {seen}. clsched cannot see OpenCL used without pyopencl, as by ctypes or a C library.")
        return " ".join(causes) or None
