"""`clsched run`, `check`, `access`, `profile` and `doctor`, as a user calls them."""

import json
import os
import re
import signal

import pytest

import clsched
from clsched._cli import doctor, probes
from clsched._cli.commands import main
from clsched._driver import devices, tuning
from tests.helpers import cli, python

SHOW = """
import sys, __main__, beside, atexit
atexit.register(lambda: print("at exit", __name__))
print(sys.argv, __name__, __main__.__dict__ is globals(), __file__, sys.path[0], beside.VALUE, sys.stdin.read())
print(sorted(set(globals()) - {"__annotations__"}))
"""


@pytest.mark.parametrize("ending, words", [
    ("", ["app.py", "--stats", "-m", "a b"]),
    ("", ["-m", "app", "--lanes", "x"]),
    ("sys.exit(3)", ["app.py"]),
    ("sys.exit('a message')", ["app.py"]),
    ("def f(): 1 / 0\nf()", ["app.py"]),
    ("1 / 0", ["-m", "app"]),
    ("import os, signal, time\nos.kill(os.getpid(), signal.SIGINT); time.sleep(5)", ["app.py"]),
    ("def broken(:", ["app.py"]),
])  # fmt: skip
def test_run_behaves_as_python_does(app, tmp_path, ending, words):
    app(SHOW + ending, preamble="")
    (tmp_path / "beside.py").write_text("VALUE = 7")
    plain, ours = (
        run(*words, cwd=tmp_path, input="typed", check=False) for run in (python, lambda *a, **k: cli("run", *a, **k))
    )
    assert (ours.returncode, ours.stdout, ours.stderr) == (plain.returncode, plain.stdout, plain.stderr)
    assert ending.startswith("def b") or "7 typed" in ours.stdout


def test_run_reads_a_script_with_a_bom_and_crlf(tmp_path):
    (tmp_path / "app.py").write_bytes("print(len('é'))\r\n".encode("utf-8-sig"))
    assert cli("run", tmp_path / "app.py").stdout == "1\n"


def test_run_schedules_every_queue_and_prints_one_summary(app):
    done = cli(
        "run",
        "--lanes",
        "3",
        "--stats",
        app("a = lab.buffer(); lab.put(a, 4); print(lab.queue.lanes, lab.value(a))"),
    )
    assert done.stdout == "3 4\n" and done.stderr.count("clsched: 1 queue, 2 commands") == 1


@pytest.mark.parametrize("words, message", [
    (["run"], "name a program"),
    (["run", "missing.py"], "missing.py"),
    (["run", "--lanes", "0", "x.py"], "from 1 to 64"),
    (["access", "missing.cl"], "cannot read missing.cl"),
    (["report", "missing.json"], "cannot read missing.json"),
    (["demo", "--png", "no/such/folder.png"], "cannot write"),
])  # fmt: skip
def test_bad_input_is_named_without_a_traceback(words, message):
    done = cli(*words, check=False)
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("shuffle", [[], ["--shuffle", "1"]])
@pytest.mark.parametrize("body, finding", [
    ("lab.put(clsched.read(lab.buffer()), 1)", "is only read according to a mark at the call"),
    ("clsched.declare(lab.kernel('put'), {0: 'read'}); lab.put(lab.buffer(), 1)", "according to clsched.declare"),
    ("lab.put(clsched.write(lab.buffer(), size=512), 1)", "only in bytes 0 to 512 .* first at offset 512"),
    ("s = cl.SVM(cl.svm_empty(context, cl.svm_mem_flags.READ_WRITE, 256, np.int32, queue=lab.queue))\n"
            "lab.put(s, 0); lab.put(clsched.read(s), 1)", "a mark"),
])  # fmt: skip
def test_check_names_the_kernel_the_argument_the_claim_and_the_line(app, body, finding, shuffle):
    done = cli("check", *shuffle, app(body), check=False)
    assert done.returncode == 1 and "1 finding in" in done.stderr
    assert re.search(rf"helpers\.py:\d+: kernel put, argument 0.*{finding}", done.stderr)


def test_check_passes_a_right_program_and_keeps_its_exit_code(app):
    body = "a = lab.buffer(1); lab.add(a, a); lab.add(a, clsched.read_write(lab.buffer(blocks=2), size=1024)); "
    assert "0 findings in 2 launches" in cli("check", app(body + "assert lab.value(a) == 2")).stderr
    assert cli("check", app(body + "raise SystemExit(5)"), check=False).returncode == 5


