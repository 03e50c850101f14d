"""Widens a kernel in the PTX that NVIDIA's driver compiled it to, so that its arithmetic stays as it is.

Each parameter's name becomes a register that holds the address of the member's value, and each special register of the
third dimension one that holds the member's answer. What the `%envreg` registers mean is not documented, so `trial`
tries them on the device first.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from clsched._kernels.widening import ptx_rounding
from clsched._kernels.widening.layout import DEPTH_BITS, TABLE_ALIGNMENT, CannotMerge, Layout, Role, Widened, Width
from clsched._kernels.widening.ptx_text import NAME, Module, not_understood

WIDTHS = [(16, 16), (48, 32), (128, 64)]  # a slot costs the host time even when it is empty
_PARAMETER = re.compile(
    r"""\.param \s+ (?: \.u64 \s+ \.ptr \s+ \.(?P<space>global|const|shared) \s+ \.align \s+ \d+
                      | (?:\.align \s+ (?P<alignment>\d+) \s+)? \.[busf](?P<bits>8|16|32|64) )
    \s+ (?P<name>[\w$]+) (?:\[(?P<count>\d+)\])?""",
    re.VERBOSE,
)
_STEERS_THE_ASSEMBLER = re.compile(r"(?<!\S)(-cl-opt-disable|-cl-nv-opt-level|-g(?!\S))")

# For each axis, %envreg0 to 2 hold the first group, 3 to 5 the first work-item, and 6 to 8 the number of groups.
# %envreg9 holds the number of dimensions. `@` stands for a prefix that the module does not use.
_ANSWERS = {
    "%ctaid.z": "%@layer",
    "%envreg2": "%@zero",
    "%envreg5": "%@start",
    "%envreg8": "%@depth",
    "%envreg9": "%@axes",
}
_GEOMETRY = f"""
    .reg .b32 %@layer, %@zero, %@start, %@depth, %@axes, %@member, %@a, %@b, %@c;
    mov.b32 %@a, %envreg5; mov.b32 %@b, %envreg2; mov.u32 %@c, %ntid.z;
    mul.lo.s32 %@c, %@b, %@c; sub.s32 %@a, %@a, %@c;
    and.b32 %@axes, %@a, 3; bfe.u32 %@depth, %@a, 2, {DEPTH_BITS}; shr.u32 %@start, %@a, {2 + DEPTH_BITS};
    mov.u32 %@a, %ctaid.z; add.s32 %@a, %@a, %@b;
    div.u32 %@member, %@a, %@depth; mul.lo.s32 %@b, %@member, %@depth; sub.s32 %@layer, %@a, %@b;
    mov.b32 %@zero, 0;
