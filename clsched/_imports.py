"""Keeps what clsched imports apart from what a program imports, when a command runs the two in one process.

A program may have modules called `statistics` or `attr`, and Python has one module for each name. So between `begin`
and `end` names mean what they do to clsched, and the program's namesakes are out of sight. Afterwards it is the other
way round. If the program then asks for the very file that we loaded, it gets our module and not a second copy.

Nothing may be imported here that Python has not loaded as it started.
"""

from __future__ import annotations

import _imp
import _thread
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_PATH_FINDER = sys.modules["_frozen_importlib_external"].PathFinder
# We must work on the program's own copies of the first, and Python itself looks for the last two in `sys.modules`.
_SHARED = ("clsched", "numpy", "pyopencl", "pytools", "__main__", "threading", "warnings")


def _file_of(spec: ModuleSpec | None) -> str | None:
    return spec.origin if spec is not None and spec.has_location else None


def _loaded_file(module: object) -> str | None:
    """Without waking a lazy module."""
    try:
        return _file_of(object.__getattribute__(module, "__spec__"))
    except AttributeError:
        return None


def _take_out(names: Iterable[str]) -> dict[str, dict[str, ModuleType]]:
    """Remove these modules from `sys.modules`, each with its submodules."""
    families: dict[str, dict[str, ModuleType]] = {name: {} for name in names if name not in _SHARED}
    for name in list(sys.modules):
        if (family := families.get(name.partition(".")[0])) is not None:
            family[name] = sys.modules.pop(name)
    return families


class _Loader:
    """Stands in for a module's loader until the module is run. It may have the module already."""

    def __init__(self, spec: Any, run: Callable[[ModuleType], object], module: ModuleType | None = None) -> None:
        self._spec, self._real, self._run, self._module = spec, spec.loader, run, module

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        return self._module or self._real.create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._real
        self._run(module)


class Imports:
    """A finder in `sys.meta_path`. As a context manager, it is between `begin` and `end`."""

    def __init__(self) -> None:
        self._path: list[str] = []  # ours
        self._thread: int | None = None  # that is importing for us
        self._depth = 0
        self._loaded: set[str] = set()  # by that thread
        self._ours: dict[str, dict[str, ModuleType]] = {}  # out of sight while the program runs
        self._theirs: dict[str, dict[str, ModuleType]] = {}  # out of sight while we import
        self._awaited: dict[str, list[Callable[[], object]]] = {}

    def begin(self) -> None:
        """The first call must come before the program's folder is on the path."""
        self._depth += 1
        if self._depth > 1:
            return
        self._path = self._path or list(sys.path)
        self._enlist()
        files = {name: _loaded_file(module) for name, module in list(sys.modules.items()) if "." not in name}
        others = [name for name, file in files.items() if file and _file_of(self._find_ours(name)) not in (None, file)]
        self._theirs = _take_out([*others, *self._ours])
        self._thread, self._loaded = _thread.get_ident(), set(self._ours)
        while self._ours:
            sys.modules.update(self._ours.popitem()[1])

    def adopt(self, names: Iterable[str]) -> None:
        """Count these modules, which are loaded already, as ours."""
        self._loaded.update(name for name in names if "." not in name)

    def end(self) -> None:
        self._depth -= 1
        if not self._depth:
            self._thread = None
            self._ours = _take_out(name for name in self._loaded if _loaded_file(sys.modules.get(name)))
            while self._theirs:
                sys.modules.update(self._theirs.popitem()[1])

    def __enter__(self) -> None:
        self.begin()

    def __exit__(self, *_: object) -> None:
        self.end()

    def apart(self, action: Callable[[], object]) -> Callable[[], object]:
        """The same action, between `begin` and `end`. As it is, where no command runs."""

        def act() -> None:
            with self:
                action()

        return act if self._path else action

    def after_import(self, name: str, action: Callable[[], object]) -> None:
        """Call it as soon as this module has been imported, before the importer goes on."""
        if name in sys.modules:
            action()
        else:
            self._awaited.setdefault(name, []).append(action)
            self._enlist()

    def _enlist(self) -> None:
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: object = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if path is not None:
            return None
        if name in self._awaited:
            return self._announcing(name)
        if self._thread == _thread.get_ident():
            self._loaded.add(name)
            return self._find_ours(name)
        return self._lending(name) if name in self._ours else None

    def _find_ours(self, name: str) -> ModuleSpec | None:
        """None leaves it to Python. `PYTHONPATH` may hold libraries, but also a program's files of the same names."""
        if name in _SHARED or name in sys.builtin_module_names or _imp.is_frozen(name):
            return None
        if name in sys.stdlib_module_names:
            standard = [folder for folder in self._path if folder.startswith(os.path.dirname(os.__file__))]
            return _PATH_FINDER.find_spec(name, standard)
        specs = [spec for folder in self._path if _file_of(spec := _PATH_FINDER.find_spec(name, [folder]))]
        return max(specs, key=lambda spec: spec.submodule_search_locations is not None, default=None)

    def _find_theirs(self, name: str) -> Any:
        finders = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        return next(filter(None, (finder.find_spec(name, None) for finder in finders)), None)

    def _announcing(self, name: str) -> ModuleSpec | None:
        def run(module: ModuleType) -> None:
            spec.loader.exec_module(module)
            for action in self._awaited.pop(name, ()):
                action()

        if spec := self._find_theirs(name):
            spec.loader = _Loader(spec, run)
        return spec

    def _lending(self, name: str) -> ModuleSpec | None:
        spec, module = self._find_theirs(name), self._ours[name][name]
        if _file_of(spec) == _loaded_file(module):
            spec.loader = _Loader(spec, lambda _: sys.modules.update(self._ours.pop(name, {})), module)
        return spec


IMPORTS = Imports()
