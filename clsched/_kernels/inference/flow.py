"""Where pointers go: from parameters, through locals and calls, to their uses, in whatever order.

Only the syntax listed here is understood; any other makes the analysis give up on the kernel. A pointer that goes into
memory or into an integer *escapes*, and counts as written. A pointer that comes back out of memory has therefore
escaped already, unless it was forged; each way to forge one is reported as reaching beyond the arguments.
"""

from __future__ import annotations

import sys
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from clsched._kernels.inference import certainty, clang, types
from clsched._kernels.inference.calls import Calls
from clsched._kernels.inference.certainty import Certain
from clsched._kernels.inference.clang import Cursor, Type, api
from clsched._kernels.inference.graph import FROM_MEMORY, NOTHING, Body, Graph, Nodes
from clsched._kernels.inference.report import CannotTell
from clsched._kernels.inference.types import ADDRESSES

MAX_DEPTH = 2500
MAX_NODES = 200_000

_LEAVES = clang.LITERALS | {clang.NAME, clang.SIZEOF}
_NEVER_RUN = frozenset(
    (clang.STRUCT, clang.UNION, clang.ENUM, clang.TYPEDEF, clang.STATIC_ASSERT, *clang.REFERENCES, *clang.ATTRIBUTES)
)
_HARMLESS_ATTRIBUTES = frozenset(
    """
    kernel reqd_work_group_size work_group_size_hint vec_type_hint intel_reqd_sub_group_size
    amdgpu_flat_work_group_size amdgpu_waves_per_eu amdgpu_num_sgpr amdgpu_num_vgpr overloadable always_inline
    noinline forceinline gnu_inline flatten const pure convergent noduplicate nothrow noreturn nonnull unused
    maybe_unused used deprecated warn_unused_result hot cold optnone nodebug visibility annotate aligned Alignas
    align_value packed nosvm read_only write_only read_write
    """.split()  # noqa: SIM905
)
_UNLISTED = "uses syntax that the analysis does not follow"

_MAKE_OBJECTS = (clang.CALL, clang.CONDITIONAL, clang.BINARY, clang.COMPOUND_LITERAL, clang.STATEMENT_EXPRESSION)

_VALUE, _VARIABLE, _PLACE = range(3)


class TooDeep(CannotTell):
    """Nothing is said of such a program, as for one that is too deep for clang."""


class _Result(NamedTuple):
    """An expression: a value that points where `nodes` do, the pointer variable `nodes`, or memory behind them."""

    form: int
    nodes: Nodes
    type: Type
    cursor: Cursor


