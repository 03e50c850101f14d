from clsched._core.hazards import Hazards
from clsched._engine.costs import Costs
from clsched._engine.gates import Gates
from clsched._engine.record import Record
from clsched._engine.watcher import Watcher

class Flight:
    hazards: Hazards
    costs: Costs
    gates: Gates
    retired: int
    newest: int
    max_fresh_bytes: int
    refusal: Record | Exception | None
    watchers: tuple[Watcher, ...]
    @property
    def submitted(self) -> int: ...
    def keep(self, number: int, value: object) -> None: ...
    def poll(self) -> None: ...
    def in_flight(self, upto: int | None = None) -> list[Record]: ...
    def take_refusal(self) -> Exception | None: ...
