"""Our exceptions and warnings, and how they find the user's line."""

from __future__ import annotations

import functools
import os
import sys
import warnings
from types import FrameType

_PLUMBING = tuple(f"{os.sep}{package}{os.sep}" for package in ("pyopencl", "pytools"))
_HERE = os.path.dirname(__file__) + os.sep


class Error(Exception):
    """The base of every error that clsched raises itself."""

    __module__ = "clsched"


class Warning(UserWarning):
    """The base of every warning that clsched gives."""

    __module__ = "clsched"


class BadValue(Error, ValueError):
    """An argument of the right type that cannot be used."""


class BadType(Error, TypeError):
    """An argument of the wrong type."""


@functools.cache
def is_plumbing(file: str) -> bool:
    """Whether the code in a file only passes the user's calls on."""
    return (
        file.startswith(_HERE)
        or any(package in file for package in _PLUMBING)
        or "pyopencl invoker" in file
        or file.endswith("contextlib.py")
    )


def user_frame() -> tuple[FrameType, int]:
    """The innermost frame outside clsched and pyopencl, and how many levels above our caller it is."""
    frame, depth = sys._getframe(1), 0
    while frame.f_back is not None and is_plumbing(frame.f_code.co_filename):
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def user_line() -> str:
    frame, _ = user_frame()
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def warn(message: str) -> None:
    warnings.warn(message, Warning, stacklevel=user_frame()[1] + 1)
