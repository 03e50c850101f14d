"""Joins the recorder, which knows queues, to the profile, which knows none."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from clsched._bulk import collector_paused
from clsched._errors import warn
from clsched._profile import trace_file
from clsched._profile.profile import Profile
from clsched._profile.recorder import Recorder
from clsched._profile.trace import MAX_COMMANDS


@contextlib.contextmanager
def profile() -> Iterator[Profile]:
    """Record the commands of every clsched queue. Leaving the block waits for them, to have their times."""
    with part_profile() as result:
        yield result


@contextlib.contextmanager
def part_profile(skip: int = 0, limit: int | None = None) -> Iterator[Profile]:
    """The same, for `limit` commands after the first `skip`."""
    result, recorder = Profile(), Recorder(skip, limit)
    recorder.start()
    try:
        yield result
    finally:
        try:
            recorder.stop()
        finally:
            with collector_paused():
                trace = result._trace = recorder.trace()
        if trace.beyond_limit and limit is None:
            warn(f"the profile stopped at its limit of {MAX_COMMANDS:,} commands; {trace.beyond_limit:,} more ran")


def load_profile(path: str | os.PathLike[str]) -> Profile:
    """Read what `Profile.save` wrote. It needs no OpenCL driver."""
    with collector_paused():
        return Profile(trace_file.load(Path(path)))
