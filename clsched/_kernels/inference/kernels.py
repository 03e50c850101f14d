"""Reads each kernel's verdicts off the flow graph."""

from __future__ import annotations

import os
import re
from collections.abc import Hashable

import attrs

from clsched._core.access import Access
from clsched._kernels.inference import clang, types
from clsched._kernels.inference.clang import Cursor, api
from clsched._kernels.inference.flow import Flow, TooDeep
from clsched._kernels.inference.graph import FROM_MEMORY, NOTHING, Body, Graph, Nodes
from clsched._kernels.inference.report import Argument, CannotTell, KernelReport, ProgramReport, Space
from clsched._kernels.inference.source import MAIN
from clsched._kernels.inference.unit import Unit

_NULL = "null"
_SPACES = {types.GLOBAL: Space.GLOBAL, types.CONSTANT: Space.CONSTANT, types.LOCAL: Space.LOCAL}


def _kernels(unit: Unit) -> dict[str, Cursor]:
    """By their symbols, which is how the driver names them."""
    return {
        clang.text(api.Cursor_getMangling(declaration)): declaration
        for declaration in unit.declarations
        if declaration.kind == clang.FUNCTION
        and api.isCursorDefinition(declaration)
        and not any(map(api.isInvalidDeclaration, [declaration, *clang.parameters(declaration)]))
        and any(c.kind in clang.ATTRIBUTES and clang.attribute_name(c) == "kernel" for c in clang.children(declaration))
    }


def _where(cursor: Cursor) -> str:
    file, line = clang.position(cursor)
    return f"line {line}" if file.endswith(MAIN) else f"line {line} of {os.path.basename(file)}"


def _declared(parameter: Cursor, known: types.Types) -> Argument:
    """What the type alone says. Not so `constant`, which a cast can take away."""
    name, type_ = clang.name_of(parameter), types.type_of(parameter)
    if type_.kind in types.READ_IMAGES:
        return Argument(name, True, Access.READ, "a read_only image")
    if type_.kind in types.WRITE_IMAGES:
        return Argument(name, True, Access.WRITE, "a write_only image")
    if type_.kind in types.IMAGES:
        return Argument(name, True, Access.READ_WRITE, "a read_write image")
    if type_.kind not in types.ADDRESSES:
        return Argument(name, False)
    return Argument(name, known.space_of(types.behind(type_)) != types.LOCAL)


def _shared_state(unit: Unit, known: types.Types) -> str | None:
    has_state = any(d.kind == clang.VARIABLE and known.is_state(d) for d in unit.declarations)
    return "may use a program-scope variable" if has_state else None


def signatures(unit: Unit, failure: str, effect: str | None) -> ProgramReport:
    """For a program whose bodies cannot be followed. `effect` is what its text shows that they may do."""
    known, kernels = types.Types(), {}
    for name, kernel in _kernels(unit).items():
        parameters = clang.parameters(kernel)
        kernels[name] = KernelReport(tuple(_declared(p, known) for p in parameters), _indirect(parameters, known))
    return ProgramReport(kernels, failure, _shared_state(unit, known) or effect)


def follow(unit: Unit, effect: str | None) -> ProgramReport:
    known = types.Types()
    flow = Flow(unit.declarations, known)
    try:
        bodies = {name: (kernel, flow.bodies_under(kernel)) for name, kernel in _kernels(unit).items()}
    except TooDeep:
        raise
    except CannotTell as limit:
        return signatures(unit, str(limit), effect)
    kernels = {name: _report(flow, known, *found) for name, found in bodies.items()}
    return ProgramReport(kernels, None, _shared_state(unit, known) or effect)


def _indirect(parameters: list[Cursor], known: types.Types) -> str | None:
    for parameter in parameters:
        type_ = types.type_of(parameter)
        if type_.kind in (types.PIPE, types.DEVICE_QUEUE):
            return f"takes the pipe or queue {clang.name_of(parameter)}"
        if known.pointers_in(types.target_of(type_) if type_.kind in types.ADDRESSES else type_):
            return f"finds pointers stored in {clang.name_of(parameter)}"
    return None


