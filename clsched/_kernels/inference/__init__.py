"""Kernel source in, the access of each argument out."""
