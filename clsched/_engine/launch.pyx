"""From a kernel's arguments and a launch's sizes to a record. Every way to launch ends in `_launch`."""

cimport cython
from cpython.number cimport PyNumber_Index
from cpython.object cimport PyObject, PyObject_TypeCheck, PyTypeObject
from libc.math cimport ilogb
from libc.stdint cimport int64_t
from libc.string cimport memcmp, memcpy

from clsched._driver.opencl cimport MEM_READ_ONLY
from clsched._engine.arguments cimport (
    LOCAL, MEMORY, NULL_POINTER, OTHER, UNSEEN, VALUE, Argument, Binding, assign, binding_of,
)
from clsched._engine.engine cimport Engine, shared
from clsched._engine.lazy cimport make_good
from clsched._engine.record cimport (
    CALL, FROM_DECLARE, FROM_MARK, FROM_NOTHING, FROM_SOURCE, LAUNCH, Grid, Record, mix, new_record,
)

import pyopencl as cl
import pyopencl.array

from clsched._core.access import Access
from clsched._driver import calls
from clsched._engine import details
from clsched._engine.event import export
from clsched._errors import BadType
from clsched._kernels.array_views import find_views
from clsched._kernels.programs import program_of

cdef object READ = Access.READ, WRITE = Access.WRITE, Kernel = cl.Kernel, Array = pyopencl.array.Array
cdef object nd_range = calls.nd_range, UNKNOWN = details.UNSEEN
cdef object OPTIONS = frozenset(["global_offset", "wait_for", "g_times_l", "allow_empty_ndrange"])
cdef uint64_t MAX_ITEMS = 1 << 31  # in the first dimension; drivers differ beyond these two
cdef uint64_t MAX_ROWS = 65535  # in the others
cdef int64_t MAX_ELEMENTS = 1 << 56  # of an array, so that its bytes can be counted


@cython.final
cdef class Launcher:
    """What every launch needs to know of a Function. That drops it when a declaration changes it."""

    def __init__(self, function):
        self.name, self.labels, self.serial = function.name, function.labels, function.serial
        self.fence = function.beyond and f"it {function.beyond}"
        self.is_opaque, self.has_required_group = bool(function.failure), function.has_required_group
        sizes, self.stop, start = function.views or ({}, -1, None)
        self.start = -1 if start is None else start
        for index, argument in enumerate(function.arguments):
            access = function.access(index)
            origin = FROM_DECLARE if index in function.declared else FROM_SOURCE if argument.access else FROM_NOTHING
            self.rules.push_back(Rule(
                argument.is_memory, access is not WRITE, access is not READ, origin, argument.casts_away_const,
                sizes.get(index, 0),
            ))


def function_of(kernel):
    """What is known of the kernel's function. The kernel keeps that alive from now on."""
    if not isinstance(kernel, Kernel):
        raise BadType(f"expected a pyopencl.Kernel, not {type(kernel).__name__}")
    cdef Binding binding = binding_of(kernel)
    if binding.function is None:
        binding.function = program_of(kernel).function(kernel)
        if binding.keeps_to_views:
            binding.function.views = find_views(binding.function.arguments)
    return binding.function


def kernel_for(function):
    """A new kernel that is launched as the function's others are."""
    kernel = function.new_kernel()
    binding_of(kernel).function = function
    return kernel


cdef int _use(Record record, Binding binding, Rule rule, Argument argument, int index) except -1:
    """Add a memory argument. Its access comes from a mark, or else from the rule. Kernels do write READ_ONLY ones."""
    cdef uint64_t flags = argument.memory.flags
    if argument.mark is not None:
        binding.function.check_claim(index, argument.mark)
        rule.reads, rule.writes, rule.origin = argument.mark is not WRITE, argument.mark is not READ, FROM_MARK
        record.is_narrowed |= memcmp(&argument.span, &argument.memory.span, sizeof(argument.span)) != 0
    elif rule.origin == FROM_SOURCE and rule.writes and (rule.is_const or flags & MEM_READ_ONLY):
        binding.function.warn_of_write(index, flags & MEM_READ_ONLY)
    return record.use(argument.memory, argument.span, rule.reads, rule.writes, rule.origin, index)


cdef inline uint64_t _magnitude(uint64_t value) noexcept:
    """Equal for numbers within a factor of two, and for nearly all that are really floats."""
    return 28 if value >> 27 else ilogb(2 * <int>value + 1)


