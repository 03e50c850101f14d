"""Watches one driver queue for slow commands, and asks the driver about them as seldom as it can."""

from __future__ import annotations

import time
from collections import deque

import pyopencl as cl

from clsched._core.pace import LONG_WAIT, SLOW
from clsched._driver import calls

SAMPLE_MASK = 7
_MAX_SAMPLES = 1024


class Backlog:
    def __init__(self) -> None:
        self._samples: deque[tuple[cl.Event, int]] = deque()  # and the commands since the sample before
        self._unsampled = 0
        self._since = 0.0  # when the oldest sample's commands were first seen to have the device

    def is_slow(self, newest: cl.Event) -> bool:
        """Call it with every eighth event. Only a lower bound on the commands' time ever says yes."""
        samples, now = self._samples, time.perf_counter()
        if not samples:
            self._since = now
        self._unsampled += SAMPLE_MASK + 1
        if len(samples) < _MAX_SAMPLES:
            samples.append((newest, self._unsampled))
            self._unsampled = 0
        if now - self._since <= LONG_WAIT + SLOW * samples[0][1]:
            return False
        if len(samples) > 2 and calls.status(samples[-2][0]) <= 0:  # the usual case: the device keeps up
            self._samples = deque([samples[-1]])
        elif calls.status(samples[0][0]) > 0:
            return True
        else:
            samples.popleft()
            while samples and calls.status(samples[0][0]) <= 0:
                samples.popleft()
        self._since = now
        return False

    def clear(self) -> None:
        self._samples.clear()
