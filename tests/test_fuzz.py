"""The fuzzer finds no difference, and finds one whenever an ordering rule is taken out.

A rule is a line of source that ends in `# rule: its name`. Its mutant is a copy of the package, rebuilt without it.
"""

import re
import shutil
from pathlib import Path

import pytest

from tests import fuzz
from tests.helpers import ROOT, python

RULES = {
    match["name"]: (path.relative_to(ROOT), match)
    for path in sorted([*ROOT.glob("clsched/**/*.py"), *ROOT.glob("clsched/**/*.pyx")])
    for match in re.finditer(r"^ *(?P<code>\S.*?)  # rule: (?P<name>.*)$", path.read_text("utf-8"), re.MULTILINE)
}
# Any other condition becomes false, and any other statement goes. A mutant keeps what only guards a look-up, or timing
# would decide whether it raises before it gives another result.
REPLACEMENTS = {
    "a wait covers all before": "if True:",
    "storage, not wrappers": "memory.span = Span(id(value), 0, UINT64_MAX)",
    "a view stands for all its bytes": "span.end = span.start + size // 2",
    "a batch follows the parents of all": "for parent in leader.parents:",
    "a member ran with its leader": "if not seen & lane and record.command.step.cover > self.retired:",
}
# The driver is given memory that has gone or is too small, or the plan a command that has no place yet.
MAY_CRASH = {
    "a record holds its memory",
    "a release drains",
    "members agree in what they share",
    "a member's parents go first",
}


def test_random_programs_give_the_same_bits():
    assert "300 programs gave the same bits" in python("-m", "tests.fuzz", "--programs", "300").stdout


def test_no_rule_has_lost_its_mark():
    assert len(RULES) == 39 and {*REPLACEMENTS, *MAY_CRASH} <= RULES.keys()


@pytest.mark.usefixtures("needs_overlap")
@pytest.mark.parametrize("rule", RULES)
def test_the_fuzzer_catches_a_missing_rule(rule, tmp_path):
    path, match = RULES[rule]
    shutil.copytree(ROOT / "clsched", tmp_path / "clsched", ignore=shutil.ignore_patterns("*.pyc"))
    shutil.copytree(Path(fuzz.__file__).parent, tmp_path / "fuzz", ignore=shutil.ignore_patterns("*.pyc"))
    mutation = REPLACEMENTS.get(rule, "if False:" if match["code"].startswith("if ") else "pass")
    (tmp_path / path).write_text(match.string[: match.start("code")] + mutation + match.string[match.end() :], "utf-8")
    if path.suffix == ".pyx":
        for name in ("setup.py", "build_backend.py"):
            shutil.copy(ROOT / name, tmp_path)
        module = ".".join(path.with_suffix("").parts)
        python("setup.py", "build_ext", "--inplace", "--only", module, cwd=tmp_path, env={"CXXFLAGS": "-O0"})
    done = python("-m", "fuzz", "--programs", "4000", "--patience", "30", cwd=tmp_path, check=False)
    assert "gives another result" in done.stdout or (
        rule in MAY_CRASH and re.search(r"seed \d+", done.stdout + done.stderr)
    )
