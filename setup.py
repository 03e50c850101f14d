"""Compiles every .pyx file under clsched/ as C++17.

    python setup.py build_ext --inplace                                 whatever is out of date
    python setup.py build_ext --inplace --only clsched._core.plan       one module

CXX chooses the compiler. CPPFLAGS, CFLAGS, CXXFLAGS and LDFLAGS come after the default flags and so override them,
except with MSVC, which reads its own variable `_CL_`. A module is rebuilt when its sources or its flags change.
"""

import importlib.util
import os
import re
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

from Cython.Build import cythonize
from Cython.Compiler.Errors import CompileError as CythonError
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, OptionError, PlatformError
from setuptools.modified import newer_group

from build_backend import MSVC, ZIG, python_headers, system_compiler

BUILD = Path("build")
DIRECTIVES = {"language_level": 3, "cdivision": True, "auto_pickle": False}
MSVC_FLAGS = ["/std:c++17", "/O2", "/EHsc"]
FLAGS = ["-std=c++17", "-O2", "-g0", "-DNDEBUG", "-pthread", "-fwrapv", "-fno-strict-aliasing", "-fvisibility=hidden"]
FLAGS += ["-Wno-invalid-offsetof"]  # Cython takes one in any class that has weak references and a C++ member
CIMPORT = re.compile(r"^(?:from +(\S+) +)?cimport +(\([^)]*\)|.*)", re.MULTILINE)


def find_modules() -> list[Extension]:
    """List the modules, the largest first so that a parallel build does not end on it alone."""
    sources = sorted(Path("clsched").rglob("*.pyx"), key=lambda path: (-path.stat().st_size, path))
    return [Extension(".".join(path.with_suffix("").parts), [path.as_posix()], language="c++") for path in sources]


def find_declarations(source: Path) -> set[Path]:
    """Return the .pxd files that a module reads, directly or through others.

    Cython's own search misses `from package cimport module`, which would leave a module with an outdated struct.
    """
    found: set[Path] = set()
    unread = [source, source.with_suffix(".pxd")]
    while unread:
        path = unread.pop()
        if path in found or not path.is_file():
            continue
        found.add(path)
        for origin, names in CIMPORT.findall(re.sub("#.*", "", path.read_text("utf-8"))):
            origin = importlib.util.resolve_name(origin, ".".join(path.parent.parts))
            modules = [origin, *(f"{origin}.{name}".lstrip(".") for name in re.findall(r"[\w.]+", names))]
            unread += [Path(module.replace(".", "/") + ".pxd") for module in modules]
    return found - {source}


def find_compiler() -> list[str]:
    if compiler := system_compiler():
        return compiler
    if importlib.util.find_spec("ziglang"):
        return ZIG
    raise PlatformError("no C++17 compiler works here. Install one, such as g++, or run `pip install ziglang`.")


def flags() -> list[str]:
    """Return the flags that compile and link a module with GCC, Clang or zig."""
    if sys.platform == "win32":
        library = "python" + sysconfig.get_config_var("py_version_nodot")
        linking = ["-shared", f"-L{Path(sys.base_prefix, 'libs')}", f"-l{library}"]
    elif sys.platform == "darwin":
        linking = ["-shared", "-undefined", "dynamic_lookup", *os.environ.get("ARCHFLAGS", "").split()]
    else:
        linking = ["-shared", "-fPIC"]
    chosen = " ".join(os.environ.get(name, "") for name in ("CPPFLAGS", "CFLAGS", "CXXFLAGS", "LDFLAGS"))
    return [*FLAGS, f"-I{python_headers()}", *linking, *shlex.split(chosen)]


class BuildModules(build_ext):
    """Translates the modules to C++ and compiles them, on all cores."""

    user_options = [*build_ext.user_options, ("only=", None, "build only these modules (dotted names, with commas)")]  # noqa: RUF012
    only: str | None = None

    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or os.cpu_count()
        if self.only is not None:
            modules = {module.name: module for module in self.extensions}
            names = dict.fromkeys(self.only.split(","))
            if unknown := names.keys() - modules.keys():
                raise OptionError(f"--only: no module {min(unknown)!r}. Choose from {', '.join(sorted(modules))}.")
            self.extensions = [modules[name] for name in names]

    def run(self) -> None:
        if self.inplace:
            # An editable install would build in a temporary folder, and leave the next build nothing to reuse.
            self.build_lib = str(BUILD / "inplace")
        super().run()

    def build_extensions(self) -> None:
        self.flags = flags()
        self.cxx = find_compiler()
        for module in self.extensions:
            source = Path(module.sources[0])
            generated = BUILD / "cython" / source.with_suffix(".cpp")
            if newer_group([Path("setup.py"), *find_declarations(source)], generated):
                generated.unlink(missing_ok=True)
        try:
            translated = cythonize(  # type: ignore[no-untyped-call]
                self.extensions,
                build_dir=str(BUILD / "cython"),
                compiler_directives=DIRECTIVES,
                force=self.force,
                nthreads=self.parallel if len(self.extensions) > 1 else 0,
            )
        except CythonError as error:  # Cython has printed the reason, which a traceback would only bury
            raise CompileError(f"{error} did not compile") from None
        by_name = {module.name: module for module in translated}
        for module in self.extensions:
            cpp = by_name[module.name]
            module.sources, module.depends, module.include_dirs = cpp.sources, cpp.depends, cpp.include_dirs
        super().build_extensions()

    def build_extension(self, ext: Extension) -> None:
        """Compile one module. Only MSVC is left to setuptools, which gives zig the flags of another compiler."""
        if self.cxx == MSVC:
            ext.extra_compile_args = MSVC_FLAGS
            super().build_extension(ext)
            return
        target = Path(self.get_ext_fullpath(ext.name))
        if self.force or newer_group([*ext.sources, *ext.depends, self.note_flags(ext)], target, missing="newer"):
            target.parent.mkdir(parents=True, exist_ok=True)
            includes = [f"-I{folder}" for folder in ext.include_dirs]
            command = [*self.cxx, *map(str, ext.sources), *includes, *self.flags, "-o", str(target)]
            print(shlex.join(command), flush=True)
            if subprocess.run(command).returncode:
                raise CompileError(f"{ext.name} did not compile")

    def note_flags(self, module: Extension) -> Path:
        """Return a file that was last written when the module's compiler or flags changed."""
        note = BUILD / "flags" / f"{module.name}.{sys.implementation.cache_tag}"
        text = shlex.join([*self.cxx, *self.flags])
        if not note.exists() or note.read_text("utf-8") != text:
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(text, "utf-8")
        return note


if __name__ == "__main__":
    setup(ext_modules=find_modules(), cmdclass={"build_ext": BuildModules})
