"""Keeps room for the head of a queue, so that smaller work cannot overtake it for ever.

When time limits tell when the head can start, the hold begins at once and others backfill. When they do not,
it begins after the queue's `reservation.delay`, and lapses if none of the tasks in its way ends. Those tasks
are then stubborn: the hold moves to room that they do not have, or rests until one of them ends. Each lapse
doubles its patience, so it outlasts any run of finite tasks.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from fairfill.core.backlog import Backlog
from fairfill.core.books import Books
from fairfill.core.forecast import Forecast, Seating, quota_too_small
from fairfill.core.lines import Line
from fairfill.core.nodes import Node
from fairfill.core.queues import Queue
from fairfill.core.spaces import Claim, Quota, Space
from fairfill.core.timers import Ration, Timer, cancel
from fairfill.core.work import Task
from fairfill.model.durations import NEVER, SECOND

MAX_HOLDS = 16
_DELAYS_OF_PATIENCE = 5


@dataclass(slots=True, eq=False)
class Hold:
    task: Task
    line: Line
    patience: int
    stubborn: dict[Task, Node] = field(default_factory=dict)
    claims: dict[Space, Claim] = field(default_factory=dict)
    until: int | None = None
    in_the_way: set[Task] = field(default_factory=set)
    lapses_at: int = NEVER
    stale: bool = False
    alarm: Timer | None = None


class Holds:
    def __init__(self, books: Books, backlog: Backlog) -> None:
        self.active: dict[Queue, Hold] = {}
        self._books = books
        self._backlog = backlog
        self._parking = backlog.parking
        self._watchers: dict[Task, list[Hold]] = {}  # By the stubborn task that they wait on.
        self._ration = Ration()
        self._steps = 0

    def next_lapse(self) -> int:
        return min((hold.lapses_at for hold in self.active.values()), default=NEVER)

    def ahead_of(self, line: Line) -> list[Line]:
        """The lines whose claims bind this one. Unlike `Ahead`, it stays true through a trial."""
        return [hold.line for hold in self.active.values() if hold.line.precedes(line)]

    def tidy(self) -> None:
        """Lift the holds that have lapsed, or whose task no longer waits for room in the same line."""
        for hold in list(self.active.values()):
            batch = hold.task.batch
            if batch is None or batch.line is not hold.line or hold.line.quota_without_slot():
                self._lift(hold)
            elif hold.lapses_at <= self._books.now:
                self._lapse(hold)

    def review(self) -> None:
        """Called only when something may be about to overtake."""
        now, blocked = self._books.now, self._parking.newly_blocked
        for hold in [hold for hold in self.active.values() if hold.stale]:
            if self._ration.available_at <= now:
                self._renew(hold)
                self._pay()
        while blocked and len(self.active) < MAX_HOLDS and self._ration.available_at <= now:
            queue = next(iter(blocked))
            self._serve_head(queue)
            del blocked[queue]
            self._pay()

    def booked(self, task: Task) -> None:
        for hold in self.active.values():
            claims = hold.claims
            if hold.until is not None and (
                task.node in claims or not claims.keys().isdisjoint(task.app.quotas)
            ):
                hold.stale = True

    def released(self, task: Task, node: Node) -> None:
        for hold in self.active.values():
            if node in hold.claims or not hold.claims.keys().isdisjoint(task.app.quotas):
                hold.stale = True
                if task in hold.in_the_way:
                    hold.lapses_at = max(hold.lapses_at, self._books.now + hold.patience)
        for hold in self._watchers.pop(task, ()):
            hold.stubborn = {other: at for other, at in hold.stubborn.items() if at is not node}
            self._parking.newly_blocked[hold.line.queue] = None

    def node_changed(self, node: Node) -> None:
        for hold in self.active.values():
            hold.stale = hold.stale or node in hold.claims

    def reconsider(self) -> None:
        """Shares may have changed the order, and a claim binds only those behind it."""
        for queue, hold in self.active.items():
            if len(self._backlog.busy_queues) > 1 or queue.policy.sort == "fair" or queue.policy.half_life:
                self._wake_barred(hold)

    def _wake_barred(self, hold: Hold) -> None:
        self._parking.stirred = True
        for quota in hold.line.quotas:
            if quota.waiting and quota.limited:
                self._parking.eased_quotas[quota] = None

    def _pay(self) -> None:
        self._ration.spend(self._steps, self._books.now)
        self._steps = 0

    def _serve_head(self, queue: Queue) -> None:
        current = self.active.get(queue)
        enlargements = self._books.nodes.enlargements
        for entry in queue.parked_lines:
            line: Line = entry[-1]
            task = line.front
            self._steps += 1
            if current is not None and current.task is current.line.front and not line.precedes(current.line):
                return
            if (
                line.demand.hopeless_at == enlargements
                or task.spec.required_node
                or line.quota_without_slot()
            ):
                continue
            if not self._could_ever_start(line):
                continue
            if current is not None:
                self._lift(current)
            if task.hold is None:
                task.hold = Hold(
                    task, line, max(SECOND, queue.policy.reservation_delay) * _DELAYS_OF_PATIENCE
                )
            task.hold.line = line
            self._plan(task.hold)
            return

    def _could_ever_start(self, line: Line) -> bool:
        task, nodes = line.front, self._books.nodes
        if quota_too_small(task) is not None:
            return False
        rooms = ((node, node.limit - node.occupied) for node in nodes.by_name.values())
        if Seating(self._books, task.members).offer_all(rooms):
            self._steps += len(task.members)
            return True
        self._steps += len(nodes.by_name)
        if not any(map(self._books.judge, task.members)):  # Neighbours come and go uncounted.
            line.demand.hopeless_at = nodes.enlargements
        return False

    def _renew(self, hold: Hold) -> None:
        """Stay on the same nodes, or the room gathered so far would be lost."""
        nodes = [space for space in hold.claims if isinstance(space, Node) and space.present]
        lapses_at, in_the_way, until, spaces = hold.lapses_at, hold.in_the_way, hold.until, hold.claims.keys()
        self._withdraw(hold)
        self._plan(hold, nodes)
        if hold.until != until or hold.claims.keys() != spaces:
            self._wake_barred(hold)
            self._parking.newly_blocked[hold.line.queue] = None
        if nodes and hold.claims and hold.until is None:
            hold.lapses_at, hold.in_the_way = lapses_at, in_the_way

    def _plan(self, hold: Hold, nodes: Sequence[Node] = ()) -> None:
        """On those nodes, or on any."""
        books, task = self._books, hold.task
        ripe_at = task.waiting_since + hold.line.queue.policy.reservation_delay
        quotas = [quota for quota in task.app.quotas if quota.limited]
        short = books.short_quota(task)
        if short is not None:
            # Until this quota has room, holding anything beyond it would idle what others could use.
            quotas, nodes = quotas[: quotas.index(short) + 1], []
        elif not nodes and (books.deadlines or books.now >= ripe_at):
            nodes = books.nodes.present()
        needs: dict[Node, int] | None = None
        gained: dict[Space, int] = {}
        hold.until = None
        if books.deadlines:
            self._steps += len(books.deadlines) + len(nodes)
            forecast = Forecast(books, ignoring=hold.stubborn)
            if forecast.reach_quotas(task, quotas):
                needs = {} if short else forecast.reach_nodes(task, nodes)
            if needs is not None:
                forecast.settle()
                hold.until, gained = forecast.at, forecast.gained
        if needs is None and books.now < ripe_at:
            cancel(hold.alarm)
            hold.alarm = books.timers.call_at(
                ripe_at, lambda: self._parking.newly_blocked.setdefault(task.app.queue)
            )
            return
        if needs is None:
            needs = self._nearest_room(hold, nodes) if short is None else self._quota_room(hold, short)
        if needs is None:
            return
        wanted: list[tuple[Space, int]] = [*needs.items(), *((quota, task.shape.vector) for quota in quotas)]
        hold.claims = {
            space: Claim(task, hold.line, hold.until, need - gained.get(space, 0)) for space, need in wanted
        }
        for space, claim in hold.claims.items():
            space.claims += (claim,)
        hold.in_the_way = self._in_the_way(task, needs, short) if hold.until is None else set()
        hold.lapses_at = (hold.until or books.now) + hold.patience
        task.app.view = None
        self.active[hold.line.queue] = hold

    def _nearest_room(self, hold: Hold, nodes: Sequence[Node]) -> dict[Node, int] | None:
        books, members = self._books, hold.task.members
        self._steps += 4 * len(nodes)
        seating = Seating(books, members)
        if seating.offer_all((node, node.free) for node in nodes):
            return seating.needs
        shape = next(iter(seating.left))[0].shape
        lost: dict[Node, int] = {}
        for task, node in hold.stubborn.items():
            lost[node] = lost.get(node, 0) + task.shape.vector

        def distance(node: Node) -> tuple[int, float]:
            free = books.lanes.unpack(node.free - seating.needs.get(node, 0))
            gaps = (max(0, 1 - free.get(name, 0) / amount) for name, amount in shape.resources.items())
            return len(node.claims), sum(gaps)

        rooms = (
            (node, node.limit - node.occupied - lost.get(node, 0)) for node in sorted(nodes, key=distance)
        )
        return seating.needs if seating.offer_all(rooms) else None

    def _quota_room(self, hold: Hold, quota: Quota) -> dict[Node, int] | None:
        lost = sum(task.shape.vector for task in hold.stubborn if quota in task.app.quotas)
        return {} if hold.task.shape.fits(quota.limit - lost, quota.limited) else None

    def _in_the_way(self, task: Task, needs: dict[Node, int], short: Quota | None) -> set[Task]:
        books = self._books
        if short is None:
            lacks = {node: books.lanes.negative(node.free - need) for node, need in needs.items()}
            return {
                other for node, lanes in lacks.items() for other in node.tasks if other.shape.guard & lanes
            }
        self._steps += len(books.tasks)
        lanes = task.shape.lacks(short.free, short.limited)
        apps = (app for app in books.apps.values() if short in app.quotas)
        return {other for app in apps for other in app.booked_tasks() if other.shape.guard & lanes}

    def _lapse(self, hold: Hold) -> None:
        overdue = (task for task, deadline in self._books.deadlines.items() if deadline <= self._books.now)
        for task in sorted({*hold.in_the_way, *overdue}, key=lambda task: task.serial):
            if task.node is not None:
                hold.stubborn[task] = task.node
                self._watchers.setdefault(task, []).append(hold)
        hold.patience *= 2
        self._lift(hold)

    def _lift(self, hold: Hold) -> None:
        self._withdraw(hold)
        self._wake_barred(hold)
        self._parking.newly_blocked[hold.line.queue] = None

    def _withdraw(self, hold: Hold) -> None:
        for space, claim in hold.claims.items():
            space.claims = tuple(other for other in space.claims if other is not claim)
        hold.claims, hold.stale, hold.task.app.view = {}, False, None
        del self.active[hold.line.queue]
