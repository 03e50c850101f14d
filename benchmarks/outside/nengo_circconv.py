"""nengo-ocl: a spiking network that binds two vectors by circular convolution."""

import driver
import nengo
import nengo_ocl
import numpy as np
import pyopencl as cl
import scipy.linalg

nengo.utils.filter_design.expm = scipy.linalg.expm  # nengo's own copy fails with NumPy 2.4
steps, dimensions = driver.size((4000, 64), (200, 8))
nengo.rc["decoder_cache"]["enabled"] = "False"
vectors = np.random.randn(2, dimensions) / np.sqrt(dimensions)
with nengo.Network(seed=1) as model:
    binding = nengo.networks.CircularConvolution(100, dimensions)
    for vector, port in zip(vectors, (binding.input_a, binding.input_b), strict=True):
        nengo.Connection(nengo.Node(vector), port)
    probe = nengo.Probe(binding.output, synapse=0.03)

with nengo_ocl.Simulator(model, context=cl.create_some_context(interactive=False), progress_bar=False) as simulator:
    simulator.run_steps(2)
    with driver.main_loop(simulator.queue.finish):
        simulator.run_steps(steps)
    driver.report(steps, simulator.data[probe])
