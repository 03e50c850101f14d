"""The command's entry point. It imports nothing until the working directory is off the path."""

import sys

from clsched._imports import IMPORTS


def main() -> int:
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        del sys.path[0]
    names = list(sys.modules)
    IMPORTS.begin()
    if "site" in names:  # what follows it was imported to start us, and `python app.py` would not have it
        IMPORTS.adopt(names[names.index("site") + 1 :])
    from clsched._cli import commands

    return commands.main(*sys.argv[1:])
