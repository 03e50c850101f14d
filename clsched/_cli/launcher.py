"""Runs a user's program in this process, as `python` would have."""

from __future__ import annotations

import argparse
import atexit
import builtins
import importlib.machinery
import os
import pkgutil
import runpy
import sys
import types
from collections.abc import Callable
from typing import Any

from clsched._errors import Error


def command_line(options: argparse.Namespace) -> list[str]:
    """What would follow `python`."""
    if options.module is not None:
        if not options.module:
            raise Error("-m needs the name of a module")
        return ["-m", *options.module, *options.program]
    words = options.program[1:] if options.program[:1] == ["--"] else options.program
    if not words:
        raise Error("name a program to run: app.py [args], or -m module [args]")
    if words[0] != "-" and not os.path.exists(words[0]):
        raise Error(f"can't open file {os.path.abspath(words[0])!r}: No such file or directory")
    return words


def launch(words: list[str], at_exit: Callable[[], int | None] | None = None) -> int:
    """The program's exit code. `at_exit` runs after its threads and exit handlers, and may make a 0 a failure."""
    code, parent = 0, os.getpid()
    if at_exit is not None:

        def finish() -> None:
            if os.getpid() == parent and (failure := at_exit()) and not code:
                _flush()
                os._exit(failure)  # an exit handler has no other way to set the code

        atexit.register(finish)
    try:
        _execute(words)
    except SystemExit as request:
        code = 0 if request.code is None else request.code if isinstance(request.code, int) else 1
        raise
    except BaseException as error:
        code = 1
        traceback = error.__traceback__
        while traceback is not None and traceback.tb_frame.f_globals is globals():
            traceback = traceback.tb_next
        sys.excepthook(type(error), error.with_traceback(traceback), traceback)
        if isinstance(error, KeyboardInterrupt):
            # Python dies of the signal, after its usual clean-up, only if the exception reaches it.
            sys.excepthook = lambda *_: None
            raise
    return code


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        if stream is not None and not stream.closed:
            stream.flush()


def _execute(words: list[str]) -> None:
    main: Any = types.ModuleType("__main__")
    main.__builtins__ = builtins
    _replaced.append(sys.modules["__main__"])
    sys.modules["__main__"] = main
    run_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]
    if words[0] == "-m":
        sys.argv = ["-m", *words[2:]]
        _set_first_path(os.getcwd())
        run_as_main(words[1])
        return
    sys.argv, path = list(words), os.path.abspath(words[0])
    if words[0] == "-":
        _set_first_path("")
        path, source = "<stdin>", sys.stdin.buffer.read()
    elif pkgutil.get_importer(path) is not None:  # a folder or a zip file
        _set_first_path(path, always=True)
        run_as_main("__main__", alter_argv=False)
        return
    else:
        _set_first_path(os.path.dirname(os.path.realpath(path)))
        main.__loader__ = importlib.machinery.SourceFileLoader("__main__", path)
        with open(path, "rb") as file:
            source = file.read()
    main.__file__, main.__cached__ = path, None
    exec(compile(source, path, "exec", dont_inherit=True), vars(main))


_replaced: list[types.ModuleType] = []  # our own `__main__` is still running


def _set_first_path(path: str, always: bool = False) -> None:
    if not getattr(sys.flags, "safe_path", False):
        sys.path[0] = path
    elif always:
        sys.path.insert(0, path)
