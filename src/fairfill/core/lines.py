"""How waiting tasks are grouped, so that one refusal answers for all that are alike.

A demand is a class of tasks that fit the same nodes. A line is one demand in one queue under one set of
limits. A batch is one application's tasks in one line.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from fairfill.core.nodes import Fit, Node
from fairfill.core.queues import Queue
from fairfill.core.ranking import Entry, Ranking
from fairfill.core.spaces import Account, Quota
from fairfill.core.vectors import Shape
from fairfill.core.work import App, Task
from fairfill.model.surroundings import NodeJudge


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
    refusal: tuple[NodeJudge, Hashable] | None = None  # Who rejected every node with room, at what version.
    parked: dict[Line, None] = field(default_factory=dict)

    def is_still_refused(self, freed: Iterable[Node]) -> bool:
        if self.refusal is None:
            return False
        judge, version = self.refusal
        with_room = filter(self.fits[0].accepts, freed)
        return judge.version == version and all(judge.rejects(node.spec) for node in with_room)


@dataclass(slots=True, eq=False)
class Line:
    queue: Queue
    demand: Demand
    shape: Shape
    accounts: tuple[Account, ...]
    quotas: tuple[Quota, ...]
    needs_slot: bool
    batches: Ranking = field(default_factory=list)
    entry: Entry | None = None  # In its queue's ready lines or, while it is parked, its parked lines.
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


class Ahead:
    """The lines that precede one, each compared when first asked about."""

    def __init__(self, line: Line) -> None:
        self._line = line
        self._known: dict[Line, bool] = {}

    def __contains__(self, other: object) -> bool:
        assert isinstance(other, Line)
        if other not in self._known:
            self._known[other] = other.precedes(self._line)
        return self._known[other]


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
