"""Random programs over the whole surface, run on our queues and on unpatched pyopencl, and compared.

    python -m tests.fuzz --programs 10000

A program is a seed: both sides draw the same choices from it. Kernels take uneven times and touch memory only
after they have spun, so a missing wait changes the result.

Imports within the package are relative, so that a copy of it runs under any name.
"""

from .machine import Machine, overlapping
from .sides import Failure, compare

__all__ = ["Failure", "Machine", "compare", "overlapping"]
