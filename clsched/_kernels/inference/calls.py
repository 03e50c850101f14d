"""What a call does with the pointers that it is given."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

from clsched._kernels.inference import clang, types
from clsched._kernels.inference.clang import Cursor, Type, api
from clsched._kernels.inference.graph import NOTHING, Body, Graph, Nodes

# The builtins of OpenCL C that take pointers, and whether they read and write through them.
_BUILTINS = [
    (re.compile(pattern), reads, writes)
    for pattern, reads, writes in [
        (r"vload(a?_half)?\d*|prefetch|atomic_load(_explicit)?", True, False),
        (r"vstore(a?_half)?\d*(_rt[enpz])?|sincos|fract|modf|frexp|remquo|lgamma_r", False, True),
        (r"atom(ic)?_(add|sub|xchg|inc|dec|cmpxchg|min|max|and|or|xor)|wait_group_events", True, True),
        (r"atomic_(init|store|exchange|(compare_exchange|fetch|flag)_\w+)(_explicit)?", True, True),
        (r"to_(global|local|private)|get_fence", False, False),
    ]
]
_GROUP_COPY = re.compile(r"async_work_group(_strided)?_copy")
_MAY_NOT_WRITE = re.compile(r"\w*(cmpxchg|compare_exchange|_min|_max)\w*|async_\w+|wait_group_events")
_ADDS_OFFSET = re.compile(r"vload\w*|vstore\w*|async_\w+")


class Calls:
    """A call counts for every function of its name: types choose the overload, and the device's may differ."""

    def __init__(self, declarations: Sequence[Cursor], graph: Graph, known: types.Types) -> None:
        self._graph, self._types = graph, known
        self._declared: defaultdict[str, dict[int, Cursor]] = defaultdict(dict)
        self._own: set[int] = set()  # the program's declarations; any other is the compiler's
        for declaration in declarations:
            if declaration.kind == clang.FUNCTION:
                self.declare(declaration)

    def declare(self, function: Cursor) -> None:
        definition = api.getCursorDefinition(function)
        self._own.add(function.identity)
        function = definition if definition.kind == clang.FUNCTION else function
        self._declared[clang.name_of(function)][function.identity] = function

    def is_overloaded(self, function: Cursor) -> bool:
        return len(self._declared[clang.name_of(function)]) > 1

    def follow(self, body: Body, call: Cursor, values: list[Nodes], given: list[Type]) -> Nodes:
        """The nodes that the result may point with."""
        callee = _callee(call)
        if callee is None:
            body.give_up("calls through an expression", call)
            return NOTHING
        name, result = clang.name_of(callee), types.type_of(call)
        body.calls.add(name)
        shape = [self._types.holds_address(type_) for type_ in (result, *given)]
        found = self._builtin(body, call, name, values)
        if found is None and callee.identity not in self._own and any(shape):
            body.give_up(f"calls {name}", call)
        found = found or NOTHING
        if callee.identity in self._own and len(self._declared[name]) == 1:
            body.acts += self._declared[name]

        for function in self._declared[name].values():
            targets = clang.parameters(function)
            if not api.isCursorDefinition(function):
                body.reach_beyond(f"calls {name}", call)
                self._graph.escaped.add(NOTHING.union(*values), call)
            elif len(targets) == len(values):
                taken = [types.result_of(function), *map(types.type_of, targets)]
                if shape != list(map(self._types.holds_address, taken)):
                    body.give_up(f"calls {name}, whose overloads differ in which arguments are pointers,", call)
                body.callees.append(function)
                for nodes, target in zip(values, targets, strict=True):
                    self._graph.assign(nodes, target.identity)
                found |= {function.identity}
            elif api.Cursor_isVariadic(function):
                body.give_up(f"calls the variadic function {name}", call)
        return found if result.kind in types.ADDRESSES else NOTHING

    def _builtin(self, body: Body, call: Cursor, name: str, values: list[Nodes]) -> Nodes | None:
        """None for one that is not listed."""
        everything = NOTHING.union(*values)
        if _GROUP_COPY.fullmatch(name):
            read, written = NOTHING.union(*values[1:]), NOTHING.union(*values[:1])
        elif use := next((use for pattern, *use in _BUILTINS if pattern.fullmatch(name)), None):
            read, written = (everything if does else NOTHING for does in use)
        else:
            return None
        self._graph.read.update(read)
        self._graph.written.add(written, call)
        if written and not (_MAY_NOT_WRITE.fullmatch(name) or self._declared[name]):
            body.acts.append(written)
        if _ADDS_OFFSET.fullmatch(name):
            body.moved.add(everything, call)
        return everything


def _callee(call: Cursor) -> Cursor | None:
    """The function that a call names outright."""
    named = clang.unwrap(clang.children(call)[0], clang.PARENS, clang.UNNAMED)
    function = api.getCursorReferenced(named)
    return function if named.kind == clang.NAME and function.kind == clang.FUNCTION else None