cdef int _read_arguments(Record record, Binding binding, Launcher launcher) except -1:
    cdef Argument argument
    cdef Rule rule
    cdef int index
    for index in range(<int>launcher.rules.size()):
        argument, rule = <Argument>binding.arguments[index], launcher.rules[index]
        if argument.sort == MEMORY:
            _use(record, binding, rule, argument, index)
        elif argument.sort == UNSEEN:
            if rule.is_memory:  # rule: unseen arguments
                record.fence = f"{launcher.labels[index]} was set before clsched could see it"
        elif argument.sort == OTHER and isinstance(argument.source, calls.Queue):
            record.fence = "it takes a device queue"
        elif argument.sort == OTHER or (argument.sort == VALUE and rule.is_memory and not launcher.is_opaque):
            record.fence = f"{launcher.labels[index]} is a raw handle or address"
        elif argument.sort == NULL_POINTER and rule.is_memory:
            record.is_opaque = True  # with an address for an index, it reaches any SVM

        record.shape = mix(record.shape, argument.sort)
        if argument.sort == UNSEEN or argument.sort == OTHER:
            record.command.action = CALL  # only the user's kernel has it
        elif argument.sort == LOCAL:
            record.add_value(NULL, -<Py_ssize_t>argument.local_size)
            record.shape = mix(record.shape, argument.local_size)
        elif argument.sort == MEMORY:
            record.add_value(&argument.memory.handle, sizeof(Handle))
            record.command.buffers |= <uint64_t>1 << index % 64
        else:
            record.command.buffers |= <uint64_t>(argument.sort == NULL_POINTER) << index % 64
            record.add_value(argument.value.data(), argument.value.size())
            if argument.source is not None:
                record.hold(argument.source)
            elif argument.value.size() <= 8:  # a loop count or a size says much about the time
                record.work = mix(record.work, _magnitude(record.command.values.back()))
    return 0


cdef int64_t _long(Binding binding, int index) noexcept:
    """An argument of that type, or -1."""
    cdef Argument argument = <Argument>binding.arguments[index]
    cdef int64_t value = -1
    if argument.sort == VALUE and argument.value.size() == sizeof(value):
        memcpy(&value, argument.value.data(), sizeof(value))
    return value


cdef void _narrow_to_views(Record record, Binding binding, Launcher launcher) noexcept:
    """Let each array stand for the elements that the launch visits. A scalar on the device counts as that many too."""
    cdef int64_t count = _long(binding, launcher.stop), size
    cdef size_t use
    cdef int index
    if launcher.start >= 0 and (_long(binding, launcher.start) < 0 or _long(binding, launcher.start + 1) < 1):
        return
    for use in range(record.command.operands.size() if 0 < count < MAX_ELEMENTS else 0):
        index = record.command.operands[use].index
        size = count * launcher.rules[index].element_size
        if record.command.operands[use].origin == FROM_SOURCE and size:
            record.narrow(use, _long(binding, index + 1), size)


cdef int _read_sizes(size_t *sizes, object given) except -1:
    """Copy up to three whole numbers, padded with ones. Gives how many there were."""
    cdef int count = 0
    sizes[0] = sizes[1] = sizes[2] = 1
    if type(given) is not tuple and iter(given) is given:
        raise TypeError  # reading an iterator would leave nothing for pyopencl
    for size in given:
        if count == 3:
            raise TypeError
        sizes[count] = size if type(size) is int else PyNumber_Index(size)
        count += 1
    return count


cdef bint _read_grid(Grid *grid, object size, object group, object offset, bint counts_groups) except -1:
    """Fill in the grid as pyopencl would. False for anything unusual, which is left to it."""
    cdef unsigned dimensions, axis
    grid.has_group, grid.has_offset = group is not None, offset is not None
    try:
        grid.dimensions = _read_sizes(grid.size, size)
        dimensions = _read_sizes(grid.group, group) if grid.has_group else grid.dimensions
        if counts_groups:
            dimensions = grid.dimensions = max(dimensions, grid.dimensions)
        if grid.has_offset and <unsigned>_read_sizes(grid.offset, offset) != grid.dimensions:
            return False
    except (TypeError, OverflowError):
        return False
    for axis in range(grid.dimensions, 3):
        grid.offset[axis] = 0
    if counts_groups and grid.has_group:
        for axis in range(3):
            grid.size[axis] *= grid.group[axis]
            grid.offset[axis] *= grid.group[axis]
    return 0 < dimensions == grid.dimensions


