"""Pod affinity, anti-affinity and topology spread, as one task sees them."""

from collections.abc import Hashable, Iterator, Mapping

from fairfill.kube.constraints.census import Census
from fairfill.kube.constraints.regions import FEW_DOMAINS, MOST_LISTED, Domains
from fairfill.kube.constraints.rules import PodRules, Spread, Term
from fairfill.kube.constraints.tallies import Tally
from fairfill.model.specs import NodeSpec, TaskSpec


class Neighbours:
    def __init__(
        self, census: Census, task: TaskSpec, rules: PodRules, their_terms: Mapping[Term, int]
    ) -> None:
        self.weighted: list[tuple[Tally, int]] = []  # Preferences. A negative weight repels.
        self.evened: list[tuple[Tally, int]] = []  # The same, for spreads that are not required.
        self._wanted: list[Tally] = []
        self._shunned: list[tuple[Tally, str]] = []
        self._spreads: list[tuple[Tally, Spread, int]] = []  # With the skew that is allowed before this pod.
        self._may_be_first = bool(rules.wanted and census.weigh(rules.wanted, task))

        for term in rules.terms:
            if not term.required:
                self.weighted.append((census.tally(term.pods, term.partition), 1 if term.attracts else -1))
            elif term.attracts and rules.wanted:
                self._wanted.append(census.tally(rules.wanted, term.partition))
            else:
                self._shunned.append((census.tally(term.pods, term.partition), "break its pod anti-affinity"))
        for term, weight in their_terms.items():
            if term.required and not term.attracts:
                self._shunned.append((census.holders[term], "break the anti-affinity of another pod"))
            else:
                self.weighted.append((census.holders[term], weight if term.attracts else -weight))
        for spread in rules.spreads:
            tally = census.tally(spread.counted, spread.partition)
            if spread.required:
                self._spreads.append((tally, spread, spread.max_skew - census.weigh(spread.pods, task)))
            else:
                self.evened.append((tally, -1))

    @property
    def self_matches(self) -> tuple[int, ...]:
        """All that depends on whether the pod's own rules select it."""
        return self._may_be_first, *[allowed_skew for _, _, allowed_skew in self._spreads]

    @property
    def version(self) -> Hashable:
        return (
            *[tally.version for tally in self._wanted],
            *[tally.version for tally, _ in self._shunned],
            *[(tally.version, tally.topology.version) for tally, _, _ in self._spreads],
        )

    def rejects(self, node: NodeSpec) -> str | None:
        for tally, spread, allowed_skew in self._spreads:
            count = tally.near(node)
            if count is None:
                return f"lack the label {tally.key} that it spreads over"
            if count > allowed_skew and count > _base(tally, spread) + allowed_skew:
                return f"break its spread over {tally.key}"
        for tally, reason in self._shunned:
            if tally.near(node):
                return reason
        for tally in self._wanted:
            count = tally.near(node)
            if count is None or (count == 0 and not self._is_first()):
                return "do not match its pod affinity"
        return None

    def confinements(self) -> Iterator[Domains]:
        """It rejects all nodes outside any of these."""
        for tally in () if self._is_first() else self._wanted:
            if len(tally.by_domain) <= MOST_LISTED:
                yield Domains(tally.key, frozenset(tally.by_domain))
        for tally, _ in self._shunned:
            few = len(tally.topology.members) <= FEW_DOMAINS
            if occupied := frozenset(tally.by_domain) if few else tally.long_occupied():
                yield Domains(tally.key, occupied, inside=False)
        for tally, spread, allowed_skew in self._spreads:
            domains, most = tally.topology.members, _base(tally, spread) + allowed_skew
            if len(domains) <= FEW_DOMAINS:
                yield Domains(tally.key, frozenset(d for d in domains if tally.by_domain.get(d, 0) <= most))
            elif most == 0 and (occupied := tally.long_occupied()):
                yield Domains(tally.key, occupied, inside=False)

    def _is_first(self) -> bool:
        """Pods that only want each other could never start if the first had to find one."""
        return self._may_be_first and not any(tally.by_domain for tally in self._wanted)


def _base(tally: Tally, spread: Spread) -> int:
    """The count from which skew is measured."""
    return tally.lowest() if len(tally.topology.members) >= spread.min_domains else 0
