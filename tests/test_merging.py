"""Merged launches give what single ones give, for every kind of launch, and say so when they cannot merge."""

import gc
import logging
import threading
import weakref

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest

import clsched
from clsched._driver import devices
from clsched._engine import process
from clsched._engine.builder import BUILDER
from clsched._engine.launch import function_of
from clsched._engine.merger import BUILD_AFTER, MAX_GROUPS
from clsched._kernels.widening import ptx_rounding, source, trial, workshop
from tests import rounding
from tests.fuzz.waits import EVENT_WAITS
from tests.helpers import Submitted, build, cli, merging_all

WORDS = 4096
DIFFER_ON_POCL = [23, 51]  # seeds of generated kernels, once they are widened from source
DIFFER_ON_NVIDIA = [33, 38, 49, 50]  # once their PTX is widened without the rule
GEOMETRY = """
#define STIR(value) hash = (hash ^ (uint)(value)) * 16777619u + 1;
#define ANSWERS(d) STIR(get_work_dim()) STIR(get_global_id(d)) STIR(get_global_size(d)) STIR(get_global_offset(d)) \\
    STIR(get_group_id(d)) STIR(get_num_groups(d)) STIR(get_local_id(d)) STIR(get_local_size(d))
__attribute__((noinline)) uint helper(uint hash, uint d) { ANSWERS(d) return hash; }
kernel void k(global uint *out, uint hash) {
    uint at = 0;
    for (uint d = 0; d < 3; d++) {
        at = at * get_global_size(d) + get_global_id(d) - get_global_offset(d);
        hash = helper(hash, d); ANSWERS(d)
    }
    out[at] = hash;
}
"""
CELLS = """
kernel void k(global uint *out, uint salt) {
    uint x = get_global_id(0), y = get_global_id(1), z = get_global_id(2);
    out[x + 40 * y + 400 * z] += salt + x * y + z + get_work_dim();
}
"""
ADD = "kernel void k(global uint *out, uint salt) { out[get_global_id(0)] += salt; }"


def buffers(context, count):
    rows = np.random.default_rng(0).integers(0, 1 << 20, (count, WORDS), np.uint32)
    return [cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=row) for row in rows]


def contents(queue, memory):
    rows = np.empty((len(memory), WORDS), np.uint32)
    for row, buffer in zip(rows, memory, strict=True):
        cl.enqueue_copy(queue, row, buffer)
    return rows


@pytest.fixture
def queue(context):
    queue = clsched.CommandQueue(context, lanes=4, merge=True)
    yield queue
    process.quiesce(queue._clsched)


def merged(queue, work, count=6):
    """Do `work(queue, buffers)` twice, check its bits against a plain queue, and count the second time's merges."""
    plain, ours, theirs = cl.CommandQueue(queue.context), buffers(queue.context, count), buffers(queue.context, count)
    with merging_all(queue):
        for _ in range(2):  # the first launch of each shape goes singly
            before = queue.statistics().merged
            work(queue, ours), work(plain, theirs)
            assert (contents(queue, ours) == contents(plain, theirs)).all()
    assert (contents(queue, ours) != contents(queue, buffers(queue.context, count))).any()
    return queue.statistics().merged - before


def on_each(kernel, size=(64,), group=None, **options):
    def work(queue, memory):
        for salt, buffer in enumerate(memory):
            kernel(queue, size, group, buffer, np.uint32(salt + 1), **options)

    return work


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.INFO, "clsched")
    return caplog


@pytest.fixture
def needs_source_widening(device):
    if devices.compiles_to_ptx(device):
        pytest.skip("this driver's kernels are widened from PTX")


@pytest.mark.parametrize(
    ("size", "group", "offset"),
    [((24,), (8,), None), ((24,), (8,), (77,)), ((8, 6), (4, 3), (5, 9)), ((4, 6, 10), (2, 3, 5), (1, 2, 3))],
)
def test_every_work_item_function_answers_as_it_would_alone(queue, size, group, offset):
    assert merged(queue, on_each(build(queue.context, GEOMETRY), size, group, global_offset=offset)) == 6


