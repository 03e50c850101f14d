from clsched._core.access import Region

class Views:
    def use(self, region: Region, handle: int, era: int) -> Region | None: ...
