"""Python runs this as it starts in a child process. That may be another Python, of any version, without clsched."""

import importlib
import importlib.util
import os
import sys


def _start() -> None:
    here, ours = os.path.dirname(os.path.abspath(__file__)), sys.modules.pop(__name__)
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != here]
    try:
        if importlib.util.find_spec(__name__):  # the one that this hides
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, ours)
    if os.environ.get("CLSCHED_CHILDREN") and importlib.util.find_spec("clsched"):
        with importlib.import_module("clsched._imports").IMPORTS:
            importlib.import_module("clsched._cli.scheduling").start_in_child()


if __name__ == "sitecustomize":
    _start()
