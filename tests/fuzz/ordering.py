"""Steps that need each of the ordering rules. Every `do_` function is one kind of step."""

import contextlib
import threading
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pyopencl.array as cla

import clsched

from .bursts import WAITS
from .machine import BYTES, FLAGS, SALT, N
from .waits import EVENT_WAITS


def do_kernel(run):
    run.note(run.mix(run.queue, (1,), None, *run.arguments()))


def do_bound_kernel(run):
    arguments = run.arguments()
    run.mix.set_args(*arguments)
    run.note(cl.enqueue_nd_range_kernel(run.queue, run.mix, (1,), None))
    run.mix.set_arg(SALT, np.uint32(5))
    run.note(cl.enqueue_nd_range_kernel(run.queue, run.mix, (1,), None))


def do_marked_kernel(run):
    arguments = run.arguments()
    for index, mark in ((0, clsched.read), (2, clsched.read), (4, clsched.read_write)):
        if run.scheduled:
            arguments[index] = mark(arguments[index], offset=4 * int(arguments[index + 1]), size=BYTES)
    run.note(run.mix(run.queue, (1,), None, *arguments))


def do_unseen_kernel(run):
    run.mix.set_args(*run.arguments())
    if run.machine.has_clone:
        run.note(cl.enqueue_nd_range_kernel(run.queue, run.mix.clone(), (1,), None))


def do_temporary(run):
    temporary, (a, out) = ("temporary", run.buffer(), 0), run.pick(2)
    run.open_gates()  # NVIDIA's release of a buffer waits for its commands
    run.note(run.mix(run.queue, (1,), None, *run.arguments([a, a, temporary])))
    run.note(run.mix(run.queue, (1,), None, *run.arguments([temporary, temporary, out])))


def do_copy(run):
    source, target = run.pick(2)
    if source is not target and run.random.random() < 0.7:
        offsets = {"src_offset": 4 * source[2], "dst_offset": 4 * target[2]}
        run.note(cl.enqueue_copy(run.queue, target[1], source[1], byte_count=BYTES, **offsets))
    elif source is not target:
        rectangle = {"src_origin": (0, 1), "dst_origin": (16, 2), "region": (32, 8)}
        run.note(cl.enqueue_copy(run.queue, target[1], source[1], src_pitches=(64,), dst_pitches=(64,), **rectangle))


