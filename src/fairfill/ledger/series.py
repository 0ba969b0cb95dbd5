"""Which sums are kept, and for what buckets of time."""

from collections.abc import Iterator
from datetime import date, timedelta
from functools import lru_cache
from typing import NamedTuple

from fairfill.ledger.rows import digest
from fairfill.ledger.schema import MONTH
from fairfill.model.durations import MINUTE

# Days begin on a half hour in India and elsewhere.
TICK = 30 * MINUTE
_HOUR, _DAY = 2, 48
_EPOCH = date(1970, 1, 1)
# A level is the length of its buckets in ticks, but for the last two. MONTH is the calendar's, in UTC.
# CORE is the part of a month that is in that month in every time zone, and then the gap until the next.
CORE = 1380
LEVELS = (1, _HOUR, 6 * _HOUR, _DAY, 4 * _DAY, CORE, MONTH)
NESTED = 6 * _HOUR  # No bucket up to this length lies across the edge of a longer one.


def bucket(level: int, tick: int) -> tuple[int, int]:
    """The first tick of the bucket that holds this one, and of the next."""
    if level < CORE:
        return tick - tick % level, tick - tick % level + level
    first, end = _month(tick // _DAY)
    if level == MONTH:
        return first, end
    # Clocks run from 12 hours behind UTC to 14 ahead, and a core is made of whole buckets of 6 hours.
    late, early = 12 * _HOUR, 18 * _HOUR
    if tick < first + late:
        return first - early, first + late
    return (first + late, end - early) if tick < end - early else (end - early, end + late)


@lru_cache(maxsize=4096)
def _month(day: int) -> tuple[int, int]:
    first = (_EPOCH + timedelta(day)).replace(day=1)
    following = (first + timedelta(31)).replace(day=1)
    return (first - _EPOCH).days * _DAY, (following - _EPOCH).days * _DAY


class Series(NamedTuple):
    """One way to divide up all usage. With many lines, a short bucket saves little over single rows."""

    id: int
    levels: tuple[int, ...]  # The first divides all the others' buckets.

    def cover(self, first: int, end: int) -> Iterator[tuple[int, int, int]]:
        """Few buckets that make up the ticks [first, end), as runs of (level, first, end)."""
        if first >= end:
            return
        level, finer = self.levels[-1], Series(self.id, self.levels[:-1])
        inner_first, inner_end = bucket(level, first - 1)[1], bucket(level, end)[0]
        if inner_first >= inner_end:
            yield from finer.cover(first, end)
        else:
            yield from finer.cover(first, inner_first)
            yield level, inner_first, inner_end
            yield from finer.cover(inner_end, end)


BY_ACCOUNT = Series(0, LEVELS[1:])
BY_POOL = Series(1, LEVELS)
# In these two, a line's value is a whole set of labels.
BY_ACCOUNT_AND_LABELS = Series(2, (6 * _HOUR, 4 * _DAY, CORE, MONTH))
BY_POOL_AND_LABELS = Series(3, LEVELS[2:])


@lru_cache(maxsize=4096)
def by_label(key: str) -> Series:
    return Series(digest(f"label:{key}"), LEVELS)
