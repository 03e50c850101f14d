"""The few libclang calls that the analysis needs.

The wheel's Python classes hide operator kinds and cost several times as much per node, so only its
library is used.
"""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable
from ctypes import POINTER, byref, c_char_p, c_int, c_longlong, c_size_t, c_uint, c_ulong, c_void_p
from typing import Any

from clsched._kernels.inference.report import CannotTell

# CXCursorKind
STRUCT, UNION, ENUM, FUNCTION, VARIABLE, PARAMETER = 2, 3, 5, 8, 9, 10
TYPEDEF, STATIC_ASSERT = 20, 602
REFERENCES = (43, 47, 48)  # to a type, a member and a label
EXPRESSIONS = frozenset((*range(100, 200), 280))  # __builtin_bit_cast is numbered among the statements
UNNAMED = 100  # every expression for which libclang has no kind; most are implicit casts
NAME, MEMBER, CALL, INTEGER = 101, 102, 103, 106
LITERALS = frozenset((*range(106, 111), 130))
PARENS, UNARY, SUBSCRIPT, BINARY, COMPOUND_ASSIGN, CONDITIONAL, CAST, COMPOUND_LITERAL, LIST = range(111, 120)
STATEMENT_EXPRESSION, GENERIC, SIZEOF = 121, 122, 136
UNNAMED_STATEMENT, BLOCK, ASM = 200, 202, 215
IF, SWITCH, WHILE, DO, FOR, GOTO = range(205, 211)
CONTINUE, BREAK, RETURN = range(212, 215)
STATEMENTS = frozenset((*range(201, 211), 212, 213, RETURN, 230, 231))  # those of C, without the indirect goto
ATTRIBUTES = range(400, 500)
MACRO, INCLUDE = 501, 503

# CXUnaryOperatorKind, CXBinaryOperatorKind, CX_StorageClass, CXTokenKind
INCREMENTS, ADDRESS_OF, DEREFERENCE, LAST_ARITHMETIC_UNARY = range(1, 5), 5, 6, 10
ADD, SUBTRACT, AND, OR, ASSIGN, COMMA = 6, 7, 20, 21, 22, 33
EXTERN, STATIC = 2, 3
KEYWORD, IDENTIFIER, COMMENT = 1, 2, 4


class Cursor(ctypes.Structure):
    """For a declaration, `identity` is the address of its node."""

    _fields_ = (("kind", c_int), ("xdata", c_int), ("identity", c_void_p), ("data", c_void_p * 2))


class Type(ctypes.Structure):
    _fields_ = (("kind", c_int), ("identity", c_void_p), ("unit", c_void_p))


class _String(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("flags", c_uint))


class _Location(ctypes.Structure):
    _fields_ = (("pointers", c_void_p * 2), ("offset", c_uint))


class _Range(ctypes.Structure):
    _fields_ = (("pointers", c_void_p * 2), ("start", c_uint), ("end", c_uint))


class Token(ctypes.Structure):
    """Within one file, locations differ as byte offsets do."""

    _fields_ = (("kind", c_uint), ("location", c_uint), ("length", c_uint), ("unused", c_uint), ("data", c_void_p))


class File(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("contents", c_char_p), ("length", c_ulong))


_Visitor = ctypes.CFUNCTYPE(c_int, Cursor, Cursor, ctypes.py_object)
_FieldVisitor = ctypes.CFUNCTYPE(c_int, Cursor, ctypes.py_object)

