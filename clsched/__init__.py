"""A drop-in pyopencl queue that overlaps independent commands and gives the same bits."""

from clsched._core.access import Access
from clsched._errors import Error, Warning
from clsched._intercept.api import Parameter, declare, kernel_access, pinned_empty, read, read_write, write
from clsched._intercept.queue import CommandQueue, install
from clsched._profile.api import load_profile, profile
from clsched._profile.profile import Profile
from clsched._replay.tick import Tick

__version__ = "0.1.0"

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
