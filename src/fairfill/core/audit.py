"""Recounts every cached total from its parts: a node's or an application's tasks, a queue's applications.

Each step stands alone, so scheduling may go on between them.
"""

from collections import Counter
from collections.abc import Iterator

from fairfill.core.books import Books
from fairfill.core.holds import Holds
from fairfill.core.nodes import Node
from fairfill.core.promises import Promises
from fairfill.core.queues import Queue
from fairfill.core.spaces import Quota, Space
from fairfill.core.work import App


class Audit:
    def __init__(self, books: Books, promises: Promises, holds: Holds) -> None:
        self._books = books
        self._promised = promises.by_member
        self._holds = holds

    def steps(self) -> Iterator[list[str]]:
        books = self._books
        if books.nodes.capacity != sum(node.limit for node in books.nodes.by_name.values()):
            yield ["the cluster's capacity is not the sum of its nodes'"]
        for name in list(books.nodes.by_name):
            if node := books.nodes.by_name.get(name):
                yield [f"node {name}: {fault}" for fault in self._node(node)]
        for name in list(books.apps):
            if app := books.apps.get(name):
                yield [f"application {name}: {fault}" for fault in self._app(app)]
        for path in list(books.tree.by_path):
            if queue := books.tree.by_path.get(path):
                yield list(self._queue(queue))

    def _node(self, node: Node) -> Iterator[str]:
        books, promised = self._books, self._promised
        if node.occupied != sum(books.lanes.pack(task.resources) for task in node.foreign.values()):
            yield "the total of foreign tasks is wrong"
        for task in node.tasks:
            app = task.app
            held = app.gang.placeholders.get(task.spec.group, ()) if app.gang else ()
            is_known = task in app.tasks or task in held or task in promised
            if not (is_known and task.node is node and books.apps.get(app.record.spec.id) is app):
                yield f"task {task.spec.id} is an orphan"
        yield from self._space(
            node,
            used=node.occupied + sum(task.shape.vector for task in node.tasks),
            promised=sum(task.shape.vector for task in node.tasks if task in promised),
        )

    def _app(self, app: App) -> Iterator[str]:
        books, booked = self._books, app.booked_tasks()
        real = (task for task in booked if not task.spec.placeholder and task not in self._promised)
        if app.booked != sum(task.shape.vector for task in real):
            yield "its total is not the sum of its tasks"
        if app.running + app.held != sum(task.shape.vector for task in booked if task.interval):
            yield "its usage is not the sum of its open intervals"
        for task in booked:
            node = task.node
            if not (node and task in node.tasks and books.nodes.by_name.get(node.spec.name) is node):
                yield f"task {task.spec.id} is not on its node"
        for task in app.tasks:
            waits = task.batch or task.spec.held_back or (app.gang and task in app.gang.waiting)
            if books.tasks.get(task.spec.id) is not task or not (not task.batch if task.node else waits):
                yield f"task {task.spec.id} is an orphan"

    def _queue(self, queue: Queue) -> Iterator[str]:
        children = queue.children.values()
        used: Counter[Quota] = Counter({queue: sum(child.used - child.promised for child in children)})
        slots: Counter[Quota] = Counter({queue: sum(child.running_apps for child in children)})
        used[queue] += sum(app.booked + app.held for app in queue.apps)
        slots[queue] += sum(app.has_slot for app in queue.apps)
        for below in queue.subtree() if queue.accounts else ():
            for app in below.apps:
                for account in app.accounts:
                    used[account] += app.booked + app.held
                    slots[account] += app.has_slot
        promised: Counter[Quota] = Counter()
        for task in self._promised if queue.used else ():
            for quota in task.app.quotas:
                promised[quota] += task.shape.vector
        for quota in (queue, *queue.accounts.values()):
            faults = list(self._space(quota, used[quota] + promised[quota], promised[quota]))
            if quota.running_apps != slots[quota]:
                faults.append("the count of running applications is wrong")
            yield from (f"{quota.label}: {fault}" for fault in faults)

    def _space(self, space: Space, used: int, promised: int) -> Iterator[str]:
        if (space.used, space.promised) != (used, promised):
            yield "its total is not the sum of its tasks"
        if self._books.lanes.negative(space.used):
            yield "its total is negative"
        for claim in space.claims:
            if not any(hold.claims.get(space) is claim for hold in self._holds.active.values()):
                yield "room is reserved for nobody"
