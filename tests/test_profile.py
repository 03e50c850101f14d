"""The profile: its graph, summary, advice and file."""

import contextlib
import functools
import json
import re
from pathlib import Path

import networkx as nx
import numpy as np
import pyopencl as cl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import clsched
from clsched._core.access import END
from clsched._profile import recorder
from clsched._profile.api import part_profile
from clsched._profile.profile import Profile
from clsched._profile.trace import UNTIMED, CommandRecord, QueueRecord, Trace, UseRecord, WaitRecord
from tests.helpers import Lab, N, Submitted, build, cli, script

VERSION_1 = Path(__file__).with_name("trace-v1.json")


def diamond(lab):
    a, b, c = (lab.buffer() for _ in range(3))
    with clsched.profile() as profile:
        lab.put(a, 1), lab.add(a, b), lab.add(a, c), lab.put(a, 2), cl.enqueue_marker(lab.queue), lab.value(b)
    return profile


@pytest.mark.parametrize("lanes", [1, 2, 8])
def test_the_graph_does_not_depend_on_the_lane_count(program, context, lanes):
    graph = diamond(Lab(program, clsched.CommandQueue(context, lanes=lanes))).graph()
    assert [name for _, name in graph.nodes("name")] == ["put", "add", "add", "put", "marker", "download"]
    assert {(a, b): reasons for a, b, reasons in graph.edges.data("reasons")} == {
        (0, 1): {"RAW"}, (0, 2): {"RAW"}, (0, 3): {"WAW"}, (1, 3): {"WAR"}, (2, 3): {"WAR"},
        (3, 4): {"fence"}, (4, 5): {"fence"}, (1, 5): {"RAW"},
    }  # fmt: skip
    kernels = graph.subgraph(range(4))
    assert all(kernels.nodes[a]["end"] <= kernels.nodes[b]["start"] + 1e-6 for a, b in kernels.edges)
    assert all(0 <= node["start"] <= node["end"] < 60 and node["lane"] < lanes for node in kernels.nodes.values())


def test_it_covers_queues_made_before_and_inside_and_no_command_outside(lab):
    a, b = lab.buffer(), lab.buffer()
    lab.put(a, 1, slow=True)
    with clsched.profile() as outer:
        lab.add(a, b)
        with clsched.profile() as inner:
            lab.put(lab.buffer(), 1, queue=clsched.CommandQueue(lab.context))
        with pytest.raises(clsched.Error, match="only after"):
            outer.summary()
    lab.add(a, b)
    assert (len(outer.graph()), len(inner.graph()), outer.summary().lost, lab.value(b)) == (2, 1, 0, 2)
    assert lab.queue.properties == 0


def test_a_freed_buffers_handle_makes_no_edge(lab):
    with clsched.profile() as profile:
        for _ in range(20):
            lab.put(lab.buffer(), 1).wait()
    assert not profile.graph().edges


def test_commands_without_times_are_counted(lab):
    a, gate = lab.buffer(), cl.UserEvent(lab.context)
    with clsched.profile() as profile:
        with lab.queue.native():
            lab.put(a, 1)
        lab.put(a, 2, wait_for=[gate])
    gate.set_status(0)
    assert profile.summary().lost == 2 and profile.graph().nodes[0]["start"] is None


