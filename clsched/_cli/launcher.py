"""Runs a user's program in this process, as `python` would have."""

from __future__ import annotations

import argparse
import atexit
import builtins
import functools
import importlib.machinery
import importlib.metadata
import itertools
import os
import pkgutil
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import sysconfig
import types
import zipfile
from collections.abc import Callable
from typing import Any, TypeVar

from clsched._errors import Error
from clsched._imports import IMPORTS
from clsched._status import fail_at_exit

T = TypeVar("T")


def command_line(options: argparse.Namespace) -> list[str]:
    """What would follow `python`. A console script that has no file stands there by its name."""
    if options.module is not None:
        if not options.module:
            raise Error("-m needs the name of a module")
        return ["-m", *options.module, *options.program]
    words = options.program[1:] if options.program[:1] == ["--"] else options.program
    if not words:
        raise Error("name a program to run: app.py [args], -m module [args], or a console script")
    name = words[0]
    if re.fullmatch(r"(python[\d.]*[tw]?|py)(\.exe)?", os.path.basename(name)) and not _is_python_code(name):
        rest = list(itertools.dropwhile(lambda word: word.startswith("-") and word != "-m", words[1:]))
        example = shlex.join(["clsched", options.command, *(rest or ["app.py"])])
        raise Error(
            f"leave out `{name}`, as in `{example}`. The program runs in clsched's own Python, {sys.executable}. "
            f"For another, or to give it options, write `{name} -m {example}`."
        )
    if name == "-" or os.path.isfile(name) or _is_python_code(name):
        return words
    return [_console_script(name), *words[1:]]


def _is_python_code(path: str) -> bool:
    """Whether it is a script for Python, or has a `__main__`, as the launchers of scripts on Windows do."""
    if not os.path.isfile(path):
        return os.path.isfile(os.path.join(path, "__main__.py"))
    if not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:  # where Python's path is long, pip starts it through a shell
        return bool(re.match(rb"#!(.*python|/bin/sh\n'''exec')", file.read(1024))) or zipfile.is_zipfile(file)


def _console_script(name: str) -> str:
    folders = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])
    path = None if name.endswith(".py") else shutil.which(name, path=folders)
    if path is not None and _is_python_code(path):
        return path
    if _entry_point(name) is not None or os.path.exists(name):
        return name
    if path is not None:
        raise Error(f"{path} is not a Python program. If it starts one, put clsched between the two.")
    raise Error(f"can't open file {os.path.abspath(name)!r}: No such file or directory, nor a console script")


def _entry_point(name: str) -> importlib.metadata.EntryPoint | None:
    return next(iter(importlib.metadata.entry_points(group="console_scripts", name=name)), None)


def launch(words: list[str], begin: Callable[[], T], at_exit: Callable[[int, T | None], int | None]) -> int:
    """Gives the program's exit code.

    `begin` is called when the program has imported pyopencl, so a command must not import that or numpy earlier.
    `at_exit` comes after the program's threads and exit handlers. It gets the exit code, and what `begin` gave if
    that was called, and may make a 0 a failure.
    """
    code, parent = 0, os.getpid()
    begun: list[T] = []

    def finish() -> None:
        if os.getpid() != parent:
            return
        try:
            with IMPORTS:
                if failure := at_exit(code, begun[0] if begun else None):
                    _flush()
        except BrokenPipeError:
            failure = stop_printing()
        if failure and not code:
            fail_at_exit(failure)

    atexit.register(finish)
    start = _prepare(words)
    IMPORTS.after_import("pyopencl", IMPORTS.apart(lambda: begun.append(begin())))
    IMPORTS.end()
    try:
        start()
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


def stop_printing() -> int:
    """Whoever read our output has gone. Gives the exit code that a shell reports for that."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except BrokenPipeError:  # or Python would complain of it at exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    return 141


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        if stream is not None and not stream.closed:
            stream.flush()


def _prepare(words: list[str]) -> Callable[[], object]:
    """Set `__main__`, the arguments and the path as `python` would, and give what runs the program."""
    main: Any = types.ModuleType("__main__")
    main.__builtins__, main.__loader__ = builtins, importlib.machinery.BuiltinImporter
    _replaced.append(sys.modules["__main__"])
    sys.modules["__main__"] = main
    sys.orig_argv = [sys.executable, *subprocess._args_from_interpreter_flags(), *words]  # type: ignore[attr-defined]
    run_as_main = runpy._run_module_as_main  # type: ignore[attr-defined]
    if words[0] == "-m":
        sys.argv = ["-m", *words[2:]]
        _put_first(os.getcwd())
        return functools.partial(run_as_main, words[1])
    sys.argv, path = list(words), os.getcwd() if words[0] == "." else os.path.join(os.getcwd(), words[0])
    if words[0] == "-":
        _put_first("")
        path, source = "<stdin>", sys.stdin.buffer.read()
    elif not (os.path.isfile(path) or _is_python_code(path)) and (script := _entry_point(words[0])):
        _put_first(sysconfig.get_path("scripts"))
        return lambda: sys.exit(script.load()())
    elif pkgutil.get_importer(path) is not None:  # a folder or a zip file
        sys.path.insert(0, path)
        return functools.partial(run_as_main, "__main__", alter_argv=False)
    else:
        _put_first(os.path.dirname(os.path.realpath(path)))
        main.__loader__ = importlib.machinery.SourceFileLoader("__main__", path)
        source = main.__loader__.get_data(path)
    main.__file__, main.__cached__ = path, None
    if path.endswith(".pyc"):
        main.__loader__ = importlib.machinery.SourcelessFileLoader("__main__", path)
        return lambda: exec(main.__loader__.get_code("__main__"), vars(main))
    return lambda: exec(compile(source, path, "exec", dont_inherit=True), vars(main))


_replaced: list[types.ModuleType] = []  # our own `__main__` is still running


def _put_first(folder: str) -> None:
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        sys.path.insert(0, folder)
