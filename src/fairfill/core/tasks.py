"""A task's life, as its driver reports it: submitted, started, resized, ended."""

from msgspec.structs import replace

from fairfill.core.accounting import Accounting
from fairfill.core.allocator import Allocator
from fairfill.core.applications import Applications
from fairfill.core.backlog import Backlog
from fairfill.core.books import Books
from fairfill.core.gangs import DEFAULT_HOLD, Gangs
from fairfill.core.nodes import Node
from fairfill.core.preemption import Preemption
from fairfill.core.promises import Promises
from fairfill.core.vectors import MAX_RESOURCE_NAMES
from fairfill.core.work import App, GangState, Task
from fairfill.model.decisions import Refuse
from fairfill.model.events import Ended, Restored, Submitted
from fairfill.model.records import AppState, Outcome
from fairfill.model.specs import TaskSpec

_FAILURES = frozenset({Outcome.FAILED, Outcome.LOST, Outcome.PREEMPTED, Outcome.EVICTED})


class Tasks:
    def __init__(
        self, books: Books, backlog: Backlog, allocator: Allocator, accounting: Accounting, apps: Applications
    ) -> None:
        self.gangs = Gangs(books, backlog, allocator, accounting, on_hard_timeout=self._time_out)
        self.promises = Promises(books, backlog, allocator, self.gangs)
        self.preemption = Preemption(books, backlog, self.gangs, self.promises)
        self._books = books
        self._backlog = backlog
        self._allocator = allocator
        self._accounting = accounting
        self._apps = apps
        self._arriving: list[Task] = []

    def submit(self, event: Submitted) -> None:
        books = self._books
        live = books.apps.get(event.app.id)
        if live in self._apps.restored and live.gang is not None and event.app.gang is not None:
            # The ledger cannot keep a group's rules. Its size stays the one that was admitted.
            for told in event.app.gang.groups:
                if kept := live.gang.groups.get(told.name):
                    live.gang.groups[told.name] = replace(
                        kept, node_filter=told.node_filter, neighbour_rules=told.neighbour_rules
                    )
        new = []
        for spec in {spec.id: spec for spec in event.tasks}.values():
            if not books.lanes.has_room_for(spec.resources):
                if not event.already_running:
                    message = (
                        f"it names a resource that no node has, past the limit of {MAX_RESOURCE_NAMES} names"
                    )
                    books.decisions.append(Refuse(spec, "ApplicationRejected", message))
                    continue
                spec = replace(spec, resources=books.lanes.known_part(spec.resources))
            if (task := books.tasks.get(spec.id)) is None:
                new.append(spec)
            elif spec != task.spec:
                self._update(task, spec)
        if not new:
            return
        app = live or self._apps.admit(event.app, event.already_running)
        if isinstance(app, str):
            books.decisions += (Refuse(spec, "ApplicationRejected", app) for spec in new)
            return
        record = app.record
        if record.state is AppState.FAILING and not event.already_running:
            books.decisions += (Refuse(spec, "ApplicationFailed", record.message) for spec in new)
            return
        self._apps.reopen(app)
        self._accounting.touch(app)
        app.expected_work = None
        for spec in new:
            task = books.tasks[spec.id] = books.new_task(spec, app)
            app.tasks[task] = None
            if event.already_running and app.gang is None:
                self._arriving.append(task)
            else:
                self._enqueue(task)

    def enqueue_unstarted(self) -> None:
        """Running tasks skip the backlog, unless their starts did not come with them."""
        for task in self._arriving:
            if task.node is None and task.batch is None and task in task.app.tasks:
                self._enqueue(task)
        self._arriving.clear()

    def restore(self, event: Restored) -> None:
        books = self._books
        if event.record.spec.id in books.apps:
            return
        app = self._apps.restore(event.record)
        gang = app.gang
        # Placeholders come first, so that each real member finds its seat empty rather than held.
        for interval in sorted(event.open_intervals, key=lambda interval: not interval.task.placeholder):
            spec = interval.task
            if spec.placeholder and gang is not None and (group := gang.groups.get(spec.group)):
                spec = replace(spec, labels=group.labels)
            task = books.new_task(spec, app)
            if not spec.placeholder:
                books.tasks[spec.id], app.tasks[task] = task, None
            self._occupy(task, books.nodes.named(interval.node))
            self._accounting.resume(task, interval)
            self._set_deadline(task, interval.start)
            if spec.placeholder and (gang is None or spec.group not in gang.groups):
                self._accounting.close(task, books.now, Outcome.RELEASED)
                self._allocator.release(task)
        if gang is not None and event.open_intervals:
            held_since = [interval.start for interval in event.open_intervals if interval.task.placeholder]
            self.gangs.seats.hold_room(gang, max(held_since, default=0) + (gang.spec.timeout or DEFAULT_HOLD))

    def start(self, task: Task, node_name: str, at: int) -> None:
        books = self._books
        at = min(at, books.now)
        if task.node is None or task.node.spec.name != node_name or task in self.promises.by_member:
            self._accounting.close(task, at, Outcome.LOST, "found on another node")
            self._detach(task)
            self._occupy(task, books.nodes.named(node_name))
        if task.interval is None:
            self._accounting.open(task, at)
            self._set_deadline(task, at)

    def fail_start(self, task: Task) -> None:
        if task.node is None or task.interval is not None or task in self.promises.by_member:
            return
        self._detach(task)
        if task.app.record.state is AppState.FAILING:
            self._refuse(task, "ApplicationFailed")
        else:
            self._enqueue(task)

    def end(self, task: Task, event: Ended) -> None:
        app, now = task.app, self._books.now
        record = app.record
        outcome, detail, at = event.outcome, event.detail, min(event.at, now)
        if task.leaving and outcome is not Outcome.SUCCEEDED:
            outcome, detail = Outcome.PREEMPTED, detail if detail.startswith(task.leaving) else task.leaving
        has_run = task.interval is not None
        self._accounting.close(task, at, outcome, detail, event.exit_code, event.estimated)
        self._detach(task, succeeded=outcome is Outcome.SUCCEEDED)
        if event.requeue and record.state is not AppState.FAILING:
            if outcome is Outcome.LOST:
                self._accounting.unstart(app)
            task.waiting_since = now
            self._enqueue(task)
            return
        if outcome in _FAILURES:
            record.failed_tasks += 1
            record.leader_failed = record.leader_failed or task.spec.leads
            app.last_failure = detail or (
                f"exit status {event.exit_code}" if event.exit_code else outcome.value
            )
        elif has_run or outcome is Outcome.SUCCEEDED:
            record.other_tasks += 1
            # A leader that succeeds on a retry makes up for the one that failed.
            record.leader_failed = record.leader_failed and not (
                task.spec.leads and outcome is Outcome.SUCCEEDED
            )
        self._forget(task, at)

    def abort(self, app: App, message: str, reason: str = "ApplicationFailed") -> None:
        if app.record.state is AppState.FAILING:
            return
        app.record.message = message
        self._accounting.enter(app, AppState.FAILING, self._books.now)
        for task in list(app.tasks):
            if task.node is None or task in self.promises.by_member:
                self._detach(task)
                self._refuse(task, reason)
        self.finish(app)
        self._apps.maybe_idle[app] = None

    def finish(self, app: App) -> None:
        if app.gang is not None:
            self.gangs.dissolve(app, app.gang)

    def evacuate(self, node: Node) -> None:
        """Withdraw what has not started on a node that is gone. A placed task's driver will report on it."""
        self.promises.cancel_on(node)
        if not node.present:
            for task in [task for task in node.tasks if task.spec.placeholder]:
                self.gangs.lose_placeholder(task)

    def _time_out(self, app: App, message: str) -> None:
        self.abort(app, message, "ResourceReservationTimeout")

    def _update(self, task: Task, spec: TaskSpec) -> None:
        books, app = self._books, task.app
        app.view = None
        is_resized = spec.resources != task.spec.resources
        if task in self.promises.by_member and (
            is_resized or spec.held_back or spec.group != task.spec.group
        ):
            self.promises.cancel_for(task)
        if task.node is None:
            self._detach(task)
            books.respecify(task, spec)
            self._enqueue(task)
            return
        # It keeps the group that it was seated in.
        spec = replace(spec, group=task.spec.group)
        if not is_resized:
            books.respecify(task, spec)
            self._allocator.announce_room(task.node)  # New labels may let a neighbour in.
            if task.interval is not None:
                task.interval = replace(task.interval, task=spec)
                self._set_deadline(task, task.interval.start)
            return
        was_running, deadline = task.interval is not None, books.deadlines.get(task)
        self._accounting.close(task, books.now, Outcome.RESIZED)
        node = self._allocator.release(task)
        books.respecify(task, spec)
        books.book(task, node)
        self._allocator.confirm(task)
        self.preemption.watch(app.queue.lineage)
        if deadline is not None:
            books.deadlines[task] = deadline
        if was_running:
            self._accounting.open(task, books.now)

    def _occupy(self, task: Task, node: Node) -> None:
        """Book a task that is there whether or not it fits."""
        app = task.app
        self._books.book(task, node)
        self._allocator.confirm(task)
        self._backlog.parking.stirred = True
        self.preemption.watch(app.queue.lineage)
        if app.gang is not None:
            if app.gang.state is GangState.PROMISED:
                for other in list(app.gang.waiting):
                    self.promises.cancel_for(other)
            self.gangs.seat(task, app.gang)

    def _set_deadline(self, task: Task, start: int) -> None:
        if task.spec.time_limit is not None:
            self._books.deadlines[task] = start + task.spec.time_limit

    def _enqueue(self, task: Task) -> None:
        app = task.app
        app.view = None
        if app.gang is not None:
            self.gangs.add_waiting(task, app.gang)
        elif not task.spec.held_back:
            self._backlog.add(task, self._books.now)

    def _detach(self, task: Task, succeeded: bool = False) -> None:
        """Take it off its node, or out of wherever it waits."""
        gang = task.app.gang
        self.promises.cancel_for(task)
        if task.node is None:
            self._backlog.remove(task)
            if gang is not None:
                self.gangs.remove_waiting(task, gang)
            return
        self._books.nodes.drop_if_gone(self._allocator.release(task))
        if task.leaving:
            task.leaving = ""
            del self.promises.leaving[task]
        self.promises.worth_checking = True
        if gang is not None:
            self.gangs.unseat(task, gang, succeeded)

    def _refuse(self, task: Task, reason: str) -> None:
        self._books.decisions.append(Refuse(task.spec, reason, task.app.record.message))
        self._forget(task, self._books.now)

    def _forget(self, task: Task, at: int) -> None:
        app = task.app
        del self._books.tasks[task.spec.id], app.tasks[task]
        app.idle_since = max(app.idle_since, at)
        self._accounting.touch(app)
        if not app.tasks:
            self._apps.maybe_idle[app] = None
