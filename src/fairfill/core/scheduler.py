"""The core's one door: events in, decisions and journals out."""

from collections.abc import Iterable, Iterator
from math import inf
from typing import assert_never

from msgspec.structs import replace

from fairfill.core.accounting import Accounting
from fairfill.core.allocator import Allocator
from fairfill.core.applications import Applications
from fairfill.core.audit import Audit
from fairfill.core.backlog import Backlog
from fairfill.core.books import Books
from fairfill.core.dispatch import Dispatcher
from fairfill.core.history import History
from fairfill.core.holds import Holds
from fairfill.core.nodes import Node
from fairfill.core.ordering import Ordering
from fairfill.core.routing import route
from fairfill.core.tasks import Tasks
from fairfill.core.views import Views
from fairfill.core.why import Explainer
from fairfill.model import events
from fairfill.model.decisions import Decision
from fairfill.model.events import Event
from fairfill.model.queues import PartitionConfig
from fairfill.model.records import Journal
from fairfill.model.specs import AppSpec, NodeSpec, TaskSpec
from fairfill.model.surroundings import Surroundings
from fairfill.model.views import Routing, Wait


class Scheduler:
    def __init__(self, config: PartitionConfig, surroundings: Surroundings | None = None) -> None:
        books = self._books = Books()
        books.surroundings = surroundings
        self._history = History(books)
        self._ordering = Ordering(books, self._history)
        self._accounting = accounting = Accounting(books.lanes, self._history)
        self._backlog = backlog = Backlog(books, self._ordering.key)
        self._parking = backlog.parking
        self._allocator = allocator = Allocator(books, backlog)
        self._apps = Applications(books, backlog, allocator, accounting, self._ordering)
        self._tasks = Tasks(books, backlog, allocator, accounting, self._apps)
        self._gangs, self._promises = self._tasks.gangs, self._tasks.promises
        self._preemption = self._tasks.preemption
        self._holds = Holds(books, backlog)
        self._dispatcher = Dispatcher(books, backlog, allocator, self._gangs, self._holds, self._preemption)
        allocator.on_release.append(self._holds.released)
        self._foreign: dict[str, Node] = {}
        self._has_work = False
        self.views = Views(books, accounting, self._promises)
        self._configure(config)

    @property
    def surroundings(self) -> Surroundings | None:
        return self._books.surroundings

    @surroundings.setter
    def surroundings(self, surroundings: Surroundings | None) -> None:
        self._books.surroundings = surroundings

    @property
    def memory_span(self) -> int:
        """How far back `Recalled` is worth loading."""
        return self._history.span

    @property
    def wake_at(self) -> int:
        """When `schedule` next has something to do, if no event comes first."""
        if self._has_work:
            return self._books.now
        moments = (self._preemption.due_at, self._holds.next_lapse(), self._parking.gangs_due_at)
        return min(self._books.timers.next_moment(), *moments)

    def apply(self, happenings: Iterable[Event], now: int) -> None:
        self._books.now = max(now, self._books.now)
        applied = False
        for event in happenings:
            self._handle(event)
            applied = True
        if applied:
            self._has_work = True
            self._tasks.enqueue_unstarted()
            self._gangs.recheck_clocks_soon()
            self._reconsider()

    def schedule(self, now: int, limit: float | None = None) -> list[Decision]:
        """Make about `limit` decisions at most; a gang is never split."""
        books, limit = self._books, limit or inf
        books.now = max(now, books.now)
        if self._apps.restored:
            self._apps.maybe_idle.update(self._apps.restored)
            self._apps.restored.clear()
            self._settle()
        while len(books.decisions) < limit and self.wake_at <= books.now:
            if not self._pass(limit):
                break
        decisions, books.decisions = books.decisions, []
        return decisions

    def take_journal(self, now: int) -> Journal:
        return self._accounting.take_journal(now)

    def route(self, app: AppSpec) -> Routing:
        return route(app, self._apps.rules, self._books.tree)

    def why(self, app_id: str, now: int) -> list[Wait]:
        app = self._books.apps.get(app_id)
        return [] if app is None else self._explainer(now).of_app(app)

    def never_fits(self, app_id: str, now: int) -> str | None:
        """Why some task of it could not start even if nothing else ran. Cheaper than `why`."""
        app = self._books.apps.get(app_id)
        return None if app is None else self._explainer(now).never_fits(app)

    def waits(self, now: int) -> Iterator[Wait]:
        """Every waiting task, without expected starts. Scheduling may go on between one and the next."""
        explainer = self._explainer(now)
        for queue in [queue for queue in self._books.tree.by_path.values() if queue.apps]:
            yield from explainer.of_queue(queue)

    def audit(self) -> Iterator[list[str]]:
        """The faults that each step of a recount finds. Scheduling may go on between steps."""
        return Audit(self._books, self._promises, self._holds).steps()

    def _explainer(self, now: int) -> Explainer:
        self._books.now = max(now, self._books.now)
        return Explainer(self._books, self._promises, self._holds, self._preemption)

    def _pass(self, limit: float) -> bool:
        """Give whether it finished."""
        books = self._books
        self._has_work = True
        if books.timers.next_moment() <= books.now:
            books.timers.fire(books.now)
            self._reconsider()
        if self._promises.worth_checking:
            self._promises.keep_ready()
            self._settle()
        self._gangs.seats.fill()
        finished = self._dispatcher.run(limit)
        if finished:
            self._gangs.start_clocks()
            if self._preemption.due_at <= books.now:
                self._preemption.run(limit)
            self._has_work = self._promises.worth_checking or self._parking.stirred
        self._settle()
        return finished

    def _reconsider(self) -> None:
        self._holds.reconsider()
        self._settle()
        self._preemption.reconsider()

    def _settle(self) -> None:
        books = self._books
        if books.tree.needs_weighing(books.nodes.capacity):
            self._weigh_queues()
        self._gangs.regroup()
        self._apps.close_idle(self._tasks.finish)
        self._ordering.refresh(self._backlog)
        self._backlog.settle()
        if self._holds.active:
            self._holds.tidy()
            self._has_work = self._has_work or self._parking.stirred

    def _handle(self, event: Event) -> None:
        books, tasks = self._books, self._tasks
        match event:
            case events.Started():
                if task := books.tasks.get(event.task_id):
                    tasks.start(task, event.node, event.at)
            case events.Ended():
                if task := books.tasks.get(event.task_id):
                    tasks.end(task, event)
            case events.Submitted():
                tasks.submit(event)
            case events.StartFailed():
                if task := books.tasks.get(event.task_id):
                    tasks.fail_start(task)
            case events.Closed():
                if (app := books.apps.get(event.app_id)) and not app.tasks:
                    self._apps.wind_down(app, tasks.finish, at_once=True)
            case events.KeptOpen():
                if app := books.apps.get(event.app_id):
                    app.open_until, self._apps.maybe_idle[app] = event.until, None
            case events.EvictionFailed():
                if (task := books.tasks.get(event.task_id)) and task.leaving:
                    self._preemption.spare(task)
            case events.Aborted():
                if app := books.apps.get(event.app_id):
                    app.rejected = event.rejected and app.record.first_start is None
                    tasks.abort(app, event.message)
            case events.NodeChanged():
                self._change_node(event.node, present=True)
            case events.NodeRemoved():
                self._change_node(NodeSpec(event.name, {}), present=False)
            case events.ForeignChanged():
                self._remove_foreign(event.task.id)
                self._add_foreign(event.task, books.nodes.named(event.node))
            case events.ForeignEnded():
                self._remove_foreign(event.task_id)
            case events.SurroundingsChanged():
                self._parking.stirred = True
            case events.NamespaceQuotaChanged():
                self._apps.change_namespace_quota(event)
            case events.Reconfigured():
                self._configure(event.config)
            case events.Restored():
                tasks.restore(event)
            case events.Recalled():
                self._history.recall(event.runs)
                self._ordering.reset()
            case _:
                assert_never(event)

    def _change_node(self, spec: NodeSpec, present: bool) -> None:
        node = self._books.nodes.update(spec, present)
        self._tasks.evacuate(node)
        self._holds.node_changed(node)
        self._allocator.announce_room(node)

    def _add_foreign(self, task: TaskSpec, node: Node) -> None:
        books = self._books
        task = replace(task, resources=books.lanes.known_part(task.resources))
        vector = books.lanes.pack(task.resources)
        self._foreign[task.id], node.foreign[task.id] = node, task
        node.occupied += vector
        books.nodes.take(node, vector)
        self._holds.node_changed(node)
        self._parking.stirred = True
        if books.surroundings is not None:
            books.surroundings.add(task, node.spec.name)

    def _remove_foreign(self, task_id: str) -> None:
        books, node = self._books, self._foreign.pop(task_id, None)
        if node is None:
            return
        task = node.foreign.pop(task_id)
        vector = books.lanes.pack(task.resources)
        node.occupied -= vector
        books.nodes.give(node, vector)
        books.nodes.enlargements += 1
        books.nodes.drop_if_gone(node)
        self._holds.node_changed(node)
        self._allocator.announce_room(node)
        self._promises.worth_checking = True
        if books.surroundings is not None:
            books.surroundings.remove(task, node.spec.name)

    def _weigh_queues(self) -> None:
        books = self._books
        books.tree.weigh(books.nodes.capacity)
        self._backlog.moved_queues.update(self._backlog.busy_queues)

    def _configure(self, config: PartitionConfig) -> None:
        """Take all waiting work out, change the tree in place, and put the work back under the new rules."""
        books, backlog, limits = self._books, self._backlog, self._apps.limits
        self.config = config
        waiting = [task for app in books.apps.values() for task in backlog.take_out(app)]
        backlog.settle()
        self._holds.tidy()
        for app in books.apps.values():
            limits.detach(app)
        books.tree.configure(config.root)
        self._apps.note_draining()
        books.nodes.configure(config)
        self._weigh_queues()
        self._history.configure(config.root)
        self._ordering.reset()
        self._apps.rules = config.rules
        self._apps.rejections.clear()
        limits.configure()
        for app in books.apps.values():
            limits.attach(app)
            for account in app.accounts:
                account.running_apps += app.has_slot
        for task in (task for node in books.nodes.by_name.values() for task in node.tasks):
            for account in task.app.accounts:
                account.free -= task.shape.vector
                account.promised += task.shape.vector if task in self._promises.by_member else 0
        for task in waiting:
            backlog.add(task, books.now)
        self._preemption.configure(config)