def test_the_linear_ids_answer_as_they_would_alone(queue, device):
    if device._get_cl_version() < (3, 0):
        pytest.skip("the device does not have OpenCL C 3.0")
    text = "kernel void k(global uint *out, uint salt) { out[get_global_linear_id()] = salt + get_local_linear_id(); }"
    kernel = build(queue.context, text, "-cl-std=CL3.0")
    assert merged(queue, on_each(kernel, (4, 6, 4), (2, 3, 2), global_offset=(1, 2, 3))) == 6


@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_uneven_sizes_merge_where_the_kernel_cannot_tell(queue, dimensions):
    kernel = build(queue.context, CELLS)

    def work(queue, memory):
        for index, buffer in enumerate(memory):
            kernel(queue, (40 - index, 10 - index, 5 + index % 3)[:dimensions], None, buffer, np.uint32(index))

    assert merged(queue, work) == 6


def test_a_kernel_that_reads_its_size_merges_only_with_its_like(queue):
    kernel = build(queue.context, "kernel void k(global uint *out) { out[get_global_id(0)] += get_global_size(0); }")

    def work(queue, memory):
        for size, buffer in zip([70, 70, 70, 71, 71, 72], memory, strict=True):
            kernel(queue, (size,), None, buffer)

    assert merged(queue, work) == 5


def test_a_kernel_that_could_see_the_drivers_group_size_goes_singly(queue, log):
    assert merged(queue, on_each(build(queue.context, GEOMETRY))) == 0
    assert "launches of k cannot merge: they leave the group size to the driver" in log.text


@pytest.mark.usefixtures("needs_source_widening")
@pytest.mark.parametrize("is_right", [True, False])
def test_the_trial_of_the_registers_notices_a_wrong_answer(context, device, monkeypatch, is_right):
    """Only NVIDIA's driver needs it, so here it tries a copy that is widened from source."""
    kernel = cl.Kernel(cl.Program(context, trial.SOURCE).build(cache_dir=False), "trial")
    if not is_right:
        monkeypatch.delitem(source._FUNCTIONS, "get_num_groups")
    monkeypatch.setattr(trial, "PtxWidener", lambda *_: source.SourceWidener(function_of(kernel).subject, device))
    assert trial.answers_agree(context, device) == is_right


