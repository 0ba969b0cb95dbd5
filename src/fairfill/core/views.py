"""Read-only views of the books."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from fairfill.core.accounting import Accounting
from fairfill.core.books import Books
from fairfill.core.nodes import Node
from fairfill.core.promises import Promises
from fairfill.core.queues import Queue
from fairfill.core.work import App
from fairfill.model.queues import ROOT, Limit
from fairfill.model.records import AppRecord
from fairfill.model.resources import Resources, total
from fairfill.model.specs import NodeSpec
from fairfill.model.views import AppView, NodeView, QueueView


class Views:
    def __init__(self, books: Books, accounting: Accounting, promises: Promises) -> None:
        self._books = books
        self._accounting = accounting
        self._promises = promises

    def has_app(self, app_id: str) -> bool:
        return app_id in self._books.apps

    def app(self, app_id: str) -> AppView | None:
        app = self._books.apps.get(app_id)
        return None if app is None else app.view or self._app(app)

    def records(self) -> list[AppRecord]:
        """Far cheaper than `apps`. They go on changing with the books, and `peak` may lag."""
        return [app.record for app in self._books.apps.values()]

    def apps(self) -> Iterable[AppView]:
        return [app.view or self._app(app) for app in self._books.apps.values()]

    def root(self) -> QueueView:
        return self._subtree(self._books.tree.root)

    def queue(self, path: str = ROOT) -> QueueView | None:
        queue = self._books.tree.by_path.get(path)
        return None if queue is None else self._subtree(queue)

    def limits(self, path: str) -> Sequence[Limit]:
        queue = self._books.tree.by_path.get(path)
        return queue.config.limits if queue and queue.config else ()

    def node(self, name: str) -> NodeView | None:
        node = self._books.nodes.by_name.get(name)
        return self._node(node) if node is not None and node.present else None

    def nodes(self) -> Iterable[NodeView]:
        return [self._node(node) for node in self._books.nodes.by_name.values() if node.present]

    def node_specs(self) -> list[NodeSpec]:
        return [node.spec for node in self._books.nodes.by_name.values() if node.present]

    def occupied(self) -> Resources:
        """By the foreign tasks of all nodes."""
        nodes = self._books.nodes.by_name.values()
        return self._books.lanes.unpack(sum(node.occupied for node in nodes if node.present))

    def task_ids(self) -> Iterable[str]:
        return list(self._books.tasks)

    def app_of(self, task_id: str) -> str | None:
        task = self._books.tasks.get(task_id)
        return None if task is None else task.app.record.spec.id

    def started_at(self, task_id: str) -> int | None:
        task = self._books.tasks.get(task_id)
        return None if task is None or task.interval is None else task.interval.start

    def charged_group(self, app_id: str) -> str | None:
        app = self._books.apps.get(app_id)
        return None if app is None else app.charged_group

    def _app(self, app: App) -> AppView:
        if app.view is None:
            unpack, gang, promises = self._books.lanes.unpack, app.gang, self._promises
            running = [task.interval for task in app.tasks if task.interval is not None]
            waiting, reserved = [], []
            if len(running) < len(app.tasks):
                waiting = [task for task in app.tasks if task.interval is None]
                reserved = [
                    task for task in waiting if task in promises.by_member or (task.hold and task.hold.claims)
                ]
            if gang is not None:
                running += (
                    task.interval for held in gang.placeholders.values() for task in held if task.interval
                )
                waiting += (member for member in gang.members if member.spec.placeholder)
                if gang.ticket is not None and gang.ticket.hold is not None and gang.ticket.hold.claims:
                    reserved += gang.members
            # Most applications have nothing waiting, and a list views thousands of them.
            app.view = AppView(
                record=self._accounting.current_record(app),
                running=running,
                waiting=[task.spec for task in waiting if not task.spec.placeholder] if waiting else (),
                used=unpack(app.running),
                pending=unpack(sum(task.shape.vector for task in waiting)) if waiting else {},
                priority=max(task.spec.priority for task in waiting) if waiting else None,
                reserved=[task.spec.id for task in reserved] if reserved else (),
                leaving=[task.spec.id for task in app.tasks if task.leaving] if promises.leaving else (),
            )
        return app.view

    def _subtree(self, queue: Queue) -> QueueView:
        leaving: dict[Queue, int] = {}
        for task in self._promises.leaving:
            for above in task.app.queue.lineage:
                leaving[above] = leaving.get(above, 0) + task.shape.vector
        headroom = self._books.lanes.unpack(self._books.nodes.capacity)
        for above in reversed(queue.lineage[1:]):
            headroom = self._headroom(above, headroom)
        return self._queue(queue, leaving, headroom)

    def _headroom(self, queue: Queue, above: Resources) -> dict[str, int]:
        lanes = self._books.lanes
        free = lanes.unpack(queue.free + queue.promised)
        if queue.parent is None:
            return {name: amount + free.get(name, 0) for name, amount in above.items()}
        own = {name: free.get(name, 0) for name in queue.settings.max}
        return {**above, **{name: min(amount, above.get(name, amount)) for name, amount in own.items()}}

    def _queue(self, queue: Queue, leaving: dict[Queue, int], headroom_above: Resources) -> QueueView:
        unpack = self._books.lanes.unpack
        headroom = self._headroom(queue, headroom_above)
        children = [self._queue(child, leaving, headroom) for child in queue.children.values()]
        settings = queue.settings
        if queue.parent is None:
            settings = replace(settings, max=unpack(self._books.nodes.capacity))
        apps = [app.view or self._app(app) for app in queue.apps]
        waiting = [app for app in apps if app.pending or app.waiting]
        return QueueView(
            path=queue.path,
            children=children,
            is_leaf=queue.is_leaf,
            is_configured=queue.config is not None,
            is_draining=queue.draining,
            settings=settings,
            template=queue.config.template if queue.config else None,
            limits=queue.config.limits if queue.config else (),
            allocated=unpack(queue.used - queue.promised),
            pending=total([*(child.pending for child in children), *(app.pending for app in waiting)]),
            preempting=unpack(leaving.get(queue, 0)),
            headroom=headroom,
            running_apps=queue.running_apps,
            running_tasks=sum(child.running_tasks for child in children)
            + sum(len(app.running) for app in apps),
            waiting_tasks=sum(child.waiting_tasks for child in children)
            + sum(len(app.waiting) for app in waiting),
            priority=queue.priority,
        )

    def _node(self, node: Node) -> NodeView:
        unpack = self._books.lanes.unpack
        reserved = [claim.task.spec.id for claim in node.claims]
        if node.promised:
            reserved += (task.spec.id for task in node.tasks if task in self._promises.by_member)
        return NodeView(
            spec=node.spec,
            allocated=unpack(node.used - node.occupied - node.promised),
            occupied=unpack(node.occupied),
            available=unpack(node.free + node.promised),
            running=[(task.app.record, task.interval) for task in node.tasks if task.interval is not None],
            foreign=list(node.foreign.values()),
            reserved=reserved,
            leaving=[task.spec.id for task in node.tasks if task.leaving] if self._promises.leaving else (),
        )
