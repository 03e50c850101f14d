"""What the analysis needs to know of a type."""

from __future__ import annotations

from clsched._kernels.inference import clang
from clsched._kernels.inference.clang import Cursor, Type, api

# CXTypeKind
VOID, BOOL, POINTER, BLOCK_POINTER, RECORD, PIPE, ATOMIC = 2, 3, 101, 102, 105, 120, 177
FUNCTIONS = (110, 111)
ARRAYS = frozenset((112, 114, 115))
ADDRESSES = ARRAYS | {POINTER}
COMPOSITES = frozenset((RECORD, 113, 176))  # and the two kinds of vector
READ_IMAGES, WRITE_IMAGES, IMAGES = range(121, 133), range(133, 145), range(121, 157)
SAMPLER, DEVICE_QUEUE = 157, 159

# clang's address spaces
UNKNOWN_SPACE, GLOBAL, LOCAL, CONSTANT, PRIVATE, GENERIC = range(6)


def type_of(cursor: Cursor) -> Type:
    return api.getCanonicalType(api.getCursorType(cursor))


def result_of(function: Cursor) -> Type:
    return api.getCanonicalType(api.getCursorResultType(function))


def target_of(type_: Type) -> Type:
    """What a pointer points to, or an array holds."""
    return api.getCanonicalType((api.getArrayElementType if type_.kind in ARRAYS else api.getPointeeType)(type_))


def behind(address: Type) -> Type:
    """A type with the qualifiers of the memory at an address. An array's sit on the array, not on its element."""
    return address if address.kind in ARRAYS else target_of(address)


def _parts(type_: Type) -> list[Type]:
    if type_.kind in ARRAYS:
        return [target_of(type_)]
    if type_.kind == ATOMIC:
        return [api.getCanonicalType(api.Type_getValueType(type_))]
    return [type_of(field) for field in clang.fields(type_)] if type_.kind == RECORD else []


def have_one_layout(left: Type, right: Type) -> bool:
    """Whether two types differ in their qualifiers at most."""
    if left.kind != right.kind:
        return False
    if left.kind in ADDRESSES:
        return api.getArraySize(left) == api.getArraySize(right) and have_one_layout(target_of(left), target_of(right))
    if left.kind == RECORD:
        return api.getTypeDeclaration(left).identity == api.getTypeDeclaration(right).identity
    return all(map(have_one_layout, _parts(left), _parts(right)))


class Types:
    """Remembers the answers for one program."""

    def __init__(self) -> None:
        self._contents: dict[int, tuple[int, bool]] = {}
        self._spaces: dict[int, int] = {}

    def _inspect(self, type_: Type) -> tuple[int, bool]:
        if type_.identity not in self._contents:
            parts = [self._inspect(part) for part in _parts(type_)]
            pointers = sum(count for count, _ in parts) + (type_.kind in (POINTER, BLOCK_POINTER))
            pointers *= max(api.getArraySize(type_), 1)
            is_union = type_.kind == RECORD and api.getTypeDeclaration(type_).kind == clang.UNION
            self._contents[type_.identity] = pointers, bool(pointers and is_union) or any(mix for _, mix in parts)
        return self._contents[type_.identity]

    def pointers_in(self, type_: Type) -> int:
        return self._inspect(type_)[0]

    def holds_address(self, type_: Type) -> bool:
        return type_.kind in ADDRESSES or bool(self.pointers_in(type_))

    def has_pointer_in_union(self, type_: Type) -> bool:
        return self._inspect(type_)[1]

    def space_of(self, type_: Type) -> int:
        """libclang gives a numbered address space the same small numbers as OpenCL's, so those are unknown."""
        if type_.identity not in self._spaces:
            is_numbered = "address_space(" in clang.text(api.getTypeSpelling(type_))
            self._spaces[type_.identity] = UNKNOWN_SPACE if is_numbered else api.getAddressSpace(type_)
        return self._spaces[type_.identity]

    def stack_bytes(self, type_: Type) -> int:
        """The room that an object of this type needs, unless it fits in registers or is in another memory."""
        is_private = type_.kind in (RECORD, *ARRAYS) and self.space_of(type_) not in (GLOBAL, LOCAL, CONSTANT)
        return max(api.Type_getSizeOf(type_), 0) if is_private else 0

    def misreading(self, before: Type, after: Type) -> str | None:
        """How a conversion from one address to another could forge a pointer, or make constant memory writable."""
        old, new = target_of(before), target_of(after)
        if (self.pointers_in(old) or self.pointers_in(new)) and not have_one_layout(old, new):
            return "reinterprets memory that holds pointers"
        if self.space_of(behind(before)) == CONSTANT != self.space_of(behind(after)):
            return "takes a pointer out of constant memory"
        return None

    def is_state(self, variable: Cursor) -> bool:
        """Whether a variable that outlives a launch can change, or lead to something that can."""
        type_ = type_of(variable)
        is_fixed = type_.kind == SAMPLER or api.isConstQualifiedType(type_) or self.space_of(type_) == CONSTANT
        return bool(self.pointers_in(type_)) or not is_fixed
