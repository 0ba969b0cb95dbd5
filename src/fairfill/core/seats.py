"""A started gang's seats: who has them, and the room that is held for members who are yet to come."""

from collections.abc import Iterator
from itertools import count, islice

from fairfill.core.accounting import Accounting
from fairfill.core.allocator import Allocator
from fairfill.core.books import Books, Trial
from fairfill.core.timers import cancel
from fairfill.core.work import App, Gang, GangState, Task
from fairfill.model.durations import MINUTE
from fairfill.model.records import Outcome
from fairfill.model.specs import TaskGroup, TaskSpec

# How long a started gang keeps a lost member's room for its replacement.
REPLACEMENT_WAIT = MINUTE


class Seats:
    def __init__(self, books: Books, allocator: Allocator, accounting: Accounting) -> None:
        self.unfilled: dict[App, None] = {}  # With seats that something could still take.
        self._books = books
        self._allocator = allocator
        self._accounting = accounting

    def start(self, member: Task, gang: Gang) -> None:
        """It is booked already."""
        if member.spec.placeholder:
            self._allocator.confirm(member)
            self._accounting.open(member, self._books.now)
        else:
            self._allocator.place(member)
        self.take(member, gang)

    def take(self, task: Task, gang: Gang) -> None:
        name = task.spec.group
        gang.waiting.pop(task, None)
        group = gang.groups.get(name)
        if group is None:
            return
        if task.spec.placeholder:
            gang.placeholders[name][task] = None
            return
        if gang.empty_seats(group) <= 0 and gang.placeholders[name]:
            self.release(next(iter(gang.placeholders[name])), Outcome.REPLACED)
        (gang.seats if gang.empty_seats(group) > 0 else gang.spares)[name][task] = None

    def vacate(self, task: Task, gang: Gang, succeeded: bool) -> None:
        name = task.spec.group
        if name not in gang.groups:
            return
        seats, spares = gang.seats[name], gang.spares[name]
        if task not in seats:
            spares.pop(task, None)
            return
        del seats[task]
        if succeeded:
            gang.succeeded[name] += 1
        elif gang.state is GangState.STARTED:
            if spare := next((each for each in spares if each.interval and not each.leaving), None):
                seats[spare] = spares.pop(spare)
            else:
                self.hold_room(gang, max(gang.hold_until, self._books.now + REPLACEMENT_WAIT))

    def hold_room(self, gang: Gang, until: int) -> None:
        cancel(gang.timer)
        gang.hold_until = until
        gang.timer = self._books.timers.call_at(until, lambda: self.release_room(gang))

    def release_room(self, gang: Gang) -> None:
        gang.hold_until = 0
        for placeholders in gang.placeholders.values():
            for placeholder in list(placeholders):
                self.release(placeholder, Outcome.RELEASED)

    def release(self, placeholder: Task, outcome: Outcome) -> None:
        assert placeholder.app.gang is not None
        del placeholder.app.gang.placeholders[placeholder.spec.group][placeholder]
        self._accounting.close(placeholder, self._books.now, outcome)
        self._books.nodes.drop_if_gone(self._allocator.release(placeholder))

    def fill(self) -> None:
        """Runs ahead of all other scheduling, so a gang gets its room back first."""
        for app in list(self.unfilled):
            gang = app.gang
            if gang is not None and gang.state is GangState.STARTED:
                filled = [self._fill(app, gang, group) for group in gang.groups.values()]
                if not all(filled):
                    continue
            del self.unfilled[app]

    def placeholders(self, app: App, gang: Gang, group: TaskGroup, number: int) -> Iterator[Task]:
        """New ones, neither booked nor seated."""
        taken = {task.spec.id for task in gang.placeholders[group.name]}
        ids = (f"{app.record.spec.id}-{group.name}-placeholder-{index}" for index in count())
        priority = max((task.spec.priority for task in app.tasks), default=0)
        for name in islice((name for name in ids if name not in taken), number):
            spec = TaskSpec(
                id=name,
                name=name,
                resources=group.resources or {},
                created=app.record.submitted,
                labels=group.labels,
                priority=priority,
                group=group.name,
                node_filter=group.node_filter,
                neighbour_rules=group.neighbour_rules,
                placeholder=True,
            )
            yield self._books.new_task(spec, app)

    def _fill(self, app: App, gang: Gang, group: TaskGroup) -> bool:
        """Give whether nothing is left that could take one of the group's seats."""
        for task in gang.ready(group, at_most=gang.empty_seats(group) + len(gang.placeholders[group.name])):
            if not (self._take_held_room(task, gang) or self._take_room(task, gang, group)):
                if gang.empty_seats(group) > 0:
                    return False
                break
        empty = gang.empty_seats(group)
        holds_room = group.resources is not None and not app.record.spec.sealed
        if empty <= 0 or not holds_room or self._books.now >= gang.hold_until:
            return True
        return all(self._take_room(task, gang, group) for task in self.placeholders(app, gang, group, empty))

    def _take_room(self, task: Task, gang: Gang, group: TaskGroup) -> bool:
        books = self._books
        if gang.empty_seats(group) <= 0 or task.node or books.short_quota(task):
            return False
        if node := books.choose(task):
            books.book(task, node)
            self.start(task, gang)
        return node is not None

    def _take_held_room(self, task: Task, gang: Gang) -> bool:
        books, placeholders = self._books, gang.placeholders[task.spec.group]
        if not placeholders or task.node is not None:
            return False
        suitable = (held for held in placeholders if held.node is not None and task.fit.screen[held.node])
        placeholder = next(suitable, next(iter(placeholders)))
        is_larger = not task.shape.fits(placeholder.shape.vector)
        with Trial(books) as trial:
            held_node = trial.unbook(placeholder)
            node = None if is_larger and books.short_quota(task) else books.choose(task, prefer=held_node)
        if node is None:
            # Room that is too small for the real members would only stand in their way.
            for useless in list(placeholders) if is_larger else [placeholder]:
                self.release(useless, Outcome.RELEASED)
            gang.hold_until = 0
            return False
        self.release(placeholder, Outcome.REPLACED)
        books.book(task, node)
        self.start(task, gang)
        return True
