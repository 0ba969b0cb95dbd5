"""Room that is booked for a preemptor while its victims exit, so that nobody else can take it."""

from dataclasses import dataclass

from fairfill.core.allocator import Allocator
from fairfill.core.backlog import Backlog
from fairfill.core.books import Books, Trial
from fairfill.core.gangs import Gangs
from fairfill.core.nodes import Node
from fairfill.core.spaces import Space
from fairfill.core.work import GangState, Task
from fairfill.model.durations import SECOND

# While victims are slow to exit, this is how often their preemptor looks for room elsewhere.
_LOOK_ELSEWHERE_INTERVAL = 5 * SECOND


@dataclass(slots=True, eq=False)
class Promise:
    task: Task  # A gang's ticket, or the one member.
    members: list[Task]
    victims: list[Task]

    @property
    def is_gang(self) -> bool:
        return self.task is not self.members[0]


class Promises:
    def __init__(self, books: Books, backlog: Backlog, allocator: Allocator, gangs: Gangs) -> None:
        self.by_member: dict[Task, Promise] = {}
        self.leaving: dict[Task, None] = {}
        self.worth_checking = False
        self._books = books
        self._backlog = backlog
        self._allocator = allocator
        self._gangs = gangs
        self._promises: dict[Promise, None] = {}

    def make(self, task: Task, victims: list[Task]) -> None:
        """Its members are booked already."""
        promise, app = Promise(task, task.members, victims), task.app
        self._promises[promise] = None
        self._backlog.remove(task)
        self._backlog.moved_queues[app.queue] = app.view = None
        if promise.is_gang and app.gang is not None:
            self._gangs.set_state(app, app.gang, GangState.PROMISED)
        self._allocator.take_slot(app)
        for member in promise.members:
            self.by_member[member] = promise
        self._count(promise, +1)
        self._look_elsewhere_later(promise)
        self.worth_checking = True

    def keep_ready(self) -> None:
        self.worth_checking = False
        for promise in list(self._promises):
            if any(victim.leaving for victim in promise.victims):
                continue
            if self._has_real_room(promise) and all(map(self._books.is_welcome, promise.members)):
                self._close(promise)
                self._start(promise)
            elif not self.leaving:
                self._cancel(promise)

    def cancel_for(self, member: Task) -> None:
        if (promise := self.by_member.get(member)) is not None:
            self._cancel(promise)

    def cancel_on(self, node: Node) -> None:
        for task in list(node.tasks):
            if task in self.by_member and not self._books.is_welcome(task):
                self.cancel_for(task)

    def cancel_relying_on(self, victim: Task) -> None:
        for promise in [promise for promise in self._promises if victim in promise.victims]:
            self._cancel(promise)

    def _has_real_room(self, promise: Promise) -> bool:
        needs: dict[Space, int] = {}
        for member in promise.members:
            for space in _spaces_of(member):
                needs[space] = needs.get(space, 0) + member.shape.vector
        shape = self._books.lanes.shape
        return all(
            shape(need).fits(space.free + space.promised, space.limited) for space, need in needs.items()
        )

    def _look_elsewhere_later(self, promise: Promise) -> None:
        moment = self._books.now + _LOOK_ELSEWHERE_INTERVAL
        self._books.timers.call_at(moment, lambda: self._look_elsewhere(promise))

    def _look_elsewhere(self, promise: Promise) -> None:
        if promise not in self._promises:
            return
        books = self._books
        self._count(promise, -1)
        with Trial(books) as trial:
            nodes = [trial.unbook(member) for member in promise.members]
            if moved := books.short_quota(promise.task) is None and books.book_all(promise.members):
                trial.keep()
        self._count(promise, +1)
        if not moved:
            self._look_elsewhere_later(promise)
            return
        for node in nodes:
            self._allocator.announce_room(node)
        self._close(promise)
        self._start(promise)

    def _start(self, promise: Promise) -> None:
        app = promise.task.app
        if promise.is_gang and app.gang is not None:
            self._gangs.launch(app, app.gang, promise.members)
            return
        self._allocator.place(promise.task)
        if app.gang is not None:
            self._gangs.seat(promise.task, app.gang)

    def _cancel(self, promise: Promise) -> None:
        self._close(promise)
        for member in promise.members:
            self._books.nodes.drop_if_gone(self._allocator.give_back(member))
        app = promise.task.app
        if app.gang is None:
            self._backlog.add(promise.task, self._books.now)
        elif promise.is_gang:
            self._gangs.set_state(app, app.gang, GangState.FORMING)
        else:
            self._gangs.add_waiting(promise.task, app.gang)

    def _close(self, promise: Promise) -> None:
        self._count(promise, -1)
        del self._promises[promise]
        for member in promise.members:
            del self.by_member[member]

    def _count(self, promise: Promise, sign: int) -> None:
        for member in promise.members:
            for space in _spaces_of(member):
                space.promised += sign * member.shape.vector


def _spaces_of(task: Task) -> tuple[Space, ...]:
    assert task.node is not None
    return (task.node, *task.app.quotas)
