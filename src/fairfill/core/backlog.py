"""Waiting tasks in scheduling order. What cannot run is parked until something that it needs is freed."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from heapq import heapify, heappop, heappush
from itertools import count

from fairfill.core.books import Books
from fairfill.core.lines import Batch, Demand, Line
from fairfill.core.nodes import Fit, Node
from fairfill.core.oddments import NodeOddments, Oddments, QuotaOddments
from fairfill.core.queues import Queue, tally
from fairfill.core.ranking import Entry, rank, shift, unrank
from fairfill.core.spaces import Quota
from fairfill.core.timers import Ration
from fairfill.core.vectors import Shape
from fairfill.core.work import App, Task
from fairfill.model.durations import NEVER

# With more shapes than this in a queue, parking its lines one by one is cheaper than testing them all.
_SHAPES_WORTH_TESTING = 64
_FEW_NODES = 4
# Beyond this many sleeping demands, or lines that wait for one quota, they wait as oddments.
_CROWD = 128


class Backlog:
    def __init__(self, books: Books, app_order: Callable[[App], Entry]) -> None:
        self.busy_queues: dict[Queue, None] = {}  # Those with lines of their own.
        self.pinned_lines: dict[Line, None] = {}  # Those whose tasks require one node.
        self.newly_blocked: dict[Queue, None] = {}
        self.freed_nodes: dict[Node, None] = {}
        self.eased_quotas: dict[Quota, None] = {}
        self.moved_queues: dict[Queue, None] = {}
        self.moved_apps: dict[App, None] = {}
        self.stirred = False  # Something changed that a restless demand may care about.
        self.restless: dict[Demand, None] = {}  # Asleep for some reason other than lack of room.
        self.gang_ration = Ration()  # For trials that fail.
        self._books = books
        self._oddments = NodeOddments(books.lanes, books.nodes)
        self._on_offer: dict[Oddments, None] = {}
        self._app_order = app_order
        self._demands: dict[object, Demand] = {}
        self._asleep: dict[Demand, None] = {}
        self._lines: dict[Hashable, Line] = {}
        self._serials = count()
        self._just_woken: list[Demand] = []
        self._drowsy: dict[Demand, None] = {}  # Gangs that may fit by now, and wake when the ration allows.

    @property
    def gangs_due_at(self) -> int:
        return self.gang_ration.available_at if self._drowsy else NEVER

    def add(self, task: Task, now: int) -> None:
        app, spec = task.app, task.spec
        demand = self._demand_of(task, now)
        batch = app.batches.get(demand)
        if batch is None:
            line = self._line_of(task, demand)
            batch = app.batches[demand] = Batch(app, line, spec.priority, next(self._serials))
            self._count_priority(app, None, spec.priority)
        task.batch = batch
        # The last serial keeps a task that comes back apart from its own stale entry.
        task.entry = (spec.created, task.serial, next(self._serials), task)
        heappush(batch.tasks, task.entry)
        batch.size += 1
        if batch.tasks[0] is task.entry:
            self._rank_batch(batch)

    def remove(self, task: Task) -> None:
        batch = task.batch
        if batch is None:
            return
        tasks = batch.tasks
        was_first = tasks[0] is task.entry
        task.batch = task.entry = None
        batch.size -= 1
        if not batch.size:
            self._drop_batch(batch)
        elif was_first:
            while tasks[0][-1].entry is not tasks[0]:
                heappop(tasks)
            # The age of its first task only orders a batch among those of the same application.
            if len(batch.app.batches) > 1:
                self._rank_batch(batch)
        elif len(tasks) > 2 * batch.size + 16:
            tasks[:] = [entry for entry in tasks if entry[-1].entry is entry]
            heapify(tasks)

    def take_out(self, app: App) -> list[Task]:
        tasks = [task for batch in app.batches.values() for task in batch.in_order()]
        for task in tasks:
            task.batch = task.entry = None
        for batch in list(app.batches.values()):
            self._drop_batch(batch)
        return tasks

    def refile(self, app: App, now: int) -> None:
        for task in self.take_out(app):
            self.add(task, now)

    def next_line(self) -> Line | None:
        """The first line in scheduling order that is not known to be blocked."""
        if self.freed_nodes or self.eased_quotas or self.stirred:
            self._wake()
        if self._drowsy and self.gang_ration.available_at <= self._books.now:
            for demand in list(self._drowsy):
                self._wake_demand(demand)
        while len(self._asleep) + len(self._drowsy) < len(self._demands):
            if self._on_offer:
                self._wake_oddments()
            self.settle()
            queue = self._books.tree.root
            while not queue.ready_lines:
                if not queue.ready_children:
                    return None
                queue = queue.ready_children[0][-1]
            line: Line = queue.ready_lines[0][-1]
            for oddments in self._on_offer:
                oddments.served(queue)
            if not line.demand.asleep:
                return line
            self._park(line, line.demand.parked)
        return None

    def settle(self) -> None:
        """Bring the order up to date with what has been booked and released."""
        while self.moved_apps:
            app = self.moved_apps.popitem()[0]
            for batch in app.batches.values():
                self._rank_batch(batch)
            if app.queue.policy.half_life:
                for line in app.accounts[0].lines:
                    self.rank_line(line)
        while self.moved_queues:
            self.moved_queues.popitem()[0].rerank()

    def sleep(self, line: Line, restless: bool) -> None:
        """No node takes this line's demand. Its other lines are parked only if they come up."""
        demand = line.demand
        if (
            len(self._asleep) + len(self._oddments.lines) >= _CROWD
            and demand.lines == 1
            and not (restless or demand.pinned or demand.is_gang or line.queue.policy.half_life)
        ):
            self._park(line, self._oddments.lines)
            self._oddments.add(line)
            return
        demand.asleep = True
        self._asleep[demand] = None
        if restless:
            self.restless[demand] = None
        self._park(line, demand.parked)

    def sleep_again(self, has_room: Callable[[Fit], object]) -> None:
        """The little room that woke many demands may be gone. Asking each is cheaper than parking lines."""
        if self._just_woken:
            for demand in self._just_woken:
                if demand.lines and not demand.pinned and not any(map(has_room, demand.fits)):
                    demand.asleep = True
                    self._asleep[demand] = None
            self._just_woken = [demand for demand in self._just_woken if demand.lines and not demand.asleep]

    def wait_for(self, line: Line, quota: Quota, shape: Shape | None) -> None:
        """For room for that shape or, with none, for an application slot."""
        oddments = quota.oddments.get(shape is None)
        crowd = (
            len(quota.waiting) + len(quota.waiting.get(shape, ())) + len(oddments.lines if oddments else ())
        )
        if crowd < _CROWD or line.queue.policy.half_life:
            self._park(line, quota.waiting.setdefault(shape, {}))
        else:
            if not (oddments and oddments.lines):
                oddments = quota.oddments[shape is None] = QuotaOddments(quota, for_slot=shape is None)
            self._park(line, oddments.lines)
            oddments.add(line)
        if (
            isinstance(quota, Queue)
            and quota.parent is not None
            and len(quota.shapes) <= _SHAPES_WORTH_TESTING
            and not any(shape.fits(quota.free, quota.limited) for shape in quota.shapes)
        ):
            quota.full = True

    def wait_behind_claim(self, line: Line, quota: Quota) -> None:
        self._park(line, quota.waiting.setdefault(line.shape, {}))

    def ease(self, quotas: Iterable[Quota]) -> None:
        for quota in quotas:
            if quota.waiting or quota.oddments:
                self.eased_quotas[quota] = None

    def rank_line(self, line: Line) -> None:
        queue, is_ready = line.queue, line.parked_in is None
        if is_ready and not queue.ready_lines:
            self.moved_queues[queue] = None
        rank(queue.ready_lines if is_ready else queue.parked_lines, line, line.key())

    def _wake(self) -> None:
        for quota in self.eased_quotas:
            if isinstance(quota, Queue) and quota.full:
                quota.full = False
                self.moved_queues[quota] = None
            for shape, lines in list(quota.waiting.items()):
                if not lines or (quota.has_slot if shape is None else shape.fits(quota.free, quota.limited)):
                    for line in list(quota.waiting.pop(shape)):
                        self._unpark(line)
            if quota.oddments:
                quota.oddments = {kind: each for kind, each in quota.oddments.items() if each.lines}
                for oddments in quota.oddments.values():
                    oddments.offer()
                    self._on_offer[oddments] = None
        woken = list(self.restless) if self.stirred else []
        if nodes := self.freed_nodes:
            if self._oddments.lines:
                self._oddments.offer_nodes(nodes)
                self._on_offer[self._oddments] = None
            woken += [
                demand for demand in self._asleep for fit in demand.fits if any(map(fit.accepts, nodes))
            ]
        self._just_woken = []
        for demand in woken:
            if demand.is_still_refused(nodes):
                continue
            if demand.is_gang:
                self._asleep.pop(demand, None)
                self.restless.pop(demand, None)
                self._drowsy[demand] = None
            else:
                self._wake_demand(demand)
                if len(nodes) <= _FEW_NODES:
                    self._just_woken.append(demand)
        self.eased_quotas.clear()
        self.freed_nodes.clear()
        self.stirred = False

    def _wake_oddments(self) -> None:
        for oddments in [oddments for oddments in self._on_offer if oddments.due or not oddments.cursors]:
            for line in oddments.woken():
                self._unpark(line)
            if not oddments.cursors:
                del self._on_offer[oddments]

    def _wake_demand(self, demand: Demand) -> None:
        demand.asleep, demand.refusal = False, None
        self._asleep.pop(demand, None)
        self._drowsy.pop(demand, None)
        self.restless.pop(demand, None)
        for line in list(demand.parked):
            self._unpark(line)

    def _park(self, line: Line, place: dict[Line, None]) -> None:
        place[line] = None
        line.parked_in = place
        shift(line.queue.ready_lines, line.queue.parked_lines, line)
        self.moved_queues[line.queue] = self.newly_blocked[line.queue] = None

    def _unpark(self, line: Line) -> None:
        if line.parked_in is not None:
            del line.parked_in[line]
            line.parked_in = None
            shift(line.queue.parked_lines, line.queue.ready_lines, line)
            self.moved_queues[line.queue] = None

    def _demand_of(self, task: Task, now: int) -> Demand:
        spec, members = task.spec, task.members
        is_gang = members[0] is not task
        rules: object = (spec.required_node, spec.neighbour_rules)
        if is_gang:
            rules = frozenset(Counter((member.fit, member.spec.required_node) for member in members).items())
        key = (task.fit, spec.priority, spec.may_preempt, spec.time_limit, rules, task.judge)
        demand = self._demands.get(key)
        if demand is None:
            fits = tuple({member.fit: None for member in members})
            pinned = any(member.spec.required_node for member in members)
            demand = self._demands[key] = Demand(key, fits, now, is_gang, pinned)
        return demand

    def _line_of(self, task: Task, demand: Demand) -> Line:
        app, queue = task.app, task.app.queue
        needs_slot = not app.admitted and any(quota.max_apps for quota in app.quotas)
        key = (queue, demand, app.accounts, needs_slot)
        line = self._lines.get(key)
        if line is None:
            line = self._lines[key] = Line(queue, demand, task.shape, app.accounts, app.quotas, needs_slot)
            demand.lines += 1
            queue.lines[line] = self.busy_queues[queue] = None
            if task.spec.required_node:
                self.pinned_lines[line] = None
            for account in app.accounts:
                account.lines[line] = None
            for above in queue.lineage:
                if above.full and task.shape not in above.shapes:
                    self.eased_quotas[above] = None
                above.shapes[task.shape] = above.shapes.get(task.shape, 0) + 1
        return line

    def _rank_batch(self, batch: Batch) -> None:
        line = batch.line
        first = line.batches[0] if line.batches else None
        oldest = batch.tasks[0]
        entry = (*self._app_order(batch.app), -batch.priority, oldest[0], oldest[1], batch.serial, batch)
        if entry == batch.entry:
            return
        rank(line.batches, batch, entry)
        if line.batches[0] is first:
            return
        if first is None or line.batches[0] < first:
            # It may now rank ahead of a claim that barred it, or be its queue's new head.
            self._unpark(line)
            if line.demand in self.restless:
                self.stirred = True
        self.rank_line(line)

    def _drop_batch(self, batch: Batch) -> None:
        app, line = batch.app, batch.line
        del app.batches[line.demand]
        was_first = line.batches[0] is batch.entry
        unrank(line.batches, batch)
        self._count_priority(app, batch.priority, None)
        if not line.batches:
            self._drop_line(line)
        elif was_first:
            self.rank_line(line)

    def _drop_line(self, line: Line) -> None:
        queue, demand = line.queue, line.demand
        del self._lines[queue, demand, line.accounts, line.needs_slot]
        del queue.lines[line]
        self.pinned_lines.pop(line, None)
        self._unpark(line)
        unrank(queue.ready_lines, line)
        self.moved_queues[queue] = None
        for oddments in self._on_offer:  # It may be the one that was woken.
            oddments.served(queue)
        if not queue.lines:
            del self.busy_queues[queue]
            self.newly_blocked.pop(queue, None)
        for account in line.accounts:
            del account.lines[line]
        for above in queue.lineage:
            above.shapes[line.shape] -= 1
            if not above.shapes[line.shape]:
                del above.shapes[line.shape]
        demand.lines -= 1
        if not demand.lines:
            del self._demands[demand.key]
            self._wake_demand(demand)

    def _count_priority(self, app: App, old: int | None, new: int | None) -> None:
        before = app.priority if app.priorities else None
        highest = tally(app.priorities, old, new)
        if highest != before:
            app.queue.move_priority(before, highest)
            self.moved_queues[app.queue] = None
            if highest is not None:
                app.priority = highest
                if before is not None:
                    self.moved_apps[app] = None