TWO_QUEUES = """
uploads, a, b, N = cl.CommandQueue(context), lab.buffer(blocks=2), lab.buffer(), 256
inputs, read, gate = [np.full(N, step, np.int32) for step in range(2)], [], cl.UserEvent(context)
source = "kernel void k(global int *a, global int *b, int n) { if (n) *a += 1; *b = *a; }"
kernel = cl.Program(context, source).build().k
cl.enqueue_marker(uploads, {gates})
kept = []
for step in range(12):
    kept.append(cl.enqueue_copy(uploads, a, inputs[step % 2], wait_for=read, is_blocking=False))
    if {writes}:
        kept[-1].wait()  # so that a shuffle holds the launch back
    read = [kernel(lab.queue, (1,), None, clsched.read(a), b, np.int32({writes}), wait_for=kept[-1:])]
    kept.append(cl.enqueue_copy(uploads, a, inputs[step % 2], dst_offset=4 * N, is_blocking=False))  # beside the kernel
gate.set_status(0)
lab.queue.finish(), uploads.finish()
"""


@pytest.mark.parametrize("shuffle", [[], ["--shuffle", "1"]])
@pytest.mark.parametrize("gates, writes", [("[]", 0), ("[gate]", 0), ("[]", 1)])
def test_check_blames_a_kernel_for_its_own_writes_and_not_for_another_queues(app, shuffle, gates, writes):
    body = TWO_QUEUES.replace("{gates}", gates).replace("{writes}", str(writes))
    done = cli("check", *shuffle, app(body), check=False)
    assert done.returncode == writes and f"{writes} finding" in done.stderr, done.stderr


STEP = """
a, put, now, t = lab.buffer(), lab.kernel("put"), [0], clsched.Parameter(np.int32(0))
total, calls, downloads = cla.zeros(lab.queue, 256, np.int32), [], []
host = clsched.pinned_empty(lab.queue, 256, np.int32)

def step():
    calls.append(1)
    put(lab.queue, (1,), None, a, {value}, np.uint32(0))
    total.__iadd__(2 * cla.Array(lab.queue, 256, np.int32, data=a))
    downloads.append(total.get_async(ary=host))
    {more}

tick = lab.queue.capture(step, before=lambda: setattr(t, "value", t.value + 1))
now[0] = 5
tick.replay(3).wait()
print(host[0], len(calls))
"""


@pytest.mark.parametrize("shuffle", [[], ["--shuffle", "1"]])
@pytest.mark.parametrize("value, more, result, finding", [
    ("t", "pass", 30, None),
    ("np.int32(1 + now[0])", "pass", 10, r"at command 0: kernel put, argument 1 \(value\), has another value"),
    ("t", "now[0] and lab.put(total.data, 0)", 30, "one call made 4 commands and the next 5, from kernel put on"),
    ("t", "now[0] and lab.queue.finish()", 30, "could no longer be captured: it waits"),
])  # fmt: skip
def test_check_holds_each_replay_against_its_step_and_runs_only_the_replay(app, value, more, result, finding, shuffle):
    program = app("import pyopencl.array as cla" + STEP.format(value=value, more=more))
    done = cli("check", *shuffle, program, check=False)
    assert (done.returncode, done.stdout) == (bool(finding), f"{result} 5\n"), done.stderr
    assert re.search(rf"app\.py:\d+: .*{finding}.*\n.*1 finding in" if finding else "0 findings", done.stderr)


def test_a_shuffle_shows_a_hidden_dependency_the_same_way_every_time(app):
    program = app("""
        a, outs = lab.buffer(), [lab.buffer() for _ in range(8)]
        for value, out in enumerate(outs):
            lab.put(a, value)
            lab.add(clsched.read(a, size=0), out)  # it reads all of `a`
        print([int(lab.value(out)) for out in outs])
    """)
    first, again, other = (cli("check", "--shuffle", seed, program).stdout for seed in (1, 1, 2))
    assert cli("check", program).stdout == f"{list(range(8))}\n" != first == again != other


def test_a_shuffle_keeps_the_results_of_right_programs():
    done = cli("check", "--shuffle", "3", "-", input="from tests.fuzz import compare; compare(range(40))")
    assert re.search(r"0 findings in \d{3,} launches, shuffled", done.stderr)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "latin-1", "utf-16"])
def test_access_prints_each_argument_with_its_evidence(tmp_path, encoding):
    (tmp_path / "inc").mkdir()
    (tmp_path / "inc" / "out.h").write_text("#define SET(p) p[0] = 1\n")
    source = (
        '#include "out.h"\r\n// caf\xe9\r\nkernel void k(global int *a, global int *b, int n) {\r\n SET(OUT); }\r\n'
    )
    (tmp_path / "k.cl").write_bytes(source.encode(encoding))
    done = cli("access", "k.cl", "-D", "OUT=b", "-Iinc", cwd=tmp_path, env={"CLSCHED_MERGE": "1"})
    assert done.stdout == "kernel k\n   0 a  read        never written\n   1 b  write       written at line 4\n"


