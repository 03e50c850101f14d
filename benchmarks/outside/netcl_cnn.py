"""netcl: trains a small convolutional network with batch normalisation, on random images."""

import os

import driver
import numpy as np
import pyopencl as cl
from netcl import nn, optim
from netcl.core.device import manager
from netcl.data.dataloader import DataLoader
from netcl.trainer import Trainer

os.environ.setdefault("NETCL_AUTOTUNE", "0")  # the same kernels in every run
epochs, images, batch, side = driver.size((6, 512, 64, 32), (1, 8, 4, 32))
queue = manager.default("gpu" if cl.choose_devices(interactive=False)[0].type & cl.device_type.GPU else "auto").queue
layers = nn.fast_bn_cnn_config(in_ch=3, num_classes=10)
for layer in layers:
    if layer["type"] == "Dropout":  # or no two runs agree
        layer["args"]["seed"] = 0
np.random.seed(0)
model = nn.build_sequential(queue, layers)
trainer = Trainer(model, optim.AdamW(model.parameters(), lr=1e-3, weight_decay=5e-4), device_queue=queue)
samples = [(np.random.randn(3, side, side).astype(np.float32), np.random.randint(10)) for _ in range(images)]
loader = DataLoader(samples, batch_size=batch, seed=0, num_workers=0, device_queue=queue)

trainer.fit(loader, epochs=1)
with driver.main_loop(queue.finish):
    trainer.fit(loader, epochs=epochs)
driver.report(epochs * images // batch, *(parameter.to_host() for parameter in model.parameters()))
