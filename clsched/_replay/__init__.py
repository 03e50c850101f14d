"""Capturing a step, and replaying it as a tick."""
