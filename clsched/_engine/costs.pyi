import pyopencl as cl

class Costs:
    def __init__(self, device: cl.Device) -> None: ...
