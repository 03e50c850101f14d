"""A chain of decaying pollutants in a shared wind. Plain pyopencl: nothing here knows of clsched.

Transport is advection and diffusion by Peaceman-Rachford ADI with central differences, on a grid of unit
cells with clean air outside. Each species then decays, and gains what its parent lost.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

SUBSTEPS = 3
"""ADI steps of unit time in a tick."""

SOURCE = """
// Half a step: explicit across the line, implicit along it (the Thomas algorithm). One work-item per line.
kernel void sweep(global const float2 *wind, global const float *before, global float *after,
                  global float *upper, int n, int along_y, float diffusivity)
{
    int line = get_global_id(0), along = along_y ? n : 1, across = along_y ? 1 : n;
    float d = 0.5f * diffusivity, carried = 0.0f, factor = 0.0f;
    for (int i = 0; i < n; i++) {
        int at = line * across + i * along;
        float2 w = 0.25f * (along_y ? wind[at].yx : wind[at]);
        float low = line > 0 ? before[at - across] : 0.0f, high = line < n - 1 ? before[at + across] : 0.0f;
        float known = (1.0f - 2.0f * d) * before[at] + (d + w.y) * low + (d - w.y) * high;
        float pivot = 1.0f + 2.0f * d + (d + w.x) * factor;
        upper[at] = factor = (w.x - d) / pivot;
        after[at] = carried = (known + (d + w.x) * carried) / pivot;
    }
    for (int i = n - 2; i >= 0; i--) {
        int at = line * across + i * along;
        after[at] = carried = after[at] - upper[at] * carried;
    }
}

kernel void decay(global const float *gained, global float *amount, global float *lost, float surviving)
{
    int at = get_global_id(0);
    float kept = amount[at] * surviving;
    lost[at] = amount[at] - kept;
    amount[at] = kept + gained[at];
}
"""


def meandering_wind(n: int) -> NDArray[np.float32]:
    """Free of divergence, with at most two cells of travel in a substep."""
    x = np.arange(n) / n
    wind = np.empty((n, n, 2), np.float32)
    wind[..., 0] = 1.8
    wind[..., 1] = 1.3 * np.cos(3 * np.pi * x)
    return wind


def puff(n: int, x: float, y: float, width: float) -> NDArray[np.float32]:
    rows, columns = np.indices((n, n))
    return np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / (2 * width**2)).astype(np.float32)


class Simulation:
    """`rates` are the decay constants per tick. `emission` is added to the first species in every tick."""

    def __init__(
        self,
        context: cl.Context,
        wind: NDArray[np.float32],
        rates: NDArray[Any],
        emission: NDArray[np.float32],
        initial: NDArray[np.float32] | None = None,
        diffusivity: float = 1.0,
        source: str = SOURCE,
    ) -> None:
        def upload(array: NDArray[np.float32]) -> cl.Buffer:
            return cl.Buffer(context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=array)

        n = self.n = len(wind)
        # Kept, since Intel's runtime tells nothing more of a program once it is dropped.
        self.program = cl.Program(context, source).build("-cl-denorms-are-zero")
        sweep, decay = self.program.sweep, self.program.decay
        empty = np.zeros((n, n), np.float32)
        shared_wind, gained = upload(wind), upload(emission)
        self.amounts: list[cl.Buffer] = []
        self.launches: list[tuple[cl.Kernel, tuple[int], tuple[Any, ...]]] = []
        for species, rate in enumerate(rates):
            amount = upload(empty if species or initial is None else initial)
            halfway, upper, lost = upload(empty), upload(empty), upload(empty)
            for axis, (before, after) in [*enumerate([(amount, halfway), (halfway, amount)])] * SUBSTEPS:
                scalars = (np.int32(n), np.int32(axis), np.float32(diffusivity))
                self.launches.append((sweep, (n,), (shared_wind, before, after, upper, *scalars)))
            self.launches.append((decay, (n * n,), (gained, amount, lost, np.float32(np.exp(-rate)))))
            self.amounts.append(amount)
            gained = lost

    @classmethod
    def plume(cls, context: cl.Context, n: int = 256, species: int = 32, source: str = SOURCE) -> Simulation:
        """A chimney near the upwind edge."""
        rates = 0.9 * 0.97 ** np.arange(species)
        return cls(context, meandering_wind(n), rates, puff(n, n / 10, n / 2, n / 64), source=source)

    def tick(self, queue: cl.CommandQueue) -> None:
        for kernel, size, arguments in self.launches:
            kernel(queue, size, None, *arguments)

    def read(self, queue: cl.CommandQueue) -> NDArray[np.float32]:
        """The amounts, by species, row and column."""
        result = np.empty((len(self.amounts), self.n, self.n), np.float32)
        for amount, target in zip(self.amounts, result, strict=True):
            cl.enqueue_copy(queue, target, amount)
        return result
