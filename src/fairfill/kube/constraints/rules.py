"""A pod's constraints in hashable form, so that alike pods share one class and one set of counts."""

from collections.abc import Mapping

from msgspec import Struct

from fairfill.kube.constraints.fields import PreferredNodes, Toleration
from fairfill.kube.constraints.nodes import NodeRules
from fairfill.model.selectors import Selector
from fairfill.model.specs import NodeSpec


class Rule(Struct, frozen=True, gc=False, cache_hash=True):
    pass


class PodQuery(Rule, frozen=True):
    selector: Selector
    namespaces: frozenset[str]
    namespace_selector: Selector | None = None
    skips_leaving: bool = False

    def matches(
        self, labels: Mapping[str, str], pod: "PodRules", namespace_labels: Mapping[str, str]
    ) -> bool:
        if pod.namespace not in self.namespaces and (
            self.namespace_selector is None or not self.namespace_selector.matches(namespace_labels)
        ):
            return False
        return not (self.skips_leaving and pod.leaving) and self.selector.matches(labels)


NO_PODS = PodQuery(Selector(), frozenset())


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
    """Pods to be near to or, with a negative weight, away from."""

    pods: PodQuery
    partition: Partition
    weight: int
    required: bool


class Spread(Rule, frozen=True):
    pods: PodQuery
    partition: Partition
    max_skew: int
    min_domains: int
    required: bool


class Use(Rule, frozen=True):
    """A host port or disk. Two pods on a node may share it if neither use is exclusive or at one address."""

    what: str
    exclusive: bool
    address: str = ""

    def clashes(self, other: "Use") -> bool:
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
    spreads: tuple[Spread, ...] = ()
    preferred_nodes: tuple[PreferredNodes, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    uses: tuple[Use, ...] = ()
    claims: tuple[str, ...] = ()  # As `namespace/name`.
    attachments: tuple[Attachment, ...] = ()  # Of the disks that the pod names directly.

    @property
    def constrains(self) -> bool:
        return bool(
            self.terms or self.spreads or self.preferred_nodes or self.uses or self.claims or self.attachments
        )


class Rules(Struct, frozen=True, gc=False):
    """The part of a `TaskSpec` that says where, and whether yet, the pod may be placed."""

    node_filter: NodeRules
    neighbour_rules: PodRules
    required_node: str = ""
    held_back: str = ""
