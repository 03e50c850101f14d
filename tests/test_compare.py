"""`clsched compare`, and the log of reads that it rests on."""

import os
import re

import pytest

from clsched._cli import compare
from clsched._cli.scheduling import Settings
from clsched._cli.side import run_side
from tests.helpers import ROOT, cli
from tests.test_starting import POOL, WORK

IS_OURS = "int(hasattr(lab.queue, 'lanes'))"


def test_the_same_bits_are_reported_with_times_and_where_the_gain_came_from(app):
    program = app("""
        import sys, time
        assert hasattr(cl.Kernel, "_clsched") == hasattr(lab.queue, "lanes")  # the plain side is not patched
        a = lab.buffer()
        lab.put(a, int(sys.argv[1]))
        print(lab.value(a), time.time())
        time.sleep(0 if hasattr(lab.queue, "lanes") else 1)
    """)
    done = cli("compare", "--lazy-waits", "--stats", program, "7")
    assert done.stdout.startswith("same bits: 1 read of 1,024 bytes, and exit code 0\n") and "2 commands" in done.stderr
    times = re.findall(r"(?m)^(?:plain|clsched) +([\d.]+) s  \(([\d.]+) to ([\d.]+), 5 runs\)", done.stdout)
    (plain, low, high), (ours, _, _) = (map(float, each) for each in times)
    total, *parts = map(float, re.findall(r"([\d.]+)x", done.stdout))
    assert 1 < low <= plain <= high and total == pytest.approx(plain / ours, rel=0.03)
    assert re.findall(r"from (.*?)  ", done.stdout) == ["cheaper launches", "lazy waits", "lanes", "merging"]
    assert parts[0] * parts[1] * parts[2] * parts[3] == pytest.approx(total, rel=0.03)


@pytest.mark.parametrize("body, message", [
    (f"lab.value(lab.buffer(1))\nlab.value(lab.buffer({IS_OURS}))", r"read 2 of 2, at .*helpers\.py:\d+, gives other"),
    (f"[lab.value(lab.buffer()) for _ in range(1 + {IS_OURS})]", "reads is 1 on a plain queue, and 2 under clsched"),
    (f"lab.value(lab.buffer()); assert not {IS_OURS}, 'its words'", r"and 1 under clsched(.|\n)*its words"),
    (f"lab.value(lab.buffer()); import os; {IS_OURS} and os.abort()", "is 0 on a plain queue, and -6 under"),
])  # fmt: skip
def test_a_difference_is_named_and_exits_with_1(app, body, message):
    done = cli("compare", app(body), check=False)
    assert done.returncode == 1 and re.search(f"^DIFFERENT: .*{message}", done.stdout), done.stdout + done.stderr


def test_a_program_that_does_not_repeat_itself_is_told_so(app):
    program = app("lab.value(lab.buffer(1)); lab.value(lab.buffer(np.random.randint(1 << 30)))")
    done = cli("compare", "--lanes", "1", program, check=False)
    assert done.returncode == 2 and "does not repeat itself on a plain queue: read 2 of 2" in done.stdout
    assert "speed-up" in done.stdout and "from" not in done.stdout


def test_a_program_that_fails_before_it_starts_shows_its_error(app):
    done = cli("compare", app("import no_such_module", preamble=""), check=False)
    assert done.returncode == 2 and "No module named 'no_such_module'" in done.stderr


@pytest.mark.parametrize("after, words", [
    ([4, 5, 5, 6, 6], "2.00x"),
    ([5, 5, 5, 5, 9.5], "2.00x, which is within the noise"),
    ([19, 20, 20, 20, 21], "0.50x, which is slower"),
])  # fmt: skip
def test_a_ratio_within_the_noise_is_called_so(after, words):
    assert compare._ratio([9, 10, 10, 10, 11], after) == words
    assert compare._ratio([10] * 5, [9.9] * 5) == "1.01x, which is within the noise"


