"""Widens a kernel in its source.

The program's text is left as it is, on its own lines. Before it, macros turn the work-item functions into ones that
answer for a member. After it comes a kernel that finds its member's arguments and calls the program's. The driver
compiles all that again, and may round otherwise than it did, so the user must have asked for it.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import pyopencl as cl

from clsched._kernels.inference.report import Space
from clsched._kernels.widening.layout import DEPTH_BITS, TABLE_ALIGNMENT, CannotMerge, Layout, Role, Widened, Width
from clsched._kernels.widening.subject import Subject

WIDTHS = [(32, 32)]  # one, as some drivers compile each kernel again for each group size
_ROLES = {Space.GLOBAL: Role.SLOT, Space.VALUE: Role.ROW, Space.CONSTANT: Role.SHARED, Space.LOCAL: Role.SHARED}

# These mean the same whether the kernel is launched or called.
_ATTRIBUTES = {"kernel", "reqd_work_group_size", "work_group_size_hint", "vec_type_hint", "always_inline"}
_ATTRIBUTES |= {"aligned", "Alignas", "unused", "maybe_unused", "nosvm"}
_UNOPTIMISED = ("-cl-opt-disable", "-O0")  # each work-item would copy the table to the stack
_UNREPEATABLE = re.compile(
    rb"__(?:TIME|DATE|TIMESTAMP|FILE|BASE_FILE|FILE_NAME)__|push_macro|redefine_extname"
    rb"|clang\s+(?:attribute|optimize)|pragma\W+weak"
)
_NAMES_ITSELF = re.compile(rb"__func__|FUNCTION__")

# `$` stands for a prefix that the program does not use. The functions that are not here answer rightly as they are.
_GEOMETRY = f"""
size_t $depth(void) {{ return get_global_offset(2) >> 2 & {(1 << DEPTH_BITS) - 1}; }}
uint $member(void) {{ return (uint)get_group_id(2) / (uint)$depth(); }}
size_t $layer(void) {{ return get_group_id(2) - $member() * $depth(); }}
size_t $index(uint $d) {{ return ($d == 2 ? $layer() : get_group_id($d)) * get_local_size($d) + get_local_id($d); }}
size_t $start(void) {{ return get_global_offset(2) >> {2 + DEPTH_BITS}; }}
"""
_FUNCTIONS = {
    "get_work_dim": "uint {}(void) {{ return get_global_offset(2) & 3; }}",
    "get_group_id": "size_t {}(uint $d) {{ return $d == 2 ? $layer() : get_group_id($d); }}",
    "get_num_groups": "size_t {}(uint $d) {{ return $d == 2 ? $depth() : get_num_groups($d); }}",
    "get_global_id": "size_t {}(uint $d) {{ return $d == 2 ? $start() + $index(2) : get_global_id($d); }}",
    "get_global_size": "size_t {}(uint $d) {{ return $d == 2 ? $depth() * get_local_size(2) : get_global_size($d); }}",
    "get_global_offset": "size_t {}(uint $d) {{ return $d == 2 ? $start() : get_global_offset($d); }}",
    "get_global_linear_id": (
        "size_t {}(void) {{ return ($index(2) * get_global_size(1) + $index(1)) * get_global_size(0) + $index(0); }}"
    ),
}
# All that we add to a program is made of these, of the kernel's own names and types, and of names with that prefix.
_OUR_WORDS = " ".join([
    *_FUNCTIONS, "get_local_id get_local_size size_t uint __kernel __global __attribute__ __typeof__ packed aligned",
    "char const enum if return sizeof struct typedef unsigned void",
])  # fmt: skip


class SourceWidener:
    def __init__(self, subject: Subject, device: cl.Device) -> None:
        if subject.recipe is None or subject.kernel is None:
            raise CannotMerge(f"it was not analysed: {subject.program.failure or 'its source does not show it'}")
        self._name, self._kernel, self._recipe = subject.name, subject.kernel, subject.recipe
        self._text, self._most_bytes = subject.recipe.source.text, device.max_parameter_size
        self._renamed = [name for name in _FUNCTIONS if name in self._kernel.calls]
        self._prefix = f"clsched_{hashlib.sha256(self._text).hexdigest()[:8]}_"
        self._has_one_stack = bool(device.type & cl.device_type.CPU)
        subject.check_unchanged()
        self._refuse_doubts(subject)
        spaces = [argument.space for argument in self._kernel.arguments]
        self._roles = [_ROLES[space] for space in spaces]
        self._pointers = tuple(index for index, space in enumerate(spaces) if space in (Space.GLOBAL, Space.CONSTANT))
        self.held_equal: tuple[int, ...] = ()

    def _refuse_doubts(self, subject: Subject) -> None:
        kernel = self._kernel
        texts = [self._text, self._recipe.options.encode(errors="replace")]
        texts += [Path(header.path).read_bytes() for header in subject.program.headers if header.is_read]
        everything = b"\n".join(texts)
        for argument in kernel.arguments:
            if argument.space not in _ROLES:
                raise CannotMerge(f"it takes the image or sampler {argument.name}")
            if argument.is_changed:  # on PoCL, the work-items of a launch share it
                raise CannotMerge(f"it may change {argument.name}, which it takes by value")
        for option in self._recipe.source.options.for_device:
            if option in _UNOPTIMISED:
                raise CannotMerge(f"it was built with {option}, so a widened copy could overflow the stack")
        if attribute := min(set(kernel.attributes) - _ATTRIBUTES, default=None):
            raise CannotMerge(f"it has the attribute {attribute}, which could mean something else in a widened copy")
        spelled = [self._name, *(f"{argument.type} {argument.name}" for argument in kernel.arguments), _OUR_WORDS]
        if macro := min(set(re.findall(r"\w+", " ".join(spelled))).intersection(subject.program.macros), default=None):
            raise CannotMerge(f"its program has a macro called {macro}, which could change what widening adds")
        if found := _UNREPEATABLE.search(everything):
            raise CannotMerge(f"its source has {found[0].decode()}, so a second build could differ")
        for name in self._renamed:
            if name in subject.program.examined:
                raise CannotMerge(f"its preprocessor looks at the name {name}, which widening would define")
        for name in kernel.calls:
            if "sub_group" in name or (name.startswith("__builtin_") and "work" in name):
                raise CannotMerge(f"it calls {name}, which could answer differently in a widened copy")
        if kernel.has_local_variables and (not self._opens_in_the_text() or _NAMES_ITSELF.search(everything)):
            raise CannotMerge("it has local arrays, and a macro, a header or a call hides where they begin")

    def _opens_in_the_text(self) -> bool:
        at = self._kernel.body_at
        return at is not None and self._text[at : at + 1] == b"{"

    def widen(self, sizes: Sequence[int]) -> Widened:
        layout = Layout.of(self._roles, sizes)
        (width,) = layout.widths(self._prefix, WIDTHS, self._most_bytes)
        before = _GEOMETRY + "".join(_FUNCTIONS[name].format(f"${name}") + "\n" for name in self._renamed)
        before += "".join(
            f"enum {{ ${name}_is_ours }};\n#undef {name}\n#define {name} ${name}\n" for name in self._renamed
        )
        # The program must not have taken those macros back.
        after = "\n\n#define $paste(x) x##_is_ours\n#define $check(x) $paste(x)\n"
        after += "".join(f"enum {{ $kept_{name} = $check({name}) }};\n" for name in self._renamed)

        text, opening = self._text, "".join(self._opening(layout, width))
        if self._kernel.has_local_variables:
            # OpenCL leaves open what a call of such a kernel does, and PoCL shares its arrays between groups. So the
            # kernel's head becomes a declaration, and its body ours.
            at = self._kernel.body_at
            assert at is not None
            named = [(argument.name, index) for index, argument in enumerate(self._kernel.arguments) if argument.name]
            opening += "".join(f"{self._type(index)} {name} = $argument{index}; " for name, index in named)
            text = text[:at] + self._encode(f"; {opening}") + text[at + 1 :]
        else:
            after += f"{opening}{self._name}({', '.join(f'$argument{index}' for index in range(len(sizes)))}); }}\n"
        code = self._encode(before + "#line 1\n") + text + self._encode(after)
        stack = (self._kernel.stack_bytes + width.members * layout.stride) * self._has_one_stack
        return Widened(code, False, f"{self._recipe.options} -w", layout, (width,), self._pointers, stack_bytes=stack)

    def _encode(self, ours: str) -> bytes:
        return ours.replace("$", self._prefix).encode()

    def _type(self, index: int) -> str:
        """A spelling that a name can follow. NVIDIA's `__typeof__` would give a value an address space."""
        argument = self._kernel.arguments[index]
        return argument.type if argument.space is Space.VALUE else f"__typeof__({argument.type})"

    def _opening(self, layout: Layout, width: Width) -> Iterator[str]:
        """The widened kernel up to where it has its member's arguments. All on one line, for `__LINE__`."""
        # The compiler holds the types that the analysis spelled against the real ones, and their sizes against ours.
        yield f"__kernel void {self._name}({', '.join(map(self._type, range(len(layout.roles)))) or 'void'}); "
        yield "struct __attribute__((packed, aligned(4))) $row { unsigned $size[3]; "
        end = 12
        for offset, index in sorted((offset, index) for index, offset in enumerate(layout.offsets) if offset):
            is_slot = layout.roles[index] is Role.SLOT
            yield f"char $gap{index}[{offset - end}]; " if offset > end else ""
            yield f"{'unsigned char' if is_slot else self._type(index)} $field{index}; "
            end = offset + (1 if is_slot else layout.sizes[index])
        yield f"char $gap[{layout.stride - end}]; }}; " if layout.stride > end else "}; "
        fits = [f"sizeof({self._type(index)}) == {layout.sizes[index]}" for index in layout.having(Role.ROW)]
        yield f"typedef char $fits[{' && '.join([*fits, f'sizeof(struct $row) == {layout.stride}'])} ? 1 : -1]; "
        yield f"struct __attribute__((aligned({TABLE_ALIGNMENT}))) $table {{ struct $row $rows[{width.members}]; }}; "

        parameters = ["const struct $table $all", *(f"__global void *$slot{slot}" for slot in range(width.slots))]
        parameters += [f"{self._type(index)} $argument{index}" for index in layout.having(Role.SHARED)]
        yield f"__kernel void {width.name}({', '.join(parameters)}) {{ unsigned $at = $member(); "
        beyond = (f"((unsigned)$index({axis}) >= $all.$rows[$at].$size[{axis}])" for axis in range(3))
        for index in layout.having(Role.SLOT):  # a compiler takes choices like these out of its loop over work-items
            yield f"unsigned $which{index} = $all.$rows[$at].$field{index}; __global void *$argument{index} = $slot0; "
            for slot in range(1, width.slots):
                yield f"$argument{index} = $which{index} == {slot} ? $slot{slot} : $argument{index}; "
        for index in layout.having(Role.ROW):
            yield f"{self._type(index)} $argument{index} = $all.$rows[$at].$field{index}; "
        yield f"if ({' | '.join(beyond)}) return; "
