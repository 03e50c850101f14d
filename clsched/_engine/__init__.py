"""The way of a command: record, window, plan, lanes, flight. Nothing else enqueues for a queue."""
