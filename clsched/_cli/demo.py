"""`clsched demo`: one simulation on an in-order queue and on clsched, compared."""

from __future__ import annotations

import argparse
import functools
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl
from tqdm import tqdm

import clsched
from clsched._cli import pocl
from clsched._cli.common import best_device
from clsched._cli.simulation import Simulation
from clsched._engine.builder import BUILDER
from clsched._files import check_writable

_WARM_UP = 2  # ticks; a capture runs as many
_BATCH = 7  # ticks between two waits


def main(options: argparse.Namespace) -> int:
    if options.png:
        check_writable(options.png)
    pocl.use_driver(fetch=True)
    device = best_device()
    context = cl.Context([device])
    print(f"Device: {device.name.strip()} ({device.platform.name.strip()})")

    rows: list[tuple[str, float, Any]] = []
    with tqdm(total=3 * options.ticks, unit="tick", leave=False) as progress:
        for mode in ("plain", "eager", "replayed"):  # the plain run comes before anything is patched
            queue: Any = (
                cl.CommandQueue(context)
                if mode == "plain"
                else clsched.CommandQueue(context, lanes=options.lanes, merge=options.merge)
            )
            simulation = Simulation.plume(context, options.size, options.species)
            name = "one in-order queue" if mode == "plain" else f"clsched, {queue.lanes} lanes"
            name = "clsched, replayed" if mode == "replayed" else name
            progress.set_description(name)
            seconds = _time_ticks(simulation, queue, mode == "replayed", options.ticks, progress)
            rows.append((name, seconds, simulation.read(queue)))

    print(
        f"{options.species} species on a {options.size} x {options.size} grid, "
        f"{len(simulation.launches)} kernels per tick, {options.ticks} ticks\n"
    )
    _, plain_seconds, expected = rows[0]
    for name, seconds, _ in rows:
        print(f"  {name:<20} {seconds * 1e3:9.2f} ms per tick  {plain_seconds / seconds:6.2f}x")
    different = [name for name, _, result in rows if result.tobytes() != expected.tobytes()]
    print(f"\nThe results DIFFER: {'; '.join(different)}" if different else "\nThe results agree bit for bit.")
    if not device.type & cl.device_type.GPU:
        print("This device is a CPU, so expect little gain: it has few cores for extra queues to fill.")
    if options.png:
        _save_picture(expected, options.png)
        print(f"The plume is in {options.png}")
    return 1 if different else 0


def _time_ticks(simulation: Simulation, queue: Any, replay: bool, ticks: int, progress: Any) -> float:
    """The median time of a tick, over batches."""
    step = functools.partial(simulation.tick, queue)
    if replay:
        step = queue.capture(step).replay
    else:
        for _ in range(_WARM_UP):
            step()
    queue.finish()
    times = []
    for done in range(0, ticks, _BATCH):
        batch, started = min(_BATCH, ticks - done), time.perf_counter()
        for _ in range(batch):
            step()
        queue.finish()
        times.append((time.perf_counter() - started) / batch)
        progress.update(batch)
        BUILDER.wait()  # a long simulation spends nearly all its time after the builds
    return statistics.median(times)


def _save_picture(amounts: Any, path: Path) -> None:
    """Brightness is the total amount; hue is how far down the decay chain it has come."""
    from PIL import Image

    amounts = np.maximum(amounts, 0)
    total = amounts.sum(axis=0)
    generation = np.tensordot(np.linspace(0, 1, len(amounts)), amounts, 1) / np.maximum(total, 1e-20)
    channels = [np.minimum(1.4 * generation, 0.8), np.full_like(total, 0.8), np.sqrt(total / total.max())]
    bands = [Image.fromarray((255 * channel).astype(np.uint8)) for channel in channels]
    Image.merge("HSV", bands).convert("RGB").resize((768, 768), Image.Resampling.BICUBIC).save(path, "PNG")
