"""Runs a module of ours in another Python, which finds this copy of clsched and nothing in the working directory.

`python -m` and `python -c` would put that directory first on the path, so the child runs the script `_child_main.py`.
"""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

_SCRIPT = str(Path(__file__).with_name("_child_main.py"))


def command(module: str, *arguments: object, shares_path: bool = True) -> list[str]:
    """The child calls that module's `main` with the arguments, as text. It searches our path after its own."""
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    path = os.pathsep.join(folder for folder in sys.path if shares_path and isinstance(folder, str))
    return [sys.executable, *flags, _SCRIPT, path, module, *map(str, arguments)]


def start(module: str, **streams: int) -> subprocess.Popen[bytes]:
    """A child that works for clsched beside a program: it is no worker of that program's, and gets no Ctrl-C."""
    environment = os.environ | {"CLSCHED_CHILDREN": ""}
    return subprocess.Popen(command(module), env=environment, start_new_session=True, **streams)  # type: ignore[call-overload]


def is_possible() -> bool:
    """In a frozen program, `sys.executable` is that program."""
    return bool(sys.executable) and not hasattr(sys, "frozen")