def _report(flow: Flow, known: types.Types, kernel: Cursor, bodies: list[Body]) -> KernelReport:
    graph, parameters = flow.graph, clang.parameters(kernel)
    starts: dict[Hashable, Nodes] = {_NULL: NOTHING.union(*(body.null for body in bodies)), FROM_MEMORY: FROM_MEMORY}
    reach = {source: graph.reach(nodes) for source, nodes in starts.items()}
    reach |= {parameter.identity: graph.reach([parameter.identity]) for parameter in parameters}

    # `b[a - b]` is `a[0]`, so a difference is harmless only within one argument.
    escapes: dict[Hashable, Cursor] = {}
    numbered: set[Hashable] = {_NULL}  # the sources whose address the kernel can know
    for body in bodies:
        numbered |= {source for source in reach if body.numbered.among(reach[source])}
        if body.opaque is not None:
            escapes |= dict.fromkeys(reach, body.opaque)
        for left, right, cursor in body.differences:
            on_left, on_right = ({s for s in reach if reach[s] & side} for side in (left, right))
            if on_left != on_right or len(on_left) > 1:
                escapes |= dict.fromkeys(on_left | on_right, cursor)
                numbered |= on_left | on_right if _NULL in on_left | on_right else set()
    found = [body.beyond for body in bodies if body.beyond] or _forgeries(graph, bodies, reach, numbered)
    beyond = _indirect(parameters, known) or next((f"{how} at {_where(cursor)}" for how, cursor in found), None)
    is_all_shown = not beyond and not any(body.mixes_spaces for body in bodies)
    certain = flow.certain_writes(kernel) if is_all_shown else []
    targets = [{source for source in reach if reach[source] & nodes} for nodes in certain]

    arguments = []
    for parameter in parameters:
        argument, space, nodes = _declared(parameter, known), _space(parameter, known), reach[parameter.identity]
        if space is Space.CONSTANT:
            argument = attrs.evolve(argument, access=Access.READ, evidence="in constant memory")
        elif argument.is_memory and argument.access is None:
            argument = _verdict(graph, parameter, nodes, escapes.get(parameter.identity))
            argument = attrs.evolve(argument, is_always_written={parameter.identity} in targets)
        elif space is Space.VALUE and (graph.written.among(nodes) or graph.escaped.among(nodes)):
            argument = attrs.evolve(argument, is_changed=True)
        arguments.append(attrs.evolve(argument, space=space, type=_spelling(parameter)))
    calls = tuple(sorted(set().union(*(body.calls for body in bodies))))
    has_locals = any(body.has_local_variables for body in bodies)
    has_groups = has_locals or any(argument.space is Space.LOCAL for argument in arguments)
    has_groups |= any("reqd_" in name for name in bodies[0].attributes)
    block = next(part for part in clang.children(kernel) if part.kind == clang.BLOCK)
    is_at_hand = clang.position(block)[0].endswith(MAIN) and not any(body.has_local_variables for body in bodies[1:])
    body_at = clang.offset(block) if is_at_hand else None
    attributes = bodies[0].attributes | {"optnone"}.intersection(name for body in bodies for name in body.attributes)
    attributes |= {"overloadable"} if flow.calls.is_overloaded(kernel) else set()
    return KernelReport(
        tuple(arguments), beyond, calls, has_locals, has_groups, tuple(sorted(attributes)), flow.stack_bytes(kernel),
        body_at,
    )  # fmt: skip


def _space(parameter: Cursor, known: types.Types) -> Space:
    type_ = types.type_of(parameter)
    if type_.kind in types.ADDRESSES:
        return _SPACES.get(known.space_of(types.behind(type_)), Space.OTHER)
    is_object = type_.kind in (*types.IMAGES, types.SAMPLER, types.PIPE, types.DEVICE_QUEUE)
    return Space.OTHER if is_object else Space.VALUE


def _spelling(parameter: Cursor) -> str:
    """With the program's own names for types, which mean the same to the device."""
    spelled = re.sub(r"\b__private\b", "", clang.text(api.getTypeSpelling(api.getCursorType(parameter))))
    return re.sub(r"\[[^]]*\]", "(*)", spelled, count=1) if types.type_of(parameter).kind in types.ARRAYS else spelled


def _forgeries(
    graph: Graph, bodies: list[Body], reach: dict[Hashable, set[Hashable]], numbered: set[Hashable]
) -> list[tuple[str, Cursor]]:
    """With the right integer added, a pointer whose own address is known points anywhere."""
    nodes = set().union(*(reach[source] for source in numbered))
    if graph.escaped.among(nodes) or FROM_MEMORY in numbered:
        nodes |= reach[FROM_MEMORY]
    if FROM_MEMORY in numbered:  # which may be any pointer that has escaped
        nodes = nodes.union(*(found for found in reach.values() if graph.escaped.among(found)))
    moves = sorted((cursor for body in bodies for cursor in body.moved.among(nodes)), key=clang.position)
    return [("adds an integer to a pointer that may be null, or whose address it knows,", move) for move in moves[:1]]


def _verdict(graph: Graph, parameter: Cursor, nodes: set[Hashable], escape: Cursor | None) -> Argument:
    name = clang.name_of(parameter)
    writes = graph.written.among(nodes)
    escapes = graph.escaped.among(nodes) + ([escape] if escape else [])
    if writes:
        access = Access.READ_WRITE if escapes or nodes & graph.read else Access.WRITE
        is_const = bool(api.isConstQualifiedType(types.behind(types.type_of(parameter))))
        return Argument(name, True, access, f"written at {_where(min(writes, key=clang.position))}", is_const)
    if escapes:
        where = _where(min(escapes, key=clang.position))
        return Argument(name, True, Access.READ_WRITE, f"may be written: its pointer escapes at {where}")
    return Argument(name, True, Access.READ, "never written")
