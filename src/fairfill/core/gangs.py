"""A gang's life: it forms, starts whole or times out, and forms again if it loses every member."""

from collections.abc import Callable

from fairfill.core.accounting import Accounting
from fairfill.core.allocator import Allocator
from fairfill.core.backlog import Backlog
from fairfill.core.books import Books
from fairfill.core.seats import Seats
from fairfill.core.timers import cancel
from fairfill.core.work import App, Gang, GangState, Task
from fairfill.model.durations import MINUTE, SECOND, format_duration
from fairfill.model.records import AppState, Outcome
from fairfill.model.specs import TaskSpec

# How long room is held for members that never come, if the gang sets no timeout.
DEFAULT_HOLD = 15 * MINUTE
_CLOCK_CHECK_INTERVAL = 5 * SECOND


class Gangs:
    def __init__(
        self,
        books: Books,
        backlog: Backlog,
        allocator: Allocator,
        accounting: Accounting,
        on_hard_timeout: Callable[[App, str], None],
    ) -> None:
        self.seats = Seats(books, allocator, accounting)
        self._books = books
        self._backlog = backlog
        self._accounting = accounting
        self._on_hard_timeout = on_hard_timeout
        self._changed: dict[App, None] = {}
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
        gang.waiting.pop(task, None)
        if gang.state is GangState.FORMING:
            self._begin(task.app, gang)
        self.seats.take(task, gang)

    def unseat(self, task: Task, gang: Gang, succeeded: bool) -> None:
        self._changed[task.app] = None
        self.seats.vacate(task, gang, succeeded)

    def launch(self, app: App, gang: Gang, members: list[Task]) -> None:
        """Start a gang whose members have all been booked."""
        self._drop_ticket(gang)
        for member in members:
            gang.waiting.pop(member, None)
        self._begin(app, gang)
        for member in members:
            self.seats.start(member, gang)

    def set_state(self, app: App, gang: Gang, state: GangState) -> None:
        self._drop_ticket(gang)
        self._changed[app] = None
        gang.state = state
        if state is GangState.BROKEN:
            self._backlog.take_out(app)
            self.seats.release_room(gang)

    def look_again(self, app: App) -> None:
        self._changed[app] = None

    def lose_placeholder(self, placeholder: Task) -> None:
        self.seats.release(placeholder, Outcome.LOST)
        self._changed[placeholder.app] = None

    def dissolve(self, app: App, gang: Gang) -> None:
        self._drop_ticket(gang)
        self.seats.release_room(gang)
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
                if not any(task.node for task in app.tasks):
                    self._start_over(app, gang)
                elif gang.state is GangState.BROKEN and not any(task.leaving for task in app.tasks):
                    self._begin(app, gang)  # Some evictions were refused, so it carries on.
            if not app.tasks:  # Its members were withdrawn, and any that come later begin their own wait.
                cancel(gang.timer)
                gang.clock_runs = False
            if gang.state is GangState.FORMING:
                self._issue_ticket(app, gang)
            elif gang.state is GangState.STARTED:
                self.seats.unfilled[app] = None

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
        self.seats.hold_room(gang, self._books.now + (gang.spec.timeout or DEFAULT_HOLD))
        self._queue_singly(gang)

    def _queue_singly(self, gang: Gang) -> None:
        for task in gang.waiting:
            if not task.spec.held_back and task.batch is None and task.node is None:
                self._backlog.add(task, self._books.now)

    def _start_over(self, app: App, gang: Gang) -> None:
        self._backlog.take_out(app)
        self.seats.release_room(gang)
        cancel(gang.timer)
        gang.state = GangState.FORMING
        if not app.tasks:
            gang.succeeded.clear()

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
        real = [member for member in members if not member.spec.placeholder]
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
            wanted = gang.empty_seats(group)
            ready = gang.ready(group, at_most=wanted)
            members += ready
            if len(ready) < wanted and any(task.spec.held_back for task in gang.waiting):
                return None
            if len(ready) < wanted and not app.record.spec.sealed:
                if group.resources is None:
                    return None
                members += self.seats.placeholders(app, gang, group, wanted - len(ready))
        if members and all(member.spec.placeholder for member in members):
            # No task that exists has a seat. Held room alone would start nothing, and be given up at once.
            members.append(next(iter(gang.waiting)))
        return members
