"""The queue tree: shares, priorities, dynamic queues and reloads."""

from bisect import bisect_right, insort
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from math import inf
from typing import TYPE_CHECKING

from msgspec.structs import replace

from fairfill.core.ranking import Entry, Ranking, rank, unrank
from fairfill.core.spaces import Account, Quota
from fairfill.core.vectors import LANE_MASK, Lanes, Shape
from fairfill.model.queues import ROOT, QueueConfig, QueuePolicy, QueueSettings
from fairfill.model.resources import LENT, Resources
from fairfill.model.specs import AppSpec

if TYPE_CHECKING:
    from fairfill.core.lines import Line
    from fairfill.core.work import App

_INT32 = 2**31
_TOLERATED_DRIFT = 0.01


def tally(values: list[int], old: int | None, new: int | None) -> int | None:
    """Replace one `old` with `new` in a sorted list, and give the highest."""
    if old is not None:
        del values[bisect_right(values, old) - 1]
    if new is not None:
        insort(values, new)
    return values[-1] if values else None


def with_lent(maximum: Resources) -> Resources:
    """Unless told otherwise, a quota may borrow no more than it may own."""
    return {**{lent: maximum[name] for name, lent in LENT.items() if name in maximum}, **maximum}


@dataclass(slots=True, eq=False, kw_only=True)
class Queue(Quota):
    path: str
    parent: Queue | None
    is_leaf: bool
    last_served: int  # Between equal shares, the queue that has waited longest for a turn goes first.
    lineage: tuple[Queue, ...] = ()  # From itself up to the root.
    config: QueueConfig | None = None  # None for a dynamic queue.
    draining: bool = False
    settings: QueueSettings = field(default_factory=QueueSettings)
    policy: QueuePolicy = field(default_factory=QueuePolicy)
    guarantee: int = 0
    guaranteed: int = 0  # The lanes that have a guarantee.
    may_preempt: bool = False
    children: dict[str, Queue] = field(default_factory=dict)
    apps: dict[App, None] = field(default_factory=dict)
    accounts: dict[tuple[str, str], Account] = field(default_factory=dict)
    denominators: tuple[tuple[int, int], ...] = ()
    past_share: float = 0.0
    priorities: list[int] = field(default_factory=list)
    priority: int | None = None  # As its parent sees it.
    lines: dict[Line, None] = field(default_factory=dict)
    shapes: dict[Shape, int] = field(default_factory=dict)  # Of the lines in its subtree.
    full: bool = False  # None of `shapes` fits under its maximum.
    ready_lines: Ranking = field(default_factory=list)
    parked_lines: Ranking = field(default_factory=list)
    ready_children: Ranking = field(default_factory=list)
    entry: Entry | None = None

    def subtree(self) -> Iterator[Queue]:
        yield self
        for child in self.children.values():
            yield from child.subtree()

    def share_of(self, used: int) -> float:
        share = 0.0
        for shift, denominator in self.denominators:
            amount = used >> shift & LANE_MASK
            if amount:
                part = amount / denominator if denominator else 1.0
                if part > share:
                    share = part
        return share

    def key(self) -> Entry:
        """Its place among its siblings."""
        share = self.share_of(self.limit - self.free) + self.past_share
        urgency = inf if self.priority is None else -self.priority
        if self.parent is None or self.parent.policy.sort_by_priority:
            return (urgency, share, self.last_served, self.path, self)
        return (share, urgency, self.last_served, self.path, self)

    def rerank(self) -> None:
        queue = self
        while (parent := queue.parent) is not None:
            if (queue.ready_lines or queue.ready_children) and not queue.full:
                rank(parent.ready_children, queue, queue.key())
            else:
                unrank(parent.ready_children, queue)
            queue = parent

    def shown_priority(self, priority: int) -> int:
        shown = self.policy.priority_offset + (0 if self.policy.priority_fence else priority)
        return max(-_INT32, min(_INT32 - 1, shown))

    def move_priority(self, old: int | None, new: int | None) -> None:
        for queue in self.lineage:
            highest = tally(queue.priorities, old, new)
            old, new = queue.priority, None if highest is None else queue.shown_priority(highest)
            if old == new:
                return
            queue.priority = new


