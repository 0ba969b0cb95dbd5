"""Decides who preempts and when: for a guarantee, a priority, a required node or a lowered maximum."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from math import inf

from fairfill.core.backlog import Backlog
from fairfill.core.books import Books
from fairfill.core.gangs import Gangs
from fairfill.core.lines import Line
from fairfill.core.planner import Planner, Taken, reprieve
from fairfill.core.promises import Promises
from fairfill.core.queues import Queue
from fairfill.core.timers import Ration
from fairfill.core.victims import (
    Candidates,
    Evictions,
    Exposure,
    Toll,
    Victim,
    budgets_of,
    entitling_queues,
    exposures,
)
from fairfill.core.work import App, GangState, Task
from fairfill.model.decisions import Evict
from fairfill.model.durations import NEVER, SECOND, format_duration
from fairfill.model.queues import PartitionConfig

# After a refused eviction, a task is left alone for this long.
_SPARED_FOR = 30 * SECOND


class Preemption:
    def __init__(self, books: Books, backlog: Backlog, gangs: Gangs, promises: Promises) -> None:
        self.due_at = NEVER
        self._books = books
        self._backlog = backlog
        self._gangs = gangs
        self._promises = promises
        self._enabled = self._after_quota_change = False
        self._over_since: dict[Queue, int] = {}
        self._ration = Ration()
        self._steps = 0
        self._ripe: list[Line] | None = None  # Last first.
        self._last_singles: list[Victim] = []
        # The rest lasts for one run.
        self._taken: Taken = {}
        self._over_quota: Taken = {}
        self._causes: dict[Victim, str] = {}
        self._evictions = Evictions()
        self._doomed_gangs: set[App] = set()

    def configure(self, config: PartitionConfig) -> None:
        queues = list(self._books.tree.by_path.values())
        self._enabled = config.preemption
        self._after_quota_change = config.preemption and config.quota_preemption
        self._over_since = {queue: since for queue, since in self._over_since.items() if self._is_over(queue)}
        self.watch(queues)

    def watch(self, queues: Iterable[Queue]) -> None:
        """These may have been pushed over their maxima."""
        if self._after_quota_change:
            for queue in filter(self._is_over, queues):
                self._over_since.setdefault(queue, self._books.now)

    def reconsider(self) -> None:
        self._ripe = None
        if (
            self._over_since
            or self._backlog.pinned_lines
            or (self._enabled and self._books.tree.has_preemptors)
        ):
            self._wake_at(max(self._books.now, self._ration.available_at))

    def spare(self, task: Task) -> None:
        task.leaving, task.spared_until = "", self._books.now + _SPARED_FOR
        task.app.view = None
        del self._promises.leaving[task]
        self._promises.cancel_relying_on(task)
        self._promises.worth_checking = True
        self._gangs.look_again(task.app)

    def run(self, limit: float) -> None:
        """Runs once nothing more can start without it."""
        self.due_at, self._ripe = NEVER, None
        self._plan(self._ripe_queues(), [*self._backlog.pinned_lines, *self._ripe_lines()], limit)

    def run_ahead_of(self, line: Line, limit: float) -> bool:
        """Free room goes first to the preemptors that are ahead of `line`, or it would cost more victims."""
        if self._ripe is None:
            self._ripe = self._ripe_lines()[::-1]
        ahead = []
        while self._ripe and (not self._ripe[-1].batches or self._ripe[-1].precedes(line)):
            ahead.append(self._ripe.pop())
        self._plan([], ahead, limit)
        return bool(ahead)

    def _plan(self, queues: list[Queue], lines: list[Line], limit: float) -> None:
        if lines or queues:
            with self._as_if_victims_had_left():
                for queue in queues:
                    self._shrink(queue)
                for line in lines:
                    self._serve(line, limit)
                # A large victim taken for a later task may have made an earlier, smaller one needless.
                reprieve(self._books, list(self._promises.by_member), self._taken)
            self._evict()
        self._ration.spend(self._steps, self._books.now)
        self._steps = 0

    def prospect(self, task: Task) -> str:
        """What preemption can do for a task that lacks room, in words; nothing where it does not apply."""
        queue = task.app.queue
        if not (self._enabled and queue.may_preempt and task.spec.may_preempt) or task.spec.required_node:
            return ""
        if not (queue.policy.preempt_by_priority or entitling_queues(task)):
            is_over = any(
                not task.shape.fits(above.guarantee - above.used, above.guaranteed) for above in queue.lineage
            )
            return "it may not preempt, since it would take its queue over its guarantee" if is_over else ""
        if self._books.now < task.waiting_since + queue.policy.preemption_delay:
            return f"it may preempt once it has waited {format_duration(queue.policy.preemption_delay)}"
        spared = task.app.barred_by and f", since the disruption budget {task.app.barred_by} protects some"
        return f"no task that it may preempt would make room for it{spared}"

    def _wake_at(self, moment: int) -> None:
        self.due_at = min(self.due_at, moment)

    def _is_over(self, queue: Queue) -> bool:
        return bool(
            self._after_quota_change
            and queue.config is not None
            and queue.policy.quota_preemption_delay
            and self._books.lanes.negative(queue.free + queue.promised) & queue.limited
        )

    def _ripe_queues(self) -> list[Queue]:
        ripe = []
        for queue, since in list(self._over_since.items()):
            deadline = since + queue.policy.quota_preemption_delay
            if not self._is_over(queue):
                del self._over_since[queue]
            elif deadline <= self._books.now:
                del self._over_since[queue]
                ripe.append(queue)
            else:
                self._wake_at(deadline)
        return ripe

    def _ripe_lines(self) -> list[Line]:
        lines: list[Line] = []
        if not self._enabled:
            return lines
        self._steps += len(self._backlog.busy_queues) // 4
        queues = [queue for queue in self._backlog.busy_queues if queue.may_preempt]
        for queue in sorted(queues, key=lambda queue: [above.key() for above in reversed(queue.lineage)]):
            self._steps += 4 * len(queue.lines)
            asking = (line for line in queue.lines if not line.front.spec.required_node)
            lines += sorted((line for line in asking if self._may_preempt(line)), key=Line.key)
        return lines

    def _may_preempt(self, line: Line) -> bool:
        task, policy = line.front, line.queue.policy
        if (
            line.quota_without_slot()
            or self._books.short_quota(task, line.accounts)
            or task.app in self._doomed_gangs
        ):
            return False
        if task.spec.required_node:
            return self._books.short_quota(task) is None
        if not task.spec.may_preempt or not (policy.preempt_by_priority or entitling_queues(task)):
            return False
        ripe_at = task.waiting_since + policy.preemption_delay
        if ripe_at > self._books.now:
            self._wake_at(ripe_at)
        return ripe_at <= self._books.now

    @contextmanager
    def _as_if_victims_had_left(self) -> Iterator[None]:
        """Room that is about to be free is used before anyone else is evicted."""
        books, leaving = self._books, self._promises.leaving
        self._steps += 10 * len(leaving)
        self._evictions = Evictions(name for name, _ in budgets_of(books, leaving))
        self._reopen_unsent()
        away = [(task, books.unbook(task)) for task in leaving]
        yield
        for victim, nodes in (*self._taken.items(), *self._over_quota.items()):
            away += zip(victim.tasks, nodes, strict=True)
        for task, node in away:
            books.book(task, node)

    def _reopen_unsent(self) -> None:
        """An eviction that the driver has not been given yet can still be reprieved."""
        decisions = self._books.decisions
        unsent = {decision.task.id for decision in decisions if isinstance(decision, Evict)}
        reopened = set()
        for victim in self._last_singles:
            (task,) = victim.tasks
            if task.leaving and task.spec.id in unsent:
                reopened.add(task.spec.id)
                self._causes[victim], task.leaving = task.leaving, ""
                del self._promises.leaving[task]
                self._taken[victim] = [self._books.unbook(task)]
        decisions[:] = [
            each for each in decisions if not (isinstance(each, Evict) and each.task.id in reopened)
        ]

    def _serve(self, line: Line, limit: float) -> None:
        books = self._books
        planners: dict[tuple[App | None, tuple[Queue, ...]], Planner] = {}
        while line.batches and self._may_preempt(line):
            if len(books.decisions) + len(self._causes) >= limit:
                self._wake_at(books.now)
                return
            task = line.front
            task.app.barred_by = ""
            pinned = bool(task.spec.required_node)
            # Only in its own queue can a task meet others of its application.
            key = (
                task.app if pinned or line.queue.policy.preempt_by_priority else None,
                entitling_queues(task),
            )
            planner = planners.get(key)
            if planner is None:
                self._steps += len(books.tree.by_path)
                if pinned:
                    exposed = dict.fromkeys(books.tree.by_path.values(), Exposure(task.spec.priority, ()))
                else:
                    exposed = exposures(books, task, key[1])
                if not (exposed or self._promises.leaving or self._causes):
                    return
                candidates = Candidates(books, exposed, key[0], patient=not pinned)
                planner = planners[key] = Planner(books, candidates, self._evictions)
            self._evictions.barred_by = ""
            victims = planner.plan(task)
            if victims is None:
                task.app.barred_by = self._evictions.barred_by
                self._steps += 2 * planner.candidates.steps
                self._wake_at(planner.candidates.next_ripe)
                return
            record = task.app.record
            self._condemn(victims, f"preempted for application {record.spec.id} in queue {record.queue}")
            self._taken.update(victims)
            self._promises.make(task, [other for victim in victims for other in victim.tasks])

    def _shrink(self, queue: Queue) -> None:
        """Take from whichever child is furthest over its share, and never more than the excess."""
        books, negative = self._books, self._books.lanes.negative
        exposed = {
            below: Exposure(
                inf, tuple(above for above in below.lineage if above.guaranteed and queue in above.lineage)
            )
            for below in queue.subtree()
        }
        offers: dict[Queue, list[Victim]] = {}
        for victim in reversed(Candidates(books, exposed, None, patient=False).in_queue(queue)):
            offers.setdefault(victim.tasks[0].app.queue, []).append(victim)
        while offers and (excess := negative(queue.free) & queue.limited):
            leaf = max(offers, key=lambda leaf: leaf.share_of(leaf.used))
            victim = offers[leaf].pop()
            if not offers[leaf]:
                del offers[leaf]
            overshoots = negative(-queue.free - victim.vector) & excess == excess
            helps = victim.is_present and victim.guard & excess and not overshoots
            if helps and Toll(books, self._evictions).take(victim):
                victim.tasks = [task for task in victim.tasks if task.node is not None]
                self._evictions.update(name for name, _ in budgets_of(books, victim.tasks))
                self._over_quota[victim] = [books.unbook(task) for task in victim.tasks]
                self._condemn([victim], f"preempted because queue {queue.path} is over its maximum")

    def _condemn(self, victims: Iterable[Victim], cause: str) -> None:
        for victim in victims:
            self._causes[victim] = cause
            if victim.is_gang:
                self._doomed_gangs.add(victim.tasks[0].app)

    def _evict(self) -> None:
        for victim, nodes in (*self._over_quota.items(), *self._taken.items()):
            app, cause = victim.tasks[0].app, self._causes[victim]
            app.view = None
            for task, node in zip(victim.tasks, nodes, strict=True):
                if not task.spec.placeholder:
                    task.leaving = cause
                    self._promises.leaving[task] = None
                    self._books.decisions.append(Evict(task.spec, node.spec.name, cause))
            if victim.is_gang and app.gang is not None:
                for task in app.tasks:
                    self._promises.cancel_for(task)
                self._gangs.set_state(app, app.gang, GangState.BROKEN)
        self._last_singles = [victim for victim in self._taken if not victim.is_gang]
        self._taken, self._over_quota, self._causes, self._doomed_gangs = {}, {}, {}, set()
