"""What must be done to the environment, and known of it, before any OpenCL driver starts."""

import os
import sys

AT_IMPORT = dict(os.environ)

_CONNECTIONS = "CUDA_DEVICE_MAX_CONNECTIONS"


def _nvidia_driver_is_loaded() -> bool:
    import ctypes

    if sys.platform == "win32":
        return bool(ctypes.windll.kernel32.GetModuleHandleW("nvopencl64.dll"))
    try:
        ctypes.CDLL("libnvidia-opencl.so.1", mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    return True


# NVIDIA's driver reads the variable once, as it starts, and otherwise runs 8 queues at a time.
_is_too_late = _CONNECTIONS not in AT_IMPORT and "pyopencl" in sys.modules and _nvidia_driver_is_loaded()
os.environ.setdefault(_CONNECTIONS, "32")


def restore() -> None:
    """Take that back, for a process that is to run as it would without clsched."""
    if _CONNECTIONS not in AT_IMPORT:
        os.environ.pop(_CONNECTIONS, None)


def nvidia_connections() -> int:
    value = os.environ.get(_CONNECTIONS, "")
    return 8 if _is_too_late or not value.isdecimal() else min(max(int(value), 1), 32)