_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "createIndex": (c_void_p, c_int, c_int),
    "parseTranslationUnit": (
        c_void_p,
        c_void_p,
        c_char_p,
        POINTER(c_char_p),
        c_int,
        POINTER(File),
        c_uint,
        c_uint,
    ),
    "disposeTranslationUnit": (None, c_void_p),
    "getTranslationUnitCursor": (Cursor, c_void_p),
    "getNumDiagnostics": (c_uint, c_void_p),
    "getDiagnostic": (c_void_p, c_void_p, c_uint),
    "getDiagnosticSeverity": (c_int, c_void_p),
    "formatDiagnostic": (_String, c_void_p, c_uint),
    "getDiagnosticLocation": (_Location, c_void_p),
    "getIncludedFile": (c_void_p, Cursor),
    "getFile": (c_void_p, c_void_p, c_char_p),
    "getFileContents": (c_void_p, c_void_p, c_void_p, POINTER(c_size_t)),
    "getLocationForOffset": (_Location, c_void_p, c_void_p, c_uint),
    "getRange": (_Range, _Location, _Location),
    "tokenize": (None, c_void_p, _Range, POINTER(POINTER(Token)), POINTER(c_uint)),
    "disposeTokens": (None, c_void_p, POINTER(Token), c_uint),
    "getTokenSpelling": (_String, c_void_p, Token),
    "Cursor_getTranslationUnit": (c_void_p, Cursor),
    "Cursor_getMangling": (_String, Cursor),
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
    "Cursor_isVariadic": (c_uint, Cursor),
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
    "getArraySize": (c_longlong, Type),
    "Type_getSizeOf": (c_longlong, Type),
    "getAddressSpace": (c_uint, Type),
    "isConstQualifiedType": (c_uint, Type),
    "getCursorResultType": (Type, Cursor),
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

    @functools.cached_property
    def index(self) -> int:
        os.environ["LIBCLANG_DISABLE_CRASH_RECOVERY"] = "1"  # a fresh process is the safer way to go on
        return self.createIndex(0, 0)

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


_COLLECT_CHILD, _COLLECT_FIELD = _Visitor(_collect_child), _FieldVisitor(_collect_field)


def _visit(visit: Callable[..., int], parent: Cursor | Type, collect: Any) -> list[Cursor]:
    found: list[Cursor] = []
    visit(parent, collect, found)
    return found


def children(cursor: Cursor) -> list[Cursor]:
    return _visit(api.visitChildren, cursor, _COLLECT_CHILD)


def fields(record: Type) -> list[Cursor]:
    return _visit(api.Type_visitFields, record, _COLLECT_FIELD)


def text(string: _String) -> str:
    content = api.getCString(string) or b""
    api.disposeString(string)
    return os.fsdecode(content)


def parameters(function: Cursor) -> list[Cursor]:
    return [api.Cursor_getArgument(function, i) for i in range(api.Cursor_getNumArguments(function))]


def name_of(cursor: Cursor) -> str:
    return text(api.getCursorSpelling(cursor))


def position(cursor: Cursor) -> tuple[str, int]:
    file, line = c_void_p(), c_uint()
    api.getExpansionLocation(api.getCursorLocation(cursor), byref(file), byref(line), None, None)
    return text(api.getFileName(file)), line.value


def offset(cursor: Cursor) -> int:
    """In its file, of where it starts or of the macro that it came from."""
    found = c_uint()
    api.getExpansionLocation(api.getCursorLocation(cursor), None, None, None, byref(found))
    return found.value


def tokens(unit: int, start: _Location, end: _Location) -> ctypes.Array[Token]:
    """From one place to another as they are written, in a macro's definition for what came from there."""
    found, count = POINTER(Token)(), c_uint()
    api.tokenize(unit, api.getRange(start, end), byref(found), byref(count))
    copy = (Token * count.value)()
    ctypes.memmove(copy, found, ctypes.sizeof(copy))
    api.disposeTokens(unit, found, count)
    return copy


def word_at(unit: int, location: _Location) -> str:
    """The identifier or keyword there, or nothing."""
    for token in tokens(unit, location, location)[:1]:
        if token.kind in (KEYWORD, IDENTIFIER):
            return text(api.getTokenSpelling(unit, token))
    return ""


def attribute_name(attribute: Cursor) -> str:
    """libclang has no kinds for most attributes. `kernel` and `__kernel` are one, like `const` and `__const__`."""
    return word_at(api.Cursor_getTranslationUnit(attribute), api.getCursorLocation(attribute)).strip("_")


def unwrap(expression: Cursor, *kinds: int) -> Cursor:
    """What is inside any nest of these kinds, each with one operand."""
    while expression.kind in kinds and len(parts := children(expression)) == 1:
        expression = parts[0]
    return expression


def is_zero(expression: Cursor) -> bool:
    """Only a literal counts, as other constants may have another value on the device."""
    expression = unwrap(expression, PARENS, CAST, UNNAMED)
    result = expression.kind == INTEGER and api.Cursor_Evaluate(expression)
    if not result:
        return False
    zero = api.EvalResult_getKind(result) == 1 and api.EvalResult_getAsLongLong(result) == 0
    api.EvalResult_dispose(result)
    return zero