def do_fill(run):
    _, buffer, at = run.random.choice(run.places)
    run.note(cl.enqueue_fill_buffer(run.queue, buffer, run.values()[0], 4 * at, BYTES // 2))


def do_transfer(run):
    (_, buffer, _), host = run.random.choice(run.places), run.random.randrange(len(run.hosts))
    pair = (buffer, run.hosts[host]) if run.random.random() < 0.4 else (run.hosts[host], buffer)
    run.open_gates()  # a driver may run a pageable copy inside the call
    # Without blocking, NVIDIA would read the pageable array early, even on one plain queue.
    blocks = pair[1] is run.hosts[0] and (run.random.random() < 0.2 or run.machine.is_nvidia)
    run.note(cl.enqueue_copy(run.queue, *pair, is_blocking=blocks), host)


def do_wait(run):
    run.open_gates()
    how = run.random.choice([*WAITS, "blocking", "drop", "finish"])
    do_transfer(run)
    fresh = run.buffer()  # depends on nothing, so only the promise makes the host wait for the rest
    if how in ("blocking", "drop"):
        cl.enqueue_copy(run.queue, np.empty(N, np.uint32), fresh, is_blocking=how == "blocking")
        return run.waited_for(len(run.events))
    event, index = (
        run.note(run.add(run.queue, (1,), None, fresh, np.uint32(1), np.uint32(0))),
        len(run.events),
    )
    run.places.append((f"buffer {index}+", fresh, 0))
    run.queue.flush()
    if how == "finish":
        run.queue.finish()
    else:
        EVENT_WAITS[how](event)
    run.waited_for(index)


def do_map(run):
    run.open_gates()
    _, buffer, at = run.random.choice(run.places)
    flags, blocking = cl.map_flags.READ | cl.map_flags.WRITE, run.random.random() < 0.5
    mapped, event = cl.enqueue_map_buffer(run.queue, buffer, flags, 4 * at, (N,), np.uint32, is_blocking=blocking)
    event.wait()
    run.seen.append(mapped.copy())
    mapped += 3
    if run.random.random() < 0.5:
        run.note(mapped.base.release(run.queue))


def do_host_pointer(run):
    run.places.append((f"host pointer {len(run.places)}", run.buffer(flag=FLAGS.USE_HOST_PTR), 0))


def do_arrays(run):
    run.open_gates()  # pyopencl waits in add_event
    a, b = (run.random.choice(run.arrays) for _ in range(2))
    temporary = a * np.uint32(3) + b
    _, out, _ = place = run.random.choice(run.places)
    block = ("block", temporary.base_data, 0)
    run.note(run.mix(run.queue, (1,), None, *run.arguments([block, block, place])))
    del temporary, block
    view = a[N // 2 :]
    view += np.uint32(1)
    run.arrays[run.random.randrange(2)] = a ^ cla.Array(run.queue, N, np.uint32, data=out)


def do_images(run):
    if not run.machine.has_images:
        return
    if run.images is None:
        pixel = cl.ImageFormat(cl.channel_order.R, cl.channel_type.UNSIGNED_INT32)
        row = cl.create_image(run.context, FLAGS.READ_ONLY, pixel, (N,), buffer=run.places[1][1])
        copied = FLAGS.READ_WRITE | FLAGS.COPY_HOST_PTR
        run.images = (
            row,
            cl.create_image(run.context, copied, pixel, hostbuf=run.values().reshape(16, 16)),
        )
    (row, image), (_, buffer, _) = (
        run.images,
        run.random.choice([p for p in run.places if p[0] != "buffer 1"]),
    )
    if run.random.random() < 0.5:  # the buffer that `row` is a view of
        run.add(run.queue, (1,), None, run.places[1][1], np.uint32(1), run.rounds())
    area, program = {"origin": (0, 0), "region": (16, 16)}, run.machine.program
    run.note(
        run.random.choice([
            lambda: cl.Kernel(program, "paint")(run.queue, (1,), None, buffer, image, run.rounds()),
            lambda: cl.Kernel(program, "sample")(run.queue, (1,), None, row, image, buffer, run.rounds()),
            lambda: cl.enqueue_copy(run.queue, buffer, image, offset=0, **area),
            lambda: cl.enqueue_copy(run.queue, image, buffer, offset=0, **area),
            lambda: cl.enqueue_fill_image(run.queue, image, run.values()[:4], (0, 0), (8, 8)),
        ])()
    )  # fmt: skip


def do_svm(run):
    if not run.machine.has_svm:
        return
    run.open_gates()
    if run.svm is None or run.random.random() < 0.2:  # the old one is freed with work in flight
        run.svm = cl.svm_empty(run.context, cl.svm_mem_flags.READ_WRITE, 2 * N, np.uint32, queue=run.queue)
        run.note(cl.enqueue_svm_memfill(run.queue, run.svm, run.values()[0]))
    whole, half = ("svm", cl.SVM(run.svm), N), ("svm", cl.SVM(run.svm[N:]), 0)
    for _ in range(2):
        svm, place = run.random.choice([whole, half]), run.random.choice(run.places)
        places = [place, place, svm] if run.random.random() < 0.5 else [svm, svm, place]
        # NVIDIA refuses a kernel that has taken SVM and buffers in turn.
        kernel = cl.Kernel(run.machine.program, "mix3")
        run.note(kernel(run.queue, (1,), None, *run.arguments(places)))
    if run.random.random() < 0.3:
        with whole[1].map_rw(run.queue) as mapped:
            run.seen.append(mapped.copy())
            mapped += 1


def do_user_event(run):
    if run.scheduled or not run.machine.is_nvidia:  # there, setting one can crash a plain queue's next enqueue
        run.gates.append(cl.UserEvent(run.context))
    run.note(run.mix(run.queue, (1,), None, *run.arguments(), wait_for=run.gates[-1:]))


def do_own_event(run):
    waits = run.random.sample(run.events, min(2, len(run.events)))
    enqueue = run.random.choice([cl.enqueue_marker, cl.enqueue_barrier, None])
    launch = lambda queue, waits: run.mix(queue, (1,), None, *run.arguments(), wait_for=waits)  # noqa: E731
    run.note((enqueue or launch)(run.queue, waits))


def do_other_queue(run):
    """Both events are those of unrelated commands, and stand for their queue's order."""
    run.places += [(f"spare {len(run.places)} {n}", run.buffer(), 0) for n in range(2)]
    spares, nothing = [place[1] for place in run.places[-2:]], (np.uint32(1), np.uint32(0))
    ours = run.note(run.add(run.queue, (1,), None, spares[0], *nothing))
    run.queue.flush()
    run.mix(run.other, (1,), None, *run.arguments(), wait_for=[ours])
    theirs = run.add(run.other, (1,), None, spares[1], *nothing)
    run.other.flush()
    run.note(run.add(run.queue, (1,), None, spares[0], *nothing, wait_for=[theirs]))


def do_native(run):
    with run.queue.native() if run.scheduled else contextlib.nullcontext(run.queue) as plain:
        run.mix(plain, (1,), None, *run.arguments())


def do_threads(run):
    """Additions commute, so any interleaving gives the same sum, as long as none overlap."""
    _, buffer, _ = run.random.choice(run.places)

    def work(rounds):
        kernel = cl.Kernel(run.machine.program, "add")
        for each in rounds:
            kernel(run.queue, (1,), None, buffer, np.uint32(5), each)

    threads = [threading.Thread(target=work, args=([run.rounds() for _ in range(2)],)) for _ in range(2)]
    for act in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            act(thread)


class PlainTick:
    """The reference's tick, which calls the step again for each replay."""

    def __init__(self, step):
        self.step = step
        self.replay(2)

    def replay(self, times):
        for _ in range(times):
            self.step()

    def release(self):
        pass


def capture(run):
    """Return a tick of a few launches and perhaps a fill, and the salt that they share."""
    queue, kernel, scheduled = run.queue, run.mix, run.scheduled  # a tick that held `run` would make a cycle
    salt = clsched.Parameter(np.uint32(1)) if scheduled else SimpleNamespace(value=np.uint32(1))
    launches = [run.arguments() for _ in range(run.random.randint(2, 6))]
    _, filled, _ = run.random.choice(run.places)
    fill_at = run.random.randrange(2 * len(launches))

    def step():
        for index, arguments in enumerate(launches):
            arguments[SALT] = salt if scheduled else salt.value
            kernel(queue, (1,), None, *arguments)
            if index == fill_at:
                cl.enqueue_fill_buffer(queue, filled, np.uint32(9), 0, 64)

    return queue.capture(step) if scheduled else PlainTick(step), salt


def do_tick(run):
    """Replay the program's tick. A capture is costly, so a new one is rare."""
    run.open_gates()
    if run.tick is None or run.random.random() < 0.15:
        if run.tick is not None:
            run.tick.release()
        run.tick, run.tick_salt = capture(run)
    for _ in range(run.random.randint(1, 3)):
        if run.random.random() < 0.5:
            do_kernel(run)
        run.tick_salt.value = np.uint32(run.random.getrandbits(32))
        run.tick.replay(run.random.randint(1, 2))
