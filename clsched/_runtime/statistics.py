"""What a queue counts."""

from __future__ import annotations

import attrs


@attrs.frozen
class Statistics:
    """Counts since the queue was made."""

    commands: int
    waits: int  # events that one lane waited for on another
    fences: int  # commands ordered against everything
    in_flight: int  # scheduled commands that have not retired
    flushes: int
    passed_through: int  # commands sent straight to one driver queue


@attrs.define
class Counts:
    scheduled: int = 0
    waits: int = 0
    fences: int = 0
    flushes: int = 0
    passed_through: int = 0
