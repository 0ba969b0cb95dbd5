"""Sets of nodes to which a search can be narrowed. Each is hashable, and its verdict on a node is fixed."""

from collections.abc import Sequence

from fairfill.kube.constraints.census import Census
from fairfill.kube.constraints.fields import NodeSelector, NodeSelectorTerm
from fairfill.kube.constraints.nodes import NAME, selects
from fairfill.kube.constraints.rules import Partition, Rule
from fairfill.kube.constraints.spare_volumes import SpareVolumes
from fairfill.model.selectors import Requirement
from fairfill.model.specs import NodeSpec

MOST_LISTED = 128  # More nodes than this are quicker to find by a walk in policy order.
FEW_DOMAINS = 32  # Such as zones. Sets of more would differ from pod to pod, and so never be used twice.

Groups = list[Sequence[str]]  # Of node names.


class Domains(Rule, frozen=True):
    """The nodes whose label has one of these values, or else all the others."""

    key: str
    values: frozenset[str]
    inside: bool = True

    def has(self, node: NodeSpec) -> bool:
        return (node.labels.get(self.key) in self.values) == self.inside

    def listed(self, census: Census) -> Groups | None:
        members = census.topology(Partition(self.key)).members
        return [members.get(value, ()) for value in self.values] if self.inside else None


class Selected(Rule, frozen=True):
    selector: NodeSelector

    def has(self, node: NodeSpec) -> bool:
        return selects(self.selector, node)

    def listed(self, census: Census) -> Groups | None:
        """They include all its nodes, if each term demands a name or some label's value."""
        groups: Groups = []
        for term in self.selector.terms:
            choices: list[Groups] = [
                [census.topology(Partition(test.key)).members.get(value, ()) for value in test.values]
                for test in term.match_expressions
                if test.operator == "In"
            ]
            choices += [[test.values] for test in term.match_fields if test.operator == "In"]
            if not choices:
                return None
            groups += min(choices, key=size)
        return groups


class Stocked(Rule, frozen=True):
    """The nodes that have spare volumes of a class. Some may have run out since they were asked."""

    spare: SpareVolumes
    pools_made: int  # A new pool may bring a node in, so it makes a new region.

    def has(self, node: NodeSpec) -> bool:
        return any(self.spare.pools_at(node))

    def listed(self, census: Census) -> Groups | None:
        return None


Region = Domains | Selected | Stocked

NOWHERE = Selected(NodeSelector())


def named(node: str) -> Selected:
    return Selected(NodeSelector((NodeSelectorTerm(match_fields=(Requirement(NAME, "In", (node,)),)),)))


def size(groups: Groups) -> int:
    return sum(map(len, groups))
