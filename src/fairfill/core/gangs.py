"""Gangs start whole or not at all, and keep room for members that are yet to come."""

from collections.abc import Callable
from itertools import count, islice

from fairfill.core.accounting import Accounting
from fairfill.core.allocator import Allocator
from fairfill.core.backlog import Backlog
from fairfill.core.books import Books, Trial
from fairfill.core.timers import cancel
from fairfill.core.work import App, Gang, GangState, Task
from fairfill.model.durations import MINUTE, SECOND, format_duration
from fairfill.model.records import AppState, Outcome
from fairfill.model.specs import TaskGroup, TaskSpec

# How long a started gang keeps a lost member's room for its replacement.
REPLACEMENT_WAIT = MINUTE
# How long room is held for members that never come, if the gang sets no timeout.
DEFAULT_HOLD = 15 * MINUTE
_CLOCK_CHECK_INTERVAL = 5 * SECOND


def empty_seats(gang: Gang, group: TaskGroup) -> int:
    taken = len(gang.seats[group.name]) + len(gang.placeholders[group.name]) + gang.succeeded[group.name]
    return group.min_members - taken


def ready_members(gang: Gang, group: TaskGroup) -> list[Task]:
    return [task for task in gang.waiting if task.spec.group == group.name and not task.spec.held_back]


