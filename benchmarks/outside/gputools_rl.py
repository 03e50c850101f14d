"""gputools: Richardson-Lucy deconvolution of a blurred image, by spatial convolutions."""

import os

import driver
import numpy as np
from scipy import ndimage

platform, _, device = os.environ.get("PYOPENCL_CTX", "0").partition(":")
os.environ.update(gputools_use_gpu="0", gputools_id_platform=platform, gputools_id_device=device or "0")
from gputools.deconv.deconv_rl import deconv_rl  # noqa: E402  (it picks its device as it is imported)

steps, side = driver.size((150, 512), (10, 64))
y, x = np.indices((11, 11)) - 5
blur = np.exp(-(x * x + y * y) / 8)
blur /= blur.sum()
image = ndimage.convolve(10.0 + 100 * (np.random.rand(side, side) > 0.99), blur)

deconv_rl(image, blur, 1, mode_conv="spatial")
with driver.main_loop():
    sharp = deconv_rl(image, blur, steps, mode_conv="spatial")  # ends with a read
driver.report(steps, sharp)
