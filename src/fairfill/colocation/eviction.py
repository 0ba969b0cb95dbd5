"""When lent capacity is taken back, from whom, and when lending resumes."""

from collections.abc import Sequence
from itertools import groupby

from msgspec import Struct

from fairfill.colocation.policy import Pace
from fairfill.model.colocation import Watermarks
from fairfill.model.resources import VCORE

CLEAR_ROOM_PERCENT = 10
MOST_RESERVE = 4 * 2**30


class Use(Struct, frozen=True):
    capacity: int
    online: int
    offline: int

    def over(self, percent: int) -> int:
        return self.online + self.offline - self.capacity * percent // 100


class Candidate(Struct, frozen=True):
    id: str
    priority: int
    use: int
    work: int  # The CPU time that would be lost.


class Alarm:
    """For one resource. While it is tripped, nothing is lent."""

    def __init__(self, resource: str, pace: Pace) -> None:
        self.tripped = False
        self.sustained = False  # Use is over the high watermark, and has been for long enough.
        self._resource = resource
        self._pace = pace
        self._over_since: int | None = None
        self._clear_since: int | None = None

    def observe(self, now: int, use: Use, marks: Watermarks, urgent: bool = False) -> None:
        self._over_since = _since(self._over_since, now, use.over(marks.high) > 0)
        self.sustained = self._over_since is not None and now - self._over_since >= self._pace.evict_after
        online = Use(use.capacity, use.online, 0)
        # Offline work takes all the CPU it is allowed, so only online use can tell whether there is room.
        judged = online if self._resource == VCORE else use
        stuck = self._resource == VCORE or online.over(marks.low) > 0
        clear = judged.over(marks.high - min(CLEAR_ROOM_PERCENT, marks.high // 4)) <= 0
        self._clear_since = _since(self._clear_since, now, stuck and clear and not urgent)
        cooled = self._clear_since is not None and now - self._clear_since >= self._pace.cool_down
        if self.sustained or urgent:
            self.tripped = True
        elif cooled or use.over(marks.low) <= 0:
            self.tripped = False


def memory_shortfall(capacity: int, available: int, fall: int) -> int:
    """What must be freed at once, if memory is down to its reserve or will be gone in two such falls."""
    reserve = min(capacity // 20, MOST_RESERVE)
    if available >= reserve and (available >= 2 * fall or available >= 4 * reserve):
        return 0
    return max(2 * reserve - available, reserve)


def cache_to_reclaim(use: Use, high: int, cached: int, offline_active: int, offline_inactive: int) -> int:
    """Offline file cache goes before anything is evicted, and before a full node takes it from services."""
    if (excess := use.over(high)) > 0 and offline_active > use.capacity // 100:
        return offline_inactive + min(excess, offline_active)
    crowding = use.over(90) + cached
    return min(crowding, offline_inactive) if crowding > 0 and offline_inactive > use.capacity // 20 else 0


def choose_victims(candidates: Sequence[Candidate], need: int) -> list[Candidate]:
    """The fewest that free `need`, from the lowest priorities; everyone, first to go first, if none do."""
    chosen: list[Candidate] = []
    ranked = sorted(candidates, key=lambda each: (each.priority, -each.use, each.work, each.id))
    for _, level in groupby(ranked, key=lambda each: each.priority):
        rest = list(level)
        while rest and need > 0:
            enough = [each for each in rest if each.use >= need]
            victim = min(enough, key=lambda each: (each.work, each.id)) if enough else rest[0]
            rest.remove(victim)
            chosen.append(victim)
            need -= victim.use
    # A large victim of higher priority can make small ones before it needless.
    for victim in sorted(chosen, key=lambda each: (-each.priority, -each.work)):
        if need + victim.use <= 0:
            chosen.remove(victim)
            need += victim.use
    return chosen


def _since(start: int | None, now: int, holds: bool) -> int | None:
    if not holds:
        return None
    return now if start is None else start