cdef int _note_grid(Record record, Launcher launcher) except -1:
    """Fold the grid into the record's digests. The driver accepts all ordinary sizes of one group size alike."""
    cdef Grid *grid = &record.command.grid
    cdef uint64_t size, group, offset
    cdef unsigned axis
    record.size = 1
    for axis in range(grid.dimensions):
        size, offset = grid.size[axis], grid.offset[axis] if grid.has_offset else 0
        group = grid.group[axis] if grid.has_group else 1
        record.size *= size
        record.shape = mix(mix(record.shape, group), grid.has_group)
        if size == 0 or group == 0:
            record.command.action = CALL  # pyopencl may put a marker in its place
        elif size % group or max(size, offset + size) > (MAX_ROWS if axis else MAX_ITEMS) or offset > MAX_ITEMS:
            record.shape = mix(mix(record.shape, size), offset)
        elif launcher.has_required_group and not grid.has_group:
            record.shape = mix(record.shape, size)
    record.work = mix(record.work, _magnitude(record.size)) | 1
    return 0


cdef object _detail(Record record, Binding binding, bint has_grid):
    if not has_grid:
        return None
    cdef Grid *grid = &record.command.grid
    size = tuple([grid.size[axis] for axis in range(grid.dimensions)])
    group = tuple([grid.group[axis] for axis in range(grid.dimensions)]) if grid.has_group else None
    offset = tuple([grid.offset[axis] for axis in range(grid.dimensions)]) if grid.has_offset else None
    arguments = tuple([(<Argument>each).detail() if binding.is_known() else UNKNOWN for each in binding.arguments])
    return details.Launch(binding.function, arguments, (size, group, offset))


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class _Call:
    """pyopencl's own launch of the user's kernel, for a record that cannot gather."""

    cdef object kernel, size, group, offset, counts_groups, may_be_empty

    def __call__(self, queue, waits):
        return nd_range(
            queue, self.kernel, self.size, self.group, self.offset, waits, self.counts_groups, self.may_be_empty
        )


cdef Merger _merger(function, device, bint from_source):
    """The function holds it, and the kernel that a record holds holds the function."""
    mergers, key = function.mergers, (device, from_source)
    return mergers.get(key) or mergers.setdefault(key, Merger(function.subject, device, from_source))


cdef object _launch(
    queue, Engine engine, kernel, Binding binding, size, group, offset, wait_for, counts_groups, may_be_empty
):
    """Launch the kernel with the arguments that it has. On our queue, `upkeep` is left to the caller."""
    if binding.has_parameters:  # rule: a Parameter counts as it is at the launch
        binding.refresh_parameters(kernel)
    if engine is None:
        make_good()  # rule: a plain queue's launch makes waits good
        shared.note_use(None)
        wait_for = None if wait_for is None else export(wait_for)
        return nd_range(queue, kernel, size, group, offset, wait_for, counts_groups, may_be_empty)
    function = binding.function or function_of(kernel)
    cdef Launcher launcher = function.launcher
    if launcher is None:
        launcher = function.launcher = Launcher(function)

    cdef Record record = new_record(engine.context, launcher.name)
    record.is_launch, record.labels, record.fence = True, launcher.labels, launcher.fence
    record.is_opaque, record.shape, record.work = launcher.is_opaque, launcher.serial, launcher.serial
    cdef bint has_grid = _read_grid(&record.command.grid, size, group, offset, counts_groups)
    record.command.action = LAUNCH if has_grid else CALL
    if binding.is_exposed and (launcher.is_opaque or not binding.is_known()):  # rule: native code sets arguments
        record.fence = "native code has its handle, and may have set its arguments"
    if binding.is_known():
        _read_arguments(record, binding, launcher)
    if launcher.stop >= 0:
        _narrow_to_views(record, binding, launcher)
    if has_grid:
        _note_grid(record, launcher)
    if engine.flight.watchers:
        record.function = function
    if engine.needs_details:
        record.detail = _detail(record, binding, has_grid)

    if launcher.kernel is None and engine.accepted.count(record.shape) and function.can_be_copied:
        own = function.new_kernel()
        handle = calls.kernel_handle(own)
        if launcher.kernel is None:  # unless another thread was quicker
            launcher.kernel, launcher.handle = own, <Handle><size_t>handle
    record.command.kernel, record.command.kernel_lock = launcher.handle, &launcher.lock
    record.is_plain &= launcher.handle != NULL
    if engine.merges:
        if (
            launcher.merger is None or launcher.merger.device is not engine.device
            or launcher.merger.from_source != engine.merges_from_source
        ):
            launcher.merger = _merger(function, engine.device, engine.merges_from_source)
        record.command.merger = <PyObject *>launcher.merger
    record.hold(launcher)
    record.hold(kernel)  # NVIDIA's driver blocks when a kernel in use is released
    cdef _Call call = _Call.__new__(_Call)
    call.kernel, call.size, call.group, call.offset = kernel, size, group, offset
    call.counts_groups, call.may_be_empty, record.call = counts_groups, may_be_empty, call
    return engine.submit(record, wait_for)


