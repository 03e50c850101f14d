"""Widening PTX, on what NVIDIA's driver made of `ptx/kernels.cl`. No driver is needed."""

import json
import re

import pytest

from clsched._kernels.widening.layout import CannotMerge, Role, Widened
from clsched._kernels.widening.ptx import PtxWidener
from clsched._kernels.widening.ptx_text import Module
from tests.helpers import ROOT

PTX = (ROOT / "tests/ptx/kernels.ptx").read_text("ascii")
SLOT, ROW, SHARED = Role
SIZES = {
    "scale": [8, 8, 4, 4],
    "contract": [8, 8, 4, 4, 4, 20, 24],
    "geometry": [8, 4],
    "reduce": [8, 8, 0, 8],
    "indexed": [8, 20, 1, 2, 16, 8],
    "count": [8],
    "nothing": [],
}


def widen(name, text=PTX, options=""):
    return PtxWidener(text.encode(), name, options, 32764).widen(SIZES.get(name, []))


def changed(name, old, new):
    """The PTX with one change in this kernel."""
    start = PTX.index(f".entry {name}(")
    assert old in PTX[start : PTX.index("\n}", start)]
    return PTX[:start] + PTX[start:].replace(old, new, 1)


@pytest.mark.parametrize("name", SIZES)
def test_the_kernels_own_instructions_stay_as_they_are(name):
    widened, own = widen(name), [each.opcode for each in Module(PTX.encode(), name).kernel.statements()]
    assert [width.slots for width in widened.widths] == [16, 48, 128]
    for width in widened.widths:
        kernel = Module(widened.code, width.name).kernel
        assert [each.opcode for each in kernel.statements()][-len(own) :] == own
        assert len(kernel.parameters) == 1 + width.slots + widened.layout.roles.count(SHARED)
        left = {int(index) for index in re.findall(rf"{name}_param_(\d+)", kernel.body)}
        assert left == set(widened.layout.having(SHARED))
    assert Widened.from_json(json.loads(json.dumps(widened.to_json()))) == widened


def test_kernels_and_helpers_read_the_third_dimension_only_through_their_opening():
    module, wide = Module(PTX.encode(), "geometry"), Module(widen("geometry").code, "clsched_16")
    special = re.compile(r"%ctaid\.z|%envreg[2589]")
    for before, after in zip([module.kernel, module.helpers[-1]], [wide.kernel, wide.helpers[-1]], strict=True):
        own = len(list(before.statements()))
        assert special.search(before.body)
        assert not any(special.search(each.operands) for each in list(after.statements())[-own:])


def test_floating_point_scalars_stay_parameters_only_where_a_product_may_fuse():
    assert widen("scale").layout.roles == (SLOT, SLOT, ROW, ROW)
    assert widen("contract").layout.roles == (SLOT, SLOT, SHARED, ROW, SHARED, SHARED, ROW)
    assert widen("contract").held_equal == (2, 4, 5)  # a float, an integer's bits as one, and one in a struct
    rounded = re.sub(r"\b(mul|add|sub)\.f32", r"\1.rn.f32", PTX)
    assert widen("contract", rounded).held_equal == ()


def held_equal(code, helper=""):
    """For a kernel of a buffer and a 64-bit argument, which `code` finds in %rd0 and %rd1. %f0 is from the buffer."""
    registers = ".reg .pred %p<9>; .reg .b32 %r<9>; .reg .f32 %f<9>; .reg .b64 %rd<9>;"
    text = f""".address_size 64
    .func h() {{ {registers} {helper} ret; }}
    .entry k(.param .u64 .ptr .global .align 4 k_0, .param .u64 k_1) {{ {registers}
        ld.param.u64 %rd0, [k_0]; ld.param.u64 %rd1, [k_1]; ld.global.f32 %f0, [%rd0]; {code} ret; }}"""
    return PtxWidener(text.encode(), "k", "", 4096).held_equal


PAIR = "mul.f32 %f7, %f0, %f0; add.f32 %f8, %f7, %f0; st.global.f32 [%rd0], %f8;"


@pytest.mark.parametrize("code, expected", [
    ("shl.b64 %rd2, %rd1, 2; add.s64 %rd3, %rd0, %rd2; ld.global.f32 %f0, [%rd3+4];", ()),
    ("cvt.u32.u64 %r0, %rd1; rem.s32 %r1, %r0, 3; setp.eq.s32 %p0, %r1, 0; selp.f32 %f0, %f0, 0f00000000, %p0;", ()),
    ("mov.b64 {%f1, %f2}, %rd1; setp.lt.f32 %p0, %f1, %f0;", ()),
    ("add.s64 %rd2, %rd0, %rd1; atom.global.add.u32 %r0, [%rd2], 1;", ()),
    ("cvt.u32.u64 %r0, %rd1; mov.b32 %f1, %r0; mul.f32 %f0, %f0, %f1;", (1,)),
    ("shr.u64 %rd2, %rd1, 32; cvt.u32.u64 %r0, %rd2; xor.b32 %r1, %r0, 1; add.f32 %f0, %f0, %r1;", (1,)),
    ("{ .reg .b32 low, high; mov.b64 {low, high}, %rd1; fma.rn.f32 %f0, high, %f0, %f0; }", (1,)),
    ("cvt.rn.f32.u64 %f0, %rd1;", (1,)),
    ("st.global.u64 [%rd0], %rd1;", (1,)),
    ("atom.global.add.u64 %rd2, [%rd0], %rd1;", (1,)),
    ("add.cc.u64 %rd2, %rd1, 1; addc.u64 %rd3, 0, 0;", (1,)),
    ("popc.b64 %r0, %rd1;", (1,)),
    ("mov.b64 %rd2, k_1; add.s64 %rd3, %rd2, 4; ld.param.f32 %f0, [%rd3];", (1,)),
    ("{ .param .b64 param0; st.param.b64 [param0+0], %rd1; call.uni h, (param0); }", (1,)),
    ("cvt.rn.f32.u64 %f0, %rd0;", (0,)),
])  # fmt: skip
def test_beside_a_pair_an_argument_may_differ_only_if_it_reaches_nothing_but_addresses_and_comparisons(code, expected):
    assert (held_equal(code + PAIR), held_equal(code)) == (expected, ())


