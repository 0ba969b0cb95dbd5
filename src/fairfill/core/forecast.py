"""When and where a waiting task could start, going by the time limits of those that run."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from heapq import heapify, heappop, heappush

from fairfill.core.books import Books
from fairfill.core.nodes import Fit, Node
from fairfill.core.spaces import Quota, Space
from fairfill.core.work import Task


class Seating:
    """Members put on nodes on paper, as room is offered."""

    def __init__(self, books: Books, members: list[Task], alone: bool = False) -> None:
        """With `alone`, the tasks that run now are taken to be no obstacle."""
        self.needs: dict[Node, int] = {}
        self.left: dict[tuple[Fit, str], list[Task]] = {}
        for member in members:
            self.left.setdefault((member.fit, member.spec.required_node), []).append(member)
        self._judges = {kind: None if alone else books.judge(alike[0]) for kind, alike in self.left.items()}

    def offer(self, node: Node, room: int) -> None:
        room -= self.needs.get(node, 0)
        for kind, alike in list(self.left.items()):
            fit, required_node = kind
            shape, judge = fit.shape, self._judges[kind]
            if not (
                shape.fits(room)
                and node.present
                and required_node in ("", node.spec.name)
                and fit.screen[node]
                and (judge is None or judge.rejects(node.spec) is None)
            ):
                continue
            while alike and shape.fits(room):
                alike.pop()
                room -= shape.vector
                self.needs[node] = self.needs.get(node, 0) + shape.vector
            if not alike:
                del self.left[kind]

    def offer_all(self, rooms: Iterable[tuple[Node, int]]) -> bool:
        """Give whether every member now has a seat."""
        for node, room in rooms:
            if not self.left:
                break
            self.offer(node, room)
        return not self.left


class Forecast:
    """Moves forward through the deadlines, and never back."""

    def __init__(self, books: Books, ignoring: Container[Task] = ()) -> None:
        self.at = books.now
        self.gained: defaultdict[Space, int] = defaultdict(int)
        self._books = books
        self._endings = [
            (deadline, task.serial, task.shape.vector, task.node, task.app.quotas)
            for task, deadline in books.deadlines.items()
            if task.node is not None and task not in ignoring
        ]
        heapify(self._endings)
        self._expected = 0

    def reach_quotas(self, task: Task, quotas: Iterable[Quota]) -> bool:
        for quota in quotas:
            while not task.shape.fits(quota.free + self.gained[quota], quota.limited):
                if not self._endings:
                    return False
                self._advance()
        return True

    def reach_nodes(self, task: Task, nodes: Sequence[Node]) -> dict[Node, int] | None:
        """What the task would take on each node, at the first time that it fits."""
        gained, seating, allowed = self.gained, Seating(self._books, task.members), set(nodes)
        seating.offer_all((node, node.free + gained.get(node, 0)) for node in nodes)
        while seating.left:
            if not self._endings:
                return None
            node = self._advance()
            if node in allowed:
                seating.offer(node, node.free + gained[node])
        if len(seating.needs) > 1 and self.at > self._books.now:
            # Room that is busy until then costs nobody anything, so count on it before room that is idle.
            self.settle()
            thrifty, negative = Seating(self._books, task.members), self._books.lanes.negative
            thrifty.offer_all(
                (node, gained[node]) for node in nodes if node in gained and not negative(node.free)
            )
            if thrifty.offer_all((node, node.free + gained.get(node, 0)) for node in seating.needs):
                return thrifty.needs
        return seating.needs

    def settle(self) -> None:
        """Count the other tasks that end at this same moment."""
        while self._endings and self._endings[0][0] <= self.at:
            self._advance()

    def expect(self, task: Task, needs: dict[Node, int]) -> None:
        """Suppose that the task starts at this point."""
        for node, vector in needs.items():
            for space in (node, *task.app.quotas):
                self.gained[space] -= vector
            if task.spec.time_limit is not None:
                self._expected -= 1
                ending = (self.at + task.spec.time_limit, self._expected, vector, node, task.app.quotas)
                heappush(self._endings, ending)

    def _advance(self) -> Node:
        deadline, _, vector, node, quotas = heappop(self._endings)
        self.at = max(self.at, deadline)
        gained = self.gained
        gained[node] += vector
        for quota in quotas:
            if quota.limited:
                gained[quota] += vector
        return node


def quota_too_small(task: Task) -> Quota | None:
    return next((quota for quota in task.app.quotas if not task.shape.fits(quota.limit, quota.limited)), None)
