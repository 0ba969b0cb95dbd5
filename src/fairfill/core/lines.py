"""How waiting tasks are grouped, so that one refusal answers for all that are alike.

A demand is a class of tasks that fit the same nodes. A line is one demand in one queue under one set of
limits. A batch is one application's tasks in one line.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from fairfill.core.nodes import Fit
from fairfill.core.queues import Queue
from fairfill.core.ranking import Entry, Ranking
from fairfill.core.spaces import Account, Quota
from fairfill.core.vectors import Shape
from fairfill.core.work import App, Task


@dataclass(slots=True, eq=False)
class Demand:
    key: object
    fits: tuple[Fit, ...]  # Several for a gang.
    created: int
    is_gang: bool
    pinned: bool  # To one node.
    lines: int = 0
    asleep: bool = False
    hopeless_at: int = -1  # The nodes' count of enlargements when it was found never to fit.
    parked: dict[Line, None] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class Line:
    queue: Queue
    demand: Demand
    shape: Shape
    accounts: tuple[Account, ...]
    quotas: tuple[Quota, ...]
    needs_slot: bool
    batches: Ranking = field(default_factory=list)
    entry: Entry | None = None
    parked_in: dict[Line, None] | None = None

    @property
    def front(self) -> Task:
        task: Task = self.batches[0][-1].tasks[0][-1]
        return task

    def key(self) -> Entry:
        """Its place in its queue, which is that of its first batch."""
        first = self.batches[0]
        policy = self.queue.policy
        if not policy.half_life:
            return (first, self)
        user = self.accounts[0]
        standing = self.queue.share_of(user.used) + user.past_share
        return (first[0] if policy.sort_by_priority else 0, standing, first, self)

    def precedes(self, other: Line) -> bool:
        if self.queue is other.queue:
            return self is not other and self.key() < other.key()
        for mine, theirs in zip(reversed(self.queue.lineage), reversed(other.queue.lineage), strict=False):
            if mine is not theirs:
                return mine.key() < theirs.key()
        return len(self.queue.lineage) < len(other.queue.lineage)

    def quota_without_slot(self) -> Quota | None:
        if self.needs_slot:
            for quota in self.quotas:
                if quota.max_apps and not quota.has_slot:
                    return quota
        return None


@dataclass(slots=True, eq=False)
class Batch:
    app: App
    line: Line
    priority: int
    serial: int
    tasks: list[Entry] = field(default_factory=list)  # A heap, oldest first. The top is never stale.
    size: int = 0
    entry: Entry | None = None

    def in_order(self) -> list[Task]:
        return [entry[-1] for entry in sorted(self.tasks) if entry[-1].entry is entry]
