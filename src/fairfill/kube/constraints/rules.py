"""A pod's constraints in hashable form, so that alike pods share one class and one set of counts."""

from collections.abc import Mapping

from msgspec import Struct

from fairfill.kube.constraints.fields import NodeSelector, Toleration
from fairfill.kube.constraints.nodes import NodeRules
from fairfill.model.selectors import Requirement, Selector
from fairfill.model.specs import NodeSpec

NAMESPACE = ""  # The key under which indexes treat a pod's namespace as one more label.


class Rule(Struct, frozen=True, gc=False, cache_hash=True):
    pass


class PodQuery(Rule, frozen=True):
    selector: Selector
    namespaces: frozenset[str]
    namespace_selector: Selector | None = None
    skips_leaving: bool = False

    def matches(self, labels: Mapping[str, str], pod: PodRules, namespace_labels: Mapping[str, str]) -> bool:
        if pod.namespace not in self.namespaces and (
            self.namespace_selector is None or not self.namespace_selector.matches(namespace_labels)
        ):
            return False
        return not (self.skips_leaving and pod.leaving) and self.selector.matches(labels)

    def demands(self) -> tuple[Requirement, ...]:
        if self.namespace_selector is not None:
            return self.selector.requirements
        return *self.selector.requirements, Requirement(NAMESPACE, "In", tuple(self.namespaces))


NO_PODS = PodQuery(Selector(), frozenset())


class Selection(Rule, frozen=True):
    """Counts a pod as the summed weights of the queries that it matches."""

    queries: tuple[PodQuery, ...]
    weights: tuple[int, ...] | None = None  # Without them it counts as 1, and must match all.
    costly_keys: frozenset[str] | None = None  # The labels that it reads, if verdicts are worth remembering.

    @classmethod
    def of(cls, *queries: PodQuery, weights: tuple[int, ...] | None = None) -> Selection:
        tests = [test for pods in queries for test in pods.selector.requirements]
        size = len(queries) + len(tests) + sum(len(test.values) for test in tests)
        return cls(queries, weights, frozenset(test.key for test in tests) if size > 16 else None)

    def weigh(self, labels: Mapping[str, str], pod: PodRules, namespace_labels: Mapping[str, str]) -> int:
        total = 0
        for position, pods in enumerate(self.queries):
            if pods.matches(labels, pod, namespace_labels):
                total += self.weights[position] if self.weights else 0
            elif not self.weights:
                return 0
        return total if self.weights else 1

    def alternatives(self) -> list[tuple[Requirement, ...]]:
        """A pod that counts passes all the tests of at least one of these."""
        return [pods.demands() for pods in (self.queries if self.weights else self.queries[:1])]


class Partition(Rule, frozen=True):
    """Divides nodes into domains by the label `key`. The other fields leave some nodes out."""

    key: str
    other_keys: frozenset[str] = frozenset()
    matching: NodeRules | None = None
    tolerated_by: NodeRules | None = None

    def domain(self, node: NodeSpec) -> str | None:
        if (
            not self.other_keys <= node.labels.keys()
            or (self.matching and self.matching.mismatch(node))
            or (self.tolerated_by and self.tolerated_by.barring_taint(node))
        ):
            return None
        return node.labels.get(self.key)


class Term(Rule, frozen=True):
    """A pod's terms of one kind over one topology key. Together they need just one count."""

    pods: Selection
    partition: Partition
    attracts: bool
    required: bool


class LikedNodes(Rule, frozen=True):
    selector: NodeSelector
    weights: tuple[int, ...]  # Of its terms.


class Spread(Rule, frozen=True):
    pods: Selection
    counted: Selection
    partition: Partition
    max_skew: int
    min_domains: int
    required: bool


class Use(Rule, frozen=True):
    """A host port or disk. Two pods on a node may share it if neither use is exclusive or at one address."""

    what: str
    exclusive: bool
    address: str = ""

    def clashes(self, other: Use) -> bool:
        return self.exclusive or other.exclusive or self.address == other.address != ""


class Attachment(Rule, frozen=True):
    """A volume that counts against a node's limit for its CSI driver."""

    driver: str
    handle: str


class PodRules(Rule, frozen=True):
    """What `TaskSpec.neighbour_rules` holds."""

    namespace: str
    leaving: bool = False
    terms: tuple[Term, ...] = ()
    wanted: Selection | None = None  # A neighbour must match all the terms of required affinity at once.
    spreads: tuple[Spread, ...] = ()
    liked_nodes: LikedNodes | None = None
    tolerations: tuple[Toleration, ...] = ()
    uses: tuple[Use, ...] = ()
    claims: tuple[str, ...] = ()  # As `namespace/name`.
    attachments: tuple[Attachment, ...] = ()  # Of the disks that the pod names directly.

    @property
    def constrains(self) -> bool:
        return bool(
            self.terms or self.spreads or self.liked_nodes or self.uses or self.claims or self.attachments
        )


class Rules(Struct, frozen=True, gc=False):
    """The part of a `TaskSpec` that says where, and whether yet, the pod may be placed."""

    node_filter: NodeRules
    neighbour_rules: PodRules
    required_node: str = ""
    held_back: str = ""
