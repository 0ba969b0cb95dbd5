"""Sorted lists of tuples whose last element is the thing ranked, and which that thing remembers.

Unlike a heap, these hold no stale entries and can be read in order.
"""

from bisect import bisect_left, insort
from typing import Any, Protocol

Entry = tuple[Any, ...]
Ranking = list[Entry]


class Ranked(Protocol):
    entry: Entry | None


def rank(ranking: Ranking, item: Ranked, entry: Entry) -> None:
    if item.entry is not None:
        del ranking[bisect_left(ranking, item.entry)]
    item.entry = entry
    insort(ranking, entry)


def shift(source: Ranking, target: Ranking, item: Ranked) -> None:
    assert item.entry is not None
    del source[bisect_left(source, item.entry)]
    insort(target, item.entry)


def unrank(ranking: Ranking, item: Ranked) -> None:
    if item.entry is not None:
        del ranking[bisect_left(ranking, item.entry)]
        item.entry = None
