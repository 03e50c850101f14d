"""Makes names mean to clang what they mean to the device, by asking the device's own compiler."""

from __future__ import annotations

from collections.abc import Collection

from clsched._kernels.inference import cache
from clsched._kernels.inference.names import QUESTIONS, is_askable, is_renamed
from clsched._kernels.inference.options import Options
from clsched._kernels.inference.report import CannotTell
from clsched._kernels.inference.source import Compiler

STANDARD = frozenset(
    """
    __OPENCL_VERSION__ __OPENCL_C_VERSION__ __ENDIAN_LITTLE__ __IMAGE_SUPPORT__ __FAST_RELAXED_MATH__
    __EMBEDDED_PROFILE__ __ROUNDING_MODE__ FP_FAST_FMA FP_FAST_FMAF FP_FAST_FMA_HALF
    """.split()  # noqa: SIM905
)
"""What the specification lets a device define, beside its extensions and features, and what clang defines too."""

_MAX_REMEMBERED = 100_000


def ask(compiler: Compiler, options: Options, words: Collection[str]) -> dict[str, str | None]:
    """What each name expands to, or None where it is no macro. A key like `__has_builtin(x)` has its answer too."""
    names = sorted(filter(is_askable, words))
    subjects = [name for name in names if name not in QUESTIONS]
    wanted = names + [f"{question}({name})" for question in sorted(QUESTIONS.intersection(names)) for name in subjects]
    if not wanted:
        return {}
    key = cache.key("macros", compiler.identity, options.for_device)
    known = cache.ACCESS.load(key) or {}
    if any(name not in known for name in wanted):
        known = known if len(known) < _MAX_REMEMBERED else {}
        unknown = [name for name in wanted if name not in known]
        text = "#define CLSCHED_TEXT(x) #x\n#define CLSCHED_VALUE(x) CLSCHED_TEXT(x)\n" + "".join(map(_probe, unknown))
        *answers, _ = compiler.print(text, options.for_device, 256 * (len(unknown) + 4)).split("\n")
        if len(answers) != len(unknown):
            raise CannotTell("the device's macros are too long to report")
        known |= {name: answer[1:-1].strip() if answer else None for name, answer in zip(unknown, answers, strict=True)}
        cache.ACCESS.store(key, known)
    return {name: known[name] for name in wanted}


def _probe(name: str) -> str:
    question, _, subject = name.removesuffix(")").partition("(")
    if subject:
        answer = f'#ifndef {subject}\n#if {name}\n"(1)"\n#else\n"(0)"\n#endif\n#endif'
    else:
        answer = f'"({name})"' if name in QUESTIONS else f"CLSCHED_VALUE(({name}))"
    return f'#ifdef {question}\n{answer}\n#endif\n"\\n"\n'


def directives(answers: dict[str, str | None], options: Options, program_macros: Collection[str]) -> str:
    lines, from_options = [], options.macro_names
    for name, value in answers.items():
        question, _, subject = name.removesuffix(")").partition("(")
        if subject:
            if value is not None and subject not in program_macros:  # some questions expand a subject that is a macro
                lines.append(f"#define {question}_{subject}() {value}")
        elif name in from_options:
            if value is not None and not options.defines(name, value):
                raise CannotTell(f"both the build options and the device define {name}")
        elif value is None:
            lines.append(f"#undef {name}")
        elif name in QUESTIONS:  # a subject that has no answer is then an error
            lines.append(f"#undef {name}\n#define {name}(x) {name}_##x()")
        elif is_renamed(name, value):  # which counts as 0 in a conditional
            lines.append(f"#ifndef {name}\n#define {name} {name}\n#endif")
        else:
            lines.append(f"#undef {name}\n#define {name} {value}")
    return "\n".join(lines) + "\n"
