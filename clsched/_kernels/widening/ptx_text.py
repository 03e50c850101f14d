"""Reads the PTX that NVIDIA's driver gives as a program's binary, and refuses all that is not on a list."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

import attrs

from clsched._kernels.widening.layout import CannotMerge

MAX_BYTES = 4 << 20

NAME = re.compile(r"%?[A-Za-z_$][\w$]*(?:\.[xyz]\b)?")

_IGNORED = re.compile(r"^[ \t]*\.(?:file|loc)\b.*|//.*|\0", re.MULTILINE)
_ITEM = re.compile(
    r"""\s*(?: (?P<setting>\.(?:version|target|address_size)\b.*)
    | (?P<variable>\.(?P<space>const|global|shared)\s[^;=\[]*?(?P<symbol>[\w$]+)\s*(?:[\[=][^;]*)?;)
    | (?P<head>(?:\.(?:visible|weak|extern)\s+)?\.(?P<kind>entry|func)\s*(?:\([^)]*\))?\s*(?P<name>[\w$]+)\s*
        (?:\((?P<parameters>[^)]*)\))?(?P<directives>[^{;]*))[{;]
    | \.metadata_section\s*\{ | \Z)""",
    re.VERBOSE,
)
_FRAME = r"(?:\s|[{}]|[\w$]+:(?!:))*"  # braces and labels
_STATEMENT = re.compile(rf"(?P<frame>{_FRAME})(?:@!?%?\w+\s+)?(?P<opcode>[\w.:]+)\s*(?P<operands>.*)", re.DOTALL)
_DIRECTIVES = re.compile(r"(?:\s*\.(?:reqntid|maxntid|minnctapersm|maxnreg)[\d\s,]+)*\s*")
_SPECIAL = re.compile(r"%(?:tid|ntid|ctaid)\.[xyz]|%envreg\d")
_COMPILERS_OWN = re.compile(r"__cudart_\w+|_?\$_?str[\w$]*")  # tables and strings, which no kernel writes
_DECLARATIONS = (".reg", ".local", ".shared", ".param", ".pragma")
_OPCODES = frozenset(
    """
    abs add addc and atom bar barrier bfe bfi bfind bmsk bra brev call clz cnot copysign cos cvt cvta div dp2a dp4a ex2
    fence fma isspacep ld ldu lg2 lop3 mad mad24 madc max membar min mov mul mul24 neg not or popc prefetch prmt rcp red
    rem ret rsqrt sad selp set setp shf shl shr sin slct sqrt st sub subc szext tanh testp trap xor
    """.split()  # noqa: SIM905
)


class Statement(NamedTuple):
    instruction: str
    operands: str
    labels: list[str]
    written: list[str]  # the registers of its result
    read: list[str]  # the names whose values it takes, outside an address
    addresses: list[str]  # the names inside one

    @property
    def opcode(self) -> list[str]:
        return self.instruction.split(".")

    @classmethod
    def of(cls, found: re.Match[str]) -> Statement:
        """The result is the first operand, unless that is an address or there is no other."""
        operands = found["operands"]
        first, *others = re.split(r",(?![^{]*\})", re.sub(r"\[[^]]*\]", "", operands), maxsplit=1)
        written, read = (first, others[0]) if others else ("", first)
        addresses = " ".join(re.findall(r"\[[^]]*\]", operands))
        names = ([name.partition(".")[0] for name in NAME.findall(part)] for part in (written, read, addresses))
        return cls(found["opcode"], operands, re.findall(r"[\w$]+", found["frame"]), *names)


@attrs.frozen
class Function:
    name: str
    is_kernel: bool
    head: str
    parameters: list[str]
    directives: str
    body: str | None  # without its braces; None for a declaration

    def statements(self) -> Iterator[Statement]:
        *texts, rest = (self.body or "").split(";")
        for text in texts if re.fullmatch(_FRAME, rest) else [rest]:
            found = _STATEMENT.fullmatch(text)
            opcode = found["opcode"] if found else ""
            if not found or (opcode not in _DECLARATIONS and opcode.partition(".")[0] not in _OPCODES):
                raise not_understood(text)
            yield Statement.of(found)

    def registers(self) -> dict[str, str]:
        """Their types, by name. `%r<9>` declares `%r0` to `%r8`, which are all found under `%r`."""
        declared = re.findall(r"\.reg\s+\.(\w+)\s+([^;]*);", self.body or "")
        return {name: type_ for type_, names in declared for name in NAME.findall(names)}


def not_understood(text: str) -> CannotMerge:
    return CannotMerge(f"its PTX has `{' '.join(text.split())[:60]}`, which widening does not understand")


def _closing(text: str, start: int) -> int:
    depth = 1
    for brace in re.compile("[{}]").finditer(text, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.start()
    raise CannotMerge("its PTX is cut short")


class Module:
    """One kernel of a program, with all that it can reach."""

    def __init__(self, binary: bytes, name: str) -> None:
        if len(binary) > MAX_BYTES:
            raise CannotMerge(f"its program's PTX is over the limit of {MAX_BYTES >> 20} MiB")
        self.declarations: list[str] = []  # the settings and the variables
        self._writable: set[str] = set()
        functions = list(self._read(_IGNORED.sub("", binary.decode("latin-1"))))
        if not any(re.fullmatch(r"\.address_size\s+64\s*", line) for line in self.declarations):
            raise CannotMerge("its binary is not 64-bit PTX")
        defined = {function.name: function for function in functions if function.body is not None}
        if name not in defined or not defined[name].is_kernel:
            raise CannotMerge("its program's PTX does not show it")
        self.kernel, reached, unvisited = defined[name], {name}, [name]
        while unvisited:
            for callee in self._check(defined[unvisited.pop()]) - reached:
                if callee not in defined or defined[callee].is_kernel:
                    raise CannotMerge(f"its PTX calls {callee}")
                reached.add(callee)
                unvisited.append(callee)
        self.helpers = [function for function in functions if function.name in reached and not function.is_kernel]

    def _read(self, text: str) -> Iterator[Function]:
        at = 0
        while at < len(text):
            item = _ITEM.match(text, at)
            if item is None:
                raise not_understood(text[at : at + 200])
            at, body = item.end(), None
            if item[0].endswith("{"):
                body = text[at : _closing(text, at)]
                at += len(body) + 1
            if item["head"]:
                parameters = [part.strip() for part in (item["parameters"] or "").split(",") if part.strip()]
                yield Function(
                    item["name"], item["kind"] == "entry", item["head"], parameters, item["directives"], body
                )
            elif declaration := item["setting"] or item["variable"]:
                self.declarations.append(declaration)
                if item["space"] == "global" and not _COMPILERS_OWN.fullmatch(item["symbol"]):
                    self._writable.add(item["symbol"])

    def _check(self, function: Function) -> set[str]:
        """Gives the functions that it calls."""
        if re.search(r"\.(tex|surf|sampler)ref\b", function.head):
            raise CannotMerge("it takes an image or a sampler")
        if not _DIRECTIVES.fullmatch(function.directives):
            raise not_understood(function.directives)
        registers = function.registers()
        for name in set(NAME.findall(function.body or "")):
            if name in self._writable:
                raise CannotMerge(f"it uses the program-scope variable {name}, of which a widened copy has its own")
            is_declared = name in registers or name.rstrip("0123456789") in registers
            if name[0] == "%" and not is_declared and not _SPECIAL.fullmatch(name):
                raise not_understood(name)
        calls = (statement.operands for statement in function.statements() if statement.opcode[0] == "call")
        return {re.sub(r"\([^)]*\)|[\s,]", "", operands) for operands in calls}