def test_local_arrays_local_memory_and_barriers(queue):
    text = """
    uint turn(local uint *from) { barrier(CLK_LOCAL_MEM_FENCE); return from[(get_local_id(0) + 1) % 16]; }
    kernel void k(global uint *out, local uint *given, uint salt) {
        local uint own[16];
        own[get_local_id(0)] = out[get_global_id(0)] + salt;
        given[get_local_id(0)] = turn(own) + __LINE__;
        out[get_global_id(0)] = turn(given) ^ own[0];
    }"""
    kernel = build(queue.context, text)

    def work(queue, memory):
        for index, buffer in enumerate(memory):
            kernel(queue, (WORDS - 16 * index,), (16,), buffer, cl.LocalMemory(64 + index // 4 * 64), np.uint32(index))

    assert merged(queue, work) == 6


def test_structs_vectors_constants_null_buffers_and_sub_buffers(queue):
    text = """
    typedef struct { char tag; long big; short small; } Mixed;
    kernel void k(char c, global uint *out, Mixed m, constant uint *table, global const uint *maybe, uint3 v, short s) {
        int i = get_global_id(0);
        out[i] += c + m.tag + (m.big >> 20) + m.small + table[i] + (maybe ? maybe[i] : 5) + v.x * v.z + s;
    }"""
    kernel, table = build(queue.context, text), buffers(queue.context, 1)[0]
    mixed = np.dtype([("tag", np.int8), ("big", np.int64), ("small", np.int16)], align=True)

    def work(queue, memory):
        for n, buffer in enumerate(memory[1:]):
            out = buffer.get_sub_region(1024, 1024) if n % 2 and not devices.is_nvidia(queue.device) else buffer
            values = np.array((n, -n << 40, 7 * n), mixed), table, memory[0] if n % 3 else None
            if out is not buffer:
                cl.enqueue_fill_buffer(queue, out, np.uint32(1), 0, 4)  # a view's first use goes singly
            parts.append((np.int8(-n), out, *values, cl.cltypes.make_uint3(n, 2, 3), np.int16(n)))
        while parts:
            kernel(queue, (200,), None, *parts.pop())

    parts = []
    assert merged(queue, work) == 5


def test_macros_lines_and_names_are_left_alone(queue, tmp_path):
    (tmp_path / "index.h").write_text("int index_of(void) { return get_global_id(0) + get_global_id(2) + __LINE__; }")
    text = """#include "index.h"\r
    #define size 3
    #define row member
    #define slot0 )
    int table(int at) { return at * SCALE + __LINE__; }
    kernel void k(global uint *all, uint row) { all[index_of()] = table(member) + size + __LINE__; }
    // no line end \\"""
    assert merged(queue, on_each(build(queue.context, text, f"-DSCALE=7 -Ddepth=, -I {tmp_path}"))) == 6


@pytest.mark.parametrize("encoding", [None, "latin-1"])
def test_source_need_not_be_ascii(queue, encoding):
    if encoding and "src: bytes" not in cl._cl._Program.__init__.__doc__:
        pytest.skip("this pyopencl takes source only as text")
    text = """// 5 µs at 20 °C
    kernel void k(global uint *out, uint salt) {
        local uint own[16];
        own[get_local_id(0)] = salt + sizeof("°");
        barrier(CLK_LOCAL_MEM_FENCE);
        out[get_global_id(0)] += own[0];
    }"""
    assert merged(queue, on_each(build(queue.context, text.encode(encoding) if encoding else text), group=(16,))) == 6


def test_array_operations_merge(queue):
    rows = np.random.default_rng(0).random((8, 300), np.float32)
    arrays = [cla.to_device(queue, row) for row in rows]
    with merging_all(queue):
        for _ in range(3):
            arrays = [array * np.float32(0.5) + array for array in arrays]
            rows = rows * np.float32(0.5) + rows
        assert np.array_equal([array.get() for array in arrays], rows)
    assert queue.statistics().merged >= 32


@pytest.mark.parametrize("unit", [1, 4, 16])
def test_copies_and_fills_merge(queue, unit):
    def work(queue, memory):
        for n, (source_, target) in enumerate(zip(memory[:3], memory[3:6], strict=True)):
            cl.enqueue_copy(queue, target, source_, byte_count=unit * (n + 7), src_offset=unit * n, dst_offset=3 * unit)
        for n, (source_, target) in enumerate(zip(memory[:3], memory[6:9], strict=True)):
            where = {"src_origin": (unit * n, 1, 2), "dst_origin": (unit, n, 1), "region": (unit * 5, 3, 2)}
            cl.enqueue_copy(queue, target, source_, src_pitches=(256, 1024), dst_pitches=(128, 1024), **where)
        for size, target in zip([1, 2, 4, 8, 16], memory[9:], strict=True):
            cl.enqueue_fill_buffer(queue, target, np.arange(size, dtype=np.uint8) + 9, 3 * size, 5 * max(size, unit))

    assert merged(queue, work, 14) >= 10  # one may be too unlike the others in size


def test_a_batch_takes_only_independent_launches(queue):
    text = "kernel void k(global uint *out, global uint *in) { out[get_global_id(0)] = 3 * in[get_global_id(0)] + 1; }"
    kernel = build(queue.context, text)

    def chains(queue, memory):
        for chain in (memory[:3], memory[3:]):
            for step in range(5):
                kernel(queue, (64,), None, chain[(step + 1) % 3], chain[step % 3])

    assert merged(queue, chains) == 10
    before = queue.statistics()
    assert merged(queue, lambda queue, memory: chains(queue, 2 * memory[:3])) == 0
    assert (before.commands - before.submitted, queue.statistics().commands - queue.statistics().submitted) == (9, 9)


def test_more_launches_than_a_kernel_is_wide(queue):
    assert merged(queue, on_each(build(queue.context, ADD)), 200) >= 198


def test_members_keep_events_of_their_own(queue):
    kernel, memory = build(queue.context, ADD), buffers(queue.context, 3)
    with merging_all(queue):
        for _ in range(2):
            launches = [kernel(queue, (64,), None, buffer, np.uint32(1)) for buffer in memory]
            fills = [cl.enqueue_fill_buffer(queue, buffer, np.uint32(7), 0, 64) for buffer in memory]
            queue.flush()
    events = launches + fills
    assert all(event._clsched.record.is_merged for event in events)
    assert len({event.int_ptr for event in events}) == len(set(events)) == 6
    assert cl.Event.from_int_ptr(events[4].int_ptr) == events[4] != events[3]
    assert {event.command_type for event in fills} == {cl.command_type.FILL_BUFFER}
    assert {event.command_type for event in launches} == {cl.command_type.NDRANGE_KERNEL}
    seen = np.empty(16, np.uint32)
    cl.enqueue_copy(cl.CommandQueue(queue.context), seen, memory[2], wait_for=[events[5]])
    assert (seen == 7).all()
    cl.wait_for_events(events)
    assert {event.command_execution_status for event in events} == {cl.command_execution_status.COMPLETE}


def on_another_queue(event):
    cl.enqueue_marker(cl.CommandQueue(event.context), wait_for=[event]).wait()


@pytest.mark.parametrize("wait", [*EVENT_WAITS.values(), on_another_queue], ids=[*EVENT_WAITS, "another queue"])
def test_a_members_event_stands_for_the_commands_that_it_overtook(lab, wait):
    one, slow, quick = lab.buffer(1), lab.buffer(), lab.buffer()
    with merging_all(lab.queue):
        for _ in range(2):  # the first launch of each shape goes singly
            lab.queue.finish()
            lab.put(slow, 10)
            lab.add(one, slow, slow=True)
            event = lab.put(quick, 1)
        wait(event)
        assert lab.peek(slow) == 11 and event._clsched.record.is_merged


def test_a_wait_for_list_keeps_a_launch_out_of_its_parents_batch(queue):
    kernel, memory = build(queue.context, ADD), buffers(queue.context, 4)
    on_each(kernel)(queue, memory)
    queue.finish()
    with merging_all(queue), Submitted() as submitted:
        first = kernel(queue, (64,), None, memory[0], np.uint32(1))
        for buffer, waits in zip(memory[1:], [None, [first], [first]], strict=True):
            kernel(queue, (64,), None, buffer, np.uint32(1), wait_for=waits)
    start = submitted.records[0].number
    assert [record.leader - start for record in submitted.records] == [0, 0, 2, 2]


def test_replayed_launches_merge(queue):
    kernel, memory = build(queue.context, ADD), buffers(queue.context, 6)
    tick, before = queue.capture(lambda: on_each(kernel)(queue, memory)), queue.statistics().merged
    with merging_all(queue):
        tick.replay(3)
    expected = contents(queue, buffers(queue.context, 6))
    expected[:, :64] += 5 * np.arange(1, 7, dtype=np.uint32)[:, None]
    assert (contents(queue, memory) == expected).all() and queue.statistics().merged - before == 18


def test_by_default_no_generated_kernel_changes_a_bit(context, device):
    queue, seeds = clsched.CommandQueue(context, lanes=2), [*range(4), *DIFFER_ON_POCL, *DIFFER_ON_NVIDIA]
    expected = rounding.Outcome.SAME if devices.compiles_to_ptx(device) else rounding.Outcome.SINGLE
    assert {rounding.compare(queue, seed) for seed in seeds} == {expected}


def test_generated_kernels_can_round_differently_from_source(queue, needs_pocl):
    seeds = [*DIFFER_ON_POCL, *range(200)]  # another processor may need others
    assert any(rounding.compare(queue, seed) is rounding.Outcome.DIFFERENT for seed in seeds)


def test_generated_kernels_can_round_differently_from_ptx_without_the_rule(queue, device, monkeypatch, tmp_path):
    if not devices.compiles_to_ptx(device):
        pytest.skip("this driver makes no PTX")
    monkeypatch.setenv("CLSCHED_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(ptx_rounding, "may_fuse", lambda module: False)
    seeds = [*DIFFER_ON_NVIDIA, *range(200)]  # another GPU may need others
    assert any(rounding.compare(queue, seed) is rounding.Outcome.DIFFERENT for seed in seeds)


def test_a_float_packed_in_an_integer_rounds_as_in_a_single_launch(context, device):
    """NVIDIA's assembler fuses `kept` with the sum after the loop only while `bits` is a parameter."""
    text = """kernel void k(global uint *out, ulong bits) {
        float x = out[get_global_id(0)] / 1048576.0f, kept = as_float((uint)(bits >> 32)) * x, y = kept + 0.3f;
        for (int r = 0; r < get_num_groups(0); r++) y = (y + clamp(x * y, -1.0f, 1.0f)) * 0.4f;
        out[get_global_id(0)] = as_uint(y - kept) & 0xFFFFF;
    }"""
    kernel, packed = build(context, text), np.float32([0, 0.7, 0, 0.9]).view(np.uint64)

    def work(queue, memory):
        for number, buffer in enumerate(memory):
            kernel(queue, (64,), (64,), buffer, packed[number % 2])

    assert merged(clsched.CommandQueue(context, lanes=4), work) == 6 * devices.compiles_to_ptx(device)


def test_by_default_only_copies_and_fills_merge_where_kernels_would_be_compiled_again(
    queue, log, needs_source_widening
):
    usual, work = clsched.CommandQueue(queue.context, lanes=4), on_each(build(queue.context, ADD))
    assert [merged(each, work) for each in (usual, queue, usual)] == [0, 6, 0]
    assert "launches of k cannot merge: this driver would compile it again" in log.text and "merge=True" in log.text

    def fills(queue, memory):
        for buffer in memory:
            cl.enqueue_fill_buffer(queue, buffer, np.uint32(5), 0, 64)

    assert merged(usual, fills) == 6


def test_asking_for_it_merges_fast_maths_too(queue):
    assert merged(queue, on_each(build(queue.context, ADD, "-cl-fast-relaxed-math"))) == 6


OTHER = ADD.replace("+= salt", "= 7")
HELPER = "uint f(uint x) { uint own[N]; own[x % N] = x; return own[x % N]; }"
WITH_HELPER = HELPER + ADD.replace("+= salt", "+= f(salt)")


@pytest.mark.usefixtures("needs_source_widening")
@pytest.mark.parametrize(
    ("text", "options", "reason"),
    [
        (ADD, "-cl-opt-disable", "built with -cl-opt-disable"),
        (f"{ADD}\n#define k other\n{OTHER}", "", "a macro called k"),
        (f"{ADD}\n#define unsigned signed\n", "", "a macro called unsigned"),
        (f"typedef uint T; {ADD.replace('uint salt', 'T salt')}\n#define T int\n", "", "a macro called T"),
        (ADD.replace("salt) {", "salt)\n#define salt 5\n{"), "", "a macro called salt"),
        (ADD, "-Dget_local_id=get_group_id", "a macro called get_local_id"),
        (f"{ADD} __attribute__((overloadable)) void k(global void *o, uint s) {{}}", "", "attribute overloadable"),
        (f"__attribute__((noinline)) {ADD}", "", "attribute noinline"),
        (f"__attribute__((optnone)) {WITH_HELPER}", "-DN=2", "attribute optnone"),
        (f"__attribute__((optnone)) kernel void k(global uint *out, uint salt); {ADD}", "", "attribute optnone"),
        (f"#pragma clang optimize off\n{ADD}", "", "has clang optimize"),
        (ADD.replace("salt; }", "salt + sizeof(__DATE__); }"), "", "has __DATE__"),
        (f"#ifdef get_global_id\n#define uint int\n#endif\n{ADD}", "", "looks at the name get_global_id"),
        (f"#undef get_global_id\n{ADD}", "", "cannot merge"),
    ],
)
def test_what_is_in_doubt_goes_singly_and_the_log_says_why(queue, log, text, options, reason):
    assert merged(queue, on_each(build(queue.context, text, options))) == 0
    assert reason in log.text


@pytest.mark.usefixtures("needs_source_widening")
@pytest.mark.parametrize("text", [
    ADD.replace("{ out", "{ uint own[N]; own[salt % N] = 1; out").replace("+= salt", "+= own[salt % N]"),
    WITH_HELPER,
    ADD.replace("+= salt", "+= ((uint[N]){1, 2, 3, 4, 5, 6, 7})[salt]"),
    HELPER.replace("N", "(N / 30)") + ADD.replace("+= salt", "+= " + " + ".join(f"f(salt + {n})" for n in range(30))),
], ids=["its own", "a helper's", "a literal", "many calls"])  # fmt: skip
def test_private_arrays_are_not_multiplied_past_the_stack(queue, device, log, text):
    if not device.type & cl.device_type.CPU:
        pytest.skip("a GPU's work-items share no stack")
    small, large = (build(queue.context, text, f"-DN={words}") for words in (60, 40_000))
    assert merged(queue, on_each(small, (1,))) == merged(queue, on_each(large, (1,), (1,))) == 6
    assert merged(queue, on_each(large, (1,))) == 0 and "could overflow the stack" in log.text


@pytest.mark.usefixtures("needs_source_widening")
@pytest.mark.parametrize("declared, change, count", [
    ("S s", "s.v[i % 4] += i;", 0), ("S s", "bump(&s);", 0), ("S s", "uint *p = s.v; p[i % 4]++;", 0),
    ("uint4 s", "s.y += i;", 0), ("S s", "S t = s; bump(&t); i += t.v[0] & 0;", 6), ("uint4 s", "i += s.y & 0;", 6),
])  # fmt: skip
def test_a_kernel_that_changes_what_it_takes_by_value_goes_singly(queue, log, declared, change, count):
    text = f"""typedef struct {{ uint v[4]; }} S; void bump(S *s) {{ s->v[1]++; }}
    kernel void k(global uint *out, {declared}) {{ uint i = get_global_id(0); {change} out[i] = ((uint *)&s)[1]; }}"""
    kernel = build(queue.context, text)

    def work(queue, memory):
        for index, buffer in enumerate(memory):
            kernel(queue, (16,), (16,), buffer, np.arange(4, dtype=np.uint32) + index)

    assert merged(queue, work) == count and ("may change s, which it takes by value" in log.text) == (not count)


@pytest.mark.usefixtures("needs_source_widening")
def test_a_header_that_has_changed_is_not_compiled_again(queue, log, tmp_path):
    (tmp_path / "step.h").write_text("#define STEP 1\n")
    kernel = build(queue.context, '#include "step.h"\n' + ADD.replace("+= salt", "+= STEP"), f"-I {tmp_path}")
    (tmp_path / "step.h").write_text("#define STEP 2\n")
    assert merged(queue, on_each(kernel)) == 0 and "a header has changed" in log.text


@pytest.mark.usefixtures("needs_source_widening")
def test_a_failed_build_of_ours_only_means_single_launches(queue, log, monkeypatch):
    monkeypatch.setattr(source, "_GEOMETRY", "this is not OpenCL;")
    assert merged(queue, on_each(build(queue.context, ADD))) == 0
    assert "launches of k cannot merge: its widened copy failed" in log.text


def test_kernels_stay_bounded_however_many_shapes_are_launched(queue, log):
    kernel, memory = build(queue.context, ADD), buffers(queue.context, 3)
    with merging_all(queue):
        for size in range(1, 1000, 7):
            on_each(kernel, (size,))(queue, memory)
        assert log.text.count("merge from now on") == 1
        for group in range(1, MAX_GROUPS + 3):
            on_each(kernel, (group,), (group,))(queue, memory)
    assert log.text.count("merge from now on") == MAX_GROUPS


def test_widened_kernels_go_with_their_program(queue):
    kernel = build(queue.context, ADD)
    assert merged(queue, on_each(kernel)) == 6
    (merger,) = kernel._clsched.function.mergers.values()
    built = weakref.ref(merger.built)
    del kernel, merger
    for _ in range(3):
        queue.finish(), gc.collect()
    assert built() is None


def run_until_merged(queue, kernel):
    """Whether launches came to merge by themselves."""
    memory = buffers(queue.context, 64)
    for _ in range(100):
        for _ in range(20):
            on_each(kernel, (4,))(queue, memory)
        queue.finish()
        BUILDER.wait()
        if queue.statistics().merged:
            return True
    return False


def test_launches_merge_unasked_and_none_waits_for_the_build(queue, monkeypatch):
    threads, compiled = [], workshop.Workshop.compiled
    monkeypatch.setattr(workshop.Workshop, "compiled", lambda *a: threads.append(threading.get_ident()) or compiled(*a))
    assert run_until_merged(queue, build(queue.context, ADD + "// unasked"))
    assert threads and threading.get_ident() not in threads


LOOP = """
import sys, numpy as np, pyopencl as cl
from tests.test_merging import ADD, BUILDER, buffers, on_each
context = cl.create_some_context(interactive=False)
queue, kernel, memory = cl.CommandQueue(context), cl.Program(context, ADD).build().k, buffers(context, 50)
for done in range(0, int(sys.argv[1]), 200):
    for _ in range(4):
        on_each(kernel, (4,))(queue, memory)
    queue.finish()
    BUILDER.wait()
"""


def test_a_short_program_builds_nothing_but_uses_what_a_long_one_left_on_disk(device, tmp_path):
    (tmp_path / "loop.py").write_text(LOOP)

    def merged_in(launches, *flags, **variables):
        environment = {"CLSCHED_CACHE_DIR": str(tmp_path), "CLSCHED_MERGE": "1", **variables}
        done = cli("run", "--stats", *flags, tmp_path / "loop.py", launches, env=environment)
        return int(done.stderr.split()[-2])

    def stored():
        return len(list(tmp_path.glob("widened/*/*")))

    texts = devices.compiles_to_ptx(device)  # widened PTX is kept, though nothing is compiled
    assert merged_in(BUILD_AFTER) == 0 and stored() <= texts
    assert merged_in(50 * BUILD_AFTER) > 0 and stored() > texts
    assert any(merged_in(BUILD_AFTER) for _ in range(5))  # whether launches gather is up to the host's timing
    assert merged_in(50 * BUILD_AFTER, "--no-merge") == merged_in(50 * BUILD_AFTER, CLSCHED_MERGE="0") == 0
    assert merged_in(50 * BUILD_AFTER, "--merge", CLSCHED_MERGE="0") > 0
    assert (merged_in(50 * BUILD_AFTER, CLSCHED_MERGE="") > 0) == texts


def test_merging_can_be_turned_off(context, monkeypatch):
    work = on_each(build(context, ADD))
    assert merged(clsched.CommandQueue(context, lanes=2, merge=False), work) == 0
    monkeypatch.setenv("CLSCHED_MERGE", "0")
    assert merged(clsched.CommandQueue(context, lanes=2), work) == 0
    assert merged(clsched.CommandQueue(context, lanes=2, merge=True), work) == 6
    monkeypatch.setenv("CLSCHED_MERGE", "never")
    with pytest.raises(clsched.Error, match="CLSCHED_MERGE must be 0 or 1, not 'never'"):
        clsched.CommandQueue(context)
    with pytest.raises(TypeError, match="merge must be True, False or None, not 'no'"):
        clsched.CommandQueue(context, merge="no")


def test_launches_that_are_timed_go_singly(context, queue):
    work, timed = on_each(build(context, ADD)), cl.command_queue_properties.PROFILING_ENABLE
    assert merged(clsched.CommandQueue(context, properties=timed, lanes=2, merge=True), work) == 0
    with clsched.profile():
        assert merged(queue, work) == 0


def test_a_program_may_end_in_the_middle_of_a_build(tmp_path):
    (tmp_path / "loop.py").write_text(LOOP.replace("BUILDER.wait()", "if BUILDER._workshop and done > 3000: break"))
    done = cli(
        "run",
        "--merge",
        tmp_path / "loop.py",
        10**6,
        env={"CLSCHED_CACHE_DIR": str(tmp_path), "PYTHONWARNINGS": "ignore"},
    )
    assert done.stderr == ""


def test_a_build_that_is_dropped_at_exit_is_not_logged_as_a_failure(tmp_path, needs_pocl):
    logs = "import logging, sys; logging.getLogger('clsched').setLevel('INFO'); logging.basicConfig(stream=sys.stdout)"
    (tmp_path / "loop.py").write_text(
        logs + LOOP.replace("BUILDER.wait()", "if getattr(BUILDER._workshop, '_child', 0): break")
    )
    assert (
        "cannot merge"
        not in cli("run", "--merge", tmp_path / "loop.py", 10**6, env={"CLSCHED_CACHE_DIR": str(tmp_path)}).stdout
    )
