"""The profile's verdict, tick and advice. Times are made up or stored, so the machine's speed plays no part."""

import json
import lzma
import random
import re
import textwrap

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import clsched
from benchmarks import advice as cases
from benchmarks.harness import Bench
from clsched._core.access import END
from clsched._profile import remedies
from clsched._profile.loop import find_loop
from clsched._profile.profile import Profile
from clsched._profile.trace import UseRecord, WaitRecord
from examples.cholesky import Cholesky
from tests.helpers import ROOT, N, build, cli, python
from tests.test_profile import made_up

# For each untuned program: the commands in a tick, what limits it on the H200, and its advice there by line.
PROGRAMS = {
    "nr_rk4": (500, "launches", {}),
    "lbm_blocks": (64, "launches", {}),
    "sweep_gray_scott": (3, "waits", {58: "delete the wait, or run with --lazy-waits"}),
    "cg_multi_rhs": (208, "waits", {66: "reads a scalar back here (also at line 69)"}),
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A part of each program's trace from an H200."""
    folder, profiles = tmp_path_factory.mktemp("traces"), {}
    for name, document in json.loads(lzma.decompress((ROOT / "tests/traces-gpu.json.xz").read_bytes())).items():
        (folder / name).write_text(json.dumps(document))
        profiles[name] = clsched.load_profile(folder / name)
    return profiles


def retimed(profile, seconds=lambda command: 100e-6, gap=3e-6, is_gpu=True):
    """The same commands, one after the other and with these times. Each wait lasts until all before it have ended."""
    trace, commands, waits = profile._trace, [], []
    host = device = 0.0
    for number, command in enumerate(trace.commands):
        host += gap
        start = max(host, device)
        device = start + seconds(command)
        commands.append(command._replace(submitted=host, start=start, end=device, held=1e-6, lost=None))
        host += 1e-6
        for wait in (wait for wait in trace.waits if wait.before == number + 1):
            waits.append(wait._replace(start=host, end=max(host, device)))
            host = waits[-1].end
    gpu = {"is_gpu": True, "compute_units": 100, "has_unified_memory": False, "lanes": 32} if is_gpu else {}
    return Profile(trace._replace(commands=commands, waits=waits, queues=[q._replace(**gpu) for q in trace.queues]))


def said(profile):
    return [(int(advice.line.rpartition(":")[2]), advice.text) for advice in profile.summary().advice]


@pytest.mark.parametrize("name", PROGRAMS)
def test_an_untuned_programs_trace_from_the_gpu_gets_its_true_cause(stored, name):
    commands, limit, advice = PROGRAMS[name]
    summary = stored[name].summary()
    assert summary.tick.commands == commands
    assert re.match(rf"[\d,]+ commands on NVIDIA H200: limited by {limit}; .* up to \d\.\dx\n", str(summary))
    assert [line for line, _ in said(stored[name])] == list(advice) and "capture" not in str(summary)
    assert all(advice[line] in text for line, text in said(stored[name]))
    assert (summary.tick.launches < commands / 4) == (limit == "launches") == (summary.kernels[0].merged > 0)


@pytest.mark.parametrize("name", PROGRAMS)
def test_noise_and_pauses_change_neither_the_advice_nor_the_limit(stored, name):
    trace, chance = stored[name]._trace, random.Random(0)
    calls = [*((c.submitted, c.submitted + c.held) for c in trace.commands), *((w.start, w.end) for w in trace.waits)]
    moments = sorted({moment for call in calls for moment in call})
    for slowness in (0.7, 1.5):  # of the host
        steps = np.diff(moments, prepend=0) * [slowness * chance.uniform(0.7, 1.3) for _ in moments]
        steps[chance.sample(range(len(steps)), 3)] += 0.5
        at = dict(zip(moments, np.cumsum(steps).tolist(), strict=True))
        commands = []
        for command in trace.commands:
            called, returned = at[command.submitted], at[command.submitted + command.held]
            end = command.start + command.duration * chance.uniform(0.9, 1.1)
            commands.append(command._replace(submitted=called, held=returned - called, end=end))
        waits = [wait._replace(start=at[wait.start], end=at[wait.end]) for wait in trace.waits]
        noisy = Profile(trace._replace(commands=commands, waits=waits))
        assert said(noisy) == said(stored[name]) and f"limited by {PROGRAMS[name][1]};" in noisy.summary().verdict


@pytest.mark.parametrize("name", PROGRAMS)
def test_an_untuned_program_has_its_tick_found_and_is_not_told_to_capture(tmp_path, name):
    done = cli("profile", ROOT / f"benchmarks/untuned/{name}.py", "--small", cwd=tmp_path)
    profile = clsched.load_profile(tmp_path / "clsched-trace.json")
    commands, _, advice = PROGRAMS[name]
    # On a CPU, pyopencl's reductions have one stage and not two.
    assert profile.summary().tick.commands in (commands, 176 if name == "cg_multi_rhs" else commands)
    assert "capture" not in done.stderr and " limited by " in done.stderr
    found = dict(said(retimed(profile, lambda command: 6e-6)))
    assert all(words in found[line] for line, words in advice.items())


@pytest.fixture(scope="module")
def bench(device, context):
    bench = Bench(device, quick=True)
    bench.context, bench.calibration = context, {cases.MICROSECONDS: np.int32(8)}
    return bench


def as_on_a_gpu(bench, case, follows):
    is_short = case in (cases.merging, cases.capture, cases.scalars)
    profile = cases.profiled(bench, case, follows)
    if case is cases.int_ptr and not follows:
        return profile

    def seconds(command):
        return (
            (6e-6 if is_short else 100e-6)
            if command.is_kernel
            else 1e-6 + command.size * 1e-9 * (1 + 3 * command.is_pageable)
        )

    return retimed(profile, seconds, gap=10e-6 if case is cases.capture else 1e-6)


@pytest.mark.parametrize("case", cases.CASES, ids=lambda case: case.__name__)
def test_each_cause_gets_its_remedy_first_and_loses_it_once_that_is_followed(bench, case, monkeypatch):
    monkeypatch.setattr(remedies, "_PAGEABLE_MATTERS", 1024)
    monkeypatch.setattr(bench, "items", 128 if case in (cases.frames, cases.pageable) else 16)
    first = as_on_a_gpu(bench, case, follows=False).summary().advice[0]
    assert cases.CASES[case] in first.text and "advice.py:" in first.line
    assert not any(cases.CASES[case] in text for _, text in said(as_on_a_gpu(bench, case, follows=True)))


def test_a_scratch_buffer_comes_with_the_depth_that_a_second_would_give(bench):
    (_, text), *others = said(as_on_a_gpu(bench, cases.scratch, follows=False))
    assert text.startswith("argument 1 (out) of work is a scratch buffer whose reuse (WAR)") and not others
    assert "the depth of a tick is 32, and would be 16 with a second buffer and 2 with one for each use" in text


def test_a_true_chain_through_two_buffers_is_no_scratch():
    profile = made_up(*((n, n + 1, [1 + n % 2], [2 - n % 2], {}) for n in range(40)))
    assert not said(profile) and "limited by one chain" in profile.summary().verdict


def test_one_buffer_that_independent_work_only_writes_is_named_with_both_remedies():
    ((_, text),) = said(made_up(*((n, n + 1, [2 + n % 8], [1], {}) for n in range(40))))
    assert "(WAW)" in text and "is 8, and would be 4" in text and "clsched.write" in text


def test_one_pause_is_not_blamed_on_launches():
    summary = made_up(
        (0, 0.001, [1], [1], {"line": "app.py:0"}),
        *((2 + n / 100, 2 + (n + 1) / 100, [1], [1], {"submitted": 2 + n / 1e5}) for n in range(40)),
    ).summary()
    assert not summary.advice and "one chain" in summary.verdict
    assert (summary.tick.commands, summary.tick.ticks) == (1, 40)
    assert (summary.tick.seconds, summary.tick.outside) == pytest.approx((0.01, 2))


@pytest.mark.parametrize("limit, length, fields", [
    ("a full chip", 1e-3, lambda n: {"size": 1 << 20}),
    ("too few lanes", 1e-3, lambda n: {}),
    ("launches", 5e-6, lambda n: {"submitted": n * 20e-6}),
    ("its own work on the host", 1e-3, lambda n: {"submitted": n * 0.1}),
    ("transfers", 1e-3, lambda n: {"is_kernel": False, "is_pageable": True, "name": "upload"}),
])  # fmt: skip
def test_the_verdict_names_each_limit(limit, length, fields):
    profile = made_up(*((n, n + length, [1 + n % 16], [1 + n % 16], fields(n)) for n in range(64)))
    assert str(profile.summary()).startswith(f"64 commands on a GPU: limited by {limit};")


def test_a_wait_that_orders_two_queues_is_not_called_needless():
    def profile(queues):
        one = made_up(*((n, n + 1, [1 + n // 2 % 8], [1 + n // 2 % 8], {"queue": n % queues}) for n in range(64)))
        waits = [WaitRecord(n % queues, n + 1, "waits", 0, n + 1, "app.py:2") for n in range(64)]
        return Profile(one._trace._replace(queues=one._trace.queues * 2, waits=waits))

    assert "delete the wait" in said(profile(1))[0][1] and not said(profile(2))


def capture_cases(lab):
    """Steps, by name. Each gets the number of its call."""
    a, b, queue = lab.buffer(), lab.buffer(), lab.queue
    put, add, zero = lab.kernel("put"), lab.kernel("add"), np.uint32(0)
    x, outs, host, kept = [cla.zeros(queue, N, np.int32)], [lab.buffer() for _ in range(64)], np.empty(N, np.int32), []
    pinned = clsched.pinned_empty(queue, N, np.int32)

    def grow(_):
        x[0] = x[0] + 1

    def in_place(_):
        x[0] += 2 * x[0] + 1

    return {
        "same": lambda n: put(queue, (1,), None, a, np.int32(1), zero),
        "temporaries": in_place,
        "ping-pong": lambda n: add(queue, (1,), None, *[(a, b), (b, a)][n % 2], zero),
        "pinned upload": lambda n: kept.append(cl.enqueue_copy(queue, a, pinned, is_blocking=False)),
        "scalar": lambda n: put(queue, (1,), None, a, np.int32(n), zero),
        "size": lambda n: put(queue, (1,), None, a, np.int32(1), zero, global_offset=(n,)),
        "new result": grow,
        "other buffer": lambda n: put(queue, (1,), None, outs[n], np.int32(1), zero),
        "host data": lambda n: add(queue, (1,), None, lab.buffer(1), a, zero),
        "pattern": lambda n: cl.enqueue_fill_buffer(queue, a, np.int32(n), 0, 4),
        "offset": lambda n: kept.append(cl.enqueue_copy(queue, a, pinned[:1], dst_offset=4 * n, is_blocking=False)),
        "download": lambda n: cl.enqueue_copy(queue, host, a),
        "wait inside": lambda n: [
            put(queue, (1,), None, a, np.int32(1), zero).wait(),
            add(queue, (1,), None, a, b, zero),
        ],
        "map": lambda n: cl.enqueue_map_buffer(queue, a, cl.map_flags.READ, 0, N, np.int32)[0].base.release(),
    }


def test_capture_is_suggested_only_where_it_is_accepted(lab):
    suggested = []
    for name, step in capture_cases(lab).items():
        numbers = iter(range(64))
        with clsched.profile() as profile:
            for _ in range(24):
                step(next(numbers))
        texts = [text for _, text in said(retimed(profile, lambda command: 1e-6, gap=100e-6)) if "capture" in text]
        if texts:
            calls = 2 if "two ticks" in texts[0] else 1
            tick = lab.queue.capture(lambda: [step(next(numbers)) for _ in range(calls)])  # noqa: B023
            with clsched.profile() as replayed:
                tick.replay(24)
            assert "capture" not in str(retimed(replayed, lambda command: 1e-6, gap=100e-6).summary())
            suggested.append((name, calls))
    assert suggested == [("same", 1), ("temporaries", 1), ("ping-pong", 2), ("pinned upload", 1)]


@given(
    st.integers(1, 12),
    st.integers(1, 5),
    st.integers(5, 30),
    st.integers(0, 9),
    st.sampled_from([0, 3, 7]),
    st.booleans(),
)
def test_the_tick_is_one_step_of_all_fields_whatever_comes_before_and_between(
    fields, stages, ticks, setup, every, swaps
):
    """Each field has two buffers and so many kernels in a step. Now and then another command follows a step."""
    commands = [(0, 1, [], [100 + n], {"line": f"setup.py:{n}"}) for n in range(setup)]
    for tick in range(ticks * 4):
        for field in range(fields):
            old, new = (1 + 2 * field + (tick * swaps + side) % 2 for side in (0, 1))
            commands += [(0, 1, [old], [new], {"line": f"app.py:{stage}"}) for stage in range(stages)]
        if every and tick % every == every - 1 and fields * stages > 3:
            commands.append((0, 1, [1], [99], {"line": "watch.py:1"}))
    loop = find_loop(made_up(*commands)._trace.commands)
    assert (loop.period, len(loop.starts), loop.starts[0]) == (fields * stages, ticks * 4, setup)


def test_commands_that_never_repeat_have_no_tick():
    chance = random.Random(0)
    profile = made_up(*((n, n + 1, [], [n + 1], {"line": f"app.py:{chance.randrange(20)}"}) for n in range(300)))
    assert profile.summary().tick is None and "no tick repeats" in str(profile.summary())


def test_it_says_which_commands_would_merge_and_why_others_cannot(context):
    queue, buffers = clsched.CommandQueue(context, lanes=4, merge=True), [cl.Buffer(context, 1, 64) for _ in range(16)]
    plain = build(context, "kernel void k(global int *a) { a[get_global_id(0)] = 1; }")
    grouped = build(context, "kernel void k(global int *a) { a[get_local_id(0)] = 1; }")
    with clsched.profile() as profile:
        for buffer in buffers * 20:
            plain(queue, (4,), None, buffer)
        for buffer in buffers * 20:
            grouped(queue, (4,), None, buffer)
    rows = {row.name: row.merged for row in profile.summary().kernels}
    assert rows["k #1"] >= 300 and rows["k #2"] == 0 and queue.statistics().merged == 0
    assert "give them a group size" in profile._trace.commands[-1].merge_limit


def test_compare_prints_one_ratio_and_passes_skip_and_limit_on(app, tmp_path):
    program = app(
        textwrap.dedent("""
        a = lab.buffer()
        for _ in range(40):
            lab.put(a, 1)
        """)
    )
    text = cli("profile", "--compare", "--skip", 5, "--limit", 20, program, cwd=tmp_path).stderr
    assert "20 commands on " in text and "The first 5 commands were skipped" in text and "15 later commands" in text
    assert "Warning" not in text and len(re.findall(r"\dx\b", text.partition("measured on one lane")[2])) == 1
    assert " for a tick, " in text


def test_an_installed_program_gets_its_own_lines_and_none_of_the_launchers(app, tmp_path):
    (tmp_path / "site-packages").mkdir()
    app("lab.put(lab.buffer(), 1)").rename(tmp_path / "site-packages" / "installed.py")
    (tmp_path / "clsched-script").write_text("from clsched._cli.main import main\nmain()")
    python(tmp_path / "clsched-script", "profile", "-m", "installed", cwd=tmp_path / "site-packages")
    (command,) = clsched.load_profile(tmp_path / "site-packages" / "clsched-trace.json")._trace.commands
    assert "helpers.py:" in command.line and not command.caller.startswith(str(tmp_path / "clsched-script"))


MOMENTS = st.sampled_from([0.0, 1e-6, 3e-4, 2.0])
USES = st.builds(
    UseRecord, st.sampled_from("ab"), st.integers(0, 3), st.sampled_from([0, 8]), st.sampled_from([8, END]),
    st.sampled_from(["read", "write", "read_write"]), st.sampled_from(["source", "unknown"]),
)  # fmt: skip
FIELDS = st.fixed_dictionaries({}, optional={
    "name": st.sampled_from(["k", "upload", "download"]), "is_kernel": st.booleans(), "queue": st.integers(0, 1),
    "size": st.sampled_from([0, 4, 1 << 24]), "is_pageable": st.booleans(), "held": MOMENTS,
    "uses": st.lists(USES, max_size=3).map(tuple),
    "fence": st.just("why"), "kind": st.integers(0, 2), "merge_limit": st.just("why"), "values": st.none(),
})  # fmt: skip
WAITS = st.sampled_from([None, None, "waits", "makes a blocking copy", "drops a copy's event", "reads queue.int_ptr"])


@settings(max_examples=200)
@given(st.lists(st.tuples(MOMENTS, st.none() | MOMENTS, FIELDS, WAITS), max_size=5), st.integers(1, 12), st.booleans())
def test_any_trace_has_a_summary_with_finite_figures(tick, ticks, is_exposed):
    commands, waits, now = [], [], 0.0
    for gap, length, fields, what in tick * ticks:
        now += gap
        commands.append(
            (*((None, None) if length is None else (now, now + length)), [], [], {"submitted": now, **fields})
        )
        if what:
            waits.append(WaitRecord(0, len(commands), what, now, now + gap, "app.py:2"))
    trace = made_up(*commands, waits=waits)._trace
    queues = [trace.queues[0]._replace(is_exposed=is_exposed), trace.queues[0]._replace(is_gpu=False, lanes=4)]
    summary = Profile(trace._replace(queues=queues)).summary()
    assert not re.search(r"\b(nan|inf)|-\d", str(summary)) and all(advice.seconds >= 0 for advice in summary.advice)


def test_one_update_of_a_tiled_factorisation_is_no_tick(queue):
    problem = Cholesky(queue)
    with clsched.profile() as profile:
        problem.step()
    assert profile.summary().tick is None
    with clsched.profile() as profile:
        for _ in range(3):
            problem.step()
    assert profile.summary().tick.commands == 221


def test_ticks_that_end_in_bursts_have_their_true_pace():
    summary = made_up(*((n // 4, n // 4 + 1, [], [1 + n], {}) for n in range(400))).summary()
    assert (summary.tick.commands, summary.tick.seconds) == (1, 0.25)


def test_an_unknown_input_that_orders_different_kernels_is_named_in_each():
    def launch(n):
        buffers = {"argument 0": 1, "argument 1": 2 + n % 2}
        uses = tuple(UseRecord(label, key, 0, END, "read_write", "unknown") for label, key in buffers.items())
        return n, n + 1, [], [], {"name": "ab"[n % 2], "uses": uses}

    ((_, text),) = said(made_up(*map(launch, range(20))))
    assert text.startswith("argument 0 of a and argument 0 of b are of unknown access")
