"""Carries commands out on real queues."""
