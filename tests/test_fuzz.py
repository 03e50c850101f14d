"""The fuzzer finds no difference, and finds one whenever an ordering rule is taken out."""

import shutil
from pathlib import Path

import pytest

import clsched
from tests import fuzz
from tests.helpers import python

# rule: (file, its text, the text without it)
MUTANTS = {
    "RAW": ("_core/hazards.py", "found.append(segment.writer)  # RAW", "pass"),
    "WAR": ("_core/hazards.py", "found += segment.readers.values()", "found.append(segment.writer)"),
    "WAW": ("_core/hazards.py", "found.append(segment.writer)  # WAW", "pass"),
    "a split keeps its history": ("_core/hazards.py", "Segment(old.writer, old.readers.copy())", "Segment(0, {})"),
    "all follows a fence": ("_core/planner.py", "waits.append(fence)", "pass"),
    "a fence follows all": ("_core/planner.py", "if lane and tail > floor", "if False and tail > floor"),
    "sub-buffers": ("_runtime/memory.py", "Region(region.key, start, start + size)", "Region(handle)"),
    "images on buffers": (
        "_runtime/memory.py",
        "if parent is not None:\n        region",
        "if parent is not None and kind != 'image':\n        region",
    ),
    "storage, not wrappers": ("_runtime/memory.py", "region = Region(handle)\n", "region = Region(id(value))\n"),
    "host arrays": ("_runtime/memory.py", "start + host.nbytes", "start"),
    "SVM": ("_runtime/memory.py", "Memory(region, pointer.svm_ptr", "Memory(Region(id(pointer)), pointer.svm_ptr"),
    "unseen arguments": (
        "_runtime/arguments.py",
        "elif value is UNSEEN:\n",
        "elif value is UNSEEN:\n                continue\n",
    ),
    "a wait covers all before": (
        "_runtime/flight.py",
        "        commands = self.commands\n        if upto >=",
        "        commands = self.commands\n        if upto in commands:\n"
        "            return [commands[upto]]\n        if upto >=",
    ),
    "a dropped event waits": ("_intercept/commands.py", "guard(event)\n", "pass\n"),
    "a poll covers all before": ("_intercept/events.py", "        if value == 0:", "        if False:"),
    "a callback covers all before": ("_intercept/events.py", "self = _single_event(command)", "pass"),
    "foreign events hold back": (
        "_runtime/dispatcher.py",
        "elif Ring.of(event)",
        "elif False and Ring.of(event)",
    ),
    "our events stand for all before": ("_runtime/dispatcher.py", "if c is not command)]", "if False)]"),
    "native code follows": (
        "_runtime/scheduler.py",
        "                self._home_follows(events)\n",
        "                pass\n",
    ),
    "native code precedes": ("_runtime/scheduler.py", "        self._loose = self.ring.home\n", ""),
    "waits within a tick": ("_runtime/tick.py", "waits = list(step.waits)", "waits = []"),
    "waits between ticks": ("_runtime/tick.py", "waits += [count + wait for wait in step.waits_on_previous]", "pass"),
    "a replay follows": ("_runtime/tick.py", "waits.append(-1)", "pass"),
    "a replay precedes": (
        "_runtime/dispatcher.py",
        "self.replaying, self._is_torn = tick, False",
        "self.replaying = self._is_torn = self._loose = None",
    ),
}


def test_random_programs_give_the_same_bits():
    assert "300 programs gave the same bits" in python("-m", "tests.fuzz", "--programs", "300").stdout


@pytest.mark.usefixtures("needs_overlap")
@pytest.mark.parametrize("rule", MUTANTS)
def test_the_fuzzer_catches_a_missing_rule(rule, tmp_path):
    file, text, replacement = MUTANTS[rule]
    shutil.copytree(Path(clsched.__file__).parent, tmp_path / "clsched", ignore=shutil.ignore_patterns("*.pyc"))
    shutil.copytree(Path(fuzz.__file__).parent, tmp_path / "fuzz", ignore=shutil.ignore_patterns("*.pyc"))
    path = tmp_path / "clsched" / file
    assert path.read_text().count(text) == 1
    path.write_text(path.read_text().replace(text, replacement))
    assert "gives another result" in python("-m", "fuzz", "--programs", "4000", cwd=tmp_path, check=False).stdout