class QueueTree:
    def __init__(self, lanes: Lanes) -> None:
        self._lanes = lanes
        self._capacity: Resources = {}
        self._compared = 0
        self.turns = count()
        self.has_preemptors = False
        self.by_path: dict[str, Queue] = {}
        self.root = self._add(None, ROOT, is_leaf=False)

    def configure(self, root: QueueConfig) -> None:
        """Change queues in place. Those that the file no longer names drain."""
        dropped = {queue for queue in self.by_path.values() if queue.config is not None}
        pending = [(self.root, root)]
        while pending:
            queue, config = pending.pop()
            dropped.discard(queue)
            queue.config, queue.draining = config, False
            queue.is_leaf = not (config.is_parent or config.children or queue is self.root)
            self._set(queue, config.settings)
            for child in config.children:
                pending.append((queue.children.get(child.name) or self._add(queue, child.name, True), child))
        for queue in self.root.subtree():
            parent = queue.parent
            if parent is not None and (queue in dropped or queue.config is None):
                queue.draining = queue.draining or queue in dropped or parent.draining or parent.is_leaf
        for queue in list(self.by_path.values()):
            self.prune(queue)

    def nearest(self, path: str) -> Queue:
        while path not in self.by_path:
            path = path.rpartition(".")[0]
        return self.by_path[path]

    def ensure(self, path: str) -> Queue:
        """The queue at `path`, made from the nearest template if it is missing."""
        queue = self.nearest(path)
        names = path.split(".")
        for depth in range(len(queue.lineage), len(names)):
            queue = self._add(queue, names[depth], is_leaf=depth == len(names) - 1)
            self._set(queue, self.template_for(queue) if queue.is_leaf else QueueSettings())
            self._weigh(queue)
        return queue

    def template_for(self, queue: Queue) -> QueueSettings:
        templates = (above.config.template for above in queue.lineage if above.config is not None)
        return next((template for template in templates if template is not None), QueueSettings())

    def apply_namespace_quota(self, queue: Queue, app: AppSpec, afresh: bool) -> bool:
        """Give whether anything changed. With `afresh`, what it leaves unsaid goes back to the template."""
        base = self.template_for(queue) if afresh else queue.settings
        settings = replace(queue.settings, max=base.max, guaranteed=base.guaranteed, max_apps=base.max_apps)
        if app.queue_max is not None or app.queue_guaranteed is not None:
            settings = replace(settings, max=app.queue_max or {}, guaranteed=app.queue_guaranteed or {})
        if app.queue_max_apps is not None:
            settings = replace(settings, max_apps=app.queue_max_apps)
        if queue.config is not None or settings == queue.settings:
            return False
        self._set(queue, settings)
        self._weigh(queue)
        return True

    def limit(self, queue: Queue, maximum: Resources, max_apps: int) -> None:
        self._set(queue, replace(queue.settings, max=maximum, max_apps=max_apps))
        self._weigh(queue)

    def prune(self, queue: Queue) -> None:
        while (
            (parent := queue.parent) is not None
            and (queue.config is None or queue.draining)
            and not (queue.apps or queue.children)
            and queue.path in self.by_path
        ):
            del self.by_path[queue.path]
            queue.lineage = ()  # It refers to itself, so it would linger until a full collection.
            unrank(parent.ready_children, queue)
            del parent.children[queue.path.rpartition(".")[2]]
            queue = parent

    def needs_weighing(self, capacity: int) -> bool:
        """Nodes that lend change the capacity all the time, by too little to reorder every queue for."""
        if capacity == self._compared:
            return False
        self._compared, now = capacity, self._lanes.unpack(capacity)
        return now.keys() != self._capacity.keys() or any(
            abs(now[name] - amount) > amount * _TOLERATED_DRIFT for name, amount in self._capacity.items()
        )

    def weigh(self, capacity: int) -> None:
        """Shares are relative to the cluster where a queue has no guarantee or maximum."""
        self._capacity = self._lanes.unpack(capacity)
        for queue in self.by_path.values():
            self._weigh(queue)

    def set_quota(self, quota: Quota, maximum: Resources, max_apps: int) -> None:
        maximum = with_lent(maximum)
        quota.set_limit(self._lanes.pack(maximum))
        quota.limited = self._lanes.guard(maximum)
        quota.max_apps = max_apps

    def _add(self, parent: Queue | None, name: str, is_leaf: bool) -> Queue:
        path = name if parent is None else f"{parent.path}.{name}"
        queue = self.by_path[path] = Queue(
            label=f"queue {path}", path=path, parent=parent, is_leaf=is_leaf, last_served=next(self.turns)
        )
        queue.lineage = (queue,) if parent is None else (queue, *parent.lineage)
        if parent is not None:
            parent.children[name] = queue
        return queue

    def _set(self, queue: Queue, settings: QueueSettings) -> None:
        queue.settings, queue.policy = settings, settings.policy
        self.set_quota(queue, settings.max, settings.max_apps)
        # A guarantee of nothing is no guarantee.
        guaranteed = settings.guaranteed if any(settings.guaranteed.values()) else {}
        queue.guarantee = self._lanes.pack(guaranteed)
        queue.guaranteed = self._lanes.guard(guaranteed)

    def _weigh(self, queue: Queue) -> None:
        queue.may_preempt = queue.policy.preempt_by_priority or any(
            above.guaranteed for above in queue.lineage
        )
        self.has_preemptors |= queue.may_preempt
        denominators = dict(self._capacity)
        for above in reversed(queue.lineage):
            denominators.update(with_lent(above.settings.max))
        if queue.guaranteed:
            denominators.update(queue.settings.guaranteed)
        queue.denominators = tuple((self._lanes.shift(name), size) for name, size in denominators.items())
