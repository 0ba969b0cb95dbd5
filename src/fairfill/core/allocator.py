"""Makes a booking real, or ends one, and tells the backlog what that changed."""

from collections.abc import Callable

from fairfill.core.backlog import Backlog
from fairfill.core.books import Books
from fairfill.core.nodes import Node
from fairfill.core.timers import cancel
from fairfill.core.work import App, Task
from fairfill.model.decisions import Place


class Allocator:
    def __init__(self, books: Books, backlog: Backlog) -> None:
        self.on_release: list[Callable[[Task, Node], None]] = []
        self._books = books
        self._backlog = backlog
        self._parking = backlog.parking

    def place(self, task: Task) -> None:
        """Have the driver start a task that has been booked."""
        assert task.node is not None
        self.confirm(task)
        self._books.decisions.append(Place(task.spec, task.node.spec.name))

    def confirm(self, task: Task) -> None:
        books, app, spec = self._books, task.app, task.spec
        self._backlog.remove(task)
        task.hold = None
        if not spec.placeholder:
            app.booked += task.shape.vector
        if spec.time_limit is not None:
            books.deadlines[task] = books.now + spec.time_limit
        if not app.has_slot:
            self.take_slot(app)
        if app.ageing is not None and not app.batches:
            cancel(app.ageing)
            app.ageing = app.expected_work = None
        turn = next(books.tree.turns)
        for queue in app.queue.lineage:
            queue.last_served = turn
        self._note_move(app)

    def release(self, task: Task) -> Node:
        if not task.spec.placeholder:
            task.app.booked -= task.shape.vector
        self._books.deadlines.pop(task, None)
        return self.give_back(task)

    def give_back(self, task: Task) -> Node:
        """Undo a booking, and wake whatever could use the room."""
        node = self._books.unbook(task)
        self.announce_room(node)
        self._parking.ease(task.app.quotas)
        self._note_move(task.app)
        for listener in self.on_release:
            listener(task, node)
        return node

    def announce_room(self, node: Node) -> None:
        self._parking.freed_nodes[node] = None
        self._parking.stirred = True

    def take_slot(self, app: App) -> None:
        if app.has_slot:
            return
        app.has_slot = True
        for quota in app.quotas:
            quota.running_apps += 1
        if not app.admitted:
            app.admitted = True
            if any(batch.line.needs_slot for batch in app.batches.values()):
                self._backlog.refile(app, self._books.now)

    def free_slot(self, app: App) -> None:
        if app.has_slot:
            app.has_slot = False
            for quota in app.quotas:
                quota.running_apps -= 1
            self._parking.ease(app.quotas)

    def _note_move(self, app: App) -> None:
        app.view = None
        self._backlog.moved_queues[app.queue] = None
        policy = app.queue.policy
        if policy.sort == "fair" or policy.half_life:
            self._backlog.moved_apps[app] = None
