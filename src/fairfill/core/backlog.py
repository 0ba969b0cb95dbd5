"""Waiting tasks, filed into batches and lines, in scheduling order."""

from collections import Counter
from collections.abc import Callable, Hashable
from heapq import heapify, heappop, heappush
from itertools import count

from fairfill.core.books import Books
from fairfill.core.lines import Batch, Demand, Line
from fairfill.core.parking import Parking
from fairfill.core.queues import Queue, tally
from fairfill.core.ranking import Entry, rank, unrank
from fairfill.core.work import App, Task


class Backlog:
    def __init__(self, books: Books, app_order: Callable[[App], Entry]) -> None:
        self.busy_queues: dict[Queue, None] = {}  # Those with lines of their own.
        self.pinned_lines: dict[Line, None] = {}  # Those whose tasks require one node.
        self.moved_queues: dict[Queue, None] = {}
        self.moved_apps: dict[App, None] = {}
        self.parking = Parking(books, self.moved_queues)
        self._root = books.tree.root
        self._app_order = app_order
        self._demands: dict[object, Demand] = {}
        self._lines: dict[Hashable, Line] = {}
        self._serials = count()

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
        parking = self.parking
        if self.moved_apps:  # Who is woken depends on who is first.
            self.settle()
        while parking.wake() < len(self._demands):
            self.settle()
            queue = self._root
            while not queue.ready_lines:
                if not queue.ready_children:
                    return None
                queue = queue.ready_children[0][-1]
            line: Line = queue.ready_lines[0][-1]
            parking.served(queue)
            if not line.demand.asleep:
                return line
            parking.park(line, line.demand.parked)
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

    def rank_line(self, line: Line) -> None:
        queue, is_ready = line.queue, line.parked_in is None
        if is_ready and not queue.ready_lines:
            self.moved_queues[queue] = None
        rank(queue.ready_lines if is_ready else queue.parked_lines, line, line.key())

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
                    self.parking.eased_quotas[above] = None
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
            self.parking.unpark(line)
            if line.demand in self.parking.restless:
                self.parking.stirred = True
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
        self.parking.unpark(line)
        unrank(queue.ready_lines, line)
        self.moved_queues[queue] = None
        self.parking.served(queue)  # It may be the oddment that was woken.
        if not queue.lines:
            del self.busy_queues[queue]
            self.parking.newly_blocked.pop(queue, None)
        for account in line.accounts:
            del account.lines[line]
        for above in queue.lineage:
            above.shapes[line.shape] -= 1
            if not above.shapes[line.shape]:
                del above.shapes[line.shape]
        demand.lines -= 1
        if not demand.lines:
            del self._demands[demand.key]
            self.parking.wake_demand(demand)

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
