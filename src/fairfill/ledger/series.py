"""Which sums are kept, and for what buckets of time."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from fairfill.ledger.rows import digest
from fairfill.model.durations import MINUTE

# Days begin on a half hour in India and elsewhere.
TICK = 30 * MINUTE
# The lengths of buckets in ticks, up to 128 days. Each divides the next.
LEVELS = (1, 2, 12, 48, 192, 768, 6144)


class Series(NamedTuple):
    """One way to divide up all usage. With many lines, a short bucket saves little over single rows."""

    id: int
    levels: tuple[int, ...]

    def cover(self, first: int, end: int) -> Iterator[tuple[int, int, int]]:
        """The fewest buckets that make up the ticks [first, end), as runs of (length, first, end)."""
        if first >= end:
            return
        ticks, finer = self.levels[-1], Series(self.id, self.levels[:-1])
        inner_first, inner_end = -(-first // ticks) * ticks, end // ticks * ticks
        if inner_first >= inner_end:
            yield from finer.cover(first, end)
        else:
            yield from finer.cover(first, inner_first)
            yield ticks, inner_first, inner_end
            yield from finer.cover(inner_end, end)


BY_ACCOUNT = Series(0, LEVELS[1:])
BY_POOL = Series(1, LEVELS)


@lru_cache(maxsize=4096)
def by_label(key: str) -> Series:
    return Series(digest(f"label:{key}"), LEVELS)


@lru_cache(maxsize=4096)
def by_pool_and_label(key: str) -> Series:
    return Series(digest(f"pool:{key}"), LEVELS[2:])
