"""Where access comes from: marks, declarations and the source, in that order."""

import gc

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
import pytest

import clsched
from clsched import Access
from clsched._driver import devices
from tests.helpers import SOURCE, Lab, N, build, orders

BYTES = 4 * N
READ_ONLY = cl.mem_flags.READ_ONLY


@pytest.fixture
def opaque(queue):
    """The same kernels from a binary, which cannot be analysed."""
    if not devices.has_known_binaries(queue.device):
        pytest.skip("every launch from a binary is a fence on this driver")
    program = cl.Program(queue.context, SOURCE).build(cache_dir=False)  # the cache would add a program-scope constant
    return Lab(cl.Program(queue.context, [queue.device], program.binaries).build(), queue)


def share(lab, source, mark=lambda buffer: buffer):
    """Whether two kernels that read `source` are ordered."""
    a, b = lab.buffer(), lab.buffer()
    return orders(lambda: lab.add(mark(source), a), lambda: lab.add(mark(source), b))


def test_unknown_is_read_write_until_a_mark_or_a_declaration_says_otherwise(opaque):
    assert share(opaque, opaque.buffer())
    assert share(opaque, opaque.buffer(flags=READ_ONLY))  # kernels do write those
    assert not share(opaque, opaque.buffer(), clsched.read)
    clsched.declare(opaque.kernel("add"), {0: "read"})
    gc.collect()
    assert not share(opaque, opaque.buffer())
    assert share(opaque, opaque.buffer(), clsched.read_write)


def test_a_declaration_holds_for_that_function_of_that_program_only(lab):
    other = cl.Program(lab.context, SOURCE).build()
    clsched.declare(cl.Kernel(other, "add"), {"src": Access.READ_WRITE, 1: "write"})
    assert clsched.kernel_access(cl.Kernel(other, "add")) == {0: Access.READ_WRITE, 1: Access.WRITE}
    assert clsched.kernel_access(lab.kernel("add")) == {0: Access.READ, 1: Access.READ_WRITE}


@pytest.mark.parametrize("accesses, message", [
    ({"src": "write", "source": "read"}, "kernel add has no argument 'source'; its arguments are src, dst, rounds"),
    ({3: "read"}, "no argument 3"),
    ({-1: "read"}, "no argument -1"),
    ({"rounds": "read"}, r"argument 2 \(rounds\) is not global memory"),
    ({"src": "r"}, "not 'r'"),
    (["read"], "takes a mapping"),
])  # fmt: skip
def test_a_bad_declaration_is_named_and_changes_nothing(lab, accesses, message):
    with pytest.raises(clsched.Error, match=message):
        clsched.declare(lab.kernel("add"), accesses)
    assert clsched.kernel_access(lab.kernel("add"))[0] is Access.READ


def test_disjoint_ranges_are_independent(lab):
    a = lab.buffer(blocks=2)

    def put(**span):
        return lambda: lab.put(clsched.write(a, **span), 1)

    assert not orders(put(size=BYTES), put(offset=BYTES))
    assert orders(put(size=BYTES + 1), put(offset=BYTES))
    assert orders(put(), put(offset=BYTES))
    assert orders(put(offset=BYTES), lambda: lab.put(clsched.write(a.get_sub_region(BYTES, BYTES), size=4), 1))


@pytest.mark.parametrize("span", [{"offset": -1}, {"offset": BYTES + 1}, {"size": -1}, {"offset": 4, "size": BYTES}])
def test_a_range_outside_its_buffer_is_named(lab, span):
    with pytest.raises(clsched.Error, match="outside the buffer's 1024 bytes"):
        clsched.write(lab.buffer(), **span)


def test_a_mark_takes_memory_and_whole_numbers(lab):
    with pytest.raises(clsched.Error, match=r"array\.data"):
        clsched.read(cla.zeros(lab.queue, 4, np.int32))
    with pytest.raises(clsched.Error, match="whole numbers"):
        clsched.read(lab.buffer(), size=1.5)


