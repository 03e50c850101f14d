"""From Python objects to regions; marks; pinned memory."""
