"""Pod affinity, anti-affinity and topology spread, as one task sees them."""

from fairfill.kube.constraints.census import Census, Tally
from fairfill.kube.constraints.rules import NO_PODS, PodRules, Spread, Term
from fairfill.kube.constraints.search import Groups, fullest, occupied
from fairfill.model.specs import NodeSpec, TaskSpec


class Neighbours:
    def __init__(self, census: Census, task: TaskSpec, rules: PodRules, their_terms: list[Term]) -> None:
        self._wanted: list[Tally] = []
        self._shunned: list[tuple[Tally, str]] = []
        self._spreads: list[tuple[Tally, Spread, int]] = []  # With the skew that is allowed before this pod.
        self._weighted: list[tuple[Tally, int]] = []
        self._evened: list[tuple[Tally, int]] = []

        # A neighbour counts for required affinity only if it matches all of those terms at once.
        wanted = tuple(term.pods for term in rules.terms if term.required and term.weight > 0)
        self._may_be_first = bool(wanted) and census.selects(wanted, task)
        for term in rules.terms:
            if not term.required:
                self._weighted.append((census.tally((term.pods,), term.partition), term.weight))
            elif term.weight > 0:
                self._wanted.append(census.tally(wanted, term.partition))
            else:
                self._shunned.append(
                    (census.tally((term.pods,), term.partition), "break its pod anti-affinity")
                )
        for term in their_terms:
            if term.required and term.weight < 0:
                self._shunned.append((census.holders[term], "break the anti-affinity of another pod"))
            else:
                self._weighted.append((census.holders[term], term.weight))
        for spread in rules.spreads:
            # An empty selector counts no pod, though it matches the newcomer: so it is in kube-scheduler.
            counted = spread.pods if spread.pods.selector.requirements else NO_PODS
            tally = census.tally((counted,), spread.partition)
            if spread.required:
                self._spreads.append((tally, spread, spread.max_skew - census.selects((spread.pods,), task)))
            else:
                self._evened.append((tally, -1))

    @property
    def self_matches(self) -> tuple[int, ...]:
        """All that depends on whether the pod's own rules select it."""
        return self._may_be_first, *[allowed_skew for _, _, allowed_skew in self._spreads]

    @property
    def has_preferences(self) -> bool:
        return bool(self._weighted or self._evened)

    def rejects(self, node: NodeSpec) -> str | None:
        for tally, spread, allowed_skew in self._spreads:
            count = tally.near(node)
            if count is None:
                return f"lack the label {spread.partition.key} that it spreads over"
            if count > allowed_skew and (
                len(tally.topology.members) < spread.min_domains or count - tally.lowest() > allowed_skew
            ):
                return f"break its spread over {spread.partition.key}"
        for tally, reason in self._shunned:
            if tally.near(node):
                return reason
        for tally in self._wanted:
            count = tally.near(node)
            if count is None or (count == 0 and not self._is_first()):
                return "do not match its pod affinity"
        return None

    def shortfall(self, node: NodeSpec) -> float:
        """0 in the best domains. Affinity and spread can each add 1, and a missing spread label more."""
        unlabelled = any(tally.near(node) is None for tally, _ in self._evened)
        return _shortfall(self._weighted, node) + (1.5 if unlabelled else _shortfall(self._evened, node))

    def confinements(self) -> list[Groups | None]:
        return [] if self._is_first() else [occupied(tally) for tally in self._wanted]

    def attractions(self) -> list[Groups]:
        return [fullest(tally) for tally, weight in self._weighted if weight > 0]

    def _is_first(self) -> bool:
        """Pods that only want each other could never start if the first had to find one."""
        return self._may_be_first and not any(tally.by_domain for tally in self._wanted)


def _shortfall(weighted: list[tuple[Tally, int]], node: NodeSpec) -> float:
    missed = span = 0
    for tally, weight in weighted:
        count, highest = tally.near(node) or 0, tally.highest()
        if weight > 0:
            missed += weight * (highest - count)
            span += weight * highest
        else:
            lowest = tally.lowest()
            missed -= weight * max(count - lowest, 0)
            span -= weight * (highest - lowest)
    return missed / span if missed else 0.0
