"""The targets. Each compares the medians of two figures of one run, or bounds one."""

from typing import NamedTuple

from benchmarks import outside
from benchmarks.advice import CASES
from benchmarks.graphs import SHAPES
from benchmarks.habits import HABITS
from benchmarks.programs import PROGRAMS as SMALL_PROGRAMS
from benchmarks.shapes import EXAMPLES
from benchmarks.untuned import PROGRAMS


class Target(NamedTuple):
    first: str
    how: str = ""  # "/" or "-"
    second: str | None = None
    low: float | None = None
    high: float | None = None
    note: str = ""


def _ratio(row, first, second, **bounds):
    return Target(f"{row}: {first}", "/", f"{row}: {second}", **bounds)


SPEEDUPS = {  # the least gain over one queue of unpatched pyopencl
    "fan-out 200": 14,
    "fan-out 60": 6.5,
    "fan-out 15, typed": 7,
    "stencil, typed": 4,
    "demo": 20,
    "one chain": 0.99,
    "chip-filling": 1.05,
    "stencil": 0.95,
    "tiny chain": 1.2,
    "5 us kernels": 0.9,
    "15 us kernels": 0.9,
    "wait after each": 0.97,
    "lazy waits": 10,
    "array rows": 1.3,
    "small arrays": 1.15,
    "small arrays, pool": 1.15,
    "pipelines": 7,
    "pipelines, pool": 7,
    "nr_rk4": 10,
    "sweep_gray_scott": 2.2,
    "lbm_blocks": 2.5,
    "cg_multi_rhs": 1.2,
    **{f"{name}, busy": 0.9 for name in PROGRAMS},
    **dict.fromkeys([*outside.PROGRAMS, *HABITS], 1),
}

TARGETS = [
    *(_ratio(row, "one queue", "clsched", low=low) for row, low in SPEEDUPS.items()),
    *(
        _ratio(row, "clsched", "replayed", low=0.97, note="no slower than eager, with 3% allowed for noise")
        for row in (*SHAPES, *EXAMPLES)
    ),
    _ratio("sweep_gray_scott", "one queue", "lazy waits", low=6),
    _ratio("tiny kernels", "one queue", "clsched", low=2, note="on PoCL, with CLSCHED_MERGE=1"),
    _ratio("stencil, typed", "one queue", "replayed", low=6),
    *(_ratio(row, "CUDA graph", "clsched", low=0.9) for row in ("fan-out 200", "fan-out 60")),
    _ratio("demo", "CUDA graph", "replayed", low=0.9),
    *(_ratio(row, "merging off", "clsched", low=0.97) for row in (*SHAPES, *EXAMPLES, *SMALL_PROGRAMS, *PROGRAMS)),
    _ratio("demo", "clsched", "clsched, without const", low=0.95),
    *(_ratio(row, "round-robin", "clsched, beside baselines", low=1) for row in SHAPES),
    _ratio("host", "scheduled, typed", "plain, typed", high=0.25),
    _ratio("host", "scheduled, untyped", "plain, typed", high=0.25),
    _ratio("host", "replayed", "plain, pre-bound", high=0.8),
    Target("host: plain, typed, patched", "-", "host: plain, typed", high=1),
    _ratio("after 1,000,000", "scheduled", "plain, typed", high=0.25),
    _ratio("after 1,000,000", "scheduled", "new queue", high=1.2),
    Target("after 1,000,000: memory growth", high=20),
    _ratio("10,000 buffers", "scheduled", "64 buffers", high=1.2),
    Target("planning: 1,000 commands", high=0.3),
    _ratio("planning", "10,000 commands", "1,000 commands", high=15),
    _ratio("phases", "short, alternating", "short, steady", high=1.2),
    _ratio("phases", "long, alternating", "long, steady", high=1.2),
    _ratio("stream", "pageable, one queue", "pinned, clsched", low=8),
    _ratio("stream", "pageable, one queue", "pageable, clsched", low=1.5),
    Target("analysis: cold", high=50),
    Target("analysis: from disk", high=5),
    Target("profiler: on", "-", "profiler: off, timed queue", high=2),
    *(_ratio(row, "on", "off, timed queue", high=1.3) for row in ("profiled demo", "profiled nr_rk4")),
    _ratio("profiler", "analysis of 100,000", "analysis of 10,000", high=13),
    *(Target(f"advice, {case.__name__}: is given first", low=1) for case in CASES),
    *(_ratio(f"advice, {case.__name__}", "as it is", "followed", low=1.1) for case in CASES),
]


def judge(figures):
    """Give a verdict on each target whose figures were measured."""
    for first, how, second, low, high, note in TARGETS:
        if first in figures and (second is None or second in figures):
            value = figures[first]["median"]
            if second is not None:
                other = figures[second]["median"]
                value = value / other if how == "/" else value - other
            yield {
                "what": f"{first} {how} {second}" if second else first,
                "value": value,
                "target": f">= {low}" if high is None else f"<= {high}",
                "met": value >= low if high is None else value <= high,
                "note": note,
            }