@pytest.mark.parametrize("typed", [False, True])
@pytest.mark.parametrize(
    "make", [cl.CommandQueue, lambda context: clsched.CommandQueue(context, lanes=1), clsched.CommandQueue]
)
def test_every_queue_takes_marks_and_parameters(lab, typed, make):
    queue, a, value, kernel = (
        make(lab.context),
        lab.buffer(),
        clsched.Parameter(np.int32(3)),
        lab.kernel("put"),
    )
    if typed:
        kernel.set_scalar_arg_dtypes([None, np.int32, np.uint32])
    kernel(queue, (1,), None, clsched.write(a), value, np.uint32(0))
    assert lab.value(a, queue) == 3
    kernel.set_args(clsched.write(a), value, np.uint32(0))
    value.value = 4
    cl.enqueue_nd_range_kernel(queue, kernel, (1,), None)
    assert lab.value(a, queue) == 4


def test_a_scalar_keeps_its_bits_whatever_the_kernel_declares(lab):
    a = lab.buffer()
    lab.kernel("put")(lab.queue, (1,), None, a, np.float32(1), np.uint32(0))
    assert lab.value(a) == 0x3F800000


def test_a_read_claim_on_what_the_source_may_write_warns_once_and_is_obeyed(queue):
    lab = Lab(cl.Program(queue.context, SOURCE).build(), queue)
    a = lab.buffer()
    with pytest.warns(clsched.Warning, match=r"kernel put, argument 0 \(out\): claimed as read.* line 7") as caught:
        assert not orders(lambda: lab.put(clsched.read(a), 1), lambda: lab.put(clsched.read(a), 1))
    assert len(caught) == 1


def test_a_read_claim_on_what_the_kernel_always_writes_is_refused_and_nothing_runs(lab):
    kernel, a = build(lab.context, "kernel void k(global int *a) { a[get_global_id(0)] = 1; }"), lab.buffer()
    message = r"kernel k, argument 0 \(a\): it cannot be claimed as read, since the kernel always writes it .*line 1"
    for claim in (lambda: clsched.declare(kernel, {0: "read"}), lambda: kernel(lab.queue, (N,), None, clsched.read(a))):
        with pytest.raises(ValueError, match=message) as caught:
            claim()
        assert isinstance(caught.value, clsched.Error)
    assert lab.value(a) == 0 and clsched.kernel_access(kernel) == {0: Access.WRITE}


ALWAYS = [
    "*a = 1;", "a[n]++;", "int x = (a[0] += 2);", "{ global int *p = a + n; *p = 1; }", "set(a);", "twice(a, n);",
    "if (n) a[0] = 1; else a[1] = 2;", "do { *a = 1; } while (0);", "if ((*a = n)) return;", "vstore2((int2)1, 0, a);",
    "atomic_inc(a);", "for (;;) break; *a = 1;", "switch (n) { case 1: break; } *a = 1;",
    "((global int2 *)a)[n].y = 1;", "*a = 1; if (n) return;",
]  # fmt: skip
SOMETIMES = [
    "if (n) *a = 1;", "if (n) return; *a = 1;", "for (int i = 0; i < n; i++) *a = 1;", "while (n--) *a = 1;",
    "n && (*a = 1);", "n || (*a = 1);", "n ? *a = 1 : 0;", "n ?: (*a = 1);", "*(n ? a : b) = 1;", "a = b; *a = 1;",
    "if (n) goto end; *a = 1; end:;", "switch (n) { case 1: *a = 1; }", "do { if (n) break; *a = 1; } while (0);",
    "do { switch (n) { case 1: continue; } *a = 1; } while (0);", "set(b); if (n) set(a);", "maybe(a, n);",
    "atomic_cmpxchg(a, 5, 6);", "if (n) *a = 1; else *b = 1;", "int x; int *p = n ? (int *)a : &x; *p = 1;",
    "for (; n--; *a = 1);", "*b = sizeof(*a = 1) + (ulong)a;",
]  # fmt: skip


