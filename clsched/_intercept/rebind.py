"""Putting our queue class where pyopencl's was, for `install`."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any


def rebind(old: Any, new: Any) -> None:
    """Replace an object in every module but ours, since `from pyopencl import x` took the original."""
    for name, module in list(sys.modules.items()):
        if isinstance(type(module), type) and issubclass(type(module), ModuleType) and name.split(".")[0] != "clsched":
            namespace = object.__getattribute__(module, "__dict__")  # without waking a lazy module
            namespace.update({key: new for key, value in list(namespace.items()) if value is old})


class _StandIn(type):
    """The type of a class that is ours to call and subclass, and pyopencl's to test against and to patch."""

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

    def __setattr__(cls, name: str, value: Any) -> None:
        setattr(cls._clsched_real, name, value)

    def __delattr__(cls, name: str) -> None:
        delattr(cls._clsched_real, name)


def stand_in(real: type, ours: Any, make: Any) -> Any:
    """A class that `isinstance` takes for `real`, and that makes and is subclassed as `ours`."""
    namespace = {
        "__module__": real.__module__,
        "__doc__": real.__doc__,
        "__init__": ours.__init__,
        "_clsched_real": real,
        "_clsched_ours": ours,
        "_clsched_make": staticmethod(make),
    }
    return _StandIn(real.__name__, (), namespace)
