class Sites:
    places: list[tuple[str, str]]
