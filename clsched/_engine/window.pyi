from clsched._engine.ring import Ring

class Window:
    def __init__(self, ring: Ring) -> None: ...
