"""Where pointers go: a flow-insensitive graph from parameters, through locals and calls, to their uses.

Only the uses listed here are harmless. A pointer that goes anywhere else (into memory, into an integer,
into a construct that is not listed) *escapes*, and counts as written. A pointer that comes back out of
memory has therefore escaped already, unless it was forged; each way to forge one is reported as reaching
beyond the arguments.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import attrs

from clsched._kernels.inference import clang
from clsched._kernels.inference.clang import Cursor, Type, api
from clsched._kernels.inference.report import CannotTell

MAX_DEPTH = 2500
MAX_NODES = 200_000

Nodes = frozenset[Hashable]
_NOTHING: Nodes = frozenset()
FROM_MEMORY = "from memory"

_ADDRESSES = clang.ARRAYS | {clang.POINTER_TYPE}
_ONLY_READS = re.compile(r"vload\w*|prefetch|atomic_load(_explicit)?")
_ONLY_WRITES = re.compile(r"vstore\w*|sincos|fract|modf|frexp|remquo|lgamma_r")
_CONVERTS = re.compile(r"to_(global|local|private)|get_fence")
_GROUP_COPY = re.compile(r"async_work_group(_strided)?_copy")
_OTHER_STATE = re.compile(r"(__builtin_)?printf|\w*pipe\w*|enqueue_\w+|get_default_queue|\w*_address")

_VALUE, _VARIABLE, _PLACE = range(3)


class _Result(NamedTuple):
    """An expression: a value that points where `nodes` do, the pointer variable `nodes`, or memory behind them."""

    form: int
    nodes: Nodes
    type: Type
    cursor: Cursor


@attrs.define
class Body:
    callees: list[Cursor] = attrs.Factory(list)
    beyond: tuple[str, Cursor] | None = None
    opaque: Cursor | None = None  # a construct that may do anything to any pointer
    differences: list[tuple[Nodes, Nodes, Cursor]] = attrs.Factory(list)


def holds_pointer(type_: Type) -> bool:
    if type_.kind in clang.ARRAYS:
        return holds_pointer(clang.target_of(type_))
    if type_.kind == clang.ATOMIC:
        return holds_pointer(api.getCanonicalType(api.Type_getValueType(type_)))
    if type_.kind == clang.RECORD:
        return any(holds_pointer(clang.type_of(field)) for field in clang.fields(type_))
    return type_.kind in (clang.POINTER_TYPE, clang.BLOCK_POINTER)


def is_state(variable: Cursor) -> bool:
    """Whether a variable that outlives a launch can change, or lead to something that can."""
    type_ = clang.type_of(variable)
    constant = type_.kind == clang.SAMPLER or re.search(r"^const |__constant\b", clang.spelling(type_))
    return holds_pointer(type_) or not constant


def _shape(type_: Type) -> str:
    return re.sub(r"\b(const|volatile|restrict|__private|__generic|__global|__local)\b|\s", "", clang.spelling(type_))


class Flow:
    """The graph of one program. Nodes are pointer variables and functions' results, by declaration."""

    def __init__(self, declarations: Sequence[Cursor]) -> None:
        self.edges: defaultdict[Hashable, set[Hashable]] = defaultdict(set)
        self.read: set[Hashable] = set()
        self.written: dict[Hashable, Cursor] = {}
        self.escaped: dict[Hashable, Cursor] = {}
        self._bodies: dict[int, Body] = {}
        self._state = {d.identity for d in declarations if d.kind == clang.VARIABLE and is_state(d)}
        self._declared = {d.identity for d in declarations if d.kind == clang.FUNCTION}
        self._visited = 0

    def bodies_under(self, kernel: Cursor) -> list[Body]:
        """The kernel's body and every body that it can call, each walked once for the whole program."""
        found: dict[int, Body] = {}
        unvisited = [kernel]
        while unvisited:
            function = unvisited.pop()
            if function.identity not in found:
                if function.identity not in self._bodies:
                    self._bodies[function.identity] = self._walk(function)
                found[function.identity] = self._bodies[function.identity]
                unvisited += found[function.identity].callees
        return list(found.values())

    def reach(self, start: Hashable) -> set[Hashable]:
        seen, unvisited = {start}, [start]
        while unvisited:
            new = self.edges[unvisited.pop()] - seen
            seen |= new
            unvisited += new
        return seen

    def _walk(self, function: Cursor) -> Body:
        """Evaluate the tree bottom-up, on a stack of our own: generated code nests deeply."""
        self._function, self._body = function, Body()
        self._in_statement_expression = 0
        stack: list[tuple[Cursor, list[Cursor], list[_Result]]] = [(function, self._children(function), [])]
        while stack:
            cursor, unvisited, results = stack[-1]
            if unvisited:
                child = unvisited.pop()
                stack.append((child, self._children(child), []))
                if len(stack) > MAX_DEPTH:
                    raise CannotTell(f"the source nests deeper than the limit of {MAX_DEPTH}")
                continue
            stack.pop()
            if clang.FIRST_EXPRESSION <= cursor.kind < clang.FIRST_STATEMENT:
                type_ = clang.type_of(cursor)
                form, nodes = self._expression(cursor, type_, results)
                stack[-1][2].append(_Result(form, nodes, type_, cursor))
            else:
                self._statement(cursor, results)
        return self._body

    def _children(self, cursor: Cursor) -> list[Cursor]:
        """In reverse order, without the parts that never run."""
        self._visited += 1
        if self._visited > MAX_NODES:
            raise CannotTell(f"the source expands past the limit of {MAX_NODES:,} syntax nodes")
        kind = cursor.kind
        if kind == clang.NAME or kind in clang.LITERALS or kind == clang.SIZEOF:
            return []
        if kind == clang.STATEMENT_EXPRESSION:
            self._in_statement_expression += 1
        found = clang.children(cursor)
        return found[:0:-1] if kind == clang.CALL else found[::-1]

    def _beyond(self, how: str, cursor: Cursor) -> None:
        self._body.beyond = self._body.beyond or (how, cursor)

    def _load(self, result: _Result) -> Nodes:
        """Use an expression as a value; the nodes that it may point with."""
        if result.form != _PLACE or result.type.kind in clang.ARRAYS:
            return result.nodes
        self.read.update(result.nodes)
        return frozenset([FROM_MEMORY]) if result.type.kind == clang.POINTER_TYPE else _NOTHING

    def _load_all(self, results: Iterable[_Result]) -> Nodes:
        return _NOTHING.union(*map(self._load, results))

    def _write(self, nodes: Nodes, cursor: Cursor) -> None:
        for node in nodes:
            self.written.setdefault(node, cursor)

    def _escape(self, nodes: Nodes, cursor: Cursor) -> None:
        for node in nodes:
            self.escaped.setdefault(node, cursor)

    def _assign(self, nodes: Nodes, target: Hashable) -> None:
        for node in nodes:
            self.edges[node].add(target)

    def _statement(self, cursor: Cursor, results: list[_Result]) -> None:
        kind = cursor.kind
        if kind == clang.ASM:
            self._beyond("holds inline assembly", cursor)
            self._escape(_NOTHING.union(*(result.nodes for result in results)), cursor)
            return
        values = self._load_all(results)
        if kind == clang.VARIABLE:
            self._assign(values, cursor.identity)
            if api.Cursor_getStorageClass(cursor) in (clang.STATIC, clang.EXTERN) and is_state(cursor):
                self._beyond(f"has the static variable {clang.name_of(cursor)}", cursor)
            if clang.type_of(cursor).kind == clang.POINTER_TYPE and any(
                child.kind >= clang.FIRST_ATTRIBUTE for child in clang.children(cursor)
            ):
                self._escape(frozenset([cursor.identity]), cursor)  # `cleanup` passes it to a hidden call
        elif kind == clang.RETURN:
            self._assign(values, self._function.identity)
        elif kind == clang.FUNCTION:
            self._declared.add(cursor.identity)
        elif self._in_statement_expression:
            self._escape(values, cursor)

    def _expression(self, cursor: Cursor, type_: Type, parts: list[_Result]) -> tuple[int, Nodes]:
        kind = cursor.kind
        if kind == clang.NAME:
            return self._name(cursor, type_)
        if kind == clang.CAST or (kind == clang.IMPLICIT and len(parts) == 1):
            return self._conversion(cursor, type_, parts[-1])
        if kind == clang.PARENS:
            return parts[0].form, parts[0].nodes
        if kind in (clang.BINARY, clang.COMPOUND_ASSIGN):
            return _VALUE, self._binary(cursor, *parts)
        if kind == clang.UNARY:
            return self._unary(cursor, parts[0])
        if kind == clang.SUBSCRIPT or (kind == clang.MEMBER and parts):
            return _PLACE, self._part_of(cursor, parts)
        if kind == clang.CONDITIONAL:
            self._load(parts[0])
            return _VALUE, self._load_all(parts[1:])
        if kind == clang.CALL:
            return _VALUE, self._call(cursor, [self._load(part) for part in parts])
        if kind == clang.STATEMENT_EXPRESSION:
            self._in_statement_expression -= 1
        elif kind == clang.BLOCK:
            self._body.opaque = cursor
            self._beyond("uses a block", cursor)
        # Not listed: pointers escape, and the result may be any of the operands, as with _Generic.
        self._escape(self._load_all(parts), cursor)
        return _PLACE, _NOTHING.union(*(part.nodes for part in parts if part.form == _PLACE))

    def _name(self, cursor: Cursor, type_: Type) -> tuple[int, Nodes]:
        is_address = type_.kind in _ADDRESSES
        if is_address or self._state:
            declaration = api.getCursorReferenced(cursor)
            if declaration.identity in self._state:
                self._beyond(f"uses the program-scope variable {clang.name_of(cursor)}", cursor)
            if is_address:
                return _VARIABLE, frozenset([declaration.identity])
        return _PLACE, _NOTHING

    def _conversion(self, cursor: Cursor, type_: Type, operand: _Result) -> tuple[int, Nodes]:
        to_address = type_.kind in _ADDRESSES
        if operand.type.kind not in _ADDRESSES:
            if to_address and not clang.is_zero(operand.cursor):
                self._beyond("makes a pointer from an integer", cursor)
                self._load(operand)
                return _VALUE, frozenset([FROM_MEMORY])
            # clang shows `v.x` like an implicit cast, so whether this is read or written is the parent's to say.
            return operand.form, operand.nodes
        nodes = self._load(operand)
        if not to_address:
            if type_.kind != clang.BOOL and not (type_.kind == clang.VOID and cursor.kind == clang.CAST):
                self._escape(nodes, cursor)
            return _VALUE, _NOTHING
        before, after = clang.target_of(operand.type), clang.target_of(type_)
        if (holds_pointer(before) or holds_pointer(after)) and _shape(before) != _shape(after):
            self._beyond("reinterprets memory that holds pointers", cursor)
        return _VALUE, nodes

    def _part_of(self, cursor: Cursor, parts: list[_Result]) -> Nodes:
        """`a[i]`, `i[a]`, `p->x`, `s.x` and `v[i]`."""
        whole = next((part for part in parts if part.type.kind in _ADDRESSES), parts[0])
        self._load_all(part for part in parts if part is not whole)
        is_address = whole.type.kind in _ADDRESSES
        if cursor.kind == clang.MEMBER:
            record = clang.target_of(whole.type) if is_address else whole.type
            if api.getTypeDeclaration(record).kind == clang.UNION and holds_pointer(record):
                self._beyond("keeps a pointer in a union", cursor)
        return self._load(whole) if is_address else whole.nodes

    def _unary(self, cursor: Cursor, operand: _Result) -> tuple[int, Nodes]:
        operator = api.getCursorUnaryOperatorKind(cursor)
        if operator == clang.DEREFERENCE:
            return _PLACE, self._load(operand)
        if operator == clang.ADDRESS_OF:
            if operand.form == _VARIABLE:
                self._escape(operand.nodes, cursor)
                self._assign(frozenset([FROM_MEMORY]), *operand.nodes)
                return _VALUE, _NOTHING
            return _VALUE, operand.nodes
        if operator in clang.INCREMENTS:
            if operand.form == _PLACE:
                self._write(operand.nodes, cursor)
            return _VALUE, self._load(operand)
        if operator <= clang.LAST_ARITHMETIC_UNARY:
            self._load(operand)
            return _VALUE, _NOTHING
        return operand.form, operand.nodes  # __real__, __imag__ and __extension__

    def _binary(self, cursor: Cursor, left: _Result, right: _Result) -> Nodes:
        operator = api.getCursorBinaryOperatorKind(cursor)
        value = self._load(right)
        if operator == clang.ASSIGN and left.form == _VARIABLE:
            self._assign(value, *left.nodes)
            return value
        if operator == clang.ASSIGN or cursor.kind == clang.COMPOUND_ASSIGN:
            self._escape(value, cursor)
            if left.form == _PLACE:
                self._write(left.nodes, cursor)
            return value if operator == clang.ASSIGN else self._load(left)
        other = self._load(left)
        if operator == clang.SUBTRACT and right.type.kind in _ADDRESSES:
            self._body.differences.append((other, value, cursor))
        elif operator in (clang.ADD, clang.SUBTRACT):
            return other | value
        return value if operator == clang.COMMA else _NOTHING

    def _call(self, cursor: Cursor, values: list[Nodes]) -> Nodes:
        callee = api.getCursorReferenced(cursor)
        definition = api.getCursorDefinition(callee)
        everything = _NOTHING.union(*values)
        if definition.kind == clang.FUNCTION:
            self._body.callees.append(definition)
            targets = clang.parameters(definition)
            for nodes, target in zip(values, targets, strict=False):
                self._assign(nodes, target.identity)
            self._escape(_NOTHING.union(*values[len(targets) :]), cursor)
            returns_address = clang.type_of(cursor).kind in _ADDRESSES
            return frozenset([definition.identity]) if returns_address else _NOTHING

        name = clang.name_of(callee)
        if callee.kind != clang.FUNCTION or callee.identity in self._declared or _OTHER_STATE.fullmatch(name):
            self._beyond(f"calls {name or 'through an expression'}", cursor)
            self._escape(everything, cursor)
        elif _CONVERTS.fullmatch(name):
            pass
        elif _ONLY_READS.fullmatch(name):
            self.read.update(everything)
        elif _ONLY_WRITES.fullmatch(name):
            self._write(everything, cursor)
        elif _GROUP_COPY.fullmatch(name):
            self._write(values[0], cursor)
            self.read.update(values[1])
        elif name.startswith(("atomic_", "atom_")):
            self._write(everything, cursor)
            self.read.update(everything)
        else:
            self._escape(everything, cursor)
        return everything if clang.type_of(cursor).kind in _ADDRESSES else _NOTHING
