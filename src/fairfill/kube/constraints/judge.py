"""One task's verdict on each node, and its choice among those that it accepts."""

from collections.abc import Hashable, Iterator, Mapping
from itertools import islice

from fairfill.kube.constraints.census import Census
from fairfill.kube.constraints.neighbours import Neighbours
from fairfill.kube.constraints.preferences import Preferences
from fairfill.kube.constraints.regions import Region
from fairfill.kube.constraints.rules import PodRules, Term, Use
from fairfill.kube.constraints.search import Search
from fairfill.kube.constraints.volumes import Volumes
from fairfill.model.specs import NodeSpec, TaskSpec
from fairfill.model.surroundings import Openings

_QUICK_TRIES = 4  # One of the first nodes usually does, and then nothing need be narrowed.


class Judge:
    def __init__(
        self,
        task: TaskSpec,
        rules: PodRules,
        their_terms: Mapping[Term, int],
        census: Census,
        volumes: Volumes,
        uses: Mapping[tuple[str, str], list[Use]],
        avoids_taints: bool,
    ) -> None:
        self._task, self._rules, self._census, self._uses = task, rules, census, uses
        self._volumes = volumes if rules.claims or rules.attachments else None
        self._avoids_taints = avoids_taints
        self._neighbours = Neighbours(census, task, rules, their_terms)
        self._holders_version = census.holders_version
        # Labels matter only through these, so the pods of an indexed Job get equal judges.
        self._identity = rules, frozenset(their_terms), self._neighbours.self_matches

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Judge) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def version(self) -> Hashable:
        volumes = self._volumes and self._volumes.version(self._rules)
        return self._census.namespaces_version, self._neighbours.version, volumes

    def rejects(self, node: NodeSpec) -> str | None:
        for use in self._rules.uses:
            if any(map(use.clashes, self._uses.get((node.name, use.what), ()))):
                return f"have {use.what} in use"
        reason = self._current().rejects(node)
        return self._volumes.rejects(self._rules, node) if self._volumes and not reason else reason

    def choose(self, openings: Openings) -> NodeSpec | None:
        own_filter, preferences = self._task.node_filter, self.preferences()
        if preferences is None:
            for node in islice(openings.passing(own_filter), _QUICK_TRIES):
                if not self.rejects(node):
                    return node
        search = Search(self._census, openings, own_filter, self.rejects, self.confinements())
        return search.favourite(preferences) if preferences else next(search.accepted(), None)

    def preferences(self) -> Preferences | None:
        neighbours = self._current()
        if neighbours.weighted or neighbours.evened or self._rules.liked_nodes or self._avoids_taints:
            return Preferences(self._rules, neighbours, self._avoids_taints)
        return None

    def confinements(self) -> Iterator[Region]:
        """It rejects all nodes outside any of these."""
        yield from self._current().confinements()
        if self._volumes:
            yield from self._volumes.confinements(self._rules)

    def _current(self) -> Neighbours:
        """A pod that was placed since may have brought a term that no other had."""
        if self._holders_version != self._census.holders_version:
            self._holders_version = self._census.holders_version
            their_terms = self._census.terms_about(self._task)
            self._neighbours = Neighbours(self._census, self._task, self._rules, their_terms)
        return self._neighbours