def test_access_runs_a_program_and_lists_the_kernels_that_it_built(app):
    program = app("""
        import sys, pyopencl.array as cla
        cla.zeros(lab.queue, 4, np.int32).fill(1)
        clsched.declare(lab.kernel("put"), {"out": "read_write"})
        part = cl.Program(context, "kernel void linked(global int *a) { *a = 1; }").compile()
        cl.link_program(context, [part])
        print(sys.argv[1:])
        sys.exit(3)
    """)
    done = cli("access", program, "-D", "x", check=False)
    assert done.returncode == 3 and done.stdout.startswith("['-D', 'x']\n")
    assert sorted(re.findall(r"kernel (\w+), built at .*app\.py:\d+\n", done.stdout)) == [
        "add",
        "fill",
        "linked",
        "put",
    ]
    assert "0 src  read " in done.stdout and "0 out  read_write  declared; the source says: written" in done.stdout
    assert "the program built no kernels" in cli("access", app("pass", preamble="")).stderr


def test_access_shows_the_compilers_message(tmp_path):
    (tmp_path / "k.cl").write_text("kernel void k(global int *a) { a[0] = nowhere; }")
    done = cli("access", tmp_path / "k.cl", check=False)
    assert done.returncode == 2 and "does not compile" in done.stderr and "nowhere" in done.stderr


@pytest.mark.parametrize("ending, code", [("", 0), ("1 / 0", 1), ("raise KeyboardInterrupt", -signal.SIGINT)])
def test_profile_leaves_its_files_however_the_program_ends(app, tmp_path, ending, code):
    done = cli(
        "profile",
        "--compare",
        app(f"lab.put(lab.buffer(), 1, slow=True)\n{ending}"),
        cwd=tmp_path,
        check=False,
    )
    assert done.returncode == code and "critical path" in done.stderr
    assert ("measured on one lane" in done.stderr) == (code == 0)
    assert clsched.load_profile(tmp_path / "clsched-trace.json").summary().kernels[0].seconds > 1e-3
    assert (tmp_path / "clsched-timeline.html").exists()


def test_doctor_measures_recommends_and_saves(tmp_path, device, context, monkeypatch):
    monkeypatch.setenv("CLSCHED_CONFIG_DIR", str(tmp_path))
    (tmp_path / "tuning.json").write_text('{"format": "clsched-tuning", "version": 1, "devices": {"x": {"lanes": 7}}}')
    report = json.loads(cli("doctor", "--json", "--save").stdout)
    found = next(d for entry in report["platforms"] for d in entry["devices"] if d["name"] == device.name.strip())
    assert found["largest_allocation_bytes"] > 0 < found["bandwidth_gb_per_s"]["pinned_upload"]
    assert found["merges"] == devices.compiles_to_ptx(device) and "merging" not in tuning.path().read_text()
    assert clsched.CommandQueue(context).lanes == found["recommended_lanes"] and tuning.saved_lanes("x") == 7


@pytest.mark.parametrize("fast, expected", [
    ([4, 5, 5, 5, 5, 5, 12], 8),  # one slow run does not hide a gain
    ([4, 5, 6, 7, 9.9, 10, 11], 4),  # a better median, within the noise
    ([9.5] * 7, 4),  # steady, and too small to matter
])  # fmt: skip
def test_doctor_recommends_a_change_only_beyond_the_noise(fast, expected):
    found = probes.recommend({1: [20] * 7, 4: [9, 9.8, 10, 10, 10, 10.2, 11], 8: fast, 16: fast}, usual=4)
    assert (found["recommended_lanes"], found["is_clear_gain"]) == (expected, expected != 4)


def test_doctor_saves_a_clear_gain_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setenv("CLSCHED_CONFIG_DIR", str(tmp_path))
    found = {"identity": "a", "recommended_lanes": 8, "is_clear_gain": False}
    monkeypatch.setattr(doctor, "_examine", lambda _: {"platforms": [{"devices": [found]}]})
    assert main("doctor", "--json", "--save") == 0 and not tuning.path().exists()
    found["is_clear_gain"] = True
    assert main("doctor", "--json", "--save") == 0 and tuning.saved_lanes("a") == 8


