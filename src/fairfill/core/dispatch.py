"""The scheduling loop: take the first line in order, and place its first task or park it."""

from collections.abc import Container

from fairfill.core.allocator import Allocator
from fairfill.core.backlog import Backlog
from fairfill.core.books import Books
from fairfill.core.gang_trials import GangTrials
from fairfill.core.gangs import Gangs
from fairfill.core.holds import Holds
from fairfill.core.lines import Ahead, Line
from fairfill.core.preemption import Preemption
from fairfill.core.work import Task


class Dispatcher:
    def __init__(
        self,
        books: Books,
        backlog: Backlog,
        allocator: Allocator,
        gangs: Gangs,
        holds: Holds,
        preemption: Preemption,
    ) -> None:
        self._books = books
        self._backlog = backlog
        self._parking = backlog.parking
        self._allocator = allocator
        self._gangs = gangs
        self._holds = holds
        self._preemption = preemption
        self._neighbours_changed = False
        self._gang_trials = GangTrials(books, backlog, holds)

    def run(self, limit: float) -> bool:
        """Give whether it ran out of things to place, rather than out of steps."""
        parking, holds, decisions = self._parking, self._holds, self._books.decisions
        preemption, now, refusals = self._preemption, self._books.now, 0
        holds.tidy()
        while len(decisions) + refusals < limit:
            if parking.freed_nodes:
                self._gang_trials.room_was_freed()
            line = self._backlog.next_line()
            if line is None:
                # What was placed may be the very neighbour that another task needs.
                parking.stirred, self._neighbours_changed = self._neighbours_changed, False
                if not parking.stirred:
                    return True
            elif preemption.due_at <= now and preemption.run_ahead_of(line, limit):
                self._gangs.regroup()
                holds.tidy()
            elif not self._try(line):
                refusals += 1
            else:
                parking.sleep_again(self._books.nodes.first)
                if holds.active:
                    holds.tidy()
        return False

    def _try(self, line: Line) -> bool:
        books, parking, holds = self._books, self._parking, self._holds
        task, shape = line.front, line.shape
        is_gang = line.demand.is_gang
        for quota in line.quotas:
            if line.needs_slot and not quota.has_slot:
                parking.wait_for(line, quota, None)
                return False
            if quota.limited and not shape.fits(quota.free, quota.limited):
                parking.wait_for(line, quota, shape)
                return False
        ahead: Container[Line] = ()
        if holds.active or parking.newly_blocked:
            if not (is_gang or task.spec.required_node) and books.nodes.first(task.fit) is None:
                parking.sleep(line, restless=False)
                return False
            holds.review()
            if parking.stirred:
                return False  # A claim has eased, so a line ahead of this one may now fit.
            if holds.active:
                ahead = Ahead(line)
            for quota in line.quotas:
                if quota.claims and quota.barring_claim(task, ahead, books.now):
                    parking.wait_behind_claim(line, quota)
                    return False
        if not (self._place_gang(task, line) if is_gang else self._place(task, line, ahead)):
            return False
        if parking.restless and books.surroundings is not None:
            self._neighbours_changed = True
        return True

    def _place(self, task: Task, line: Line, ahead: Container[Line]) -> bool:
        books = self._books
        node = books.choose(task, ahead)
        if node is None:
            self._refuse(task, line, ahead)
            return False
        books.book(task, node)
        self._allocator.place(task)
        if task.app.gang is not None:
            self._gangs.seat(task, task.app.gang)
        if self._holds.active:
            self._holds.booked(task)
        return True

    def _place_gang(self, ticket: Task, line: Line) -> bool:
        app, members = ticket.app, ticket.members
        assert app.gang is not None
        if not self._gang_trials.book(line):
            return False
        self._gangs.launch(app, app.gang, members)
        for member in members:
            self._holds.booked(member)
        return True

    def _refuse(self, task: Task, line: Line, ahead: Container[Line]) -> None:
        books, backlog, parking = self._books, self._backlog, self._parking
        has_room = books.has_room(task)
        judge = books.judge(task) if has_room else None
        if (
            judge == task.judge
            or not has_room
            or (task.judge is not None and line.demand.created == books.now)
        ):
            parking.sleep(line, restless=has_room)
            if judge is not None and judge == task.judge and not (ahead and books.choose(task)):
                line.demand.refusal = judge, judge.version
            return
        # A judge looks at more than a demand has in common, so its verdict is only for those that share it.
        assert task.batch is not None
        for other in task.batch.in_order():
            backlog.remove(other)
            other.judge = books.judge(other)
            backlog.add(other, books.now)
        self._holds.tidy()
