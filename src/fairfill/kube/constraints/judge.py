"""One task's verdict on each node, and how much it likes those that it accepts."""

from collections.abc import Collection, Iterator, Mapping

from fairfill.kube.constraints.census import Census
from fairfill.kube.constraints.neighbours import Neighbours
from fairfill.kube.constraints.nodes import term_matches, tolerated
from fairfill.kube.constraints.rules import PodRules, Term, Use
from fairfill.kube.constraints.search import Groups, named_by, sample, selected_by, shortest
from fairfill.kube.constraints.volumes import Volumes
from fairfill.model.specs import NodeSpec, TaskSpec

# The weights of kube-scheduler's default profile.
TAINT_WEIGHT = 3
AFFINITY_WEIGHT = 2


class Judge:
    def __init__(
        self,
        task: TaskSpec,
        rules: PodRules,
        their_terms: list[Term],
        census: Census,
        volumes: Volumes,
        uses: Mapping[tuple[str, str], list[Use]],
        avoids_taints: bool,
    ) -> None:
        self._task, self._rules, self._census, self._uses = task, rules, census, uses
        self._volumes = volumes if rules.claims or rules.attachments else None
        self._avoids_taints = avoids_taints
        self._neighbours = Neighbours(census, task, rules, their_terms)
        self._known_terms = len(census.holders)
        # Labels matter only through these, so the pods of an indexed Job get equal judges.
        self._identity = rules, frozenset(their_terms), self._neighbours.self_matches

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Judge) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def has_preferences(self) -> bool:
        return self._avoids_taints or bool(self._rules.preferred_nodes) or self._current().has_preferences

    def rejects(self, node: NodeSpec) -> str | None:
        for use in self._rules.uses:
            if any(map(use.clashes, self._uses.get((node.name, use.what), ()))):
                return f"have {use.what} in use"
        reason = self._current().rejects(node)
        return self._volumes.rejects(self._rules, node) if self._volumes and not reason else reason

    def preference(self, node: NodeSpec) -> float:
        """At most 0, which no node can better."""
        penalty = AFFINITY_WEIGHT * self._current().shortfall(node)
        if preferred := self._rules.preferred_nodes:
            missed = sum(each.weight for each in preferred if not term_matches(each.preference, node))
            penalty += AFFINITY_WEIGHT * missed / sum(each.weight for each in preferred)
        if self._avoids_taints:
            # Any other kind of taint that it does not tolerate has ruled the node out already.
            penalty += TAINT_WEIGHT * sum(
                not tolerated(taint, self._rules.tolerations) for taint in node.taints
            )
        return -penalty

    def shortlist(self) -> Collection[str] | None:
        """A few nodes outside which it rejects all, if that is so."""
        choices = self._current().confinements()
        if self._volumes:
            choices += [selected_by(self._census, each) for each in self._volumes.affinities(self._rules)]
        return shortest(choices) if choices else None

    def suggestions(self) -> Iterator[str]:
        """Nodes that it may prefer to the first in policy order: those that attract it, then any."""
        census = self._census
        named = [named_by(census, each.preference) or [] for each in self._rules.preferred_nodes]
        anywhere: Groups = [census.names]
        for groups in (*self._current().attractions(), *named, anywhere):
            yield from sample(groups, census.turn)

    def _current(self) -> Neighbours:
        """A pod that was placed since may have brought a term that no other had."""
        if self._known_terms != len(self._census.holders):
            self._known_terms = len(self._census.holders)
            their_terms = list(self._census.terms_about(self._task))
            self._neighbours = Neighbours(self._census, self._task, self._rules, their_terms)
        return self._neighbours