@pytest.mark.parametrize("verdict", [True, False])
def test_a_stored_verdict_on_merging_is_kept_and_switches_nothing(tmp_path, context, device, monkeypatch, verdict):
    monkeypatch.setenv("CLSCHED_CONFIG_DIR", str(tmp_path))
    name = devices.identity(device)
    merging = {name: {"driver": device.driver_version, "same_bits": verdict}}
    stored = {"format": "clsched-tuning", "version": 1, "devices": {name: {"lanes": 7}}, "merging": merging}
    tuning.path().write_text(json.dumps(stored))
    assert clsched.CommandQueue(context).lanes == 7
    tuning.save_lanes({"x": 2})
    assert json.loads(tuning.path().read_text()) == stored | {"devices": {name: {"lanes": 7}, "x": {"lanes": 2}}}
    (tmp_path / "k.cl").write_text("kernel void k(global int *out) { *out = 1; }")
    assert ("merge=True allows that" in cli("access", tmp_path / "k.cl").stdout) != devices.compiles_to_ptx(device)


def test_access_says_what_keeps_a_kernel_from_merging(tmp_path):
    (tmp_path / "k.cl").write_text("""
        kernel void plain(global int *out) { out[get_global_id(0)] = 1; }
        kernel void grouped(global int *out) { out[get_global_id(0)] = get_local_id(0); }
        kernel void paint(write_only image2d_t out) { write_imagef(out, (int2)0, (float4)1); }""")
    listing = cli("access", tmp_path / "k.cl", env={"CLSCHED_MERGE": "1"}).stdout
    found = {part.split()[1]: part for part in listing.split("\n\n")}
    assert "merge" not in found["plain"] and "merges only if it is given a group size" in found["grouped"]
    assert "cannot merge: it takes" in found["paint"] and "image" in found["paint"]


@pytest.mark.parametrize("content", ["{", '{"format": "clsched-tuning", "version": 2}', "[]"])
def test_a_tuning_file_that_cannot_be_read_warns_and_is_never_overwritten(tmp_path, context, monkeypatch, content):
    monkeypatch.setenv("CLSCHED_CONFIG_DIR", str(tmp_path))
    tuning.path().write_text(content)
    with pytest.warns(clsched.Warning, match=r"tuning\.json"):
        clsched.CommandQueue(context)
    with pytest.raises(clsched.Error, match="Correct or delete"):
        tuning.save_lanes({"x": 2})
    assert tuning.path().read_text() == content


@pytest.mark.parametrize("rest, cause", [
    ('"version": "1", "devices": {}}', 'has the text "1" for its format version, where a whole number'),
    ('"version": 2}', "has format version 2, and this clsched reads 1; upgrade"),
    ('"devices": {}}', "has no format version"),
    ('"version": 1, "devices": []}', 'no "devices" that is a JSON object'),
    ('"version": 1, "devices": {"x": 4}}', "an object for each device"),
    ('"version": 1, "devices": {"x": {}}}', "the lanes of x are not a whole number"),
    ('"version": 1,', "it is not JSON"),
])  # fmt: skip
def test_the_warning_names_what_is_wrong_with_a_tuning_file(tmp_path, monkeypatch, rest, cause):
    monkeypatch.setenv("CLSCHED_CONFIG_DIR", str(tmp_path))
    tuning.path().write_text('{"format": "clsched-tuning", ' + rest)
    with pytest.warns(clsched.Warning, match=cause):
        assert tuning.saved_lanes("x") is None


@pytest.mark.parametrize("fault, message", [("os.abort()", "crashed with signal 6"), ("time.sleep(99)", "hung")])
def test_doctor_reports_a_probe_that_dies_and_goes_on_to_the_next_device(tmp_path, needs_pocl, fault, message):
    (tmp_path / "sitecustomize.py").write_text(f"import os, sys, time\nif sys.orig_argv[-2:] == ['0', '0']: {fault}\n")
    env = {"PYTHONPATH": str(tmp_path), "POCL_DEVICES": "basic pthread"}
    done = cli("doctor", "--timeout", "12", env=env, check=False)
    assert done.returncode == 1 and done.stdout.index(message) < done.stdout.index("recommended lanes")


def test_doctor_gives_the_cause_and_the_fix_of_a_failed_build():
    done = cli("doctor", env={"PYOPENCL_BUILD_OPTIONS": "-Dspin=@"}, check=False)
    assert (
        done.returncode == 1
        and "expected identifier" in done.stdout
        and "fix: The driver cannot compile" in done.stdout
    )


def test_doctor_without_a_driver_says_how_to_get_one(tmp_path, monkeypatch):
    monkeypatch.delenv("OCL_ICD_FILENAMES", raising=False)
    done = cli("doctor", env={"OCL_ICD_VENDORS": str(tmp_path)}, check=False)
    assert done.returncode == 1 and "fix: no OpenCL driver was found" in done.stdout
    assert not os.path.exists(os.path.join(os.environ["CLSCHED_CACHE_DIR"], "pocl"))
