"""Putting our objects where pyopencl's were."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any


def rebind(replacements: list[tuple[Any, Any]]) -> None:
    """Replace objects in every module but ours, since `from pyopencl import x` took the original."""
    by_id = {id(old): new for old, new in replacements}
    for name, module in list(sys.modules.items()):
        if isinstance(type(module), type) and issubclass(type(module), ModuleType) and name.split(".")[0] != "clsched":
            namespace = object.__getattribute__(module, "__dict__")  # without waking a lazy module
            namespace.update({key: by_id[id(value)] for key, value in list(namespace.items()) if id(value) in by_id})


class _StandIn(type):
    """Patching the `__init__` of a nanobind class does nothing, so its name is bound to one of these."""

    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any], **options: Any) -> Any:
        if "_clsched_real" in namespace:
            return super().__new__(cls, name, bases, namespace)
        bases = tuple(base._clsched_ours if isinstance(base, _StandIn) else base for base in bases)
        return type(name, bases, namespace, **options)  # someone subclasses a stand-in

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls._clsched_make(*args, **kwargs)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls._clsched_real)

    def __subclasscheck__(cls, subclass: type) -> bool:
        return subclass is cls or issubclass(subclass, cls._clsched_real)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls._clsched_ours, name)


def stand_in(real: type, ours: Any, make: Any = None) -> Any:
    """A class that `isinstance` takes for `real`, and that makes and is subclassed as `ours`."""
    namespace = {
        "__module__": real.__module__,
        "__doc__": real.__doc__,
        "__init__": ours.__init__,
        "_clsched_real": real,
        "_clsched_ours": ours,
        "_clsched_make": staticmethod(make or ours),
    }
    return _StandIn(real.__name__, (), namespace)
