"""Who may be preempted, and the cheapest set of them that makes a given amount of room."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from math import inf

from fairfill.core.books import Books
from fairfill.core.nodes import Node
from fairfill.core.queues import Queue
from fairfill.core.vectors import EVERY_LANE, LANE_MASK, Shape
from fairfill.core.work import App, Task
from fairfill.model.durations import NEVER

# Compared in order: tasks that opted out, tasks that own others, tasks, highest priority, work lost.
Cost = tuple[int, int, int, int, float]


@dataclass(slots=True, frozen=True)
class Exposure:
    """What a preemptor may take from one queue."""

    up_to_priority: float
    guarded_by: tuple[Queue, ...]  # The queues whose guarantees must stay whole.


@dataclass(slots=True, eq=False)
class Victim:
    """One task or, since a broken gang is of no use, all of a gang."""

    tasks: list[Task]
    vector: int
    guard: int
    cost: Cost
    guarded_by: tuple[Queue, ...]
    is_gang: bool = False

    @property
    def is_present(self) -> bool:
        return any(task.node is not None for task in self.tasks)


def total_cost(costs: list[Cost]) -> Cost:
    if not costs:
        return (0, 0, 0, 0, 0.0)
    opted_out, leaders, tasks, priorities, lost = zip(*costs, strict=True)
    return (sum(opted_out), sum(leaders), sum(tasks), max(priorities), sum(lost))


def entitling_queues(task: Task) -> tuple[Queue, ...]:
    """The queues on its path from whose siblings it may take: under a guarantee, and inside any fence."""
    queues: list[Queue] = []
    for queue in task.app.queue.lineage[:-1]:
        if queue.policy.preemption == "fence" or not task.shape.fits(queue.free, queue.limited):
            break
        if not task.shape.fits(queue.guarantee - queue.used, queue.guaranteed):
            break
        if queues or queue.guaranteed & task.shape.guard:
            queues.append(queue)
    return tuple(queues)


def exposures(books: Books, task: Task, entitling: tuple[Queue, ...]) -> dict[Queue, Exposure]:
    found: dict[Queue, Exposure] = {}

    def descend(queue: Queue, priority: float, guarded_by: tuple[Queue, ...]) -> None:
        policy = queue.policy
        if queue.guaranteed:
            if not books.lanes.negative(queue.guarantee - queue.used) & queue.guaranteed:
                return
            guarded_by += (queue,)
        if policy.priority_fence and policy.priority_offset > priority:
            return
        priority = inf if policy.priority_fence else priority - policy.priority_offset
        if queue.apps and queue.used and policy.preemption != "disabled":
            found[queue] = Exposure(priority, guarded_by)
        for child in queue.children.values():
            descend(child, priority, guarded_by)

    leaf, priority = task.app.queue, task.spec.priority
    if leaf.policy.preempt_by_priority and leaf.policy.preemption != "disabled":
        found[leaf] = Exposure(priority - 1, ())
    for queue in leaf.lineage:
        priority = queue.shown_priority(priority)
        if queue in entitling and queue.parent is not None:
            for sibling in queue.parent.children.values():
                if sibling is not queue:
                    descend(sibling, priority, ())
    return found


class Evictions(Counter[str]):
    """By disruption budget, of the tasks that are leaving."""

    barred_by = ""  # The last budget that kept a victim from being taken.


class Toll:
    """Victims taken on paper, checked against guarantees and disruption budgets."""

    def __init__(self, books: Books, evictions: Evictions) -> None:
        self._books = books
        self._evictions = evictions
        self._taken: dict[Queue, int] = {}
        self._disrupted: dict[str, int] = {}

    def take(self, victim: Victim) -> bool:
        negative = self._books.lanes.negative
        for queue in victim.guarded_by:
            surplus = queue.used - self._taken.get(queue, 0) - queue.guarantee
            is_over = negative(-surplus) & (victim.guard & queue.guaranteed or queue.guaranteed)
            if not is_over or negative(surplus - victim.vector) & ~negative(surplus) & queue.guaranteed:
                return False
        if self._books.surroundings is not None:
            disrupted = dict(self._disrupted)
            for name, allowed in budgets_of(self._books, victim.tasks):
                disrupted[name] = disrupted.get(name, 0) + 1
                if disrupted[name] + self._evictions[name] > allowed:
                    self._evictions.barred_by = name
                    return False
            self._disrupted = disrupted
        for queue in victim.guarded_by:
            self._taken[queue] = self._taken.get(queue, 0) + victim.vector
        return True


def budgets_of(books: Books, tasks: Iterable[Task]) -> Iterable[tuple[str, int]]:
    if books.surroundings is not None:
        for task in tasks:
            if not task.spec.placeholder:
                yield from books.surroundings.disruption_budgets(task.spec)


class Candidates:
    """The victims open to one preemptor."""

    def __init__(
        self, books: Books, exposed: dict[Queue, Exposure], asker: App | None, patient: bool
    ) -> None:
        self.exposed = exposed
        self.next_ripe = NEVER  # When a task that was too young may be taken.
        self.steps = 0
        self._books = books
        self._asker = asker
        self._patient = patient  # Whether it waits for minimum run times.
        self._gangs: dict[App, Victim | None] = {}
        self._sizes: dict[Shape, float] = {}

    def on_node(self, node: Node) -> dict[Victim, int]:
        """Each victim there, with what it frees there."""
        found: dict[Victim, int] = {}
        self.steps += 1 + len(node.tasks)
        for task in node.tasks:
            if (victim := self._victim(task)) is not None:
                found[victim] = found.get(victim, 0) + task.shape.vector
        return found

    def in_queue(self, queue: Queue) -> list[Victim]:
        tasks = [
            task
            for below in queue.subtree()
            if below in self.exposed
            for app in below.apps
            for task in app.tasks
        ]
        self.steps += len(tasks)
        victims = {self._victim(task): None for task in tasks if task.node is not None}
        return sorted(filter(None, victims), key=lambda victim: victim.cost)

    def cheapest(
        self, offers: dict[Victim, int], shape: Shape, free: int, toll: Toll, lanes: int = EVERY_LANE
    ) -> list[Victim] | None:
        """Few victims that make `shape` fit. Those that cover most of the gap for each task lost go first."""
        if shape.fits(free, lanes):
            return []
        if not shape.fits(free + sum(offers.values()), lanes):
            return None
        all_lanes = self._books.lanes
        gap = all_lanes.unpack(shape.vector - free)
        gaps = [(all_lanes.shift(name), gap[name]) for name in all_lanes.names(shape.lacks(free, lanes))]
        cover = {
            vector: sum(min(1.0, (vector >> shift & LANE_MASK) / amount) for shift, amount in gaps)
            for vector in set(offers.values())
        }

        def preference(victim: Victim) -> tuple[float, ...]:
            opted_out, leaders, tasks, priority, lost = victim.cost
            return (opted_out > 0, leaders > 0, tasks / cover[offers[victim]], priority, lost)

        chosen = []
        for victim in sorted((victim for victim, vector in offers.items() if cover[vector]), key=preference):
            if victim.guard & shape.lacks(free, lanes) and toll.take(victim):
                chosen.append(victim)
                free += offers[victim]
                if shape.fits(free, lanes):
                    break
        if not shape.fits(free, lanes):
            return None
        for victim in chosen[-2::-1]:
            if shape.fits(free - offers[victim], lanes):
                chosen.remove(victim)
                free -= offers[victim]
        return chosen

    def _victim(self, task: Task) -> Victim | None:
        app = task.app
        exposure = self.exposed.get(app.queue)
        if exposure is None or app is self._asker:
            return None
        if app.gang is None or not app.gang.seats_task(task):
            cost = self._cost(task, exposure)
            return cost and Victim([task], task.shape.vector, task.shape.guard, cost, exposure.guarded_by)
        if app not in self._gangs:
            self._gangs[app] = self._whole_gang(app, exposure)
        return self._gangs[app]

    def _whole_gang(self, app: App, exposure: Exposure) -> Victim | None:
        tasks = app.booked_tasks()
        costs = [cost for task in tasks if (cost := self._cost(task, exposure))]
        if len(costs) < len(tasks):
            return None
        shape = self._books.lanes.shape(sum(task.shape.vector for task in tasks))
        return Victim(tasks, shape.vector, shape.guard, total_cost(costs), exposure.guarded_by, is_gang=True)

    def _cost(self, task: Task, exposure: Exposure) -> Cost | None:
        spec, interval, now = task.spec, task.interval, self._books.now
        if interval is None or spec.priority > exposure.up_to_priority or spec.required_node:
            return None
        ripe_at = interval.start + task.app.queue.policy.min_run_time if self._patient else 0
        ripe_at = max(ripe_at, task.spared_until)
        if ripe_at > now:
            self.next_ripe = min(self.next_ripe, ripe_at)
            return None
        size = self._sizes.get(task.shape)
        if size is None:
            size = self._sizes[task.shape] = self._books.tree.root.share_of(task.shape.vector)
        return (not spec.preemptible, spec.leads, 1, spec.priority, (now - interval.start + 1) * size)
