"""Who has room where. Booking and unbooking are exact inverses, which is what makes a trial possible."""

from collections.abc import Container, Iterable, Iterator
from itertools import count
from types import TracebackType

from fairfill.core.lines import Line
from fairfill.core.nodes import Node, Nodes
from fairfill.core.queues import QueueTree
from fairfill.core.spaces import Quota
from fairfill.core.timers import Timers
from fairfill.core.vectors import Lanes
from fairfill.core.work import App, Task
from fairfill.model.decisions import Decision
from fairfill.model.specs import NodeFilter, NodeSpec, TaskSpec
from fairfill.model.surroundings import NodeJudge, Surroundings


class Books:
    def __init__(self) -> None:
        self.now = 0
        self.lanes = Lanes()
        self.nodes = Nodes(self.lanes)
        self.tree = QueueTree(self.lanes)
        self.timers = Timers()
        self.surroundings: Surroundings | None = None
        self.apps: dict[str, App] = {}
        self.tasks: dict[str, Task] = {}
        self.deadlines: dict[Task, int] = {}  # Of the placed tasks that have a time limit.
        self.decisions: list[Decision] = []
        self._serials = count()

    def new_task(self, spec: TaskSpec, app: App) -> Task:
        fit = self.nodes.fit(self.lanes.pack(spec.resources), spec.node_filter)
        return Task(spec, app, fit, fit.shape, next(self._serials), min(spec.created, self.now))

    def respecify(self, task: Task, spec: TaskSpec) -> None:
        """The task must not be in the backlog. If it is booked, its size must stay the same."""
        if task.node is not None and self.surroundings is not None:
            self.surroundings.remove(task.spec, task.node.spec.name)
            self.surroundings.add(spec, task.node.spec.name)
        task.spec, task.judge = spec, None
        task.fit = self.nodes.fit(self.lanes.pack(spec.resources), spec.node_filter)
        task.shape = task.fit.shape

    def book(self, task: Task, node: Node) -> None:
        vector = task.shape.vector
        task.node = node
        node.tasks[task] = None
        self.nodes.take(node, vector)
        for quota in task.app.quotas:
            quota.free -= vector
        if self.surroundings is not None:
            self.surroundings.add(task.spec, node.spec.name)

    def unbook(self, task: Task) -> Node:
        node, vector = task.node, task.shape.vector
        assert node is not None
        task.node = None
        del node.tasks[task]
        self.nodes.give(node, vector)
        for quota in task.app.quotas:
            quota.free += vector
        if self.surroundings is not None:
            self.surroundings.remove(task.spec, node.spec.name)
        return node

    def short_quota(self, task: Task, quotas: Iterable[Quota] | None = None) -> Quota | None:
        for quota in task.app.quotas if quotas is None else quotas:
            if quota.limited and not task.shape.fits(quota.free, quota.limited):
                return quota
        return None

    def judge(self, task: Task) -> NodeJudge | None:
        return None if self.surroundings is None else self.surroundings.judge(task.spec)

    def is_welcome(self, task: Task) -> bool:
        """Whether a booked task's node still passes its filter, and its neighbours would still have it."""
        node, surroundings = task.node, self.surroundings
        assert node is not None
        if not (node.present and task.fit.screen[node]):
            return False
        if surroundings is None:
            return True
        surroundings.remove(task.spec, node.spec.name)
        judge = surroundings.judge(task.spec)
        is_welcome = judge is None or judge.rejects(node.spec) is None
        surroundings.add(task.spec, node.spec.name)
        return is_welcome

    def eligible_nodes(self, task: Task) -> list[Node]:
        """Those that it may be placed on, whether or not it fits."""
        if not task.spec.required_node:
            return self.nodes.present()
        node = self.nodes.by_name.get(task.spec.required_node)
        return [node] if node is not None and node.present else []

    def has_room(self, task: Task) -> bool:
        return (
            any(self._nodes_with_room(task)) if task.spec.required_node else bool(self.nodes.first(task.fit))
        )

    def _nodes_with_room(self, task: Task) -> Iterator[Node]:
        if task.spec.required_node:
            return filter(task.fit.accepts, self.eligible_nodes(task))
        return self.nodes.candidates(task.fit)

    def choose(self, task: Task, ahead: Container[Line] = (), prefer: Node | None = None) -> Node | None:
        """The best node with room. The claims of the lines in `ahead` are respected."""
        judge = self.judge(task)
        if task.spec.required_node:
            ahead, prefer = (), None
        elif prefer is None:
            node = self.nodes.first(task.fit)
            if node is None or (judge is None and not (ahead and node.barring_claim(task, ahead, self.now))):
                return node

        def allows(node: Node) -> bool:
            if node.claims and node.barring_claim(task, ahead, self.now):
                return False
            return judge is None or judge.rejects(node.spec) is None

        if prefer is not None and prefer.present and task.fit.accepts(prefer) and allows(prefer):
            return prefer
        if judge is None or task.spec.required_node:
            return next(filter(allows, self._nodes_with_room(task)), None)
        chosen = judge.choose(_Openings(self, task, ahead))
        return None if chosen is None else self.nodes.by_name[chosen.name]

    def book_all(self, members: list[Task], ahead: Container[Line] = ()) -> bool:
        """Book every one of them or none. Quotas are the caller's to check."""
        stuck = self._book_in_order(members, ahead, packed=False)
        if stuck is None or all(member.fit is stuck.fit for member in members):
            return stuck is None
        # Members of different sizes can crowd each other out, so try packing, then the hardest kind first.
        hardest_first = sorted(members, key=lambda member: member.fit is not stuck.fit)
        return any(
            self._book_in_order(order, ahead, packed=True) is None for order in (members, hardest_first)
        )

    def _book_in_order(self, members: list[Task], ahead: Container[Line], packed: bool) -> Task | None:
        with Trial(self) as trial:
            node = None
            for member in members:
                node = self.choose(member, ahead, prefer=node if packed else None)
                if node is None:
                    return member
                trial.book(member, node)
            trial.keep()
        return None