"""
_GROUPS = [
    "mov.u32 %@a, %ctaid.x; mov.b32 %@b, %envreg0; add.s32 %@a, %@a, %@b;",
    "mov.u32 %@a, %ctaid.y; mov.b32 %@b, %envreg1; add.s32 %@a, %@a, %@b;",
    "mov.b32 %@a, %@layer;",
]


class PtxWidener:
    def __init__(self, binary: bytes, name: str, options: str, most_bytes: int) -> None:
        if found := _STEERS_THE_ASSEMBLER.search(options):
            raise CannotMerge(f"it was built with {found[0]}, so a widened copy could round differently")
        self._module, self._options, self._most_bytes = Module(binary, name), options, most_bytes
        self._prefix = "clsched_"
        while self._prefix.encode() in binary:
            self._prefix += "x"
        kernel = self._module.kernel
        self._parameters = [_read_parameter(parameter) for parameter in kernel.parameters]
        self._names = [parameter["name"] for parameter in self._parameters]
        for statement in kernel.statements():
            is_plain = statement.opcode[:2] in (["ld", "param"], ["mov", "b64"], ["mov", "u64"])
            if set(self._names) & set(statement.written if is_plain else NAME.findall(statement.operands)):
                raise not_understood(f"{'.'.join(statement.opcode)} {statement.operands}")

        varying = [parameter["name"] for parameter in self._parameters if parameter["space"] in (None, "global")]
        shared = ptx_rounding.beyond_addresses(kernel, varying) if ptx_rounding.may_fuse(self._module) else set()
        self.held_equal = tuple(index for index, name in enumerate(self._names) if name in shared)
        self._roles = [_role(parameter, shared) for parameter in self._parameters]

    def widen(self, sizes: Sequence[int]) -> Widened:
        if list(sizes) != list(map(_size, self._parameters)):
            raise CannotMerge("its PTX declares other parameters than it was launched with")
        layout = Layout.of(self._roles, sizes)
        widths = layout.widths(self._prefix, WIDTHS, self._most_bytes)
        parts = list(self._module.declarations)
        for helper in self._module.helpers:
            body = ";" if helper.body is None else f"{{{self._ours(_GEOMETRY)}{self._rename(helper.body, _ANSWERS)}}}"
            parts.append(helper.head + body)
        moved = {
            self._names[index]: f"%@at{index}" for index, role in enumerate(self._roles) if role is not Role.SHARED
        }
        body = self._rename(self._module.kernel.body or "", _ANSWERS | moved)
        for width in widths:
            parts += [self._head(layout, width), self._ours("\n".join(_opening(layout))), body, "}"]
        code = "\n".join([*parts, ""]).encode("latin-1")
        pointers = tuple(index for index, found in enumerate(self._parameters) if found["space"] in ("global", "const"))
        return Widened(code, True, self._options, layout, widths, pointers, self.held_equal)

    def _ours(self, text: str) -> str:
        return re.sub("@(?!%)", self._prefix, text)

    def _rename(self, body: str, names: dict[str, str]) -> str:
        names = {name: self._ours(register) for name, register in names.items()}
        return NAME.sub(lambda name: names.get(name[0], name[0]), body)

    def _head(self, layout: Layout, width: Width) -> str:
        kernel = self._module.kernel
        parameters = [f".param .align {TABLE_ALIGNMENT} .b8 {self._prefix}table[{width.members * layout.stride}]"]
        parameters += [f".param .u64 .ptr .global .align 16 {self._prefix}slot{slot}" for slot in range(width.slots)]
        parameters += [kernel.parameters[index] for index in layout.having(Role.SHARED)]
        listed = ",\n    ".join(parameters)
        return f".entry {width.name}(\n    {listed}\n){kernel.directives}{{"


def _read_parameter(text: str) -> re.Match[str]:
    if found := _PARAMETER.fullmatch(text):
        return found
    raise not_understood(text)


def _size(parameter: re.Match[str]) -> int:
    if parameter["space"]:
        return 0 if parameter["space"] == "shared" else 8
    return int(parameter["bits"]) // 8 * int(parameter["count"] or 1)


def _role(parameter: re.Match[str], shared: set[str]) -> Role:
    if parameter["name"] in shared or int(parameter["alignment"] or 1) > TABLE_ALIGNMENT:
        return Role.SHARED
    return {"global": Role.SLOT, None: Role.ROW}.get(parameter["space"], Role.SHARED)


def _opening(layout: Layout) -> Iterator[str]:
    """Find the member, end the work-items that it does not have, and point a register at each of its arguments."""
    yield _GEOMETRY
    yield f".reg .pred %@past; .reg .b64 %@row, %@slots, %@at<{len(layout.roles) + 1}>;"
    yield f"mov.b64 %@row, @table; mad.wide.u32 %@row, %@member, {layout.stride}, %@row; mov.b64 %@slots, @slot0;"
    for axis, (letter, group) in enumerate(zip("xyz", _GROUPS, strict=True)):
        yield f"{group} mov.u32 %@b, %ntid.{letter}; mov.u32 %@c, %tid.{letter}; mad.lo.s32 %@a, %@a, %@b, %@c;"
        yield f"ld.param.u32 %@b, [%@row+{4 * axis}]; setp.ge.u32 %@past, %@a, %@b; @%@past ret;"
    for index in layout.having(Role.SLOT):
        yield f"ld.param.u8 %@a, [%@row+{layout.offsets[index]}]; mad.wide.u32 %@at{index}, %@a, 8, %@slots;"
    for index in layout.having(Role.ROW):
        yield f"add.s64 %@at{index}, %@row, {layout.offsets[index]};"