class Gangs:
    def __init__(
        self,
        books: Books,
        backlog: Backlog,
        allocator: Allocator,
        accounting: Accounting,
        on_hard_timeout: Callable[[App, str], None],
    ) -> None:
        self._books = books
        self._backlog = backlog
        self._allocator = allocator
        self._accounting = accounting
        self._on_hard_timeout = on_hard_timeout
        self._changed: dict[App, None] = {}
        self._unfilled: dict[App, None] = {}  # Started, with seats that something could still take.
        self._unclocked: dict[App, None] = {}
        self._stalled: dict[App, None] = {}  # No member could start when last checked.

    def add_waiting(self, task: Task, gang: Gang) -> None:
        gang.waiting[task] = None
        self._changed[task.app] = None
        if gang.state is GangState.STARTED and not task.spec.held_back:
            self._backlog.add(task, self._books.now)

    def remove_waiting(self, task: Task, gang: Gang) -> None:
        gang.waiting.pop(task, None)
        self._changed[task.app] = None
        self._drop_ticket(gang)

    def seat(self, task: Task, gang: Gang) -> None:
        """The task has its room, whether through its gang, singly or by someone else's doing."""
        name = task.spec.group
        gang.waiting.pop(task, None)
        if gang.state is GangState.FORMING:
            self._begin(task.app, gang)
        group = gang.groups.get(name)
        if group is None:
            return
        if task.spec.placeholder:
            gang.placeholders[name][task] = None
            return
        if empty_seats(gang, group) <= 0 and gang.placeholders[name]:
            self._release(next(iter(gang.placeholders[name])), Outcome.REPLACED)
        if empty_seats(gang, group) > 0:
            gang.seats[name][task] = None

    def unseat(self, task: Task, gang: Gang, succeeded: bool) -> None:
        app, name = task.app, task.spec.group
        self._changed[app] = None
        if task not in gang.seats.get(name, ()):
            return
        del gang.seats[name][task]
        if succeeded:
            gang.succeeded[name] += 1
        elif gang.state is GangState.STARTED:
            others = (other for other in app.tasks if other.interval is not None and other.spec.group == name)
            spare = next(
                (other for other in others if other not in gang.seats[name] and not other.leaving), None
            )
            if spare is not None:
                gang.seats[name][spare] = None
                return
            self.hold_room(gang, max(gang.hold_until, self._books.now + REPLACEMENT_WAIT))

    def launch(self, app: App, gang: Gang, members: list[Task]) -> None:
        """Start a gang whose members have all been booked."""
        self._drop_ticket(gang)
        for member in members:
            gang.waiting.pop(member, None)
        self._begin(app, gang)
        for member in members:
            self._start(member, gang)

    def set_state(self, app: App, gang: Gang, state: GangState) -> None:
        self._drop_ticket(gang)
        self._changed[app] = None
        gang.state = state
        if state is GangState.BROKEN:
            self._backlog.take_out(app)
            self.release_room(gang)

    def look_again(self, app: App) -> None:
        self._changed[app] = None

    def hold_room(self, gang: Gang, until: int) -> None:
        cancel(gang.timer)
        gang.hold_until = until
        gang.timer = self._books.timers.call_at(until, lambda: self.release_room(gang))

    def release_room(self, gang: Gang) -> None:
        gang.hold_until = 0
        for placeholders in gang.placeholders.values():
            for placeholder in list(placeholders):
                self._release(placeholder, Outcome.RELEASED)

    def lose_placeholder(self, placeholder: Task) -> None:
        self._release(placeholder, Outcome.LOST)
        self._changed[placeholder.app] = None

    def dissolve(self, app: App, gang: Gang) -> None:
        self._drop_ticket(gang)
        self.release_room(gang)
        cancel(gang.timer)
        app.gang = None

    def regroup(self) -> None:
        """Bring each changed gang's state, and its ticket in the backlog, up to date."""
        while self._changed:
            app = self._changed.popitem()[0]
            gang = app.gang
            if gang is None or gang.state is GangState.PROMISED:
                continue
            if gang.state is not GangState.FORMING:
                placed = [task for task in app.tasks if task.node is not None]
                if not placed:
                    self._start_over(app, gang)
                elif gang.state is GangState.BROKEN and not any(task.leaving for task in placed):
                    self._begin(app, gang)  # Some evictions were refused, so it carries on.
            if gang.state is GangState.FORMING:
                self._issue_ticket(app, gang)
            elif gang.state is GangState.STARTED:
                self._unfilled[app] = None

    def fill_seats(self) -> None:
        """Runs ahead of all other scheduling, so a gang gets its room back first."""
        for app in list(self._unfilled):
            gang = app.gang
            if gang is not None and gang.state is GangState.STARTED:
                filled = [self._fill(app, gang, group) for group in gang.groups.values()]
                if not all(filled):
                    continue
            del self._unfilled[app]

    def start_clocks(self) -> None:
        """The timeout runs from when part of the gang could have started: queueing alone fails nobody."""
        while self._unclocked:
            app = self._unclocked.popitem()[0]
            if app.gang is not None and app.gang.ticket is not None:
                self._check_clock(app, app.gang, app.gang.ticket)

    def recheck_clocks_soon(self) -> None:
        if self._stalled:
            stalled, self._stalled = self._stalled, {}
            self._books.timers.call_at(
                self._books.now + _CLOCK_CHECK_INTERVAL, lambda: self._unclocked.update(stalled)
            )

    def _check_clock(self, app: App, gang: Gang, ticket: Task) -> None:
        books, timeout = self._books, gang.spec.timeout
        if timeout is None or gang.clock_runs or ticket.batch is None:
            return
        cancel(gang.timer)
        kinds = {member.fit: member for member in gang.members}.values()
        if ticket.batch.line.quota_without_slot() is None and any(
            books.short_quota(member) is None and books.choose(member) for member in kinds
        ):
            gang.clock_runs = True
            gang.timer = books.timers.call_at(books.now + timeout, lambda: self._time_out(app, gang, timeout))
        else:
            self._stalled[app] = None

    def _time_out(self, app: App, gang: Gang, timeout: int) -> None:
        now = self._books.now
        if gang.state is GangState.PROMISED:
            later = now + _CLOCK_CHECK_INTERVAL
            gang.timer = self._books.timers.call_at(later, lambda: self._time_out(app, gang, timeout))
            return
        message = f"its gang did not fit within {format_duration(timeout)}"
        if gang.spec.hard:
            self._on_hard_timeout(app, message)
            return
        self.dissolve(app, gang)
        app.record.message = f"{message}; it is a soft gang, so its tasks start singly"
        self._accounting.enter(app, AppState.RESUMING, now)
        self._accounting.enter(app, AppState.ACCEPTED, now)
        self._queue_singly(gang)

    def _begin(self, app: App, gang: Gang) -> None:
        self.set_state(app, gang, GangState.STARTED)
        gang.clock_runs = False
        self.hold_room(gang, self._books.now + (gang.spec.timeout or DEFAULT_HOLD))
        self._queue_singly(gang)

    def _queue_singly(self, gang: Gang) -> None:
        for task in gang.waiting:
            if not task.spec.held_back and task.batch is None and task.node is None:
                self._backlog.add(task, self._books.now)

    def _start_over(self, app: App, gang: Gang) -> None:
        self._backlog.take_out(app)
        self.release_room(gang)
        cancel(gang.timer)
        gang.state = GangState.FORMING
        if not app.tasks:
            gang.succeeded.clear()

    def _start(self, member: Task, gang: Gang) -> None:
        if member.spec.placeholder:
            self._allocator.confirm(member)
            self._accounting.open(member, self._books.now)
        else:
            self._allocator.place(member)
        self.seat(member, gang)

    def _release(self, placeholder: Task, outcome: Outcome) -> None:
        assert placeholder.app.gang is not None
        del placeholder.app.gang.placeholders[placeholder.spec.group][placeholder]
        self._accounting.close(placeholder, self._books.now, outcome)
        self._books.nodes.drop_if_gone(self._allocator.release(placeholder))

    def _drop_ticket(self, gang: Gang) -> None:
        if gang.ticket is not None:
            self._backlog.remove(gang.ticket)
            gang.ticket, gang.members = None, []

    def _issue_ticket(self, app: App, gang: Gang) -> None:
        self._drop_ticket(gang)
        members = self._gather(app, gang) if gang.waiting else None
        if members is None:
            return
        if not members:  # Every seat's work is done, so what is left needs no company.
            self.dissolve(app, gang)
            self._queue_singly(gang)
            return
        books = self._books
        real = [member for member in members if not member.spec.placeholder] or list(gang.waiting)
        limits = [limit for member in members if (limit := member.spec.time_limit) is not None]
        spec = TaskSpec(
            id=real[0].spec.id,
            resources=books.lanes.unpack(sum(member.shape.vector for member in members)),
            created=min(member.spec.created for member in real),
            priority=max(member.spec.priority for member in real),
            time_limit=max(limits) if len(limits) == len(members) else None,
            may_preempt=all(member.spec.may_preempt for member in real),
        )
        sizes = {
            shape: books.tree.root.share_of(shape.vector) for shape in {member.shape for member in members}
        }
        gang.members = sorted(members, key=lambda member: -sizes[member.shape])
        gang.ticket = books.new_task(spec, app)
        gang.ticket.waiting_since = min(member.waiting_since for member in real)
        self._backlog.add(gang.ticket, books.now)
        self._unclocked[app] = None

    def _gather(self, app: App, gang: Gang) -> list[Task] | None:
        """None while members are missing that no placeholder can stand for."""
        members: list[Task] = []
        for group in gang.groups.values():
            wanted = max(0, empty_seats(gang, group))
            ready = ready_members(gang, group)[:wanted]
            members += ready
            if len(ready) < wanted and any(task.spec.held_back for task in gang.waiting):
                return None
            if len(ready) < wanted and not app.record.spec.sealed:
                if group.resources is None:
                    return None
                members += self._make_placeholders(app, gang, group, wanted - len(ready))
        return members

    def _make_placeholders(self, app: App, gang: Gang, group: TaskGroup, number: int) -> list[Task]:
        taken = {task.spec.id for task in gang.placeholders[group.name]}
        ids = (f"{app.record.spec.id}-{group.name}-placeholder-{index}" for index in count())
        priority = max((task.spec.priority for task in app.tasks), default=0)
        return [
            self._books.new_task(
                TaskSpec(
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
                ),
                app,
            )
            for name in islice((name for name in ids if name not in taken), number)
        ]

    def _fill(self, app: App, gang: Gang, group: TaskGroup) -> bool:
        """Give whether nothing is left that could take one of the group's seats."""
        ready = ready_members(gang, group)
        seated = 0
        for task in ready:
            if not (
                self._take_held_room(task, gang)
                or (empty_seats(gang, group) > 0 and self._take_room(task, gang))
            ):
                break
            seated += 1
        empty = empty_seats(gang, group)
        if empty > 0 and seated < len(ready):
            return False
        if (
            empty <= 0
            or group.resources is None
            or app.record.spec.sealed
            or self._books.now >= gang.hold_until
        ):
            return True
        return all(self._take_room(task, gang) for task in self._make_placeholders(app, gang, group, empty))

    def _take_room(self, task: Task, gang: Gang) -> bool:
        books = self._books
        node = None if task.node or books.short_quota(task) else books.choose(task)
        if node is not None:
            books.book(task, node)
            self._start(task, gang)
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
                self._release(useless, Outcome.RELEASED)
            gang.hold_until = 0
            return False
        self._release(placeholder, Outcome.REPLACED)
        books.book(task, node)
        self._start(task, gang)
        return True