class _Openings:
    def __init__(self, books: Books, task: Task, ahead: Container[Line]) -> None:
        self._books, self._task, self._ahead = books, task, ahead

    def among(self, names: Iterable[str]) -> Iterator[NodeSpec]:
        nodes, accepts = filter(None, map(self._books.nodes.by_name.get, names)), self._task.fit.accepts
        entries = sorted([node.entry for node in nodes if node.entry and accepts(node)])
        return self._unclaimed(entry[-1] for entry in entries)

    def passing(self, node_filter: NodeFilter | None) -> Iterator[NodeSpec]:
        nodes, task = self._books.nodes, self._task
        fit = task.fit if node_filter is task.spec.node_filter else nodes.fit(task.shape.vector, node_filter)
        if first := nodes.first(fit):  # Which is quick, and also moves the floor past those that cannot do.
            yield from self._unclaimed((first,))
            yield from self._unclaimed(node for node in nodes.candidates(fit) if node is not first)

    def _unclaimed(self, nodes: Iterable[Node]) -> Iterator[NodeSpec]:
        for node in nodes:
            if not (node.claims and node.barring_claim(self._task, self._ahead, self._books.now)):
                yield node.spec


class Trial:
    """Changes to the books that are undone, newest first, unless they are kept."""

    def __init__(self, books: Books) -> None:
        self._books = books
        self._undo: list[tuple[Task, Node | None]] = []

    def __enter__(self) -> Trial:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        for task, node in reversed(self._undo):
            if node is None:
                self._books.unbook(task)
            else:
                self._books.book(task, node)

    def book(self, task: Task, node: Node) -> None:
        self._books.book(task, node)
        self._undo.append((task, None))

    def unbook(self, task: Task) -> Node:
        node = self._books.unbook(task)
        self._undo.append((task, node))
        return node

    def keep(self) -> None:
        self._undo.clear()
