"""Finds the names whose meaning on the device could change what the preprocessor makes of a program.

Those are the names that a conditional tests, that spell a header, or that may be pasted into other names. Any other
macro of the device's is a mere value, and no verdict depends on a value.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from clsched._kernels.inference.report import CannotTell
from clsched._kernels.inference.scan import PASTE, Scan

QUESTIONS = frozenset(["__has_builtin", "__has_attribute", "__has_feature", "__has_extension"])
"""The device is asked these of every name."""

_NAME = re.compile(r"[A-Za-z_$][\w$]*", re.ASCII)
_UNKNOWABLE = re.compile(r"__has_\w+|__is_\w+|__(LINE|COUNTER|INCLUDE_LEVEL)__|[^\"']*[\\\x80-\xff][^\"']*")
_ALIKE_EVERYWHERE = re.compile(r"defined|_Pragma|__(VA_\w+|\w*FILE\w*|DATE|TIME|TIMESTAMP)__")
_DRIVERS_OWN = ("__", "_CL", "_WIN", "cl_", "CL_", "CLK_", "CLANG_", "FP_", "LLVM_", "POCL_")  # how their macros begin
_UNSEEN_EFFECTS = ("printf", "__builtin_printf", "asm", "__asm", "__asm__")


def is_askable(word: str) -> bool:
    return bool(_NAME.fullmatch(word)) and not _ALIKE_EVERYWHERE.fullmatch(word) and not _is_unknowable(word)


def is_renamed(word: str, value: str) -> bool:
    """Whether a device's macro is its own name for a builtin, or takes arguments and so has no value by itself."""
    return value.isidentifier() and (value == word or not word.startswith("_"))


def _is_unknowable(word: str) -> bool:
    return bool(_UNKNOWABLE.fullmatch(word)) and word not in QUESTIONS


class Names:
    """`predefined` are the macros that the device may have, which a program may also spell by pasting."""

    def __init__(self, scans: Sequence[Scan], predefined: Iterable[str]) -> None:
        self._scans = scans
        self._bodies: defaultdict[str, set[str]] = defaultdict(set)
        for scan in scans:
            for definition in scan.definitions:
                self._bodies[definition.name].update(definition.words)
        self.macros = set(self._bodies)
        self.all = set().union(self.macros, *self._bodies.values(), *(scan.code for scan in scans))
        self.tested = self._expand(set().union(*(scan.tested for scan in scans)))
        self.computed = self._expand(set().union(*(scan.computed for scan in scans)))

        self._pasting = {PASTE}  # and the macros that lead to it
        while more := {name for name in self.macros - self._pasting if self._pasting & self._bodies[name]}:
            self._pasting |= more
        self._pasting_uses = self._find_pasting_uses()
        self._pasting_uses += [[*self.computed, *self._pasting]] if PASTE in self.computed else []
        known = {*self.macros, *predefined, *_UNSEEN_EFFECTS}
        self.pasted = self._with_spelled(set().union(*self._pasting_uses), known)
        self._whole = self.pasted.intersection(known.union(*(scan.keywords for scan in scans)))

    def _with_spelled(self, words: set[str], known: set[str]) -> set[str]:
        """Expanded, and with the known names that pasting those may give."""
        found = self._expand(words)
        while more := found and {name for name in known - found if len(name) in self._cuts(name, found)}:
            found = self._expand(found | more)
        return found

    def _may_begin_a_drivers_macro(self, words: set[str]) -> bool:
        pieces = words - self._whole
        rests = tuple(start[cut:] for start in _DRIVERS_OWN for cut in self._cuts(start[:-1], pieces))
        return any(piece.startswith(rests) for piece in pieces)

    def _may_paste_a_drivers_macro(self) -> bool:
        """Whether a use of a macro may form the name of one, which is on no list, and then paste its value."""
        if not self._may_begin_a_drivers_macro(self.pasted):
            return False
        twice = {each.name for scan in self._scans for each in scan.definitions if self._pastes_twice(each.words)}
        for use in set(map(tuple, self._pasting_uses)):
            words = self._with_spelled(set(use), self._whole)
            if (self._pastes_twice(use) or twice & words) and self._may_begin_a_drivers_macro(words):
                return True
        return False

    def _pastes_twice(self, words: Sequence[str]) -> bool:
        """A macro that is named and not called may be passed to another, and be called any number of times."""
        pairs = zip(words, [*words[1:], ""], strict=False)
        followers = [after for word, after in pairs if word in self._pasting and word != PASTE]
        return len(followers) + (PASTE in words) > 1 or any(after in (",", ")") for after in followers)

    def _expand(self, words: set[str]) -> set[str]:
        """With all that their definitions hold, and so on."""
        found, unexpanded = set(words), list(words)
        while unexpanded:
            new = self._bodies.get(unexpanded.pop(), set()) - found
            found |= new
            unexpanded += new
        return found

    @staticmethod
    def _cuts(name: str, pieces: set[str]) -> list[int]:
        """The lengths of its beginnings that are made of these pieces."""
        cuts = [0]
        for start in cuts:
            cuts += [end for end in range(start + 1, len(name) + 1) if name[start:end] in pieces and end not in cuts]
        return cuts

    def _find_pasting_uses(self) -> list[list[str]]:
        """The tokens of each use of a macro, with its arguments, in which anything may paste."""
        if all(self._pasting.isdisjoint(scan.code) for scan in self._scans):
            return []
        if not all(definition.is_balanced for scan in self._scans for definition in scan.definitions):
            return [[*self.all, *self._pasting]]  # a macro's arguments may then run on anywhere
        return [use for scan in self._scans for use in self._uses(scan.code) if not self._pasting.isdisjoint(use)]

    def _uses(self, code: list[str]) -> Iterator[list[str]]:
        """Each macro's name with the parentheses that follow it, since it may expand to another's name."""
        start, depth = None, 0
        for index, word in enumerate(code):
            if start is not None and (depth or word == "("):
                depth += (word == "(") - (word == ")")
                continue
            if start is not None:
                yield code[start:index]
            start = index if word in self.macros else None
        if start is not None:
            yield code[start:]

    def check(self, on_device: dict[str, str | None]) -> None:
        """Step aside where the device's answers are not enough."""
        for scan in self._scans:
            if scan.refusal:
                raise CannotTell(scan.refusal)
        if PASTE in self.tested:
            raise CannotTell("a conditional depends on pasted tokens, which may name the device's macros")
        for what, words in (("conditional", self.tested), ("header", self.computed), ("pasted name", self.pasted)):
            if word := min(filter(_is_unknowable, words), default=None):
                raise CannotTell(f"a {what} depends on {word}, which differs between compilers")
        if self._may_paste_a_drivers_macro():
            raise CannotTell("nested pasting may form the name of one of the driver's macros, and paste its value")
        spelled = " ".join(self.all)
        for word, value in on_device.items():
            if value and value != word and is_renamed(word, value) and value in spelled:
                raise CannotTell(f"the device renames {word} to {value}, which the program spells too")

    def unseen_effect(self) -> str | None:
        """For a program whose bodies were not followed: how its text shows that it may reach past its arguments."""
        words = {word for word in self.all | self.pasted if word.isidentifier()}
        if any("printf" in word for word in words):
            return "may call printf"
        return None if words.isdisjoint(_UNSEEN_EFFECTS) else "may hold inline assembly"
