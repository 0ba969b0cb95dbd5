"""Samples of how much of the cluster is requested, really used and lent."""

from collections import deque
from collections.abc import Iterable

from msgspec import json

from fairfill.client.wire.cluster import Agent
from fairfill.client.wire.monitoring import AppCount, CapacitySample, ContainerCount
from fairfill.model.durations import MINUTE
from fairfill.model.resources import LENT, Resources, total
from fairfill.model.views import QueueView

SAMPLE_SECONDS = 10


def sample(root: QueueView, occupied: Resources, agents: Iterable[Agent], now: int) -> CapacitySample:
    requested = total([root.allocated, occupied])
    statuses = [agent.status for agent in agents if not agent.quiet]
    return CapacitySample(
        timestamp=now,
        running_apps=root.running_apps,
        running_tasks=root.running_tasks,
        waiting_tasks=root.waiting_tasks,
        capacity=_own(root.settings.max),
        requested=_own(requested),
        pending=root.pending,
        measured=total(status.capacity for status in statuses),
        used=total(part for status in statuses for part in (status.online, status.offline)),
        lendable=_borrowed(total(status.lent for status in statuses)),
        lent=_borrowed(requested),
    )


def _own(amounts: Resources) -> Resources:
    return {name: amount for name, amount in amounts.items() if name not in LENT.values()}


def _borrowed(amounts: Resources) -> Resources:
    """Under the names of the resources that they are lent from, so that one chart can show both."""
    return {name: amounts[lent] for name, lent in LENT.items() if lent in amounts}


class History:
    """Every sample of the last half hour, and one a minute for a day."""

    def __init__(self) -> None:
        self.restored = False
        self._by_minute: deque[CapacitySample] = deque(maxlen=24 * 60)
        self._recent: deque[CapacitySample] = deque(maxlen=30 * 60 // SAMPLE_SECONDS)

    def add(self, latest: CapacitySample) -> bool:
        """Whether it is the first of its minute."""
        self._recent.append(latest)
        if self._by_minute and latest.timestamp // MINUTE <= self._by_minute[-1].timestamp // MINUTE:
            return False
        self._by_minute.append(latest)
        return True

    def restore(self, stored: Iterable[bytes]) -> None:
        """Put what earlier servers stored before this one's own."""
        self.restored = True
        own = self._by_minute
        earlier = (json.decode(body, type=CapacitySample) for body in stored)
        by_minute = {each.timestamp // MINUTE: each for each in (*earlier, *own)}
        self._by_minute = deque(by_minute.values(), own.maxlen)

    def samples(self) -> list[CapacitySample]:
        return [
            *(each for each in self._by_minute if each.timestamp < self._recent[0].timestamp),
            *self._recent,
        ]

    def app_counts(self) -> list[AppCount]:
        return [AppCount(each.timestamp, str(each.running_apps)) for each in self._by_minute]

    def container_counts(self) -> list[ContainerCount]:
        return [ContainerCount(each.timestamp, str(each.running_tasks)) for each in self._by_minute]
