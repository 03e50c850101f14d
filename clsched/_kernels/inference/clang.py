"""The few libclang calls that the analysis needs.

The wheel's Python classes hide operator kinds and cost several times as much per node, so only its
library is used.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator, Sequence
from ctypes import POINTER, byref, c_char_p, c_int, c_longlong, c_uint, c_ulong, c_void_p
from typing import Any

from clsched._kernels.inference.report import CannotTell

# CXCursorKind
UNION, FUNCTION, VARIABLE = 3, 8, 9
FIRST_EXPRESSION = IMPLICIT = 100
NAME, MEMBER, CALL, BLOCK = 101, 102, 103, 105
LITERALS = range(106, 111)
PARENS, UNARY, SUBSCRIPT, BINARY, COMPOUND_ASSIGN, CONDITIONAL, CAST = range(111, 118)
STATEMENT_EXPRESSION, SIZEOF = 121, 136
FIRST_STATEMENT, RETURN, ASM, FIRST_ATTRIBUTE = 200, 214, 215, 400

# CXTypeKind
VOID, BOOL, POINTER_TYPE, BLOCK_POINTER, RECORD, PIPE, ATOMIC = 2, 3, 101, 102, 105, 120, 177
ARRAYS = frozenset((112, 114, 115))
IMAGES = range(121, 157)
SAMPLER, DEVICE_QUEUE = 157, 159

# CXUnaryOperatorKind, CXBinaryOperatorKind, CX_StorageClass
INCREMENTS, ADDRESS_OF, DEREFERENCE, LAST_ARITHMETIC_UNARY = range(1, 5), 5, 6, 10
ADD, SUBTRACT, ASSIGN, COMMA = 6, 7, 22, 33
EXTERN, STATIC = 2, 3


class Cursor(ctypes.Structure):
    """For a declaration, `identity` is the address of its node."""

    _fields_ = (("kind", c_int), ("xdata", c_int), ("identity", c_void_p), ("data", c_void_p * 2))


class Type(ctypes.Structure):
    _fields_ = (("kind", c_int), ("identity", c_void_p), ("unit", c_void_p))


class _String(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("flags", c_uint))


class _Location(ctypes.Structure):
    _fields_ = (("pointers", c_void_p * 2), ("offset", c_uint))


class _File(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("contents", c_char_p), ("length", c_ulong))


_Visitor = ctypes.CFUNCTYPE(c_int, Cursor, Cursor, ctypes.py_object)
_FieldVisitor = ctypes.CFUNCTYPE(c_int, Cursor, ctypes.py_object)
_IncludeVisitor = ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_uint, ctypes.py_object)

_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "createIndex": (c_void_p, c_int, c_int),
    "disposeIndex": (None, c_void_p),
    "parseTranslationUnit": (
        c_void_p,
        c_void_p,
        c_char_p,
        POINTER(c_char_p),
        c_int,
        POINTER(_File),
        c_uint,
        c_uint,
    ),
    "disposeTranslationUnit": (None, c_void_p),
    "getTranslationUnitCursor": (Cursor, c_void_p),
    "getNumDiagnostics": (c_uint, c_void_p),
    "getDiagnostic": (c_void_p, c_void_p, c_uint),
    "getDiagnosticSeverity": (c_int, c_void_p),
    "formatDiagnostic": (_String, c_void_p, c_uint),
    "getInclusions": (None, c_void_p, _IncludeVisitor, ctypes.py_object),
    "getFileName": (_String, c_void_p),
    "getCString": (c_char_p, _String),
    "disposeString": (None, _String),
    "visitChildren": (c_uint, Cursor, _Visitor, ctypes.py_object),
    "getCursorSpelling": (_String, Cursor),
    "getCursorLocation": (_Location, Cursor),
    "getExpansionLocation": (None, _Location, POINTER(c_void_p), POINTER(c_uint), c_void_p, c_void_p),
    "getCursorReferenced": (Cursor, Cursor),
    "getCursorDefinition": (Cursor, Cursor),
    "isCursorDefinition": (c_uint, Cursor),
    "getCursorUnaryOperatorKind": (c_int, Cursor),
    "getCursorBinaryOperatorKind": (c_int, Cursor),
    "Cursor_getNumArguments": (c_int, Cursor),
    "Cursor_getArgument": (Cursor, Cursor, c_uint),
    "Cursor_getStorageClass": (c_int, Cursor),
    "Cursor_Evaluate": (c_void_p, Cursor),
    "EvalResult_getKind": (c_int, c_void_p),
    "EvalResult_getAsLongLong": (c_longlong, c_void_p),
    "EvalResult_dispose": (None, c_void_p),
    "getCursorType": (Type, Cursor),
    "getCanonicalType": (Type, Type),
    "getTypeSpelling": (_String, Type),
    "getPointeeType": (Type, Type),
    "getArrayElementType": (Type, Type),
    "getTypeDeclaration": (Cursor, Type),
    "getResultType": (Type, Type),
    "isInvalidDeclaration": (c_uint, Cursor),
    "Type_getValueType": (Type, Type),
    "Type_visitFields": (c_uint, Type, _FieldVisitor, ctypes.py_object),
}


class _Library:
    """`api.name` is `clang_name`."""

    @functools.cached_property
    def _library(self) -> ctypes.CDLL:
        from clang.cindex import conf  # type: ignore[import-untyped]

        return ctypes.CDLL(conf.get_filename())

    def __getattr__(self, name: str) -> Any:
        try:
            function = getattr(self._library, f"clang_{name}")
        except (ImportError, OSError, AttributeError) as error:
            raise CannotTell(f"libclang 18 or later cannot be loaded: {error}") from error
        function.restype, *function.argtypes = _PROTOTYPES[name]
        setattr(self, name, function)
        return function


api = _Library()


def _collect_child(child: Cursor, _parent: Cursor, found: list[Cursor]) -> int:
    found.append(child)
    return 1


def _collect_field(field: Cursor, found: list[Cursor]) -> int:
    found.append(field)
    return 1


def _collect_include(file: int, _stack: int, depth: int, found: list[str]) -> None:
    if depth:
        found.append(_text(api.getFileName(file)))


_COLLECT_CHILD = _Visitor(_collect_child)
_COLLECT_FIELD = _FieldVisitor(_collect_field)
_COLLECT_INCLUDE = _IncludeVisitor(_collect_include)


def _text(string: _String) -> str:
    text = api.getCString(string) or b""
    api.disposeString(string)
    return os.fsdecode(text)


def children(cursor: Cursor) -> list[Cursor]:
    found: list[Cursor] = []
    api.visitChildren(cursor, _COLLECT_CHILD, found)
    return found


def fields(record: Type) -> list[Cursor]:
    found: list[Cursor] = []
    api.Type_visitFields(record, _COLLECT_FIELD, found)
    return found


def parameters(function: Cursor) -> list[Cursor]:
    return [api.Cursor_getArgument(function, i) for i in range(api.Cursor_getNumArguments(function))]


def name_of(cursor: Cursor) -> str:
    return _text(api.getCursorSpelling(cursor))


def type_of(cursor: Cursor) -> Type:
    return api.getCanonicalType(api.getCursorType(cursor))


def spelling(type_: Type) -> str:
    return _text(api.getTypeSpelling(type_))


def target_of(type_: Type) -> Type:
    """What a pointer points to, or an array holds."""
    return api.getCanonicalType((api.getArrayElementType if type_.kind in ARRAYS else api.getPointeeType)(type_))


def position(cursor: Cursor) -> tuple[str, int]:
    file, line = c_void_p(), c_uint()
    api.getExpansionLocation(api.getCursorLocation(cursor), byref(file), byref(line), None, None)
    return _text(api.getFileName(file)), line.value


def is_zero(expression: Cursor) -> bool:
    result = api.Cursor_Evaluate(expression)
    if not result:
        return False
    zero = api.EvalResult_getKind(result) == 1 and api.EvalResult_getAsLongLong(result) == 0
    api.EvalResult_dispose(result)
    return zero


class Unit:
    """A parsed program. Its cursors are valid only inside `parse`."""

    def __init__(self, handle: int) -> None:
        self.declarations = children(api.getTranslationUnitCursor(handle))
        self.headers: list[str] = []
        api.getInclusions(handle, _COLLECT_INCLUDE, self.headers)
        diagnostics = (api.getDiagnostic(handle, i) for i in range(api.getNumDiagnostics(handle)))
        errors = [found for found in diagnostics if api.getDiagnosticSeverity(found) >= 3]
        self.error = _text(api.formatDiagnostic(errors[0], 1)) if errors else None
        self.is_cut_short = any(api.getDiagnosticSeverity(found) >= 4 for found in errors)


@contextlib.contextmanager
def parse(main: str, files: dict[str, bytes], arguments: Sequence[str]) -> Iterator[Unit]:
    index = api.createIndex(0, 0)
    unsaved = (_File * len(files))(*(_File(os.fsencode(name), text, len(text)) for name, text in files.items()))
    argv = (c_char_p * len(arguments))(*map(os.fsencode, arguments))
    handle = api.parseTranslationUnit(index, os.fsencode(main), argv, len(argv), unsaved, len(files), 0)
    try:
        if not handle:
            raise CannotTell("clang refused the source or its options")
        yield Unit(handle)
    finally:
        api.disposeTranslationUnit(handle)
        api.disposeIndex(index)
