"""Patches pyopencl, and turns its calls into commands."""
