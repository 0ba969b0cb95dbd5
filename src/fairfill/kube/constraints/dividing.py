"""Divides the nodes for a new partition. Testing each node against a pod's own node rules would be slow."""

from collections.abc import Callable, Mapping, Sequence, Set

from msgspec.structs import replace

from fairfill.kube.constraints.nodes import NodeRules
from fairfill.kube.constraints.rules import Partition
from fairfill.kube.constraints.tallies import Topology
from fairfill.model.selectors import Requirement
from fairfill.model.specs import NodeSpec

MOST_TESTS = 16  # Each label that is tested gets a topology, which every change to a node must update.


def domains(
    partition: Partition, nodes: Mapping[str, NodeSpec], topology: Callable[[Partition], Topology]
) -> dict[str, str]:
    """What `partition.domain` gives, by the name of each node that has one."""

    def passing(tests: Sequence[Requirement], names: Set[str]) -> Set[str]:
        for test in tests:
            members = topology(Partition(test.key)).members
            listed = {name for value in test.values for name in members.get(value, ())}
            names = names & listed if test.operator == "In" else names - listed
        return names

    rules = partition.matching
    if rules is None or not _only_lists(rules):
        return {
            name: domain for name, node in nodes.items() if (domain := partition.domain(node)) is not None
        }
    whole = topology(replace(partition, matching=None)).domain_of
    kept = passing(rules.selector.requirements, whole.keys())
    if rules.affinity:
        terms = (term.match_expressions for term in rules.affinity.terms if term.match_expressions)
        kept = set().union(*(passing(tests, kept) for tests in terms))
    return {name: domain for name, domain in whole.items() if name in kept}


def _only_lists(rules: NodeRules) -> bool:
    terms = rules.affinity.terms if rules.affinity else ()
    tests = [*rules.selector.requirements, *(test for term in terms for test in term.match_expressions)]
    are_lists = all(test.operator in ("In", "NotIn") for test in tests)
    return are_lists and len(tests) <= MOST_TESTS and not any(term.match_fields for term in terms)
