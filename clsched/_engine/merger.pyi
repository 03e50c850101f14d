import pyopencl as cl

from clsched._kernels.widening.built import Built
from clsched._kernels.widening.subject import Subject

MAX_GROUPS: int
LOAD_AFTER: int
BUILD_AFTER: int
UNKNOWN_GROUP: tuple[int, int, int]
ODD_GRID: tuple[int, int, int]

class Merger:
    subject: Subject
    device: cl.Device
    from_source: bool
    is_queued: bool
    sample: tuple[list[int], int]
    built: Built | None
    def __init__(self, subject: Subject, device: cl.Device, from_source: bool) -> None: ...
    def geometry(self, grid: bytes) -> tuple[tuple[int, int, int], bytes]: ...
    def take_due(self) -> list[tuple[tuple[int, int, int], bool, int]]: ...
    def install(self, built: Built) -> None: ...
    def decide(self, size: tuple[int, int, int], is_ready: bool) -> None: ...