def enqueue_nd_range_kernel(
    queue, kernel, global_work_size, local_work_size, global_work_offset=None, wait_for=None, g_times_l=False,
    allow_empty_ndrange=False,
):
    if not isinstance(kernel, Kernel):
        return nd_range(queue, kernel, global_work_size, local_work_size)  # for its complaint
    cdef Binding binding = binding_of(kernel)
    cdef Engine engine = getattr(queue, "_clsched", None)
    event = _launch(
        queue, engine, kernel, binding, global_work_size, local_work_size, global_work_offset, wait_for, g_times_l,
        allow_empty_ndrange,
    )
    if engine is not None and not binding.callers:
        engine.upkeep()
    return event


def relaunch(queue, kernel, size, group, offset, wait_for):
    """For a replay, which binds all but the last argument."""
    cdef Engine engine = queue._clsched
    event = _launch(queue, engine, kernel, binding_of(kernel), size, group, offset, wait_for, False, True)
    engine.upkeep()
    return event


cdef inline object _option(dict options, str name, object default):
    return options.get(name, default) if options else default  # most calls have none, and a lookup is not free


cdef bint _are_arrays_fit(tuple types, tuple args) except -1:
    """Whether each argument that must be an array is a contiguous one on this queue. Others are left to the invoker."""
    cdef Py_ssize_t at
    for at in range(len(types)):
        if _is_array(types[at]):
            array = args[3 + at]
            if not (PyObject_TypeCheck(array, <PyTypeObject *>Array) and array.flags.forc and array.queue is args[0]):
                return False
    return True


cdef inline bint _is_array(object type_char) noexcept:
    return type_char is not None and (<bytes>type_char)[0] == b"A"


cdef object _set_arguments(Binding binding, object kernel, tuple types, tuple args, object wait_for):
    """An array is two arguments, its buffer and its offset. Gives the wait list with the arrays' events added."""
    cdef Py_ssize_t at, index = 0
    cdef list events = None
    for at in range(len(types)):
        value = args[3 + at]
        if _is_array(types[at]):
            assign(binding, kernel, index, None, value.base_data)
            assign(binding, kernel, index + 1, b"l", value.offset)
            if events is None:
                wait_for = events = [] if wait_for is None else list(wait_for)
            events.extend(value.events)
            index += 2
        else:
            assign(binding, kernel, index, <bytes>types[at], value)
            index += 1
    return wait_for


def call_kernel(kernel, /, *args, **options):
    """`kernel(queue, size, group, *arguments)`. No other thread gets between the arguments and the launch.

    pyopencl generates a Python invoker for each kernel. Where all that would do is pass each argument on, as the
    kernel's `_clsched_types` then say, we do that ourselves.
    """
    cdef Binding binding = binding_of(kernel)
    cdef tuple types = kernel._clsched_types
    cdef Engine engine = getattr(args[0] if args else options.get("queue"), "_clsched", None)
    binding.enter()
    try:
        if (
            types is None or len(args) != 3 + len(types) or (options and not OPTIONS.issuperset(options))
            or (len(types) != len(binding.arguments) and not _are_arrays_fit(types, args))
        ):
            event = kernel._clsched_invoker(kernel, *args, **options)
        else:
            wait_for = _set_arguments(binding, kernel, types, args, _option(options, "wait_for", None))
            event = _launch(
                args[0], engine, kernel, binding, args[1], args[2], _option(options, "global_offset", None),
                wait_for, _option(options, "g_times_l", False), _option(options, "allow_empty_ndrange", False),
            )
    finally:
        binding.callers -= 1
    if engine is not None:
        engine.upkeep()  # it may wait for the device, so others may come in first
    return event
