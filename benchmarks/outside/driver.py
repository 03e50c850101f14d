"""What the drivers share: their sizes, their seeds, the clock and the last line."""

import contextlib
import hashlib
import sys
import time
import warnings
from pathlib import Path

import numpy as np

warnings.simplefilter("ignore")
np.random.seed(0)
_seconds = []


def size(full, small):
    return small if "--small" in sys.argv[1:] else full


@contextlib.contextmanager
def main_loop(finish=lambda: None):
    """The kernels have been compiled before it."""
    finish()
    started = time.perf_counter()
    yield
    finish()
    _seconds.append(time.perf_counter() - started)


def report(steps, *results):
    """Unless the results are such that any run would match them."""
    if not all(np.isfinite(result).all() for result in results) or not any(result.any() for result in results):
        sys.exit("the results are all zero or not finite")
    digest = hashlib.sha256(b"".join(result.tobytes() for result in results)).hexdigest()[:16]
    print(f"\n{Path(sys.argv[0]).stem} {_seconds[0]:.4f} {steps} {digest}")
