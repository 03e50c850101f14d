"""The package's structure. Import linters cannot read compiled modules, so this does."""

import re

import networkx as nx
import pytest

from tests.helpers import ROOT

SOURCES = [path for suffix in ("py", "pyx", "pxd") for path in ROOT.glob(f"clsched/**/*.{suffix}")]
LAYERS = [
    "__init__ __main__",
    "_cli",
    "_intercept",
    "_replay _check _profile",
    "_engine",
    "_kernels _memory",
    "_driver",
    "_core",
    "_files _bulk _child _child_main _environment _status",
    "_errors _imports",
]


def module(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts)


def imports():
    graph, modules = nx.DiGraph(), set(map(module, SOURCES))
    for path in SOURCES:
        text = re.sub(r"if TYPE_CHECKING:\n(    .*\n)+", "", path.read_text("utf-8"))
        for origin, names in re.findall(r"^ *from (clsched\S*) c?import (\([^)]*\)|.*)", text, re.MULTILINE):
            targets = {origin, *(f"{origin}.{name}" for name in re.findall(r"\w+", names))} & modules
            graph.add_edges_from((module(path), target) for target in targets - {module(path)})
    return graph


def test_there_is_no_import_circle():
    graph = imports()
    assert graph.has_edge("clsched._engine.engine", "clsched._engine.window")
    assert list(nx.simple_cycles(graph)) == []


def test_imports_go_down_the_layers():
    depths = {f"clsched.{name}": depth for depth, layer in enumerate(LAYERS) for name in layer.split()}

    def may_import(*modules):
        upper, lower = (".".join(name.split(".")[:2]) for name in modules)
        return upper == lower or depths[upper] < depths[lower]

    assert [edge for edge in imports().edges if not may_import(*edge)] == []


@pytest.mark.parametrize("part", ["_core", "_kernels.inference", "_profile.profile", "_profile.timeline"])
def test_the_core_the_analysis_and_the_reports_know_no_driver(part):
    graph = imports()
    users = {module(path) for path in SOURCES if re.search(r"^ *(import|from) pyopencl", path.read_text("utf-8"), re.M)}
    members = [name for name in graph if name.startswith(f"clsched.{part}")]
    assert members and users.isdisjoint(set(members).union(*(nx.descendants(graph, name) for name in members)))


def test_only_the_driver_package_knows_pyopencls_private_names():
    private = re.compile(
        r"\bcl\._\w|\b_enqueue_\w|\._set_arg|\b_get_prg|\b_ErrorRecord|\b_ArrayFlags|\b_fast\b|[\"']_source\b|_cl\."
    )
    found = {module(path) for path in SOURCES if private.search(path.read_text("utf-8"))}
    assert found and all(name.startswith("clsched._driver.") for name in found), found


def test_each_compiled_module_has_a_stub():
    compiled = [path for path in SOURCES if path.suffix == ".pyx"]
    assert compiled and [path for path in compiled if not path.with_suffix(".pyi").exists()] == []
