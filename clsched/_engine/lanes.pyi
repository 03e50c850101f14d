from clsched._engine.ring import Ring

class Lanes:
    flushes: int
    events: int
    def __init__(self, ring: Ring) -> None: ...
