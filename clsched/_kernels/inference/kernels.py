"""Reads each kernel's verdicts off the flow graph."""

from __future__ import annotations

import os
import re
from collections.abc import Hashable

from clsched._core.access import Access
from clsched._kernels.inference import clang
from clsched._kernels.inference.clang import Cursor, api
from clsched._kernels.inference.flow import FROM_MEMORY, Body, Flow, holds_pointer, is_state
from clsched._kernels.inference.report import Argument, KernelReport, ProgramReport
from clsched._kernels.inference.source import MAIN

_IMAGE_ACCESS = {"__read_only": Access.READ, "__write_only": Access.WRITE}


def _kernels(unit: clang.Unit) -> list[Cursor]:
    """libclang shows `kernel` as a nameless attribute, so this may list a few helpers too."""
    return [
        declaration
        for declaration in unit.declarations
        if declaration.kind == clang.FUNCTION
        and api.isCursorDefinition(declaration)
        and api.Cursor_getStorageClass(declaration) != clang.STATIC
        and api.getResultType(clang.type_of(declaration)).kind == clang.VOID
        and any(child.kind == clang.FIRST_ATTRIBUTE for child in clang.children(declaration))
    ]


def _where(cursor: Cursor) -> str:
    file, line = clang.position(cursor)
    return f"line {line}" if file.endswith(MAIN) else f"line {line} of {os.path.basename(file)}"


def _declared(parameter: Cursor) -> Argument:
    """What the type alone says."""
    name, type_ = clang.name_of(parameter), clang.type_of(parameter)
    if type_.kind in clang.IMAGES:
        qualifier = re.search(r"__read_only|__write_only|__read_write", clang.spelling(type_))
        word = qualifier[0] if qualifier else "__read_write"
        return Argument(name, True, _IMAGE_ACCESS.get(word, Access.READ_WRITE), f"a {word[2:]} image")
    if type_.kind != clang.POINTER_TYPE and type_.kind not in clang.ARRAYS:
        return Argument(name, False)
    target = _target_spelling(parameter)
    if "__constant" in target and "*" not in target:
        return Argument(name, True, Access.READ, "in constant memory")
    return Argument(name, "__local" not in target or "*" in target)


def _target_spelling(parameter: Cursor) -> str:
    type_ = clang.type_of(parameter)
    # An array's qualifiers sit on the array, not on its element.
    return clang.spelling(type_ if type_.kind in clang.ARRAYS else clang.target_of(type_))


def signatures(unit: clang.Unit, failure: str, beyond: str | None) -> ProgramReport:
    """For a program with errors, whose bodies may have lost statements."""
    if any(d.kind == clang.VARIABLE and is_state(d) for d in unit.declarations):
        beyond = "may use a program-scope variable"
    kernels = {}
    for kernel in _kernels(unit):
        parameters = clang.parameters(kernel)
        if not any(map(api.isInvalidDeclaration, [kernel, *parameters])):
            kernels[clang.name_of(kernel)] = KernelReport(tuple(map(_declared, parameters)), _indirect(parameters))
    return ProgramReport(kernels, failure, beyond)


def follow(unit: clang.Unit) -> ProgramReport:
    flow = Flow(unit.declarations)
    bodies = [(kernel, flow.bodies_under(kernel)) for kernel in _kernels(unit)]
    return ProgramReport({clang.name_of(kernel): _report(flow, kernel, under) for kernel, under in bodies})


def _indirect(parameters: list[Cursor]) -> str | None:
    for parameter in parameters:
        type_ = clang.type_of(parameter)
        if type_.kind in (clang.PIPE, clang.DEVICE_QUEUE):
            return f"takes the pipe or queue {clang.name_of(parameter)}"
        is_address = type_.kind == clang.POINTER_TYPE or type_.kind in clang.ARRAYS
        if holds_pointer(clang.target_of(type_) if is_address else type_):
            return f"finds pointers stored in {clang.name_of(parameter)}"
    return None


def _report(flow: Flow, kernel: Cursor, bodies: list[Body]) -> KernelReport:
    parameters = clang.parameters(kernel)
    reach = {source: flow.reach(source) for source in [FROM_MEMORY, *(p.identity for p in parameters)]}

    # `b[a - b]` is `a[0]`, so a difference is harmless only within one argument.
    escapes: dict[Hashable, Cursor] = {}
    for body in bodies:
        if body.opaque is not None:
            escapes |= dict.fromkeys(reach, body.opaque)
        for left, right, cursor in body.differences:
            on_left, on_right = ({s for s in reach if reach[s] & side} for side in (left, right))
            if on_left != on_right or len(on_left) > 1:
                escapes |= dict.fromkeys(on_left | on_right, cursor)

    arguments = []
    for parameter in parameters:
        argument = _declared(parameter)
        if argument.is_memory and argument.access is None:
            argument = _verdict(flow, parameter, reach[parameter.identity], escapes.get(parameter.identity))
        arguments.append(argument)
    found = [f"{body.beyond[0]} at {_where(body.beyond[1])}" for body in bodies if body.beyond]
    return KernelReport(tuple(arguments), _indirect(parameters) or next(iter(found), None))


def _verdict(flow: Flow, parameter: Cursor, nodes: set[Hashable], escape: Cursor | None) -> Argument:
    name = clang.name_of(parameter)
    writes = [flow.written[node] for node in nodes if node in flow.written]
    escapes = [flow.escaped[node] for node in nodes if node in flow.escaped] + ([escape] if escape else [])
    if writes:
        access = Access.READ_WRITE if escapes or nodes & flow.read else Access.WRITE
        is_const = _target_spelling(parameter).startswith("const ")
        return Argument(name, True, access, f"written at {_where(min(writes, key=clang.position))}", is_const)
    if escapes:
        where = _where(min(escapes, key=clang.position))
        return Argument(name, True, Access.READ_WRITE, f"may be written: its pointer escapes at {where}")
    return Argument(name, True, Access.READ, "never written")
