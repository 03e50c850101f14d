from typing import Any

NAMES: list[str]

def load(library: Any) -> None: ...
