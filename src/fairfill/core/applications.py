"""An application's admission to a queue, and its end."""

from collections.abc import Callable

from fairfill.core.accounting import Accounting
from fairfill.core.allocator import Allocator
from fairfill.core.backlog import Backlog
from fairfill.core.books import Books
from fairfill.core.limits import Limits
from fairfill.core.ordering import Ordering
from fairfill.core.queues import Queue
from fairfill.core.routing import RECOVERY_QUEUE, groups_of, route
from fairfill.core.timers import cancel
from fairfill.core.vectors import MAX_RESOURCE_NAMES
from fairfill.core.work import App, Gang
from fairfill.model.durations import SECOND
from fairfill.model.events import NamespaceQuotaChanged
from fairfill.model.queues import PlacementRule
from fairfill.model.records import AppRecord, AppState
from fairfill.model.resources import format_amount, total
from fairfill.model.specs import AppSpec

# An application with no tasks stays open this long, in case its controller makes more.
COMPLETING_FOR = 30 * SECOND
MAX_GANG_MEMBERS = 20_000


class Applications:
    def __init__(
        self, books: Books, backlog: Backlog, allocator: Allocator, accounting: Accounting, ordering: Ordering
    ) -> None:
        self.limits = Limits(books.tree)
        self.rules: tuple[PlacementRule, ...] = ()
        self.maybe_idle: dict[App, None] = {}
        self.restored: dict[App, None] = {}  # Their drivers may not have reported every task yet.
        # Kept for a while, so that the many pods of one rejected application make one record.
        self.rejections: dict[tuple[str, str, str, str], str] = {}
        self._books = books
        self._backlog = backlog
        self._allocator = allocator
        self._accounting = accounting
        self._ordering = ordering

    def admit(self, spec: AppSpec, already_running: bool) -> App | str:
        """The new application, or why it is rejected."""
        books, tree = self._books, self._books.tree
        key = (spec.id, spec.user, spec.namespace, spec.queue)
        if key in self.rejections and not (already_running or spec.sealed):
            return self.rejections[key]
        routing = route(spec, self.rules, tree)
        if routing.queue is None and not already_running:
            return self._reject(spec, key, "no queue takes it: " + "; ".join(routing.trail))
        queue = tree.ensure(routing.queue or RECOVERY_QUEUE)
        self._apply_namespace_quota(queue, spec)
        objection = self._gang_objection(spec, queue)
        if objection and not already_running:
            tree.prune(queue)
            return self._reject(spec, key, objection)
        record = self._accounting.new_record(spec, queue.path, books.now)
        record.message = routing.detour
        app = self._enrol(record, queue, as_gang=not objection)
        self._accounting.enter(app, AppState.ACCEPTED, app.record.submitted)
        return app

    def restore(self, record: AppRecord) -> App:
        """It returns to its own queue, which drains if the rules would no longer send anyone there."""
        tree = self._books.tree
        is_gone = record.queue not in tree.by_path
        is_routed = route(record.spec, self.rules, tree).queue == record.queue
        queue = tree.ensure(record.queue)
        queue.draining = queue.draining or (is_gone and not is_routed and record.queue != RECOVERY_QUEUE)
        self._apply_namespace_quota(queue, record.spec)
        if is_gone and queue.draining and record.draining_under:
            tree.limit(queue, *record.draining_under)
        is_dissolved = any(state in (AppState.RESUMING, AppState.FAILING) for _, state in record.state_log)
        app = self._enrol(
            record, queue, as_gang=not (is_dissolved or self._gang_objection(record.spec, queue))
        )
        app.admitted = record.first_start is not None
        if app.admitted and record.state is not AppState.COMPLETING:
            self._allocator.take_slot(app)  # All its tasks may have been preempted.
        self.restored[app] = None
        return app

    def note_draining(self) -> None:
        """The next server will not find these queues in the file, and must still hold them to limits."""
        for app in self._books.apps.values():
            if app.queue.draining:
                app.record.draining_under = (app.queue.settings.max, app.queue.settings.max_apps)
                self._accounting.touch(app)

    def change_namespace_quota(self, change: NamespaceQuotaChanged) -> None:
        for app in self._books.apps.values():
            spec = app.record.spec
            if spec.namespace == change.namespace and (changed := change.applied_to(spec)) != spec:
                app.record.spec = changed
                self._accounting.touch(app)
                self._apply_namespace_quota(app.queue, changed, afresh=True)

    def reopen(self, app: App) -> None:
        """It has a task again."""
        record = app.record
        record.last_end = None
        cancel(app.completion)
        if record.state is AppState.COMPLETING:
            has_run = record.first_start is not None
            self._accounting.enter(app, AppState.RUNNING if has_run else AppState.ACCEPTED, self._books.now)
            if has_run:
                self._allocator.take_slot(app)

    def close_idle(self, on_finish: Callable[[App], None]) -> None:
        while self.maybe_idle:
            app = self.maybe_idle.popitem()[0]
            if not app.tasks and app not in self.restored and app.record.finished is None:
                self.wind_down(app, on_finish)

    def wind_down(self, app: App, on_finish: Callable[[App], None], at_once: bool = False) -> None:
        record, now = app.record, self._books.now
        self._allocator.free_slot(app)
        idle_since = app.idle_since or record.last_end or now
        record.last_end = record.latest_end if record.latest_end is not None else idle_since
        if at_once or record.spec.sealed or record.state is AppState.FAILING:
            self._finish(app, idle_since, on_finish)
            return
        if record.state is not AppState.COMPLETING:
            self._accounting.enter(app, AppState.COMPLETING, idle_since)
        self._accounting.touch(app)
        due = max(record.state_log[-1][0] + COMPLETING_FOR, app.open_until)
        cancel(app.completion)
        app.completion = self._books.timers.call_at(due, lambda: self._finish(app, due, on_finish))

    def _finish(self, app: App, at: int, on_finish: Callable[[App], None]) -> None:
        record = app.record
        every_task_failed = record.failed_tasks and not record.other_tasks
        failed = record.state is AppState.FAILING or record.leader_failed or every_task_failed
        if failed and record.state is not AppState.FAILING:
            cause = "the task that owns the others failed" if record.leader_failed else "every task failed"
            record.message = f"{cause}: {app.last_failure}" if app.last_failure else cause
        state = AppState.REJECTED if app.rejected else AppState.FAILED if failed else AppState.COMPLETED
        record.finished = self._accounting.enter(app, state, at)
        on_finish(app)
        cancel(app.ageing)
        cancel(app.completion)
        self.limits.detach(app)
        del self._books.apps[record.spec.id], app.queue.apps[app]
        self._books.tree.prune(app.queue)

    def _enrol(self, record: AppRecord, queue: Queue, as_gang: bool) -> App:
        spec = record.spec
        app = self._books.apps[spec.id] = App(record, queue, groups_of(spec))
        if spec.gang is not None and as_gang:
            app.gang = Gang(spec.gang)
        queue.apps[app] = None
        self.limits.attach(app)
        self._ordering.welcome(app)
        return app

    def _reject(self, spec: AppSpec, key: tuple[str, str, str, str], message: str) -> str:
        books = self._books
        self._accounting.reject(spec, message, books.now)
        self.rejections[key] = message
        books.timers.call_at(books.now + COMPLETING_FOR, lambda: self.rejections.pop(key, None))
        return message

    def _apply_namespace_quota(self, queue: Queue, spec: AppSpec, afresh: bool = False) -> None:
        if self._books.tree.apply_namespace_quota(queue, spec, afresh):
            self._backlog.parking.eased_quotas[queue] = self._backlog.moved_queues[queue] = None
            for task in [task for app in queue.apps for task in self._backlog.take_out(app)]:
                self._backlog.add(task, self._books.now)

    def _gang_objection(self, spec: AppSpec, queue: Queue) -> str:
        if spec.gang is None:
            return ""
        lanes, groups = self._books.lanes, spec.gang.groups
        members = sum(group.min_members for group in groups)
        if members > MAX_GANG_MEMBERS:
            return f"its gang has {members} members, and the limit is {MAX_GANG_MEMBERS}"
        if not lanes.has_room_for(total(group.resources or {} for group in groups)):
            return f"its gang names a resource that no node has, past the limit of {MAX_RESOURCE_NAMES} names"
        whole = lanes.shape(sum(group.min_members * lanes.pack(group.resources or {}) for group in groups))
        for above in queue.lineage:
            for name in lanes.names(whole.lacks(above.limit, above.limited)):
                need, most = whole.resources[name], lanes.unpack(above.limit).get(name, 0)
                return (
                    f"its gang needs {format_amount(name, need)} {name}, "
                    f"and the maximum of queue {above.path} is {format_amount(name, most)}"
                )
        return ""
