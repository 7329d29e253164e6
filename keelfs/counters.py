"""What `stats()` reports."""


class Counters:
    """Running totals of one client. Its backends and caches add to them."""

    def __init__(self) -> None:
        self.requests = 0
        self.retries = 0
        self.hedges = 0
        self.bytes_read = 0
        self.bytes_written = 0
        self.stat_hits = 0
        self.stat_misses = 0
        self.block_hits = 0
        self.block_misses = 0
        self.disk_hits = 0
        self.disk_misses = 0
        self.evictions = 0

    def snapshot(self) -> dict[str, int]:
        """Return the totals by name."""
        return {
            **vars(self),
            "hits": self.stat_hits + self.block_hits,
            "misses": self.stat_misses + self.block_misses,
        }
