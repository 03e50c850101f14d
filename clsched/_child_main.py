"""The script that `_child.command` starts."""

import os
import sys


def _main(path: str, module: str, *arguments: str) -> object:
    here = os.path.dirname(__file__)
    own_path = sys.path[1:] if os.path.realpath(sys.path[0]) == os.path.realpath(here) else sys.path[:]
    sys.path.insert(0, os.path.dirname(here))
    from clsched._imports import IMPORTS

    sys.path[:] = [*own_path, *(folder for folder in path.split(os.pathsep) if folder and folder not in own_path)]
    IMPORTS.begin()
    __import__(module)
    return sys.modules[module].main(*arguments)


if __name__ == "__main__":
    sys.exit(_main(*sys.argv[1:]))  # type: ignore[arg-type]
