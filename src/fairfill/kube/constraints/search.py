"""Finds the node for one pod, where a plain walk in policy order would be slow or would miss the best."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from math import inf

from fairfill.kube.constraints.census import Census
from fairfill.kube.constraints.preferences import Preferences
from fairfill.kube.constraints.regions import MOST_LISTED, Region, size
from fairfill.kube.constraints.rules import Rule
from fairfill.model.specs import NodeFilter, NodeSpec
from fairfill.model.surroundings import Openings

SAMPLE = 100  # Nodes scored in policy order, as in kube-scheduler.
EXTRA_SAMPLE = 32  # In each region that a preference points to, and anywhere.
MOST_LADDERS, MOST_STEPS = 8, 16
_ROUNDING = 1e-9


class _Narrowed(Rule, frozen=True):
    """The core remembers where each filter's nodes begin, so a walk of one region skips the others."""

    own: NodeFilter | None
    regions: tuple[Region, ...]

    def rejects(self, node: NodeSpec) -> str | None:
        if not all(region.has(node) for region in self.regions):
            return "are elsewhere"
        return self.own.rejects(node) if self.own else None


class Search:
    def __init__(
        self,
        census: Census,
        openings: Openings,
        own_filter: NodeFilter | None,
        rejects: Callable[[NodeSpec], str | None],
        confinements: Iterable[Region],
    ) -> None:
        self._census, self._openings, self._own_filter, self._rejects = census, openings, own_filter, rejects
        self._confinements = tuple(confinements)
        self._best: NodeSpec | None = None
        self._best_penalty = inf
        self._floor = 0.0  # No node that is still to be scored has a lower penalty.

    def accepted(self) -> Iterator[NodeSpec]:
        return self._unrejected(self._within(self._confinements))

    def favourite(self, preferences: Preferences) -> NodeSpec | None:
        self._floor, accepted = preferences.least_penalty(), self.accepted()
        if self._settles(preferences, islice(accepted, 1)) or self._best is None:
            return self._best
        for ladder in islice(preferences.ladders(), MOST_LADDERS):
            for region, cost in islice(ladder, MOST_STEPS):
                nodes = self._within((*self._confinements, region))
                if self._settles(preferences, self._unrejected(islice(nodes, EXTRA_SAMPLE))):
                    return self._best
                if next(nodes, None):
                    break
                self._floor += cost  # The whole region has been scored.
        if not self._settles(preferences, islice(accepted, SAMPLE)):
            self._settles(preferences, self._unrejected(self._openings.among(self._moving_sample())))
        return self._best

    def _settles(self, preferences: Preferences, nodes: Iterator[NodeSpec]) -> bool:
        """Score nodes until the best so far cannot be bettered."""
        while self._best_penalty > self._floor + _ROUNDING:
            if (node := next(nodes, None)) is None:
                return False
            if (penalty := preferences.penalty(node)) < self._best_penalty - _ROUNDING:
                self._best, self._best_penalty = node, penalty
        return True

    def _unrejected(self, nodes: Iterable[NodeSpec]) -> Iterator[NodeSpec]:
        return (node for node in nodes if not self._rejects(node))

    def _within(self, regions: tuple[Region, ...]) -> Iterator[NodeSpec]:
        """The nodes with room there, in policy order."""
        if not regions:
            return self._openings.passing(self._own_filter)
        lists = [groups for region in regions if (groups := region.listed(self._census)) is not None]
        if lists and size(fewest := min(lists, key=size)) <= MOST_LISTED:
            nodes = self._openings.among(set(chain(*fewest)))
            return (node for node in nodes if all(region.has(node) for region in regions))
        return self._openings.passing(_Narrowed(self._own_filter, regions))

    def _moving_sample(self) -> set[str]:
        """Each turn starts elsewhere. The strides are prime, as neighbours in the list are often alike."""
        names, start = self._census.names, self._census.turn * 7919
        return {names[(start + step * 104_729) % len(names)] for step in range(min(EXTRA_SAMPLE, len(names)))}
