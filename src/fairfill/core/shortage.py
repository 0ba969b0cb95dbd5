"""Why no node takes a task or a gang, in plain words with numbers."""

from collections import Counter
from collections.abc import Iterator

from fairfill.core.books import Books
from fairfill.core.forecast import Seating
from fairfill.core.lines import Line
from fairfill.core.nodes import Node
from fairfill.core.spaces import Claim
from fairfill.core.stock import Stock
from fairfill.core.vectors import Shape
from fairfill.core.work import Task
from fairfill.model.durations import format_duration
from fairfill.model.resources import LENT, format_resources
from fairfill.model.specs import NodeFilter
from fairfill.model.text import plural
from fairfill.model.views import Cause

Verdict = tuple[Cause, str, bool]  # The last says that it never fits.


class _Pool:
    """The nodes that tasks with one filter may use, as they were when first asked for."""

    def __init__(self, books: Books, task: Task) -> None:
        screen, eligible = task.fit.screen, books.eligible_nodes(task)
        self.excluded = Counter(screen.rejects(node) or "" for node in eligible if not screen[node])
        others = len(books.nodes.ranked) - len(eligible)
        self.excluded[f"are not {task.spec.required_node}, which it requires"] = others
        self.free = {node: node.free for node in eligible if screen[node]}
        self.most = {node: _most(books, node) for node in self.free}
        self.free_stock = Stock(books.lanes, self.free.values())
        self.most_stock = Stock(books.lanes, self.most.values())

    def with_room(self, shape: Shape) -> Iterator[tuple[Node, int]]:
        return _fitting(shape, self.free) if self.free_stock.has_room_for(shape) else iter(())

    def large_enough(self, shape: Shape) -> Iterator[tuple[Node, int]]:
        return _fitting(shape, self.most) if self.most_stock.has_room_for(shape) else iter(())


class Shortage:
    """For one question, which may be about many tasks."""

    def __init__(self, books: Books) -> None:
        self._books = books
        self._pools: dict[tuple[NodeFilter | None, str], _Pool] = {}

    def survey(self, task: Task, ahead: list[Line]) -> Verdict:
        books, members = self._books, task.members
        if not books.nodes.ranked:
            return (Cause.NO_NODE, "there are no nodes", False)
        seating = Seating(books, members)
        kinds = [(self._pool(alike[0]), alike[0].shape) for alike in seating.left.values()]
        if not seating.offer_all(room for pool, shape in kinds for room in pool.with_room(shape)):
            alone = Seating(books, members, alone=True)
            could_fit = alone.offer_all(room for pool, shape in kinds for room in pool.large_enough(shape))
            return (Cause.NO_NODE, self._describe(members, seating), not could_fit)
        if books.book_all(members, ahead):
            for member in members:
                books.unbook(member)
            return (Cause.TURN, "there is room for it, and it starts when its turn comes", False)
        if any(pool.free.get(node, node.free) != node.free for pool, _ in kinds for node in seating.needs):
            self._pools = {}  # The asker has let scheduling go on meanwhile.
            return self.survey(task, ahead)
        claims = (claim for node in seating.needs for claim in node.claims if claim.line in ahead)
        if claim := next(claims, None):
            return reserved("the room that it fits", claim, books.now)
        return (Cause.NO_NODE, f"the {len(members)} members of its gang do not all fit at once", False)

    def _pool(self, task: Task) -> _Pool:
        key = (task.spec.node_filter, task.spec.required_node)
        if key not in self._pools:
            self._pools[key] = _Pool(self._books, task)
        return self._pools[key]

    def _describe(self, members: list[Task], seating: Seating) -> str:
        left = [member for alike in seating.left.values() for member in alike]
        whole = plural(len(self._books.nodes.ranked), "node")
        message = f"no node can take {format_resources(left[0].shape.resources)}: " + "; ".join(
            f"{number} of {whole} {_agree(reason, number)}"
            for reason, number in self._reasons(left[0]).most_common()
            if number > 0
        )
        if len(members) == 1:
            return message
        return f"only {len(members) - len(left)} of its gang's {len(members)} members fit; then {message}"

    def _reasons(self, task: Task) -> Counter[str]:
        """A node that lacks two resources is counted under each."""
        pool, judge = self._pool(task), self._books.judge(task)
        reasons = pool.excluded.copy()
        for name, amount in task.shape.resources.items():
            too_small, most = pool.most_stock.short_of(name, amount)
            reasons[f"have too little {name} in all (at most {format_resources({name: most})})"] = too_small
            short, most = pool.free_stock.short_of(name, amount)
            reasons[f"have too little free {name} (at most {format_resources({name: most})})"] = (
                short - too_small
            )
        reasons.update(
            (judge and judge.rejects(node.spec)) or "are taken by its other members"
            for node, _ in pool.with_room(task.shape)
        )
        return reasons


def reserved(room: str, claim: Claim, now: int) -> Verdict:
    message = f"{room} is held for a job ahead of it in queue {claim.line.queue.path}"
    if claim.until is not None and claim.until > now:
        message += f"; with a time limit under {format_duration(claim.until - now)} it could start now"
    return (Cause.RESERVED, message, False)


def _fitting(shape: Shape, rooms: dict[Node, int]) -> Iterator[tuple[Node, int]]:
    probe, guard = shape.probe, shape.guard
    return (room for room in rooms.items() if (room[1] + probe) & guard == guard)


def _most(books: Books, node: Node) -> int:
    """What it could offer if it ran nothing: a node that lends might then lend everything."""
    capacity = node.spec.capacity
    loans = {lent: capacity.get(name, 0) - capacity[lent] for name, lent in LENT.items() if lent in capacity}
    return node.limit + books.lanes.pack(loans)


def _agree(reason: str, number: int) -> str:
    verb, _, rest = reason.partition(" ")
    return f"{ {'have': 'has', 'are': 'is', 'do': 'does'}.get(verb, verb) } {rest}" if number == 1 else reason