READS = """
import sys
value, queue, kept, READ = int(sys.argv[1]), lab.queue, [], cl.map_flags.READ
data = np.arange(256, dtype=np.int32)
data[17], data[0] = value, int(sys.argv[2])  # the first is in every read, and the second in none
COPIED = cl.mem_flags.COPY_HOST_PTR
a, garbage = cl.Buffer(context, COPIED, hostbuf=data), lambda: np.random.randint(0, 99, 64, np.int32)
image = cl.create_image(context, COPIED, cl.ImageFormat(cl.channel_order.R, cl.channel_type.SIGNED_INT32),
                        hostbuf=data.reshape(16, 16))
for blocks in (True, False):
    hosts = [garbage() for _ in range(3)]
    kept = [
        cl.enqueue_copy(queue, hosts[0], a, src_offset=64, is_blocking=blocks),
        cl.enqueue_copy(queue, hosts[1], a, buffer_origin=(4, 1), host_origin=(0, 0), region=(8, 2),
                        buffer_pitches=(64,), host_pitches=(32,), is_blocking=blocks),
        cl.enqueue_copy(queue, hosts[2], image, origin=(1, 1), region=(2, 2), pitches=(32,), is_blocking=blocks),
        cl.enqueue_map_buffer(queue, a, READ, 64, (2, 2), np.int32, is_blocking=blocks),
        cl.enqueue_map_image(queue, image, READ, (1, 1), (2, 2), (2,), np.int32, is_blocking=blocks),
    ]
    queue.finish()
    hosts[0][:] = garbage()
    kept = None
cl.enqueue_map_buffer(queue, a, cl.map_flags.WRITE, 0, 4, np.int32)
unwritten = cl.Buffer(context, cl.mem_flags.ALLOC_HOST_PTR, 1024)
cl.enqueue_copy(queue, unwritten, data[16:20])
cl.enqueue_map_buffer(queue, unwritten, READ | cl.map_flags.WRITE, 0, 256, np.int32)
svm = cl.SVM(cl.csvm_empty(context, 4, np.int32, queue=queue))
cl.enqueue_copy(queue, svm, data[16:20])
cl.enqueue_copy(queue, garbage()[:4], svm)
with svm.map_ro(queue):
    pass
"""


@pytest.mark.usefixtures("needs_svm")
def test_every_kind_of_read_is_logged_with_just_its_bytes(app, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    program = str(app(READS))

    def reads(is_plain, *words):
        outcome = run_side(Settings(is_plain=is_plain, logs_reads=True), [program, *words], b"")
        assert outcome.code == 0, outcome.errors
        return outcome.reads

    plain = reads(True, "1", "1")
    assert [read.size for read in plain] == [256, 16, 16, 16, 16] * 2 + [1024, 16, 16]
    assert plain == reads(False, "1", "2") and all(read.line.startswith(program) for read in plain)
    assert all(ours.digest != theirs.digest for ours, theirs in zip(reads(False, "2", "1"), plain, strict=True))


def test_the_downloads_of_a_replay_are_logged(app, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    program = app("""
        lab = Lab(program, clsched.CommandQueue(context))
        one, total, host, kept = lab.buffer(1), lab.buffer(), np.empty(256, np.int32), []
        def step():
            lab.add(one, total)
            kept.append(cl.enqueue_copy(lab.queue, host, total, is_blocking=False))
        lab.queue.capture(step).replay(3).wait()
    """)
    plain, ours = (run_side(Settings(is_plain=is_plain, logs_reads=True), [str(program)], b"") for is_plain in (1, 0))
    assert plain.reads == ours.reads and len({read.digest for read in ours.reads}) == 3
    assert plain.counts["passed_through"] > 0 == ours.counts["passed_through"]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_the_reads_of_workers_are_compared_in_any_order(app, method):
    words = [str(app(WORK + POOL, preamble="")), method]
    plain, ours = (run_side(Settings(children=True, is_plain=side, logs_reads=True), words, b"") for side in (1, 0))
    assert plain.reads == ours.reads and sorted(read.size for read in ours.reads) == [16, 20, 24]
    assert ours.is_whole and (plain.counts["commands"], ours.counts["commands"]) == (0, 6)
