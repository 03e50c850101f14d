"""A recorded run, and the questions that it answers."""

from __future__ import annotations

import functools
import itertools
import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import attrs

from clsched._bulk import collector_paused
from clsched._errors import BadValue, Error
from clsched._files import write_atomically
from clsched._profile import timeline, trace_file
from clsched._profile.layout import counted, printable
from clsched._profile.orderings import Dependencies, describe_edge
from clsched._profile.summary import Summary, summarise
from clsched._profile.trace import Trace, place, titles

if TYPE_CHECKING:
    import networkx as nx


class Link(NamedTuple):
    parent: int
    child: int
    reasons: tuple[str, ...]  # such as "RAW on buffer 3, argument 0 (src)"


@attrs.frozen(repr=False)
class Explanation:
    """The shortest chain of dependencies between two commands. False if there is none."""

    links: tuple[Link, ...]
    _text: str

    def __bool__(self) -> bool:
        return bool(self.links)

    def __repr__(self) -> str:
        return self._text


def _write(path: Path, text: str) -> None:
    try:
        write_atomically(path, text)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from error


class Profile:
    """Made by `clsched.profile` or `clsched.load_profile`. Commands are numbered in submission order."""

    __module__ = "clsched"

    def __init__(self, trace: Trace | None = None) -> None:
        self._trace = trace

    def __repr__(self) -> str:
        if self._trace is None:
            return "<clsched.Profile: recording until its `with` block ends>"
        program, count = self._trace.program, len(self._trace.commands)
        devices = ", ".join(dict.fromkeys(queue.device for queue in self._trace.queues))
        return printable(
            f"<clsched.Profile{program and f' of {program}'}: "
            f"{counted(count, 'command')}{devices and f' on {devices}'}>"
        )

    def _repr_html_(self) -> str | None:
        """Show the timeline in a notebook. While recording there is none, and the notebook shows the `repr`."""
        return None if self._trace is None else timeline.framed(self._timeline())

    @functools.cached_property
    def _dependencies(self) -> Dependencies:
        if self._trace is None:
            raise Error("a profile can be read only after its `with` block has ended")
        with collector_paused():
            return Dependencies(self._trace)

    def graph(self) -> nx.DiGraph[int]:
        """Nodes have `name`, `lane`, `start` and `end` (None if lost); edges have a set of `reasons`."""
        import networkx as nx

        graph: nx.DiGraph[int] = nx.DiGraph()
        dependencies = self._dependencies
        with collector_paused():
            for number, command in enumerate(dependencies.trace.commands):
                graph.add_node(number, name=command.name, lane=command.lane, start=command.start, end=command.end)
                for parent, _, reason, _ in dependencies.edges[number]:
                    if not graph.has_edge(parent, number):
                        graph.add_edge(parent, number, reasons=set())
                    graph.edges[parent, number]["reasons"].add(reason)
        return graph

    def summary(self) -> Summary:
        """What limits the program, what to change, and where its time went. It prints well."""
        return self._summary

    @functools.cached_property
    def _summary(self) -> Summary:
        with collector_paused():
            return summarise(self._dependencies)

    @functools.cached_property
    def _titles(self) -> list[str]:
        return titles(self._dependencies.trace)

    def explain(self, a: int, b: int) -> Explanation:
        """Why one of two commands must follow the other."""
        import networkx as nx

        trace, edges = self._dependencies.trace, self._dependencies.edges
        for number in (a, b):
            if isinstance(number, str) or number not in range(len(trace.commands)):
                raise BadValue(
                    f"there is no command {number!r}: this profile has {len(trace.commands)}, numbered from 0"
                )
        first, last = sorted((int(a), int(b)))

        def title(number: int) -> str:
            return f"{number} {self._titles[number]} ({place(trace.commands[number])})"

        between: nx.DiGraph[int] = nx.DiGraph()
        between.add_nodes_from((first, last))
        between.add_edges_from(edge[:2] for child in range(first, last + 1) for edge in edges[child])
        if first == last or not nx.has_path(between, first, last):
            return Explanation((), printable(f"nothing orders {title(first)} and {title(last)}"))
        links, lines = [], [title(first)]
        for parent, child in itertools.pairwise(nx.shortest_path(between, first, last)):
            reasons = tuple(dict.fromkeys(describe_edge(trace, e) for e in edges[child] if e.parent == parent))
            links.append(Link(parent, child, reasons))
            lines += [*(f"  | {reason}" for reason in reasons), title(child)]
        return Explanation(tuple(links), "\n".join(map(printable, lines)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the timeline if the name ends in .html or .htm, and otherwise a trace.

        Perfetto, `clsched report` and `clsched.load_profile` open a trace.
        """
        path = Path(path)
        if path.name.lower().endswith((".html", ".htm")):
            self._save_timeline(path)
        else:
            self._save_trace(path)

    def _save_trace(self, path: Path) -> None:
        with collector_paused():
            _write(path, trace_file.text(self._dependencies))

    def _save_timeline(self, path: Path) -> None:
        _write(path, self._timeline())

    def _timeline(self) -> str:
        with collector_paused():
            return timeline.page(self._dependencies, self._summary)
