"""The nodes in policy order, and the search for the first one that a task fits."""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from heapq import heappop, heappush, heapreplace
from math import inf
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from fairfill.core.ranking import Entry, Ranking, rank, unrank
from fairfill.core.spaces import Space
from fairfill.core.vectors import LANE_MASK, Lanes, Shape
from fairfill.model.queues import PartitionConfig
from fairfill.model.specs import NodeFilter, NodeSpec, TaskSpec

if TYPE_CHECKING:
    from fairfill.core.work import Task

_START: Entry = (-inf,)
_END: Entry = (inf,)
_WORTH_SCOUTING = 200  # Fewer nodes are searched as quickly as the scouts are.


@dataclass(slots=True, eq=False, kw_only=True)
class Node(Space):
    spec: NodeSpec
    present: bool = False  # An absent node is kept only for the tasks that are still said to be on it.
    tasks: dict[Task, None] = field(default_factory=dict)
    foreign: dict[str, TaskSpec] = field(default_factory=dict)
    occupied: int = 0
    scales: tuple[tuple[int, float], ...] = ()
    entry: Entry | None = None

    def __lt__(self, namesake: Node) -> bool:
        """Entries tie only when a heap still holds one of a removed node whose name has come back."""
        return False


class Screen(dict[Node, bool]):
    """A node filter's verdicts, each worked out when first asked for."""

    def __init__(self, node_filter: NodeFilter | None) -> None:
        self.filter = node_filter

    def __missing__(self, node: Node) -> bool:
        verdict = self[node] = self.rejects(node) is None
        return verdict

    def rejects(self, node: Node) -> str | None:
        if self.filter is not None:
            return self.filter.rejects(node.spec)
        return None if node.spec.schedulable else "are cordoned"


@dataclass(slots=True, eq=False, weakref_slot=True)
class Fit:
    """A shape and a filter, with what is known of where they fit, so that no node is refused twice.

    Of the nodes ranked before `floor`, only those in `early` or in the log after `seen` can fit.
    """

    shape: Shape
    screen: Screen
    floor: Entry = _START
    early: list[Entry] = field(default_factory=list)
    seen: int = 0

    def accepts(self, node: Node) -> bool:
        shape = self.shape
        return (node.free + shape.probe) & shape.guard == shape.guard and self.screen[node]

    def could_accept(self, node: Node) -> bool:
        """Whether it would fit if the node ran nothing of ours."""
        return self.shape.fits(node.limit - node.occupied) and self.screen[node]


