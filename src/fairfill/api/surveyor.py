"""Tells of changes to nodes and queues as events."""

from collections.abc import Sequence

from fairfill.api.events import Change, Entry, EventLog, Subject
from fairfill.api.queues import walk
from fairfill.api.tally import Tally
from fairfill.model.events import Event, NodeChanged, NodeRemoved, Reconfigured
from fairfill.model.queues import Limit
from fairfill.model.records import Journal
from fairfill.model.resources import Resources
from fairfill.model.search import lineage
from fairfill.model.specs import NodeSpec
from fairfill.model.views import NodeView, QueueView
from fairfill.runtime.engine import Engine

# No user has this name, so only those who see everything get the event.
OPERATORS = "\0"


class Surveyor:
    def __init__(self, engine: Engine, log: EventLog, tally: Tally) -> None:
        self._nodes: dict[str, NodeSpec] = {}
        self._engine = engine
        self._log = log
        self._tally = tally
        self._queues: dict[str, QueueView | None] = {}  # None for one that is new since the last survey.
        self._node_states: dict[str, tuple[Resources, Sequence[str]]] = {}
        self.survey_queues(engine.scheduler.views.root(), engine.now())

    def observe(self, events: Sequence[Event], journal: Journal) -> None:
        now = journal.at
        for event in events:
            if type(event) is NodeChanged:
                self._node_changed(event.node, now)
            elif type(event) is NodeRemoved and (gone := self._nodes.pop(event.name, None)):
                self._node_states.pop(gone.name, None)
                self._tally.removed_nodes += 1
                self._of_node(
                    Change.REMOVE, 300, now, gone.name, gone.capacity, "Node removed from the scheduler"
                )
            elif type(event) is Reconfigured:
                self.survey_queues(self._engine.scheduler.views.root(), now)
        for record in journal.apps:
            if record.queue and record.queue not in self._queues:
                for path in lineage(record.queue):
                    if path not in self._queues:
                        self._queues[path] = None
                        self._log.extend(
                            [Entry((Subject.QUEUE, Change.ADD, 401), now, record.spec.user, path)]
                        )

    def survey_node(self, view: NodeView, now: int) -> None:
        """The core does not announce these changes, so they are told when they are next seen."""
        name = view.spec.name
        occupied, reserved = self._node_states.get(name, ({}, ()))
        if view.occupied != occupied or view.reserved or reserved:
            self._node_states[name] = view.occupied, tuple(view.reserved)
            if view.occupied != occupied:
                self._of_node(Change.SET, 305, now, name, view.occupied)
            for task_id in sorted(set(reserved) ^ set(view.reserved)):
                change = Change.REMOVE if task_id in reserved else Change.ADD
                self._log.extend([Entry((Subject.NODE, change, 306), now, OPERATORS, name, task_id)])

    def survey_queues(self, root: QueueView, now: int) -> None:
        known, self._queues = self._queues, {view.path: view for view in walk(root)}
        for path, view in self._queues.items():
            if view is not None:
                self._log.extend(_queue_changes(view, path in known, known.get(path), now))
        for path in sorted(known.keys() - self._queues.keys(), reverse=True):
            view = known[path]
            detail = 0 if view and (view.is_configured or view.is_draining) else 401
            self._log.extend([Entry((Subject.QUEUE, Change.REMOVE, detail), now, OPERATORS, path)])
        self._tally.drop_unused(self._queues, now)

    def _node_changed(self, node: NodeSpec, now: int) -> None:
        before, self._nodes[node.name] = self._nodes.get(node.name), node
        if before is None:
            self._of_node(Change.ADD, 0, now, node.name, node.capacity, "Node added to the scheduler")
        elif before.capacity != node.capacity:
            self._of_node(Change.SET, 304, now, node.name, node.capacity)
        if before is None or before.schedulable != node.schedulable:
            self._of_node(
                Change.SET, 302, now, node.name, None, f"schedulable: {str(node.schedulable).lower()}"
            )

    def _of_node(
        self, change: Change, detail: int, now: int, name: str, size: Resources | None, message: str = ""
    ) -> None:
        self._log.extend([Entry((Subject.NODE, change, detail), now, None, name, "", size, message)])


def _queue_changes(view: QueueView, is_known: bool, before: QueueView | None, now: int) -> list[Entry]:
    path, owner = view.path, None if view.is_configured else OPERATORS
    told = []
    if not is_known:
        told.append(Entry((Subject.QUEUE, Change.ADD, 0 if view.is_configured else 401), now, owner, path))
    if before is not None:
        old, new = before.settings, view.settings
        for detail, differs, size in (
            (402, before.is_leaf != view.is_leaf, None),
            (403, old.max != new.max, new.max),
            (404, old.guaranteed != new.guaranteed, new.guaranteed),
        ):
            if differs:
                told.append(Entry((Subject.QUEUE, Change.SET, detail), now, owner, path, "", size))
    old_limits, limits = _limits(before.limits if before else ()), _limits(view.limits)
    for detail, name in sorted(old_limits.keys() | limits.keys()):
        limit = limits.get((detail, name))
        if limit != old_limits.get((detail, name)):
            kind = (Subject.USER_GROUP, Change.SET if limit else Change.REMOVE, detail)
            told.append(
                Entry(
                    kind, now, name if detail == 600 else OPERATORS, name, path, limit.max if limit else None
                )
            )
    return told


def _limits(limits: Sequence[Limit]) -> dict[tuple[int, str], Limit]:
    return {
        (detail, name): limit
        for limit in limits
        for detail, names in ((600, limit.users), (601, limit.groups))
        for name in names
    }