class Flow:
    """Builds the graph of one program."""

    def __init__(self, declarations: Sequence[Cursor], known: types.Types) -> None:
        self.graph, self._types = Graph(), known
        self.calls = Calls(declarations, self.graph, known)
        self._bodies: dict[int, Body] = {}
        self._state = {d.identity for d in declarations if d.kind == clang.VARIABLE and known.is_state(d)}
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

    def stack_bytes(self, kernel: Cursor) -> int:
        """As if every call were inlined, and none shared its room with another. Recursion has no bound."""
        total = {kernel.identity: sys.maxsize}
        path = [(kernel.identity, iter(self._bodies[kernel.identity].callees))]
        while path:
            key, callees = path[-1]
            if (callee := next((each.identity for each in callees if each.identity not in total), None)) is not None:
                total[callee] = sys.maxsize
                path.append((callee, iter(self._bodies[callee].callees)))
            else:
                body = self._bodies[path.pop()[0]]
                total[key] = min(body.stack_bytes + sum(total[each.identity] for each in body.callees), sys.maxsize)
        return total[kernel.identity]

    def certain_writes(self, kernel: Cursor) -> list[Nodes]:
        """Every work-item writes through one node of each."""
        acts, unvisited = set[Hashable](), [kernel.identity]
        while unvisited:
            new = self._bodies[unvisited.pop()].certain - acts
            acts |= new
            unvisited += [act for act in new if isinstance(act, int) and act in self._bodies]
        return [act for act in acts if isinstance(act, frozenset)]

    def _walk(self, function: Cursor) -> Body:
        """Evaluate the tree bottom-up, on a stack of our own: generated code nests deeply."""
        self._function, self._body = function, Body()
        self._in_statement_expression = 0
        stack: list[tuple[Cursor, list[Cursor], list[_Result], list[Certain]]]
        stack = [(function, self._children(function), [], [])]
        while True:
            cursor, unvisited, results, certain = stack[-1]
            if unvisited:
                child = unvisited.pop()
                stack.append((child, self._children(child), [], []))
                if len(stack) > MAX_DEPTH:
                    raise TooDeep(f"the source nests deeper than the limit of {MAX_DEPTH}")
                continue
            stack.pop()
            self._body.acts.clear()
            if cursor.kind in clang.EXPRESSIONS:
                stack[-1][2].append(self._evaluate(cursor, results))
            else:
                self._statement(cursor, results)
            whole = certainty.combine(cursor, certain, self._body.acts)
            if not stack:
                self._body.certain = whole.acts
                return self._body
            stack[-1][3].append(whole)

    def _children(self, cursor: Cursor) -> list[Cursor]:
        """In reverse order, without the parts that never run."""
        self._visited += 1
        if self._visited > MAX_NODES:
            raise CannotTell(f"the source expands past the limit of {MAX_NODES:,} syntax nodes")
        kind = cursor.kind
        if kind in _LEAVES:
            return []
        found = clang.children(cursor)
        if kind == clang.CALL:
            return found[:0:-1]
        if kind == clang.STATEMENT_EXPRESSION:
            self._in_statement_expression += 1
        elif kind == clang.UNNAMED_STATEMENT and [child.kind in clang.STATEMENTS for child in found] != [True]:
            self._body.give_up(_UNLISTED, cursor)  # else it is a statement with an attribute, such as `unroll`
        elif kind in (clang.FUNCTION, clang.VARIABLE, clang.PARAMETER):
            self._body.stack_bytes += self._types.stack_bytes(types.type_of(cursor))
            for name in [clang.attribute_name(child) for child in found if child.kind in clang.ATTRIBUTES]:
                self._body.attributes.add(name)
                if name not in _HARMLESS_ATTRIBUTES:
                    self._body.give_up(f"has the attribute {name or 'asm'}", cursor)  # `cleanup` makes a hidden call
        return [child for child in reversed(found) if child.kind not in _NEVER_RUN]

    def _load(self, result: _Result) -> Nodes:
        """Use an expression as a value; the nodes that it may point with."""
        if result.form != _PLACE or result.type.kind in types.ARRAYS:
            return result.nodes
        self.graph.read.update(result.nodes)
        return FROM_MEMORY if result.type.kind == types.POINTER else NOTHING

    def _load_all(self, results: Iterable[_Result]) -> Nodes:
        return NOTHING.union(*map(self._load, results))

    def _move(self, address: _Result, cursor: Cursor) -> Nodes:
        """Load an operand to which an integer is added."""
        nodes = self._load(address)
        self._body.moved.add(nodes, cursor)
        return nodes

    def _write(self, target: _Result, cursor: Cursor) -> None:
        if target.form == _PLACE and target.nodes:
            self.graph.written.add(target.nodes, cursor)
            self._body.acts.append(target.nodes)

    def _statement(self, cursor: Cursor, results: list[_Result]) -> None:
        kind, values = cursor.kind, self._load_all(results)
        if kind == clang.VARIABLE:
            self.graph.assign(values, cursor.identity)
            self._body.has_local_variables |= self._types.space_of(types.type_of(cursor)) == types.LOCAL
            if api.Cursor_getStorageClass(cursor) in (clang.STATIC, clang.EXTERN) and self._types.is_state(cursor):
                self._body.reach_beyond(f"has the static variable {clang.name_of(cursor)}", cursor)
        elif kind == clang.RETURN:
            self.graph.assign(values, self._function.identity)
        elif kind == clang.FUNCTION:
            self.calls.declare(cursor)
        elif kind == clang.ASM:
            self._body.reach_beyond("holds inline assembly", cursor)
            self.graph.escaped.add(NOTHING.union(*(result.nodes for result in results)), cursor)
        elif kind not in clang.STATEMENTS and kind not in (clang.PARAMETER, clang.UNNAMED_STATEMENT):
            self._body.give_up(_UNLISTED, cursor)
        elif self._in_statement_expression:
            self.graph.escaped.add(values, cursor)

    def _evaluate(self, cursor: Cursor, parts: list[_Result]) -> _Result:
        type_ = types.type_of(cursor)
        if cursor.kind == clang.UNNAMED and type_.kind == types.VOID and len(parts) == 1:
            return parts[0]  # an initialiser that names its member
        if self._types.has_pointer_in_union(type_):
            self._body.reach_beyond("keeps a pointer in a union", cursor)
        if cursor.kind in _MAKE_OBJECTS:
            self._body.stack_bytes += self._types.stack_bytes(type_)
        return _Result(*self._expression(cursor, type_, parts), type_, cursor)

    def _expression(self, cursor: Cursor, type_: Type, parts: list[_Result]) -> tuple[int, Nodes]:
        kind = cursor.kind
        if kind == clang.NAME and type_.kind not in types.FUNCTIONS:
            return self._name(cursor, type_)
        if kind == clang.CAST or (kind == clang.UNNAMED and len(parts) == 1):
            return self._conversion(cursor, type_, parts[-1])
        if kind in clang.LITERALS or kind == clang.SIZEOF:
            return _VALUE, NOTHING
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
            values = [self._load(part) for part in parts]
            return _VALUE, self.calls.follow(self._body, cursor, values, [part.type for part in parts])
        if kind in (clang.LIST, clang.COMPOUND_LITERAL):
            self._initialise(cursor, type_, parts[-1:] if kind == clang.COMPOUND_LITERAL else parts)
            return _PLACE, NOTHING
        if kind == clang.STATEMENT_EXPRESSION:
            self._in_statement_expression -= 1
            return _PLACE, NOTHING
        # Such as `x ?: y` and _Generic. Without pointers, the most that they can do is to stand for an operand.
        if kind not in (clang.UNNAMED, clang.GENERIC) or any(
            map(self._types.holds_address, (type_, *(part.type for part in parts)))
        ):
            self._body.give_up(_UNLISTED, cursor)
        self._load_all(parts)
        return _PLACE, NOTHING.union(*(part.nodes for part in parts if part.form == _PLACE))

    def _initialise(self, cursor: Cursor, type_: Type, parts: list[_Result]) -> None:
        """Each pointer that a list leaves out is null."""
        values = self._load_all(parts)
        if sum(self._types.pointers_in(part.type) for part in parts) < self._types.pointers_in(type_):
            values |= self._body.null
        self.graph.escaped.add(values, cursor)

    def _name(self, cursor: Cursor, type_: Type) -> tuple[int, Nodes]:
        is_address = type_.kind in ADDRESSES
        if is_address or self._state or type_.kind in types.COMPOSITES:
            declaration = api.getCursorReferenced(cursor)
            if declaration.identity in self._state:
                self._body.reach_beyond(f"uses the program-scope variable {clang.name_of(cursor)}", cursor)
            if is_address:
                return _VARIABLE, frozenset([declaration.identity])
            if declaration.kind == clang.PARAMETER and type_.kind in types.COMPOSITES:  # to see whether it is changed
                return _PLACE, frozenset([declaration.identity])
        return _PLACE, NOTHING

    def _conversion(self, cursor: Cursor, type_: Type, operand: _Result) -> tuple[int, Nodes]:
        if operand.type.kind not in ADDRESSES:
            if type_.kind == types.POINTER and clang.is_zero(operand.cursor):
                return _VALUE, self._body.null
            gains_pointers = self._types.pointers_in(type_) and not types.have_one_layout(operand.type, type_)
            if type_.kind in ADDRESSES or gains_pointers:
                self._body.reach_beyond("makes a pointer from an integer", cursor)
                self._load(operand)
                return _VALUE, FROM_MEMORY
            # clang shows `v.x` like an implicit cast, so whether this is read or written is the parent's to say.
            return operand.form, operand.nodes
        nodes = self._load(operand)
        if type_.kind not in ADDRESSES:
            if type_.kind not in (types.BOOL, types.VOID):
                self.graph.escaped.add(nodes, cursor)
                self._body.numbered.add(nodes, cursor)
            return _VALUE, NOTHING
        before, after = (self._types.space_of(types.behind(each)) for each in (operand.type, type_))
        self._body.mixes_spaces |= after == types.GENERIC and before not in (types.GLOBAL, types.GENERIC)
        if nodes != self._body.null and (how := self._types.misreading(operand.type, type_)):
            self._body.reach_beyond(how, cursor)
        return _VALUE, nodes

    def _part_of(self, cursor: Cursor, parts: list[_Result]) -> Nodes:
        """`a[i]`, `i[a]`, `p->x`, `s.x` and `v[i]`."""
        whole = next((part for part in parts if part.type.kind in ADDRESSES), parts[0])
        self._load_all(part for part in parts if part is not whole)
        if whole.type.kind not in ADDRESSES:
            return whole.nodes
        if cursor.kind == clang.SUBSCRIPT:
            return self._move(whole, cursor)
        if self._types.has_pointer_in_union(types.target_of(whole.type)):
            self._body.reach_beyond("keeps a pointer in a union", cursor)
        return self._load(whole)

    def _unary(self, cursor: Cursor, operand: _Result) -> tuple[int, Nodes]:
        operator = api.getCursorUnaryOperatorKind(cursor)
        if operator == clang.DEREFERENCE:
            return _PLACE, self._load(operand)
        if operator == clang.ADDRESS_OF:
            if operand.form == _VARIABLE:
                self.graph.escaped.add(operand.nodes, cursor)
                self.graph.assign(FROM_MEMORY, *operand.nodes)
                return _VALUE, NOTHING
            return _VALUE, operand.nodes
        if operator in clang.INCREMENTS:
            self._write(operand, cursor)
            return _VALUE, self._load(operand)
        if operator <= clang.LAST_ARITHMETIC_UNARY:
            self._load(operand)
            return _VALUE, NOTHING
        return operand.form, operand.nodes  # __real__, __imag__ and __extension__

    def _binary(self, cursor: Cursor, left: _Result, right: _Result) -> Nodes:
        operator = api.getCursorBinaryOperatorKind(cursor)
        if operator == clang.SUBTRACT and right.type.kind in ADDRESSES:
            self._body.differences.append((self._load(left), self._load(right), cursor))
            return NOTHING
        if operator in (clang.ADD, clang.SUBTRACT):
            return self._move(left, cursor) | self._move(right, cursor)
        value = self._load(right)
        if operator == clang.ASSIGN and left.form == _VARIABLE:
            self.graph.assign(value, *left.nodes)
            return value
        if operator == clang.ASSIGN or cursor.kind == clang.COMPOUND_ASSIGN:
            self.graph.escaped.add(value, cursor)
            self._write(left, cursor)
            return value if operator == clang.ASSIGN else self._move(left, cursor)
        self._load(left)
        return value if operator == clang.COMMA else NOTHING