def test_reaching_the_limit_is_reported(lab, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_COMMANDS", 5)
    a = lab.buffer()
    with pytest.warns(clsched.Warning, match="45 more ran"), clsched.profile() as profile:
        for _ in range(50):
            lab.put(a, 1)
    assert len(profile.graph()) == 5 and "45 later commands were not recorded" in str(profile.summary())


def test_explain_gives_the_chain_of_hazards_and_buffers(lab):
    profile = diamond(lab)
    assert [link[:2] for link in profile.explain(5, 0).links] == [(0, 1), (1, 5)]
    assert "RAW on buffer 1, argument 0 (src)" in str(profile.explain(0, 5)) and "helpers.py:" in str(
        profile.explain(0, 5)
    )
    assert not profile.explain(1, 2) and "nothing orders 1 add" in str(profile.explain(1, 2))
    with pytest.raises(clsched.Error, match="no command 6"):
        profile.explain(0, 6)


def test_an_unknown_argument_is_named_with_its_line(program, queue):
    kernel = cl.Program(queue.context, [queue.device], program.binaries).build().add
    lab = Lab(program, queue)
    shared, outs = lab.buffer(), [lab.buffer() for _ in range(3)]
    with clsched.profile() as profile:
        for out in outs:
            kernel(queue, (1,), None, shared, out, lab.slow)
        cl.enqueue_copy(queue, np.empty(N, np.int32), out)
    advice = profile.summary().advice[0]
    assert "argument 0 of add is of unknown access" in advice.text
    file, line = advice.line.rsplit(":", 1)
    assert "kernel(queue" in Path(file).read_text().splitlines()[int(line) - 1]
    assert profile.summary().transfers[0].bytes == 4 * N


def made_up(*commands, waits=()):
    """Commands are (start, end, storages read, storages written, other fields)."""
    records = []
    for start, end, reads, writes, fields in commands:
        uses = [
            UseRecord("x", key, 0, END, how, "source")
            for how, keys in (("read", reads), ("write", writes))
            for key in keys
        ]
        record = CommandRecord(
            "k", True, 0, len(records) % 4, 0.0, start, end, 64, False, tuple(uses), None, (), "app.py:1"
        )
        records.append(record._replace(**fields))
    return Profile(Trace([QueueRecord("a GPU", True, 100, False, 4, 0, 0, 0, 0)], records, list(waits), 0))


def test_the_summary_and_the_three_orderings_worked_by_hand():
    summary = made_up(
        (0, 1, [1], [2], {}), (0, 2, [1], [3], {}), (0, 1, [], [4], {}), (3, 4, [2], [5], {}),
    ).summary()  # fmt: skip
    assert (summary.busy, summary.idle, summary.total, summary.critical_path) == (3, 1, 5, 2)
    assert (summary.concurrency, summary.best_speedup, summary.upper_bound_because) == (5 / 3, 2.5, ())
    assert [ordering[1:] for ordering in summary.orderings] == [(5, 3, 3), (3, 1, 1), (2, 0, 0)]
    assert "a model" in summary.orderings[1].name


def test_kernels_that_fill_the_chip_make_the_prediction_an_upper_bound():
    summary = made_up(*((0, 1, [], [key], {"size": 1 << 20}) for key in (1, 2, 3))).summary()
    assert "only an upper bound: the kernels fill the chip" in str(summary)


def test_advice_is_ranked_and_names_lines():
    upload = {"name": "upload", "is_kernel": False, "is_pageable": True, "size": 1 << 24, "line": "app.py:2"}
    barrier = {"name": "barrier", "fence": "it joins", "line": "app.py:3"}
    advice = made_up(
        (0, 3, [], [1], upload), (3, 3, [], [], barrier), (3, 4, [], [2], {}),
        (5, 7, [], [3], {}), (8, 10.5, [], [4], {}),
        waits=[WaitRecord(0, 4, "waits", 6, 7, "app.py:4")],
    ).summary().advice  # fmt: skip
    assert [(item.seconds, item.line) for item in advice] == [
        (3, "app.py:2"),
        (2.5, "app.py:3"),
        (2, "app.py:4"),
    ]
    assert all(word in item.text for word, item in zip(("pageable", "fence", "host waits"), advice, strict=True))


def test_a_slow_host_is_told_to_capture_and_a_busy_device_is_not():
    waiting = made_up(*((n, n + 0.1, [], [1], {"submitted": n}) for n in range(20)))
    busy = made_up(*((n, n + 1, [], [1], {"submitted": n / 10}) for n in range(20)))
    assert "queue.capture" in waiting.summary().advice[0].text and not busy.summary().advice


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_trace_reads_back_whole_and_has_perfettos_slices_and_arrows(lab, tmp_path, encoding):
    profile, path = diamond(lab), tmp_path / "trace.json"
    profile.save(path)
    document = json.loads(path.read_text())
    path.write_bytes(json.dumps(document, indent=1).replace("\n", "\r\n").encode(encoding))
    loaded = clsched.load_profile(str(path))
    assert nx.utils.graphs_equal(loaded.graph(), profile.graph()) and loaded.summary() == profile.summary()
    slices = [event for event in document["traceEvents"] if event["ph"] == "X" and "command" in event["args"]]
    arrows = [event for event in document["traceEvents"] if event["ph"] in "sf"]
    assert len(slices) == 6 and len(arrows) == 2 * len(profile.graph().edges)
    for arrow in arrows:  # Perfetto binds an arrow to the slice around it
        assert any(s["tid"] == arrow["tid"] and s["ts"] <= arrow["ts"] <= s["ts"] + s["dur"] + 0.002 for s in slices)


def test_a_version_1_trace_opens_on_a_machine_with_no_driver(tmp_path):
    done = cli("report", VERSION_1, "--html", tmp_path / "t.html", env={"OCL_ICD_VENDORS": str(tmp_path)})
    assert done.stdout.startswith("6 commands on ") and (tmp_path / "t.html").exists()
    assert len(clsched.load_profile(VERSION_1).graph().edges) == 8


@pytest.mark.parametrize("damage, message", [
    (lambda text: text[: len(text) // 2], "is cut off"),
    (lambda text: "", "is not a clsched trace"),
    (lambda text: '{"traceEvents": []}', "is not a clsched trace"),
    (lambda text: "[1]", "is not a clsched trace"),
    (lambda text: text.replace('"version":1', '"version":2'), "format version 2"),
    (lambda text: text.replace('"version":1', '"version":"1"'), 'has the text "1" for its format version'),
    (lambda text: text.replace('"beyond_limit":0', '"beyond_limit":"0"'), "damaged: in beyond_limit, '0' stands"),
    (lambda text: text.replace('"waits"', '"wa"'), "it has no 'waits'"),
    (lambda text: text.replace('["put",true,0', '["put",true,9'), "refers to what is not there"),
    (lambda text: text.replace('["put",true', '[3,true'), "is damaged"),
])  # fmt: skip
def test_a_cut_off_or_foreign_file_is_named(tmp_path, damage, message):
    path = tmp_path / "trace.json"
    path.write_text(damage(VERSION_1.read_text()))
    with pytest.raises(clsched.Error, match=message):
        clsched.load_profile(path)


def test_a_trace_of_a_later_version_asks_for_an_upgrade(tmp_path):
    (tmp_path / "t.json").write_text(VERSION_1.read_text().replace('"version":1', '"version":3'))
    with pytest.raises(clsched.Error, match="format version 3, and this clsched reads 1 to 2; upgrade clsched"):
        clsched.load_profile(tmp_path / "t.json")


def test_a_version_1_trace_keeps_every_field_and_can_be_saved_again(tmp_path):
    old, profile = json.loads(VERSION_1.read_text())["clsched"], clsched.load_profile(VERSION_1)
    profile.save(tmp_path / "t.json")
    new = json.loads((tmp_path / "t.json").read_text())["clsched"]
    for command in new["commands"]:
        command[9] = [use[:6] for use in command[9]]
    for table in ("queues", "commands", "waits"):
        assert [row[: len(old[table][0])] for row in new[table]] == old[table]
    assert new["version"] == 2 and clsched.load_profile(tmp_path / "t.json").summary() == profile.summary()


def test_no_devices_times_are_lost_when_two_take_turns(needs_pocl):
    body = """
        context = cl.Context(cl.get_platforms()[0].get_devices())
        queues = [clsched.CommandQueue(context, device) for device in context.devices]
        lab = Lab(cl.Program(context, SOURCE).build(), queues[0])
        a, events = lab.buffer(), []
        with clsched.profile() as profile:
            for queue in queues * 50:
                events = [lab.put(a, 1, queue=queue, wait_for=events)]
        print(len(queues), profile.summary().lost, all(0 < end < 200 for _, end in profile.graph().nodes("end")))
    """
    assert script(body, env={"POCL_DEVICES": "cpu cpu"}).stdout.split() == ["2", "0", "True"]


def test_a_summary_that_lost_most_times_gives_the_cause_and_no_speed_up(lab):
    buffers = [lab.buffer() for _ in range(10)]
    with pytest.warns(clsched.Warning, match="int_ptr"), clsched.profile() as profile:
        lab.put(buffers[0], 1), lab.put(buffers[1], 1)
        assert lab.queue.int_ptr
        for buffer in buffers:
            lab.put(buffer, 1)
    summary = profile.summary()
    assert "no verdict, as 10 have no times: queue.int_ptr was read" in str(summary).splitlines()[0]
    assert summary.best_speedup == 1 and not re.search(r"speed-up|\dx\b|barriers", str(summary))
    assert "queue.native()" in summary.advice[0].text and "assert lab.queue.int_ptr" in source_at(
        summary.advice[0].line
    )
    with clsched.profile() as later:
        lab.put(buffers[0], 1)
    assert "int_ptr was read before the profile" in later.summary().advice[0].text


def source_at(line):
    file, number = line.rsplit(":", 1)
    return Path(file).read_text().splitlines()[int(number) - 1]


def test_different_kernels_with_one_name_get_their_own_rows(lab):
    sources = [f"kernel void k(global int *a) {{ a[0] = {value}; }}" for value in (1, 2, 1)]
    kernels, a = [build(lab.context, source) for source in sources], lab.buffer()
    with clsched.profile() as profile:
        for kernel in kernels * 2:
            kernel(lab.queue, (1,), None, a)
    assert {row.name: row.commands for row in profile.summary().kernels} == {"k #1": 4, "k #2": 2}
    assert "1 k #2" in str(profile.explain(0, 1))


def test_a_line_in_a_wrapper_a_library_or_generated_code_comes_with_the_users(lab, tmp_path):
    a, put, scope = lab.buffer(), lab.kernel("put"), {}
    long = "def {}(work):\n" + "    pass\n" * 20 + "    work()\n"
    exec(compile(long.format("generated"), "<generated>", "exec"), scope)
    exec(compile(long.format("library"), str(tmp_path / "site-packages" / "library.py"), "exec"), scope)
    launch = functools.partial(put, lab.queue, (1,), None, a, np.int32(1), np.uint32(0))
    with clsched.profile() as profile:
        launch()  # direct
        lab.put(a, 1)  # wrapper
        scope["generated"](launch)  # generated
        scope["library"](lambda: scope["generated"](launch))  # nested
        scope["library"](launch)  # library
    direct, *others = profile._trace.commands
    assert source_at(direct.line).endswith("# direct") and not direct.caller
    assert [Path(c.line).name.split(":")[0] for c in others] == [
        "helpers.py",
        "<generated>",
        "<generated>",
        "library.py",
    ]
    assert [source_at(c.caller).split("# ")[1] for c in others] == ["wrapper", "generated", "nested", "library"]
    assert ", called from " in str(profile.explain(0, 1))


def test_only_the_commands_between_skip_and_limit_are_timed(lab):
    a = lab.buffer()
    with Submitted() as submitted, part_profile(skip=30, limit=4) as profile:
        for value in range(60):
            lab.put(a, value)
            lab.queue.finish()
    trace, timed = profile._trace, [record.number for record in submitted.records[10:] if has_times(record)]
    assert (trace.skipped, len(trace.commands), trace.beyond_limit, profile.summary().lost) == (30, 4, 26, 0)
    assert {31, 32, 33, 34} <= set(timed) and len(timed) < 12 and len(trace.waits) == 4
    with part_profile(skip=30) as profile:
        lab.put(a, 1)
    assert (profile.summary().skipped, profile.summary().commands, profile.summary().beyond_limit) == (1, 0, 0)


def has_times(record):
    with contextlib.suppress(cl.Error):
        return record.event.profile.end > 0


def test_each_wait_says_what_it_was_and_which_commands_it_was_for(lab):
    a, host = lab.buffer(), np.empty(N, np.int32)
    with clsched.profile() as profile:
        first = lab.put(a, 1)
        lab.put(a, 2)
        first.wait()
        cl.enqueue_copy(lab.queue, host, a)
        cl.enqueue_copy(lab.queue, host, a, is_blocking=False)
        kept = cl.enqueue_copy(lab.queue, host, a, is_blocking=False)
        lab.queue.finish()
        del kept  # which has nothing to wait for
    assert [(wait.what, wait.before, wait.until) for wait in profile._trace.waits] == [
        ("waits", 2, 1), ("makes a blocking copy", 3, 3), ("drops a copy's event", 4, 4), ("waits", 5, 5),
    ]  # fmt: skip


@given(st.lists(st.tuples(st.floats(0, 9), st.sets(st.integers(1, 4)), st.sets(st.integers(1, 4))), max_size=12))
def test_barriers_cost_nothing_unless_some_are_false(commands):
    summary = made_up(
        *((n, n + length, reads, writes, {}) for n, (length, reads, writes) in enumerate(commands))
    ).summary()
    assert all(ordering.false_barriers or not ordering.cost for ordering in summary.orderings)


def test_a_needed_barrier_that_also_holds_up_other_work_is_false():
    summary = made_up((0, 5, [], [1], {}), (0, 1, [], [2], {}), (1, 6, [2], [3], {})).summary()
    assert summary.orderings[1][1:] == (10, 1, 4)


def test_a_marker_that_the_driver_did_not_time_is_placed_behind_all_before_it():
    untimed = {"lost": UNTIMED, "is_kernel": False, "name": "marker"}
    commands = made_up(
        (0, 5, [], [1], {}), (0, 1, [], [2], {}), (None, None, [], [], untimed),
        (None, None, [], [], untimed | {"submitted": 7}), (None, None, [], [1], {"lost": UNTIMED}),
    )._trace.commands  # fmt: skip
    placed = [(command.start, command.end, command.lost) for command in recorder.with_markers_placed(commands)]
    assert placed[2:] == [(5, 5, None), (7, 7, None), (None, None, UNTIMED)]