class Nodes:
    def __init__(self, lanes: Lanes) -> None:
        self.by_name: dict[str, Node] = {}
        self.ranked: Ranking = []  # The present ones.
        self.capacity = 0
        self.enlargements = 0  # Counts the changes after which a task that could never fit might.
        self._lanes = lanes
        self._weights: dict[str, float] = {}
        self._bin_packing = False
        self._log: list[Node] = []  # Nodes that gained room or moved towards the front.
        self._log_start = 0
        self._recent_fits: deque[Fit] = deque(maxlen=128)  # Kept alive, since the same sizes come again.
        self._scouts: deque[Fit] = deque(maxlen=64)  # The last that had to start afresh.
        self._screens: WeakValueDictionary[NodeFilter | None, Screen] = WeakValueDictionary()
        self._fits: WeakValueDictionary[tuple[int, NodeFilter | None], Fit] = WeakValueDictionary()

    def configure(self, config: PartitionConfig) -> None:
        self._weights = dict(config.resource_weights)
        self._bin_packing = config.bin_packing
        for node in self.by_name.values():
            self._weigh(node)

    def named(self, name: str) -> Node:
        node = self.by_name.get(name)
        if node is None:
            node = self.by_name[name] = Node(spec=NodeSpec(name, {}, schedulable=False))
        return node

    def present(self) -> list[Node]:
        return [entry[-1] for entry in self.ranked]

    def update(self, spec: NodeSpec, present: bool = True) -> Node:
        node = self.named(spec.name)
        capacity = self._lanes.pack(spec.capacity)
        self.capacity += capacity - node.limit
        node.set_limit(capacity)
        node.spec, node.present = spec, present
        self.enlargements += 1
        self._forget_verdicts(node)
        self._weigh(node)
        self.drop_if_gone(node)
        return node

    def drop_if_gone(self, node: Node) -> None:
        if not (node.present or node.tasks or node.foreign):
            self.by_name.pop(node.spec.name, None)
            self._forget_verdicts(node)

    def fit(self, vector: int, node_filter: NodeFilter | None) -> Fit:
        fit = self._fits.get((vector, node_filter))
        if fit is None:
            screen = self._screens.setdefault(node_filter, Screen(node_filter))
            fit = self._fits[vector, node_filter] = Fit(self._lanes.shape(vector), screen)
            self._recent_fits.append(fit)
        return fit

    def take(self, node: Node, vector: int) -> None:
        node.free -= vector
        self._rerank(node)
        if self._bin_packing:
            self._note(node)

    def give(self, node: Node, vector: int) -> None:
        node.free += vector
        self._rerank(node)
        self._note(node)

    def first(self, fit: Fit) -> Node | None:
        ranked = self.ranked
        if not ranked:
            return None
        node: Node = ranked[0][-1]
        return node if fit.accepts(node) else self._search(fit)

    def _search(self, fit: Fit) -> Node | None:
        ranked = self.ranked
        self._catch_up(fit)
        early = fit.early
        while early:
            node: Node = early[0][-1]
            if node.entry is None or node.entry >= fit.floor or not fit.accepts(node):
                heappop(early)
            elif node.entry is early[0]:
                return node
            else:
                heapreplace(early, node.entry)
        probe, guard, screen = fit.shape.probe, fit.shape.guard, fit.screen
        for index in range(bisect_left(ranked, fit.floor), len(ranked)):
            later: Node = ranked[index][-1]
            if (later.free + probe) & guard == guard and screen[later]:
                fit.floor = ranked[index][:-1]
                return later
        fit.floor = _END
        return None

    def candidates(self, fit: Fit) -> Iterator[Node]:
        """Every node that `fit` accepts, in policy order."""
        self._catch_up(fit)
        early = {entry[-1].entry for entry in fit.early} - {None}
        fit.early = sorted(entry for entry in early if entry < fit.floor and fit.accepts(entry[-1]))
        yield from (entry[-1] for entry in fit.early)
        later = map(self.ranked.__getitem__, range(bisect_left(self.ranked, fit.floor), len(self.ranked)))
        yield from (entry[-1] for entry in later if fit.accepts(entry[-1]))

    def narrow(self, fit: Fit, nodes: Iterable[Node]) -> None:
        """The caller knows that it fits no node but these."""
        fit.floor, fit.seen = _END, self._log_start + len(self._log)
        fit.early = sorted(node.entry for node in nodes if node.entry is not None and fit.accepts(node))

    def _catch_up(self, fit: Fit) -> None:
        if fit.floor is _START or fit.seen < self._log_start or len(fit.early) > 2 * len(self.ranked):
            self._start_afresh(fit)
        if fit.floor is not _START:
            for node in set(self._log[fit.seen - self._log_start :]):
                if node.entry is not None and node.entry < fit.floor and fit.accepts(node):
                    heappush(fit.early, node.entry)
        fit.seen = self._log_start + len(self._log)

    def _start_afresh(self, fit: Fit) -> None:
        """Where a smaller shape does not fit, nor does this one, so it starts from the furthest of those."""
        fit.floor, fit.early = _START, []
        if len(self.ranked) < _WORTH_SCOUTING:
            return
        for scout in self._scouts:
            is_smaller = scout.screen is fit.screen and scout.shape.fits(fit.shape.vector)
            if is_smaller and scout.seen >= self._log_start and scout.floor > fit.floor:
                fit.floor, fit.early, fit.seen = scout.floor, scout.early, scout.seen
        fit.early = fit.early.copy()
        self._scouts.append(fit)

    def _note(self, node: Node) -> None:
        # Whoever is this far behind does better to search afresh.
        if len(self._log) > 4 * len(self.ranked):
            self._log_start += len(self._log)
            self._log.clear()
        self._log.append(node)

    def _forget_verdicts(self, node: Node) -> None:
        for screen in self._screens.values():
            screen.pop(node, None)

    def _weigh(self, node: Node) -> None:
        capacity = node.spec.capacity
        weights = {name: weight for name, weight in self._weights.items() if weight and capacity.get(name)}
        whole = sum(weights.values()) * (-1 if self._bin_packing else 1)
        node.scales = tuple(
            (self._lanes.shift(name), weight / whole / capacity[name]) for name, weight in weights.items()
        )
        self._rerank(node)
        self._note(node)

    def _rerank(self, node: Node) -> None:
        if not node.present:
            unrank(self.ranked, node)
            return
        used = node.limit - node.free
        score = 0.0
        for shift, scale in node.scales:
            score += (used >> shift & LANE_MASK) * scale
        rank(self.ranked, node, (score, node.spec.name, node))
