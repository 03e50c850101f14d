"""The targets. Each compares the medians of two figures of one run, or bounds one."""

from benchmarks.graphs import SHAPES

# (figure, how it is compared, with which figure, at least, at most)
TARGETS = [
    ("fan-out 200: one queue", "/", "fan-out 200: clsched", 10, None),
    ("fan-out 60: one queue", "/", "fan-out 60: clsched", 3, None),
    ("demo: one queue", "/", "demo: clsched", 6, None),
    ("demo: clsched", "/", "demo without const: clsched", 0.95, None),
    ("one chain: one queue", "/", "one chain: clsched", 0.97, None),
    ("stencil: one queue", "/", "stencil: clsched", 0.95, None),
    ("chip-filling: one queue", "/", "chip-filling: clsched", 1, None),
    *((f"{name}: round-robin", "/", f"{name}: clsched", 1, None) for name in SHAPES),
    ("host: scheduled", "/", "host: plain, untyped", None, 1),
    ("host: scheduled", "/", "host: plain, typed", None, 2.5),
    ("host: scheduled, after 1,000,000", "/", "host: scheduled", None, 1.2),
    ("host: scheduled, 10,000 buffers", "/", "host: scheduled", None, 1.2),
    ("memory: growth over 1,000,000", "", None, None, 20),
    ("host: plain, typed, patched", "-", "host: plain, typed", None, 1),
    *(
        (f"{name}: one queue", "/", f"{name}: clsched", 0.9, None)
        for name in ("5 us kernels", "15 us kernels", "wait after each", "small arrays", "small arrays, pool")
    ),
    ("pipelines: one queue", "/", "pipelines: clsched", 4, None),
    ("pipelines, pool: one queue", "/", "pipelines, pool: clsched", 4, None),
    ("short phase: alternating", "/", "short phase: steady", None, 1.2),
    ("long phase: alternating", "/", "long phase: steady", None, 1.2),
    ("fan-out 60: one queue", "/", "fan-out 60: replayed", 9, None),
    ("fan-out 200: CUDA graph", "/", "fan-out 200: replayed", 0.95, None),
    ("demo: one queue", "/", "demo: replayed", 12, None),
    ("stencil: one queue", "/", "stencil: replayed", 3, None),
    ("host: replayed", "/", "host: plain, pre-bound", None, 0.8),
    ("planning: 1,000 commands", "", None, None, 0.3),
    ("planning: 10,000 commands", "/", "planning: 1,000 commands", None, 15),
    ("stream, pageable: one queue", "/", "stream, pinned: clsched", 8, None),
    ("stream, pageable: one queue", "/", "stream, pageable: clsched", 1.5, None),
    ("analysis: cold", "", None, None, 50),
    ("analysis: from disk", "", None, None, 5),
    ("profiler: on", "-", "profiler: off, timed queue", None, 10),
    ("profiler: analysis of 100,000", "/", "profiler: analysis of 10,000", None, 13),
]


def judge(figures):
    """The targets whose figures were measured."""
    for first, how, second, low, high in TARGETS:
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
            }
