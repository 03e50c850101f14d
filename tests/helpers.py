"""Kernels of known behaviour, and ways to ask what was ordered."""

import contextlib
import os
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import networkx as nx
import numpy as np
import pyopencl as cl

import clsched
from clsched._engine import process
from clsched._engine.watcher import Watcher
from tests.fuzz.run import MergeAll

ROOT = Path(__file__).parent.parent
N = 256

SOURCE = """
int spin(uint rounds) {  // 0, but only after a while
    uint x = rounds;
    for (uint r = 0; r < rounds; r++) x = (x ^ x >> 7) * 1664525u + 1u;
    return x == 1u;
}
kernel void put(global int *out, int value, uint rounds) { for (int i = spin(rounds); i < 256; i++) out[i] = value; }
kernel void add(global int *src, global int *dst, uint rounds) {
    for (int i = spin(rounds); i < 256; i++) dst[i] += src[i];
}
"""


class Lab:
    """A queue and its context. A slow kernel takes tens of milliseconds and touches memory only at its end."""

    def __init__(self, program, queue):
        self.context, self.queue, self.program = queue.context, queue, program
        self.slow = np.uint32(2_000_000 if queue.device.type & cl.device_type.GPU else 20_000_000)

    def kernel(self, name):
        return cl.Kernel(self.program, name)

    def buffer(self, value=0, blocks=1, flags=cl.mem_flags.READ_WRITE):
        return cl.Buffer(self.context, flags | cl.mem_flags.COPY_HOST_PTR, hostbuf=np.full(blocks * N, value, np.int32))

    def rounds(self, slow):
        return np.uint32(self.slow if slow else 0)

    def put(self, out, value, slow=False, queue=None, **options):
        return self.kernel("put")(queue or self.queue, (1,), None, out, np.int32(value), self.rounds(slow), **options)

    def add(self, src, dst, slow=False, queue=None, **options):
        return self.kernel("add")(queue or self.queue, (1,), None, src, dst, self.rounds(slow), **options)

    def value(self, buffer, queue=None):
        """What all of the buffer's first block holds."""
        host = np.empty(N, np.int32)
        cl.enqueue_copy(queue or self.queue, host, buffer)
        assert (host == host[0]).all()
        return host[0]

    def peek(self, buffer):
        """What the buffer holds right now, without waiting for our queue."""
        return self.value(buffer, cl.CommandQueue(self.context))


class Submitted(Watcher):
    """Inside `with`, the records of every queue's commands. Afterwards they have their real lanes and waits."""

    def __enter__(self):
        self.records, self.engines = [], process.engines()
        self.retired_before = {}  # by number
        for engine in self.engines:
            engine.watch(self)
        return self

    def recorded(self, engine, record):
        self.records.append(record)
        self.retired_before[record.number] = engine.flight.retired

    def __exit__(self, *_):
        for engine in self.engines:
            engine.unwatch(self)
            process.quiesce(engine)

    @property
    def lanes(self):
        return [record.lane for record in self.records]

    def graph(self):
        """What the driver was told: the order within each lane, and the waits between lanes. For one queue."""
        graph, tails = nx.DiGraph(), {}
        for record in self.records:
            graph.add_node(record.number)
            graph.add_edges_from((parent, record.number) for parent in record.waits)
            if record.lane in tails:
                graph.add_edge(tails[record.lane], record.number)
            tails[record.lane] = record.number
        return graph


@contextlib.contextmanager
def merging_all(queue):
    watcher = MergeAll()
    queue._clsched.watch(watcher)
    try:
        yield
    finally:
        queue._clsched.unwatch(watcher)


def orders(first, second):
    """Whether the driver must run the last command of `second` after the first command of `first`."""
    submitted = Submitted()
    submitted.spreads_all = True  # or short commands would share a lane, and so be ordered
    with submitted:
        kept = first(), second()  # noqa: F841  (dropping a copy's event would wait)
    start, end = submitted.records[0].number, submitted.records[-1].number
    return submitted.retired_before[end] >= start or nx.has_path(submitted.graph(), start, end)


def in_threads(work, *arguments, switch_interval=None):
    """Call `work` with each tuple of arguments, each call on a thread of its own, and wait for all."""
    threads, usual = [threading.Thread(target=work, args=each) for each in arguments], sys.getswitchinterval()
    sys.setswitchinterval(switch_interval or usual)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(usual)


def build(context, source, options="", cache_dir=False):
    """The kernel `k`. pyopencl's cache is left out, since it can miss a change to a header."""
    return cl.Kernel(cl.Program(context, source).build(options, cache_dir=cache_dir), "k")


def read_only(kernel):
    return {index for index, access in clsched.kernel_access(kernel).items() if access is clsched.Access.READ}


def written_by_running(queue, kernel, count):
    """Which buffers change, for a kernel that takes `count` of them and an int."""
    before = np.arange(1, 1 + 64 * count, dtype=np.int32).reshape(count, 64)
    buffers = [cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=row) for row in before]
    for n in (0, 1):
        kernel(queue, (1,), None, *buffers, np.int32(n))
    after = np.empty_like(before)
    for row, buffer in zip(after, buffers, strict=True):
        cl.enqueue_copy(queue, row, buffer)
    return {index for index in range(count) if (before[index] != after[index]).any()}


def child_environment(changes):
    """Ours with these changes. The child finds this package, and all that we find by PYTHONPATH."""
    paths = os.pathsep.join(filter(None, [str(ROOT), changes.get("PYTHONPATH"), os.environ.get("PYTHONPATH")]))
    return {"PYOPENCL_CTX": "", **os.environ, **changes, "PYTHONPATH": paths}


def python(*arguments, check=True, env=None, **options):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=child_environment(env or {}),
        capture_output=True,
        text=True,
        timeout=240,
        **options,
    )
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def cli(*arguments, **options):
    return python("-m", "clsched", *arguments, **options)


PREAMBLE = """\
import numpy as np, pyopencl as cl, clsched
from tests.helpers import SOURCE, Lab
context = cl.create_some_context(interactive=False)
program = cl.Program(context, SOURCE).build()
"""


def script(body, preamble=PREAMBLE, **options):
    """Run code in a process of its own, in which pyopencl is not patched yet."""
    return python("-W", "error::UserWarning:__main__", "-c", preamble + textwrap.dedent(body), **options)