@pytest.mark.parametrize("body", ALWAYS + SOMETIMES)
def test_always_written_means_on_every_path(analyse, body):
    helpers = """void set(global int *p) { *p = 1; } void maybe(global int *p, int n) { if (!n) return; *p = 1; }
    void twice(global int *p, int n) { maybe(p, n); set(p); }"""
    report = analyse(helpers + f"kernel void k(global int *a, global int *b, int n) {{ {body} }}", "-cl-std=CL2.0")
    assert report.failure is None and report.kernels["k"].arguments[0].is_always_written == (body in ALWAYS)


def test_constant_is_no_proof_in_a_kernel_that_cannot_be_read(analyse):
    (argument,) = analyse("kernel void k(constant int *a) { vendors_own(a); }").kernels["k"].arguments
    assert argument.is_memory and argument.access is None


@pytest.mark.parametrize("qualifier, flags, cause", [("const", 1, "const"), ("", READ_ONLY, "READ_ONLY")])
def test_a_write_through_const_or_to_a_read_only_buffer_is_ordered_with_one_warning(lab, qualifier, flags, cause):
    source = f"kernel void k({qualifier} global int *table) {{\n((global int *)table)[0]++; }}"
    kernel, a = cl.Program(lab.context, source).build().k, lab.buffer(flags=flags)
    with pytest.warns(clsched.Warning, match=rf"kernel k, argument 0 \(table\): .*{cause}.* line 2") as caught:
        assert orders(*[lambda: kernel(lab.queue, (1,), None, a)] * 2)
    assert len(caught) == 1


def test_a_clone_is_a_fence_until_its_arguments_are_set(lab):
    kernel, a, b = lab.kernel("put"), lab.buffer(), lab.buffer()
    kernel.set_args(a, np.int32(1), np.uint32(0))
    clone = kernel.clone()
    steps = (lambda: lab.put(b, 1), lambda: cl.enqueue_nd_range_kernel(lab.queue, clone, (1,), None))
    assert orders(*steps)
    clone.set_arg(0, a)
    assert not orders(*steps)


def test_two_wrappers_of_a_kernel_share_its_arguments(lab):
    kernel, a, b = lab.kernel("put"), lab.buffer(), lab.buffer()
    kernel.set_args(a, np.int32(1), np.uint32(0))
    cl.Kernel.from_int_ptr(kernel.int_ptr).set_arg(0, b)
    assert orders(lambda: lab.put(b, 2), lambda: cl.enqueue_nd_range_kernel(lab.queue, kernel, (1,), None))


@pytest.mark.parametrize("from_binary", [False, True])
def test_a_kernel_with_a_program_scope_variable_is_a_fence(lab, needs_pocl, from_binary):
    program = cl.Program(lab.context, "global int n; kernel void k(global int *a) { *a = ++n; }").build("-cl-std=CL3.0")
    if from_binary:
        program = cl.Program(lab.context, lab.context.devices, program.binaries).build()
    kernel, a, b = program.k, lab.buffer(), lab.buffer()
    assert orders(lambda: kernel(lab.queue, (1,), None, a), lambda: kernel(lab.queue, (1,), None, b))


def test_sixteen_array_expressions_that_share_an_input_are_independent(queue):
    x = cla.arange(queue, N, dtype=np.float32)
    with clsched.profile() as profile:
        results = [x * factor for factor in range(2, 18)]
    graph = profile.graph()
    assert (len(graph), len(graph.edges), len(set(dict(graph.nodes("lane")).values()))) == (16, 0, 4)
    assert results[-1].get()[1] == 17


def test_many_writes_to_an_array_never_make_the_host_wait(queue, needs_pocl):
    x, gate, host = cla.zeros(queue, N, np.int32), cl.UserEvent(queue.context), np.ones(N, np.int32)
    cl.enqueue_marker(queue, [gate])
    for _ in range(20):
        x.set(host, async_=True)
        x += 1
    events = len(x.events)
    gate.set_status(0)
    assert events <= 12 and set(x.get()) == {2}
