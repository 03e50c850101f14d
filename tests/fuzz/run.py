"""The state that a program's steps work on."""

import random

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pyopencl.tools

import clsched
from clsched._engine.watcher import Watcher

from .machine import BYTES, FLAGS, MIX_TYPES, N, overlapping


class MergeAll(Watcher):
    merges_all = True


def may_share(places):
    """Whether these places may be in one command: OpenCL leaves other overlaps within one undefined."""
    return all(a is b or a[0] != b[0] for a in places for b in places)


class Run:
    """The queues, memory and random choices of one program on one side."""

    def __init__(self, machine, seed):
        self.machine, self.context, self.scheduled = machine, machine.context, machine.scheduled
        self.random, self.stalls = random.Random(seed), random.Random(f"stalls {seed}")
        self.data = np.random.default_rng(seed)
        self.seen = []  # every array that the host has looked at
        self.is_lazy = seed % 4 != 1 if seed % 3 == 0 else seed % 4 == 1  # mostly where lengths are known at once
        self.merge = None if seed % 7 == 1 else True  # the kernels here have no floating-point arithmetic
        self.queue = self.make_queue()
        if self.scheduled and seed % 5 == 2:  # as on a driver that we have not tried
            self.queue._clsched.ring.shares_buffers_by_range = False
        if self.scheduled and seed % 3 == 0:  # in the others, timing decides what merges
            self.queue._clsched.watch(MergeAll())
        self.other = self.make_queue() if self.random.random() < 0.5 else cl.CommandQueue(self.context)
        self.mix, self.add = (cl.Kernel(machine.program, name) for name in ("mix3", "add"))
        if self.random.random() < 0.5:
            self.mix.set_scalar_arg_dtypes(MIX_TYPES)

        # A place is (what it must not share a kernel with, memory, offset in elements).
        self.parent = self.buffer(4)
        self.places = [(f"buffer {n}", self.buffer(), 0) for n in range(3)]
        self.places.append(("buffer 0", cl.Buffer.from_int_ptr(self.places[0][1].int_ptr), 0))
        self.places += [("parent", self.parent, n * N) for n in range(2)]
        self.places += [("parent", part, 0) for part in overlapping(self.parent, (0, BYTES, BYTES // 2), BYTES)]
        self.tables = [self.buffer(), self.buffer()]  # for `constant` arguments, which a launch may not also write
        machine.pinned[:] = self.values()
        self.hosts = [self.values(), machine.pinned]
        self.host_use = [-1] * len(self.hosts)  # the last event that touches each
        self.events = []
        self.gates = []  # user events that are not yet set
        self.kept = []  # (a burst's event that is still to be used, a buffer that was written before it)
        self.proofs = []  # those buffers, which must outlive the gates
        self.pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(self.queue))
        self.arrays = [cla.to_device(self.queue, self.values(), self.pool) for _ in range(2)]
        self.images = self.svm = self.tick = self.tick_salt = self.field = None

    def make_queue(self):
        lanes = self.random.choice([2, 3, 4, 8, 32])
        if not self.scheduled:
            return cl.CommandQueue(self.context)
        return clsched.CommandQueue(self.context, lanes=lanes, merge=self.merge, lazy_waits=self.is_lazy)

    def values(self, blocks=1):
        return self.data.integers(0, 1 << 32, blocks * N, np.uint32)

    def buffer(self, blocks=1, flag=FLAGS.COPY_HOST_PTR):
        return cl.Buffer(self.context, FLAGS.READ_WRITE | flag, hostbuf=self.values(blocks))

    def rounds(self):
        return np.uint32(self.random.choice([0, 0, self.machine.slow // 8, self.machine.slow]))

    def pick(self, count, among=None):
        """Places that may share a command."""
        while True:
            places = self.random.choices(among or self.places, k=count)
            if may_share(places):
                return places

    def arguments(self, places=None, rounds=None):
        """Arguments for `mix3`."""
        a, b, out = places or self.pick(3)
        salt, rounds = np.uint32(self.random.getrandbits(32)), self.rounds() if rounds is None else np.uint32(rounds)
        return [a[1], np.uint32(a[2]), b[1], np.uint32(b[2]), out[1], np.uint32(out[2]), salt, rounds]

    def backlog(self):
        """Enqueue a few short launches, so that the next command is likely to wait in the window."""
        for _ in range(self.random.choice([0, 1, 4])):
            self.machine.typed_mix(self.queue, (1,), None, *self.arguments(rounds=0))

    def note(self, event, host=None):
        if host is not None:
            self.host_use[host] = len(self.events)
        self.events.append(event)
        return event

    def open_gates(self):
        """Before anything that blocks."""
        while self.gates:
            self.gates.pop().set_status(cl.command_execution_status.COMPLETE)

    def waited_for(self, index):
        """The host may now read and change every array that no later command uses."""
        for host, last_use in zip(self.hosts, self.host_use, strict=True):
            if last_use <= index:
                self.seen.append(host.copy())
                host += 1

    def read_elsewhere(self, buffer, wait_for=None):
        """Look at a buffer through the other queue, which knows of no hazard on this one."""
        self.seen.append(np.empty(N, np.uint32))
        cl.enqueue_copy(self.other, self.seen[-1], buffer, wait_for=wait_for)

    def stall_a_lane(self):
        """Behind the scheduler's back. The driver may add work to a command that other lanes then need."""
        ring = self.queue._clsched.ring
        lanes = ring.plain[:4] + ring.timed[:4]
        if self.stalls.random() < 0.4:
            cl.enqueue_nd_range_kernel(self.stalls.choice(lanes), self.machine.stall, (1,), None)

    def results(self):
        """End the program, and return all that the host has seen."""
        self.open_gates()
        for _, buffer, _ in self.places:
            self.seen.append(np.empty(buffer.size // 4, np.uint32))
            cl.enqueue_copy(self.queue, self.seen[-1], buffer)
        self.seen += [array.get() for array in self.arrays] + self.hosts
        self.seen += [] if self.field is None else [self.field.get()]
        self.queue.finish()
        self.other.finish()
        if self.tick is not None:
            self.tick.release()
            self.tick = None
        del self.places  # sub-buffers before their parent
        return [array.tobytes() for array in self.seen]
