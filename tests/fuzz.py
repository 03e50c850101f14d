"""Random programs over the whole surface, run on plain in-order queues and on ours, and compared.

    python -m tests.fuzz --programs 10000

A program is a seed: both runs draw the same choices from it. Kernels take uneven times and touch memory only
after they have spun, so a missing wait changes the result.
"""

import argparse
import contextlib
import ctypes
import random
import sys
import threading
import warnings

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pyopencl.tools

import clsched
from clsched._cli.common import best_device
from clsched._driver import devices, pocl

N = 256
BYTES = 4 * N
FLAGS = cl.mem_flags

SOURCE = """
uint spin(uint rounds) {
    uint x = rounds;
    for (uint r = 0; r < rounds; r++) x = (x ^ x >> 7) * 1664525u + 1u;
    return x == 1u;  // 0 for the counts that we use, but the compiler cannot know
}
kernel void mix3(global uint *a, uint at_a, global uint *b, uint at_b, global uint *out, uint at_out,
                 uint salt, uint rounds) {
    for (uint i = spin(rounds); i < 256; i++)
        out[at_out + i] = 31u * out[at_out + i] + (a[at_a + i] ^ salt) * 7u + (b[at_b + i] >> 1);
}
kernel void add(global uint *out, uint amount, uint rounds) {
    uint before = out[0];
    out[spin(rounds)] = before + amount;
}
#ifdef IMAGES
kernel void paint(global uint *a, write_only image2d_t image, uint rounds) {
    for (uint i = spin(rounds); i < 256; i++) write_imageui(image, (int2)(i % 16, i / 16), (uint4)(a[i]));
}
kernel void sample(read_only image1d_buffer_t row, read_only image2d_t image, global uint *out, uint rounds) {
    const sampler_t exact = CLK_NORMALIZED_COORDS_FALSE | CLK_ADDRESS_NONE | CLK_FILTER_NEAREST;
    for (uint i = spin(rounds); i < 256; i++)
        out[i] = 3u * out[i] + read_imageui(image, exact, (int2)(i % 16, i / 16)).x + read_imageui(row, (int)i).x;
}
#endif
"""


def overlapping(parent, offsets, size):
    """Sub-buffers that may overlap. They are leaked on NVIDIA, whose driver can crash as it releases them."""
    buffers = [parent.get_sub_region(at, size) for at in offsets]
    if devices.is_nvidia(parent.context.devices[0]):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object([*buffers, parent]))
    return buffers


class Machine:
    def __init__(self, device):
        self.context = cl.Context([device])
        self.has_images = bool(device.image_support)
        self.has_svm = device._get_cl_version() >= (2, 0) and bool(device.svm_capabilities)
        self.is_nvidia = devices.is_nvidia(device)
        self.pinned = clsched.pinned_empty(cl.CommandQueue(self.context), N, np.uint32)
        self.slow = 40_000 if device.type & cl.device_type.GPU else 300_000
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)
            self.program = cl.Program(self.context, SOURCE).build("-DIMAGES" if self.has_images else "")
        self.stall, self.idle = cl.Kernel(self.program, "add"), cl.Buffer(self.context, FLAGS.READ_WRITE, BYTES)
        self.stall.set_args(self.idle, np.uint32(0), np.uint32(3 * self.slow))


