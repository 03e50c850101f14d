import os
import sys


def _prefer_an_installed_copy() -> None:
    """In a clone, `python -m` finds the sources first, and they may not be compiled."""
    here = os.path.dirname(__file__)
    if os.path.dirname(here) == sys.path[0] and not any(name.endswith((".so", ".pyd")) for name in os.listdir(here)):
        sys.meta_path[:] = [finder for finder in sys.meta_path if not type(finder).__module__.startswith("clsched.")]
        for name in [name for name in sys.modules if name.partition(".")[0] == "clsched"]:
            del sys.modules[name]
        folder = sys.path.pop(0)
        __import__("clsched")
        sys.path.insert(0, folder)


if __name__ == "__main__":
    _prefer_an_installed_copy()
    from clsched._cli.main import main

    sys.exit(main())
