"""What a queue counts."""

from __future__ import annotations

import attrs


@attrs.frozen
class Statistics:
    """Counts since the queue was made."""

    commands: int
    waits: int  # events that one lane waited for on another
    fences: int  # commands ordered against everything
    in_flight: int  # commands that have not retired
    flushes: int
    passed_through: int  # commands of a queue that has one lane, or whose int_ptr was read
    submitted: int = 0  # commands given to the driver; a merged launch is one
    merged: int = 0  # commands that shared a launch with another
