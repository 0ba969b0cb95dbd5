"""How much can be lent: what the predicted peak of online use leaves over."""

import math

from fairfill.colocation.policy import Pace, Policy
from fairfill.model.durations import SECOND
from fairfill.model.resources import MEMORY, VCORE

MARGIN = 0.1
BUCKETS = 288
FIRST_TRUST = 0.6  # Volcano's ratio, for a node without history.
RECENT = 3 * SECOND


class Average:
    """A plain mean at first, then one that forgets over `span`."""

    def __init__(self, span: int) -> None:
        self.value = 0.0
        self.covered = 0
        self._span = span

    def add(self, amount: float, elapsed: int) -> None:
        self.covered += elapsed
        forgetting = 1 - math.exp(-elapsed / self._span) if self._span else 1
        self.value += (amount - self.value) * max(forgetting, elapsed / self.covered)


class Predictor:
    """For one resource. Offline use plays no part: the scheduler subtracts offline requests itself."""

    def __init__(self, resource: str, pace: Pace, peaks: dict[int, int] | None = None) -> None:
        self.peaks = peaks or {}  # By the time at which each bucket starts.
        self._resource = resource
        self._pace = pace
        self._width = pace.horizon // BUCKETS
        self._smoothing = pace.cpu_smoothing if resource == VCORE else 0
        self._smooth = Average(self._smoothing)
        self._recent = Average(RECENT if resource == VCORE else 0)
        self._peak = 0

    def observe(self, now: int, elapsed: int, online: int) -> None:
        self._recent.add(online, elapsed)
        self._smooth.add(online, elapsed)
        bucket = now - now % self._width
        if bucket not in self.peaks or self._smooth.covered == elapsed:
            self.peaks = {at: peak for at, peak in self.peaks.items() if 0 <= now - at <= self._pace.horizon}
            self._peak = max(self.peaks.values(), default=0)
        if self._smooth.covered >= self._smoothing:
            self.peaks[bucket] = max(self.peaks.get(bucket, 0), round(self._smooth.value))
            self._peak = max(self._peak, self.peaks[bucket])

    def lendable(self, capacity: int, policy: Policy, promised: int = 0) -> int:
        """`promised` is what online work is not using, but has a claim to."""
        if not self._recent.covered or self._resource not in policy.lent_resources:
            return 0
        peak = max(self._peak, self._recent.value)
        # CPU use can leap from nothing, so its margin is a part of the node. Memory has its watermark too.
        margin = MARGIN * (capacity if self._resource == VCORE else peak)
        predicted = max(peak + margin, self._recent.value + promised)
        if self._resource == MEMORY:
            # Memory cannot be squeezed, so what was lent past the watermark would only be evicted.
            capacity = capacity * min(100, policy.watermarks[MEMORY].high) // 100
        known = min(1.0, len(self.peaks) * self._width / self._pace.warm_up) if self._pace.warm_up else 1.0
        trust = FIRST_TRUST + (1 - FIRST_TRUST) * known
        return max(0, round((capacity - predicted) * trust * policy.lent_percent / 100))


def most_lendable(resource: str, capacity: int, policy: Policy) -> int:
    """What a node that had always been idle would lend."""
    idle = Predictor(resource, Pace(warm_up=0))
    idle.observe(0, SECOND, 0)
    return idle.lendable(capacity, policy)


def worth_telling(told: int, amount: int) -> bool:
    """Small changes wait for the next heartbeat. A fall matters sooner than a rise."""
    return amount < told * 0.95 or amount > told * 1.1