PRODUCT, SUM = "mov.b64 {%f1, %f2}, %rd1; mul.f32 %f3, %f0, %f1;", "add.f32 %f5, %f4, %f0;"
STORE, LOAD = "st.global.f32 [%rd0], %f3;", "ld.global.f32 %f4, [%rd0];"


@pytest.mark.parametrize("code, is_pair", [
    (PRODUCT + "neg.f32 %f4, %f3;" + SUM, True),
    (PRODUCT + "mov.b32 %r0, %f3; xor.b32 %r1, %r0, -2147483648; mov.b32 %f4, %r1;" + SUM, True),
    (PRODUCT + "cvt.ftz.f32.f32 %f4, %f3;" + SUM, True),
    (PRODUCT + "slct.f32.s32 %f4, %f3, %f0, 1;" + SUM, True),
    (PRODUCT.replace("mul", "div.full") + "mov.f32 %f4, %f3;" + SUM, True),
    (PRODUCT + STORE + LOAD + SUM, True),
    ("$top:" + LOAD + SUM + PRODUCT + STORE + "@%p0 bra $top;", True),
    (PRODUCT + "st.local.f32 [%rd0], %f3;" + SUM, True),
    (PRODUCT + STORE + "call.uni h, ();" + SUM, True),
    (LOAD + SUM + PRODUCT + STORE, False),
    (PRODUCT + "fma.rn.f32 %f4, %f3, %f0, %f0;" + SUM, False),
    (PRODUCT + "cvt.rzi.s32.f32 %r0, %f3; cvt.rn.f32.s32 %f4, %r0;" + SUM, False),
    (PRODUCT.replace("mul", "mul.rn") + "mov.f32 %f4, %f3;" + SUM, False),
    (PRODUCT + "add.rn.f32 %f4, %f3, %f0;" + SUM, False),
    (PRODUCT + "st.local.f32 [%rd0], %f3;", False),
])  # fmt: skip
def test_a_product_may_fuse_unless_it_is_shown_to_reach_no_sum(code, is_pair):
    assert held_equal(code) == (1,) * is_pair


def test_a_pair_in_a_helper_counts():
    assert held_equal(PRODUCT + "call.uni h, ();", PAIR) == (1,)


def test_local_and_constant_memory_stay_parameters():
    assert widen("reduce").layout.roles == (SLOT, SLOT, SHARED, SHARED)
    assert widen("reduce").pointers == (0, 1, 3)


def test_a_required_group_size_is_kept():
    assert len(re.findall(rb"\.reqntid 8, 4, 2", widen("count").code)) == 3


def test_values_in_a_row_are_aligned_and_apart():
    layout = widen("indexed").layout
    spans = sorted((layout.offsets[index], layout.sizes[index]) for index in layout.having(ROW))
    assert len(spans) == 5 and all(start % min(size & -size, 16) == 0 for start, size in spans)
    assert all(start + size <= after for (start, size), (after, _) in zip(spans, [*spans[1:], (layout.stride, 0)]))  # noqa: B905
    assert layout.stride % 16 == 0


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("ret;", "shfl.sync.up.b32 %r1, %r1, 1, 0, -1; ret;", "shfl.sync"),
        ("ret;", "exit;", "exit"),
        ("%ctaid.x", "%nctaid.z", "%nctaid.z"),
        ("%ctaid.x", "%smid", "%smid"),
        ("%envreg3", "%envreg12", "%envreg12"),
        ("ret;", "cvta.param.u64 %rd1, scale_param_2; ret;", "cvta.param"),
        ("ret;", "call.uni vprintf, (); ret;", "calls vprintf"),
        ("ret;", "call.uni count, (); ret;", "calls count"),
        (".param .f32", ".param .f16x2", "f16x2"),
        (")\n{", ")\n.explicitcluster\n{", "explicitcluster"),
    ],
)
def test_what_is_not_understood_is_refused(old, new, reason):
    with pytest.raises(CannotMerge, match=re.escape(reason)):
        widen("scale", changed("scale", old, new))


def test_other_refusals_name_their_cause():
    with_variable = changed("scale", "ret;", "ld.global.u32 %r1, [total]; ret;") + ".global .align 4 .u32 total;"
    for arguments, reason in [
        (("picture",), "image or a sampler"),
        (("absent",), "does not show it"),
        (("scale", with_variable), "program-scope variable total"),
        (("scale", PTX.replace(".address_size 64", ".address_size 32")), "not 64-bit PTX"),
        (("scale", PTX[: PTX.rindex("ret;")]), "cut short"),
        (("scale", "\x7fELF\x02\x01"), "does not understand"),
        (("scale", PTX + " " * (4 << 20)), "over the limit"),
        (("scale", PTX, "-cl-opt-disable"), "-cl-opt-disable"),
    ]:
        with pytest.raises(CannotMerge, match=reason):
            widen(*arguments)
    with pytest.raises(CannotMerge, match="other parameters"):
        PtxWidener(PTX.encode(), "scale", "", 4096).widen([8, 8, 8, 4])


def test_our_names_avoid_the_programs():
    assert widen("scale", PTX.replace("place", "clsched_table")).widths[0].name == "clsched_x16"
