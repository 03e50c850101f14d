"""An ensemble of small simulations that share read-only tables, captured once and replayed.

Each member is a set of damped oscillators. All look their force up in one table, and their mass in another.
"""

import numpy as np
import pyopencl as cl

import clsched

SOURCE = """
kernel void advance(global float *force, global float *mass, global float2 *state, float damping, float dt) {
    int i = get_global_id(0);
    float2 s = state[i];
    for (int step = 0; step < STEPS; step++) {
        float at = clamp((s.x + 2.0f) * (ENTRIES - 1) / 4.0f, 0.0f, ENTRIES - 1.001f);
        int entry = (int)at;
        s.y += dt * (mix(force[entry], force[entry + 1], at - entry) / mass[i] - damping * s.y);
        s.x += dt * s.y;
    }
    state[i] = s;
}
"""
STEPS, ENTRIES, OSCILLATORS = 1000, 1025, 256


class Ensemble:
    def __init__(self, queue, members=64, dt=None):
        def upload(array):
            return cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=array.astype(np.float32))

        self.queue, self.dt = queue, dt or np.float32(1e-3)
        self.masses = np.linspace(1, 2, OSCILLATORS)
        self.dampings = np.linspace(0.1, 0.5, members, dtype=np.float32)
        self.tables = upload(-np.linspace(-2, 2, ENTRIES)), upload(self.masses)  # a spring
        self.states = [upload(np.tile([1, 0], OSCILLATORS)) for _ in range(members)]
        self.advance = cl.Program(queue.context, SOURCE).build(f"-DSTEPS={STEPS} -DENTRIES={ENTRIES}").advance

    def step(self):
        for state, damping in zip(self.states, self.dampings, strict=True):
            self.advance(self.queue, (OSCILLATORS,), None, *self.tables, state, damping, self.dt)

    def result(self):
        states = np.empty((len(self.states), OSCILLATORS, 2), np.float32)
        for target, state in zip(states, self.states, strict=True):
            cl.enqueue_copy(self.queue, target, state)
        return states[..., 0]


if __name__ == "__main__":
    dt = clsched.Parameter(np.float32(1e-3))
    ensemble = Ensemble(clsched.CommandQueue(cl.create_some_context(interactive=False)), 16, dt)
    tick = ensemble.queue.capture(ensemble.step)  # two steps, for real
    dt.value = 5e-4
    tick.replay(4)

    time = STEPS * (2 * 1e-3 + 4 * 5e-4)
    rate = ensemble.dampings[:, None] / 2
    frequency = np.sqrt(1 / ensemble.masses - rate**2)
    exact = np.exp(-rate * time) * (np.cos(frequency * time) + rate / frequency * np.sin(frequency * time))
    np.testing.assert_allclose(ensemble.result(), exact, atol=2e-3)
    print("Every member matches the analytic solution.", ensemble.queue.statistics())
