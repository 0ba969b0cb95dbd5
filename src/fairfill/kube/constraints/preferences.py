"""How little a pod likes each node that it accepts, and where the ones that it likes best are."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice, pairwise

from fairfill.kube.constraints.fields import NodeSelector
from fairfill.kube.constraints.neighbours import Neighbours
from fairfill.kube.constraints.nodes import matching_terms, tolerated
from fairfill.kube.constraints.regions import FEW_DOMAINS, MOST_LISTED, Domains, Region, Selected
from fairfill.kube.constraints.rules import LikedNodes, PodRules
from fairfill.kube.constraints.tallies import Tally
from fairfill.model.specs import NodeSpec

# The weights of kube-scheduler's default profile.
TAINT_WEIGHT = 3
AFFINITY_WEIGHT = 2
UNLABELLED_PENALTY = 3

# One preference's regions, best first. Each comes with what it costs a node, at least, to be outside it too.
Ladder = Iterable[tuple[Region, float]]


class Preferences:
    """Good until the next pod is placed."""

    def __init__(self, rules: PodRules, neighbours: Neighbours, avoids_taints: bool) -> None:
        self._rules, self._avoids_taints = rules, avoids_taints
        self._affinity, self._spread = _Scale(neighbours.weighted), _Scale(neighbours.evened)

    def penalty(self, node: NodeSpec) -> float:
        penalty = self._affinity.penalty(node)
        if self._spread.tallies:
            unlabelled = any(tally.key not in node.labels for tally, _, _ in self._spread.tallies)
            penalty += UNLABELLED_PENALTY if unlabelled else self._spread.penalty(node)
        if liked := self._rules.liked_nodes:
            met = sum(liked.weights[position] for position in matching_terms(liked.selector, node))
            penalty += AFFINITY_WEIGHT * (1 - met / sum(liked.weights))
        if self._avoids_taints:
            # Any other kind of taint that it does not tolerate has ruled the node out already.
            penalty += TAINT_WEIGHT * sum(
                not tolerated(taint, self._rules.tolerations) for taint in node.taints
            )
        return penalty

    def least_penalty(self) -> float:
        """A node cannot be in two zones, for one."""
        return _node_ladders(self._rules.liked_nodes)[0] if self._rules.liked_nodes else 0.0

    def ladders(self) -> Iterator[Ladder]:
        yield from self._affinity.ladders()
        yield from self._spread.ladders()
        if self._rules.liked_nodes:
            yield from _node_ladders(self._rules.liked_nodes)[1]


class _Scale:
    """Weighted counts that together give a penalty from 0, in the best domains, to AFFINITY_WEIGHT."""

    def __init__(self, weighted: list[tuple[Tally, int]]) -> None:
        self.tallies: list[tuple[Tally, int, int]] = []  # With the weight, and the best count.
        span = 0
        for tally, weight in weighted:
            highest, lowest = tally.highest(), 0 if weight > 0 else tally.lowest()
            span += abs(weight) * (highest - lowest)
            self.tallies.append((tally, weight, highest if weight > 0 else lowest))
        self._unit = AFFINITY_WEIGHT / (span or 1)

    def penalty(self, node: NodeSpec) -> float:
        missed = 0
        for tally, weight, best in self.tallies:
            missed += max(0, weight * (best - (tally.near(node) or 0)))
        return missed * self._unit

    def ladders(self) -> Iterator[Ladder]:
        for tally, weight, best in self.tallies:
            if weight > 0:
                yield _downwards(tally, weight * self._unit)
            elif len(tally.topology.members) <= FEW_DOMAINS:
                yield _upwards(tally, best, -weight * self._unit)


def _downwards(tally: Tally, unit: float) -> Ladder:
    for level, lower in pairwise([*sorted(tally.levels, reverse=True), 0]):
        # Of very many domains, the latest to get there are the likeliest to have room.
        latest = frozenset(islice(reversed(tally.levels[level]), MOST_LISTED))
        yield Domains(tally.key, latest), unit * (level - lower)


def _upwards(tally: Tally, lowest: int, unit: float) -> Ladder:
    for level, higher in pairwise(sorted({lowest, *tally.levels})):
        fuller = frozenset(domain for domain, count in tally.by_domain.items() if count > level)
        yield Domains(tally.key, fuller, inside=False), unit * (higher - level)


@lru_cache(maxsize=64)
def _node_ladders(liked: LikedNodes) -> tuple[float, list[Ladder]]:
    """The least penalty, and the ladders, weightiest first. Terms that list one label's values share one."""
    unit = AFFINITY_WEIGHT / sum(liked.weights)
    ladders: list[list[tuple[Region, float]]] = []
    by_key: dict[str, Counter[str]] = {}
    for term, weight in zip(liked.selector.terms, liked.weights, strict=True):
        if not term.match_fields and [test.operator for test in term.match_expressions] == ["In"]:
            (test,) = term.match_expressions
            by_key.setdefault(test.key, Counter()).update(dict.fromkeys(test.values, weight))
        else:
            ladders.append([(Selected(NodeSelector((term,))), unit * weight)])
    for key, weights in by_key.items():
        levels: dict[int, set[str]] = {}
        for value, weight in weights.items():
            levels.setdefault(weight, set()).add(value)
        steps = pairwise([*sorted(levels, reverse=True), 0])
        ladders.append(
            [(Domains(key, frozenset(levels[level])), unit * (level - lower)) for level, lower in steps]
        )
    ladders.sort(key=_height, reverse=True)
    return AFFINITY_WEIGHT - sum(map(_height, ladders)), [*ladders]


def _height(ladder: Ladder) -> float:
    return sum(cost for _, cost in ladder)