class Run:
    """One program on one kind of queue. Each `do_` method is one kind of step."""

    def __init__(self, machine, seed, scheduled):
        self.machine, self.context, self.scheduled = machine, machine.context, scheduled
        self.random, self.stalls = random.Random(seed), random.Random(f"stalls {seed}")
        self.data = np.random.default_rng(seed)
        self.seen = []
        self.queue = self.make_queue()
        self.other = self.make_queue() if self.random.random() < 0.5 else cl.CommandQueue(self.context)
        self.mix, self.add = (cl.Kernel(machine.program, name) for name in ("mix3", "add"))
        if self.random.random() < 0.5:
            self.mix.set_scalar_arg_dtypes([None, np.uint32] * 3 + [np.uint32] * 2)

        # A place is (what it must not share a kernel with, memory, offset in elements).
        self.parent = self.buffer(4)
        self.places = [(f"buffer {n}", self.buffer(), 0) for n in range(3)]
        self.places.append(("buffer 0", cl.Buffer.from_int_ptr(self.places[0][1].int_ptr), 0))
        self.places += [("parent", self.parent, n * N) for n in range(2)]
        self.places += [("parent", part, 0) for part in overlapping(self.parent, (0, BYTES, BYTES // 2), BYTES)]
        machine.pinned[:] = self.values()
        self.hosts = [self.values(), machine.pinned]
        self.host_use = [-1] * len(self.hosts)  # the last event that touches each
        self.events = []
        self.gates = []
        self.pool = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(self.queue))
        self.arrays = [cla.to_device(self.queue, self.values(), self.pool) for _ in range(2)]
        self.images = self.svm = None

    def make_queue(self):
        lanes = self.random.choice([2, 3, 4, 8, 32])
        return clsched.CommandQueue(self.context, lanes=lanes) if self.scheduled else cl.CommandQueue(self.context)

    def values(self, blocks=1):
        return self.data.integers(0, 1 << 32, blocks * N, np.uint32)

    def buffer(self, blocks=1, flag=FLAGS.COPY_HOST_PTR):
        return cl.Buffer(self.context, FLAGS.READ_WRITE | flag, hostbuf=self.values(blocks))

    def rounds(self):
        return np.uint32(self.random.choice([0, 0, self.machine.slow // 8, self.machine.slow]))

    def pick(self, count):
        """Places that may share a command: OpenCL leaves other overlaps within one undefined."""
        while True:
            places = [self.random.choice(self.places) for _ in range(count)]
            if all(a is b or a[0] != b[0] for a in places for b in places):
                return places

    def arguments(self, places=None, salt=None):
        a, b, out = places or self.pick(3)
        salt = salt or np.uint32(self.random.getrandbits(32))
        return [a[1], np.uint32(a[2]), b[1], np.uint32(b[2]), out[1], np.uint32(out[2]), salt, self.rounds()]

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

    def do_kernel(self):
        self.note(self.mix(self.queue, (1,), None, *self.arguments()))

    def do_bound_kernel(self):
        arguments = self.arguments()
        self.mix.set_args(*arguments)
        self.note(cl.enqueue_nd_range_kernel(self.queue, self.mix, (1,), None))
        self.mix.set_arg(6, np.uint32(5))
        self.note(cl.enqueue_nd_range_kernel(self.queue, self.mix, (1,), None))

    def do_marked_kernel(self):
        arguments = self.arguments()
        for index, mark in ((0, clsched.read), (2, clsched.read), (4, clsched.read_write)):
            arguments[index] = mark(arguments[index], offset=4 * int(arguments[index + 1]), size=BYTES)
        self.note(self.mix(self.queue, (1,), None, *arguments))

    def do_unseen_kernel(self):
        self.mix.set_args(*self.arguments())
        if self.context.devices[0]._get_cl_version() >= (2, 1):
            self.note(cl.enqueue_nd_range_kernel(self.queue, self.mix.clone(), (1,), None))

    def do_temporary(self):
        temporary, (a, out) = ("temporary", self.buffer(), 0), self.pick(2)
        self.open_gates()  # NVIDIA's release of a buffer waits for its commands
        self.note(self.mix(self.queue, (1,), None, *self.arguments([a, a, temporary])))
        self.note(self.mix(self.queue, (1,), None, *self.arguments([temporary, temporary, out])))

    def do_copy(self):
        source, target = self.pick(2)
        if source is not target and self.random.random() < 0.7:
            offsets = {"src_offset": 4 * source[2], "dst_offset": 4 * target[2]}
            self.note(cl.enqueue_copy(self.queue, target[1], source[1], byte_count=BYTES, **offsets))
        elif source is not target:
            rectangle = {"src_origin": (0, 1), "dst_origin": (16, 2), "region": (32, 8)}
            self.note(
                cl.enqueue_copy(self.queue, target[1], source[1], src_pitches=(64,), dst_pitches=(64,), **rectangle)
            )

    def do_fill(self):
        _, buffer, at = self.random.choice(self.places)
        self.note(cl.enqueue_fill_buffer(self.queue, buffer, self.values()[0], 4 * at, BYTES // 2))

    def do_transfer(self):
        (_, buffer, _), host = self.random.choice(self.places), self.random.randrange(len(self.hosts))
        pair = (buffer, self.hosts[host]) if self.random.random() < 0.4 else (self.hosts[host], buffer)
        self.open_gates()  # a driver may run a pageable copy inside the call
        # Without blocking, NVIDIA would read the pageable array early, even on one plain queue.
        blocks = pair[1] is self.hosts[0] and (self.random.random() < 0.2 or self.machine.is_nvidia)
        self.note(cl.enqueue_copy(self.queue, *pair, is_blocking=blocks), host)

    def do_wait(self):
        self.open_gates()
        how = self.random.choice(["wait", "wait_for_events", "poll", "callback", "blocking", "drop", "finish"])
        self.do_transfer()
        fresh = self.buffer()  # depends on nothing, so only the promise makes the host wait for the rest
        if how in ("blocking", "drop"):
            cl.enqueue_copy(self.queue, np.empty(N, np.uint32), fresh, is_blocking=how == "blocking")
            return self.waited_for(len(self.events))
        event, index = (
            self.note(self.add(self.queue, (1,), None, fresh, np.uint32(1), np.uint32(0))),
            len(self.events),
        )
        self.places.append((f"buffer {index}+", fresh, 0))
        self.queue.flush()
        if how == "wait":
            event.wait()
        elif how == "wait_for_events":
            cl.wait_for_events([event])
        elif how == "poll":
            while event.command_execution_status > 0:
                pass
        elif how == "callback":
            called = threading.Event()
            event.set_callback(cl.command_execution_status.COMPLETE, lambda _: called.set())
            called.wait()
        else:
            self.queue.finish()
        self.waited_for(index)

    def do_map(self):
        self.open_gates()
        _, buffer, at = self.random.choice(self.places)
        flags, blocking = cl.map_flags.READ | cl.map_flags.WRITE, self.random.random() < 0.5
        mapped, event = cl.enqueue_map_buffer(self.queue, buffer, flags, 4 * at, (N,), np.uint32, is_blocking=blocking)
        event.wait()
        self.seen.append(mapped.copy())
        mapped += 3
        if self.random.random() < 0.5:
            self.note(mapped.base.release(self.queue))

    def do_host_pointer(self):
        self.places.append((f"host pointer {len(self.places)}", self.buffer(flag=FLAGS.USE_HOST_PTR), 0))

    def do_arrays(self):
        self.open_gates()  # pyopencl waits in add_event
        a, b = (self.random.choice(self.arrays) for _ in range(2))
        temporary = a * np.uint32(3) + b
        _, out, _ = place = self.random.choice(self.places)
        block = ("block", temporary.base_data, 0)
        self.note(self.mix(self.queue, (1,), None, *self.arguments([block, block, place])))
        del temporary, block
        view = a[N // 2 :]
        view += np.uint32(1)
        self.arrays[self.random.randrange(2)] = a ^ cla.Array(self.queue, N, np.uint32, data=out)

    def do_images(self):
        if not self.machine.has_images:
            return
        if self.images is None:
            pixel = cl.ImageFormat(cl.channel_order.R, cl.channel_type.UNSIGNED_INT32)
            row = cl.create_image(self.context, FLAGS.READ_ONLY, pixel, (N,), buffer=self.places[1][1])
            copied = FLAGS.READ_WRITE | FLAGS.COPY_HOST_PTR
            self.images = (
                row,
                cl.create_image(self.context, copied, pixel, hostbuf=self.values().reshape(16, 16)),
            )
        (row, image), (_, buffer, _) = (
            self.images,
            self.random.choice([p for p in self.places if p[0] != "buffer 1"]),
        )
        area, program = {"origin": (0, 0), "region": (16, 16)}, self.machine.program
        self.note(
            self.random.choice([
                lambda: cl.Kernel(program, "paint")(self.queue, (1,), None, buffer, image, self.rounds()),
                lambda: cl.Kernel(program, "sample")(self.queue, (1,), None, row, image, buffer, self.rounds()),
                lambda: cl.enqueue_copy(self.queue, buffer, image, offset=0, **area),
                lambda: cl.enqueue_copy(self.queue, image, buffer, offset=0, **area),
                lambda: cl.enqueue_fill_image(self.queue, image, self.values()[:4], (0, 0), (8, 8)),
            ])()
        )  # fmt: skip

    def do_svm(self):
        if not self.machine.has_svm:
            return
        self.open_gates()
        if self.svm is None or self.random.random() < 0.2:  # the old one is freed with work in flight
            self.svm = cl.csvm_empty(self.context, 2 * N, np.uint32, queue=self.queue)
            self.note(cl.enqueue_svm_memfill(self.queue, self.svm, self.values()[0]))
        whole, half = ("svm", cl.SVM(self.svm), N), ("svm", cl.SVM(self.svm[N:]), 0)
        for _ in range(2):
            svm, place = self.random.choice([whole, half]), self.random.choice(self.places)
            places = [place, place, svm] if self.random.random() < 0.5 else [svm, svm, place]
            # NVIDIA refuses a kernel that has taken SVM and buffers in turn.
            kernel = cl.Kernel(self.machine.program, "mix3")
            self.note(kernel(self.queue, (1,), None, *self.arguments(places)))
        if self.random.random() < 0.3:
            with whole[1].map_rw(self.queue) as mapped:
                self.seen.append(mapped.copy())
                mapped += 1

    def do_user_event(self):
        if self.scheduled or not self.machine.is_nvidia:  # there, setting one can crash a plain queue's next enqueue
            self.gates.append(cl.UserEvent(self.context))
        self.note(self.mix(self.queue, (1,), None, *self.arguments(), wait_for=self.gates[-1:]))

    def do_own_event(self):
        waits = self.random.sample(self.events, min(2, len(self.events)))
        enqueue = self.random.choice([cl.enqueue_marker, cl.enqueue_barrier, None])
        launch = lambda queue, waits: self.mix(queue, (1,), None, *self.arguments(), wait_for=waits)  # noqa: E731
        self.note((enqueue or launch)(self.queue, waits))

    def do_other_queue(self):
        """Both events are those of unrelated commands, and stand for their queue's order."""
        self.places += [(f"spare {len(self.places)} {n}", self.buffer(), 0) for n in range(2)]
        spares, nothing = [place[1] for place in self.places[-2:]], (np.uint32(1), np.uint32(0))
        ours = self.note(self.add(self.queue, (1,), None, spares[0], *nothing))
        self.queue.flush()
        self.mix(self.other, (1,), None, *self.arguments(), wait_for=[ours])
        theirs = self.add(self.other, (1,), None, spares[1], *nothing)
        self.other.flush()
        self.note(self.add(self.queue, (1,), None, spares[0], *nothing, wait_for=[theirs]))

    def do_native(self):
        with self.queue.native() if self.scheduled else contextlib.nullcontext(self.queue) as plain:
            self.mix(plain, (1,), None, *self.arguments())

    def do_threads(self):
        """Additions commute, so any interleaving gives the same sum, as long as none overlap."""
        _, buffer, _ = self.random.choice(self.places)

        def work(rounds):
            kernel = cl.Kernel(self.machine.program, "add")
            for each in rounds:
                kernel(self.queue, (1,), None, buffer, np.uint32(5), each)

        threads = [threading.Thread(target=work, args=([self.rounds() for _ in range(2)],)) for _ in range(2)]
        for act in (threading.Thread.start, threading.Thread.join):
            for thread in threads:
                act(thread)

    def do_tick(self):
        self.open_gates()
        salt = clsched.Parameter(np.uint32(1))
        launches = [self.arguments(salt=salt) for _ in range(self.random.randint(2, 6))]
        _, filled, _ = self.random.choice(self.places)
        fill_at = self.random.randrange(2 * len(launches))

        def step():
            for index, arguments in enumerate(launches):
                self.mix(self.queue, (1,), None, *arguments)
                if index == fill_at:
                    cl.enqueue_fill_buffer(self.queue, filled, np.uint32(9), 0, 64)

        tick = self.queue.capture(step) if self.scheduled else (step(), step())
        for _ in range(self.random.randint(1, 3)):
            if self.random.random() < 0.5:
                self.do_kernel()
            salt.value, times = self.random.getrandbits(32), self.random.randint(1, 2)
            if self.scheduled:
                tick.replay(times)
            else:
                for _ in range(times):
                    step()
        if self.scheduled:
            tick.release()

    def stall_a_lane(self):
        """Behind the scheduler's back. The driver may add work to a command that other lanes then need."""
        lanes = list(filter(None, self.queue._clsched.ring.lanes))
        if lanes and self.stalls.random() < 0.4:
            cl.enqueue_nd_range_kernel(self.stalls.choice(lanes), self.machine.stall, (1,), None)

    def execute(self):
        steps = [getattr(self, name) for name in sorted(vars(Run)) if name.startswith("do_")]
        chosen = [*self.random.sample(steps, self.random.randint(1, 5)), self.do_kernel]
        self.note(self.add(self.queue, (1,), None, self.places[0][1], np.uint32(1), np.uint32(self.machine.slow)))
        for _ in range(self.random.randint(4, 16)):
            if self.scheduled and self.machine.is_nvidia:
                self.stall_a_lane()
            self.random.choice(chosen)()
        self.open_gates()
        for _, buffer, _ in self.places:
            self.seen.append(np.empty(buffer.size // 4, np.uint32))
            cl.enqueue_copy(self.queue, self.seen[-1], buffer)
        self.seen += [array.get() for array in self.arrays] + self.hosts
        self.queue.finish()
        self.other.finish()
        del self.places  # sub-buffers before their parent
        return [array.tobytes() for array in self.seen]


def differs(machine, seed):
    return Run(machine, seed, False).execute() != Run(machine, seed, True).execute()


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz")
    parser.add_argument("--programs", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    pocl.use_driver(fetch=True)
    device = best_device()
    machine = Machine(device)
    for seed in range(options.first_seed, options.first_seed + options.programs):
        if differs(machine, seed):
            print(f"seed {seed} gives another result on {device.name}")
            return 1
    print(f"{options.programs} programs gave the same bits on {device.name}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
