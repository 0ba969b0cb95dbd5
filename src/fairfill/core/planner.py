"""One preemptor's plan: evict on paper, place all its members, then hand back whoever was not needed."""

from collections.abc import Iterator
from dataclasses import replace
from heapq import heappop, heappush, heapreplace
from itertools import count, islice

from fairfill.core.books import Books, Trial
from fairfill.core.nodes import Fit, Node
from fairfill.core.queues import Queue
from fairfill.core.spaces import Space
from fairfill.core.victims import Candidates, Cost, Evictions, Toll, Victim, budgets_of, total_cost
from fairfill.core.work import Task
from fairfill.model.surroundings import NodeJudge

# The cheapest choice is sought among at least this many nodes that would do, or victims under a quota.
_SAMPLE = 500

Taken = dict[Victim, list[Node]]  # Unbooked victims, with the node that each of their tasks was on.


class Planner:
    """Serves one line for one pass, so that what it learns about each node is used for every task."""

    def __init__(self, books: Books, candidates: Candidates, evictions: Evictions) -> None:
        self.candidates = candidates
        self._books = books
        self._evictions = evictions
        self._options: dict[tuple[Fit, str], tuple[list[tuple[Cost, int, Node]], Iterator[Node]]] = {}
        self._under_quota: dict[Queue, list[Victim]] = {}
        self._serials = count()

    def plan(self, task: Task) -> Taken | None:
        """If there is a plan, leave its members booked and its victims unbooked, and give the victims."""
        evictions = self._evictions.copy()
        with Trial(self._books) as trial:
            taken: Taken = {}
            if self._make_quota_room(task, trial, taken) and self._seat_members(task, trial, taken):
                for victim in reprieve(self._books, task.members, taken):
                    self._evictions.subtract(name for name, _ in budgets_of(self._books, victim.tasks))
                trial.keep()
                return taken
        self._evictions.clear()
        self._evictions.update(evictions)
        return None

    def _evict(self, victims: list[Victim], trial: Trial, taken: Taken) -> None:
        for victim in victims:
            # A gang's spare member can be chosen both singly and with its gang.
            present = replace(victim, tasks=[task for task in victim.tasks if task.node is not None])
            if present.tasks:
                taken[present] = [trial.unbook(task) for task in present.tasks]
                self._evictions.update(name for name, _ in budgets_of(self._books, present.tasks))

    def _make_quota_room(self, task: Task, trial: Trial, taken: Taken) -> bool:
        for queue in task.app.queue.lineage:
            if task.shape.fits(queue.free, queue.limited):
                continue
            if queue not in self._under_quota:
                self._under_quota[queue] = self.candidates.in_queue(queue)
            for size in (_SAMPLE, None):
                present = (victim for victim in self._under_quota[queue] if victim.is_present)
                offers = {victim: victim.vector for victim in islice(present, size)}
                self.candidates.steps += len(offers)
                if chosen := self.candidates.cheapest(
                    offers, task.shape, queue.free, self._toll(), queue.limited
                ):
                    self._evict(chosen, trial, taken)
                    break
            if not task.shape.fits(queue.free, queue.limited):
                return False
        return True

    def _seat_members(self, task: Task, trial: Trial, taken: Taken) -> bool:
        members = task.members
        for member in members:
            node = self._books.choose(member)
            if node is None:
                option = self._best_option(member, sample=max(_SAMPLE, 2 * len(members)))
                if option is None:
                    return False
                node, victims = option
                self._evict(victims, trial, taken)
                if not member.fit.accepts(node):
                    return False
            trial.book(member, node)
        return True

    def _best_option(self, member: Task, sample: int) -> tuple[Node, list[Victim]] | None:
        kind = (member.fit, member.spec.required_node)
        if kind not in self._options:
            self._options[kind] = ([], iter(self._books.eligible_nodes(member)))
        options, unseen = self._options[kind]
        judge = self._books.judge(member)
        while True:
            if not options:
                for node in unseen:
                    if (victims := self._victims_for(member, node, judge)) is not None:
                        heappush(options, (_cost_of(victims), next(self._serials), node))
                        if len(options) >= sample:
                            break
                if not options:
                    return None
            # Earlier evictions may have changed what this node costs.
            cost, serial, node = options[0]
            victims = self._victims_for(member, node, judge)
            if victims is None:
                heappop(options)
            elif _cost_of(victims) <= cost:
                return node, victims
            else:
                heapreplace(options, (_cost_of(victims), serial, node))

    def _victims_for(self, member: Task, node: Node, judge: NodeJudge | None) -> list[Victim] | None:
        if not member.fit.could_accept(node):
            return None
        offers, toll = self.candidates.on_node(node), self._toll()
        chosen = self.candidates.cheapest(offers, member.shape, node.free, toll)
        surroundings = self._books.surroundings
        if chosen is None or judge is None or surroundings is None:
            return chosen
        # A neighbour may be in the way too, by a port or an anti-affinity rule.
        others = iter(
            sorted((victim for victim in offers if victim not in chosen), key=lambda victim: victim.cost)
        )
        away: dict[Task, str] = {}
        while True:
            for task in (task for victim in chosen for task in victim.tasks):
                if task not in away and task.node is not None:
                    away[task] = task.node.spec.name
                    surroundings.remove(task.spec, away[task])
            is_accepted = judge.rejects(node.spec) is None
            if is_accepted or (extra := next(filter(toll.take, others), None)) is None:
                break
            chosen.append(extra)
        for task, name in away.items():
            surroundings.add(task.spec, name)
        return chosen if is_accepted else None

    def _toll(self) -> Toll:
        return Toll(self._books, self._evictions)


def _cost_of(victims: list[Victim]) -> Cost:
    return total_cost([victim.cost for victim in victims])


def reprieve(books: Books, members: list[Task], taken: Taken) -> list[Victim]:
    """Put back each victim that the booked members can do with, dearest first, and give those."""
    lanes: dict[Space | None, int] = {}
    for member in members:
        for space in (member.node, *member.app.quotas):
            lanes[space] = lanes.get(space, 0) | member.shape.guard
    judged = [member for member in members if books.judge(member) is not None]
    broken = {victim.tasks[0].app for victim in taken if victim.is_gang}
    reprieved = []
    for victim in sorted(taken, key=lambda victim: (victim.is_gang, victim.cost), reverse=True):
        app = victim.tasks[0].app
        if app in broken and not victim.is_gang:
            continue
        with Trial(books) as trial:
            for task, node in zip(victim.tasks, taken[victim], strict=True):
                trial.book(task, node)
            overfull = any(
                books.lanes.negative(space.free) & space.limited & lanes.get(space, 0)
                for space in (*taken[victim], *app.quotas)
            )
            if not overfull and all(map(books.is_welcome, judged)):
                trial.keep()
                del taken[victim]
                broken.discard(app)
                reprieved.append(victim)
    return reprieved
