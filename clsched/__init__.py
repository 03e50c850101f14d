"""A drop-in pyopencl queue that overlaps independent commands and gives the same bits.

Each name is imported when it is first used, so that `clsched run` can start a program before numpy is loaded.
"""

import sys as _sys

from clsched import _environment, _imports  # noqa: F401

__version__ = "0.1.0"


def _meet_pyopencl() -> None:
    __import__("clsched._driver.calls")  # before the program can replace any of pyopencl's own
    _imports.IMPORTS.apart(lambda: __import__("clsched._driver.binary_cache"))()  # before it builds


_imports.IMPORTS.after_import("pyopencl", _meet_pyopencl)

_HOMES = {
    "clsched._core.access": ["Access"],
    "clsched._errors": ["Error", "Warning"],
    "clsched._intercept.api": ["Parameter", "declare", "kernel_access", "pinned_empty", "read", "read_write", "write"],
    "clsched._intercept.queue": ["CommandQueue", "install"],
    "clsched._profile.api": ["load_profile", "profile"],
    "clsched._profile.profile": ["Profile"],
    "clsched._replay.tick": ["Tick"],
}

__all__ = [
    "Access",
    "CommandQueue",
    "Error",
    "Parameter",
    "Profile",
    "Tick",
    "Warning",
    "declare",
    "install",
    "kernel_access",
    "load_profile",
    "pinned_empty",
    "profile",
    "read",
    "read_write",
    "write",
]

TYPE_CHECKING = False  # `typing` itself might come from the working directory
if TYPE_CHECKING:
    from clsched._core.access import Access
    from clsched._errors import Error, Warning
    from clsched._intercept.api import Parameter, declare, kernel_access, pinned_empty, read, read_write, write
    from clsched._intercept.queue import CommandQueue, install
    from clsched._profile.api import load_profile, profile
    from clsched._profile.profile import Profile
    from clsched._replay.tick import Tick
else:

    def __getattr__(name: str) -> object:
        home = next((home for home, names in _HOMES.items() if name in names), None)
        if home is None:
            raise AttributeError(f"module 'clsched' has no attribute {name!r}")
        if home not in _sys.modules:
            __import__("pyopencl")  # as the program would, and a command may be waiting for that
            _imports.IMPORTS.apart(lambda: __import__(home))()
        return globals().setdefault(name, getattr(__import__(home, fromlist=[name]), name))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


del TYPE_CHECKING
