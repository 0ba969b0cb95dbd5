"""Turns a pod's spec into rules. Pods of one template share one reading."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import msgspec

from fairfill.kube.constraints.disks import attachment_of, uses_of
from fairfill.kube.constraints.fields import (
    Affinity,
    ContainerPort,
    NodeSelector,
    PodAffinityTerm,
    SpreadConstraint,
    Toleration,
    Volume,
)
from fairfill.kube.constraints.nodes import NodeRules
from fairfill.kube.constraints.rules import (
    NO_PODS,
    LikedNodes,
    Partition,
    PodQuery,
    PodRules,
    Rules,
    Selection,
    Spread,
    Term,
    Use,
)
from fairfill.kubeclient.objects import Meta, PodSpec
from fairfill.model.selectors import LabelSelector, Requirement, Selector, having

Labels = Mapping[str, str]

MOST_BYTES = 256 * 1024  # Of a pod's node selector, affinity, tolerations and spread constraints, as JSON.
MOST_TOPOLOGY_KEYS = 8  # Each costs a walk of all nodes, and counts that every placement keeps current.
_SMALL_BYTES, _FEW_LABELS = 4096, 64
DEVICE_CLAIMS = (
    "it has device claims (spec.resourceClaims), which Fairfill does not allocate;"
    " create it with schedulerName: default-scheduler"
)
_PLAIN_VOLUME = Volume()
_FIELD_TYPES: dict[str, Any] = {
    "nodeSelector": dict[str, str],
    "affinity": Affinity,
    "tolerations": tuple[Toleration, ...],
    "topologySpreadConstraints": tuple[SpreadConstraint, ...],
    "ports": tuple[ContainerPort, ...],
    "volumes": tuple[Volume, ...],
}
_DECODERS = {name: msgspec.json.Decoder(kind | None) for name, kind in _FIELD_TYPES.items()}


def read_rules(meta: Meta, spec: PodSpec, *, is_template: bool = False) -> Rules:
    """A template has not been through the API server, which merges label keys into affinity selectors."""
    affinity, spreads = bytes(spec.affinity), bytes(spec.topology_spread_constraints)
    needs_labels = b"LabelKeys" in spreads or (is_template and b"LabelKeys" in affinity)
    texts = bytes(spec.node_selector), affinity, bytes(spec.tolerations), spreads, *_raw_ports(spec)
    is_small = sum(map(len, texts)) <= _SMALL_BYTES and not (needs_labels and len(meta.labels) > _FEW_LABELS)
    rules = (_read_small if is_small else _read_large)(
        meta.namespace,
        meta.deletion_timestamp is not None,
        tuple(meta.labels.items()) if needs_labels else (),
        is_template,
        *texts,
    )
    if spec.volumes:
        rules = _with_volumes(rules, meta, _decode("volumes", spec.volumes) or ())
    if (needs_labels or rules.neighbour_rules.claims) and is_small and len(spec.volumes) <= _SMALL_BYTES:
        shared = _interned(rules.node_filter), _interned(rules.neighbour_rules)
        rules = Rules(*shared, held_back=rules.held_back)
    if spec.resource_claims:
        rules = msgspec.structs.replace(rules, held_back=DEVICE_CLAIMS)
    if rules.node_filter.affinity and any(owner.kind == "DaemonSet" for owner in meta.owner_references):
        rules = msgspec.structs.replace(rules, required_node=_only_node(rules.node_filter.affinity))
    return rules


def ephemeral_claims(meta: Meta, spec: PodSpec) -> list[str]:
    return [
        f"{meta.key}-{volume.name}" for volume in _decode("volumes", spec.volumes) or () if volume.ephemeral
    ]


def _decode(name: str, raw: bytes | msgspec.Raw) -> Any:
    try:
        return _DECODERS[name].decode(raw) if raw else None
    except msgspec.DecodeError as error:
        raise ValueError(f"{name}: {error}") from None


def _read(
    namespace: str,
    leaving: bool,
    label_pairs: tuple[tuple[str, str], ...],
    is_template: bool,
    node_selector: bytes,
    raw_affinity: bytes,
    tolerations: bytes,
    spreads: bytes,
    *ports: bytes,
) -> Rules:
    labels = dict(label_pairs)
    affinity: Affinity = _decode("affinity", raw_affinity) or Affinity()
    spreading: tuple[SpreadConstraint, ...] = _decode("topologySpreadConstraints", spreads) or ()
    node_rules = NodeRules(
        Selector(having(_decode("nodeSelector", node_selector) or {})),
        affinity.node_affinity.required,
        _decode("tolerations", tolerations) or (),
    )
    terms = list(_terms(affinity, namespace, labels if is_template else {}))
    keys = list(
        dict.fromkeys([term.partition.key for term in terms] + [each.topology_key for each in spreading])
    )
    held_back = ""
    if len(keys) > MOST_TOPOLOGY_KEYS or len(spreading) > 2 * MOST_TOPOLOGY_KEYS:
        held_back = f"its affinity and spread constraints may name at most {MOST_TOPOLOGY_KEYS} topology keys"
        # Another scheduler may run it all the same.
        terms, spreading = [term for term in terms if term.partition.key in keys[:MOST_TOPOLOGY_KEYS]], ()
    if len(node_selector) + len(raw_affinity) + len(tolerations) + len(spreads) > MOST_BYTES:
        held_back = f"its node selector, affinity, tolerations and spread exceed {MOST_BYTES // 1024} KiB"
    wanted = [pods for term in terms if term.required and term.attracts for pods in term.pods.queries]
    pod_rules = PodRules(
        namespace,
        leaving,
        tuple(terms),
        Selection.of(*wanted) if wanted else None,
        tuple(_spreads(spreading, namespace, labels, node_rules)),
        _liked_nodes(affinity),
        node_rules.tolerations,
        tuple(use for raw in ports for use in _host_ports(raw)),
    )
    return Rules(node_rules, pod_rules, held_back=held_back)


# The keys outlive their pods, so only a few large ones are kept.
_read_small, _read_large = lru_cache(maxsize=4096)(_read), lru_cache(maxsize=8)(_read)


@lru_cache(maxsize=4096)
def _interned(rules: Any) -> Any:
    return rules


def _liked_nodes(affinity: Affinity) -> LikedNodes | None:
    # A term that is empty matches no node, and so would count against them all.
    liked = [
        each
        for each in affinity.node_affinity.preferred
        if each.weight > 0 and (each.preference.match_expressions or each.preference.match_fields)
    ]
    selector = NodeSelector(tuple(each.preference for each in liked))
    return LikedNodes(selector, tuple(each.weight for each in liked)) if liked else None


def _terms(affinity: Affinity, namespace: str, labels: Labels) -> Iterator[Term]:
    kinds: dict[tuple[str, bool, bool], list[tuple[PodQuery, int]]] = {}
    for attracts, terms in ((False, affinity.pod_anti_affinity), (True, affinity.pod_affinity)):
        for term, weight, required in (
            *((term, 1, True) for term in terms.required),
            *((each.pod_affinity_term, each.weight, False) for each in terms.preferred),
        ):
            if not 1 <= weight <= 100:  # A template has not been validated.
                raise ValueError("affinity: a weight must be from 1 to 100")
            kind = kinds.setdefault((term.topology_key, attracts, required), [])
            kind.append((_query(term, namespace, labels), weight))
    for (key, attracts, required), weighted in kinds.items():
        queries, weights = zip(*weighted, strict=True)
        yield Term(Selection.of(*queries, weights=weights), Partition(key), attracts, required)


def _query(term: PodAffinityTerm, namespace: str, labels: Labels) -> PodQuery:
    if term.label_selector is None:
        return NO_PODS
    selector = _narrowed(term.label_selector, labels, term.match_label_keys, term.mismatch_label_keys)
    if term.namespace_selector is None:
        return PodQuery(selector, frozenset(term.namespaces or (namespace,)))
    return PodQuery(selector, frozenset(term.namespaces), term.namespace_selector.compiled())


def _narrowed(
    selector: LabelSelector, labels: Labels, same: tuple[str, ...], different: tuple[str, ...] = ()
) -> Selector:
    tests = {
        Requirement(key, operator, (labels[key],))
        for operator, keys in (("In", same), ("NotIn", different))
        for key in keys
        if key in labels
    }
    return Selector(tuple(sorted(tests.union(selector.compiled().requirements))))


def _spreads(
    constraints: tuple[SpreadConstraint, ...], namespace: str, labels: Labels, node_rules: NodeRules
) -> Iterator[Spread]:
    for each in constraints:
        pods = NO_PODS
        if each.label_selector is not None:
            selector = _narrowed(each.label_selector, labels, each.match_label_keys)
            pods = PodQuery(selector, frozenset((namespace,)), skips_leaving=True)
        partition = Partition(
            each.topology_key,
            frozenset(other.topology_key for other in constraints if other.required == each.required),
            NodeRules(node_rules.selector, node_rules.affinity)
            if each.node_affinity_policy == "Honor"
            else None,
            NodeRules(tolerations=node_rules.tolerations) if each.node_taints_policy == "Honor" else None,
        )
        # An empty selector counts no pod, though it matches the newcomer: so it is in kube-scheduler.
        counted = Selection.of(pods if pods.selector.requirements else NO_PODS)
        yield Spread(Selection.of(pods), counted, partition, each.max_skew, each.min_domains, each.required)


def _raw_ports(spec: PodSpec) -> list[bytes]:
    sidecars = [each for each in spec.init_containers if each.restart_policy == "Always"]
    return [bytes(container.ports) for container in (*spec.containers, *sidecars) if container.ports]


def _host_ports(raw: bytes) -> Iterator[Use]:
    for port in _decode("ports", raw) or ():
        if port.host_port > 0:
            yield Use(
                f"host port {port.host_port}/{port.protocol}", port.host_ip in ("", "0.0.0.0"), port.host_ip
            )


def _with_volumes(rules: Rules, meta: Meta, volumes: tuple[Volume, ...]) -> Rules:
    volumes = tuple(v for v in volumes if msgspec.structs.replace(v, name="") != _PLAIN_VOLUME)
    if not volumes:
        return rules
    claims = {f"{meta.key}-{volume.name}" for volume in volumes if volume.ephemeral}
    claims.update(
        f"{meta.namespace}/{claim.claim_name}" for v in volumes if (claim := v.persistent_volume_claim)
    )
    pod_rules = msgspec.structs.replace(
        rules.neighbour_rules,
        claims=tuple(sorted(claims)),
        uses=(*rules.neighbour_rules.uses, *(use for volume in volumes for use in uses_of(volume))),
        attachments=tuple(filter(None, map(attachment_of, volumes))),
    )
    return msgspec.structs.replace(rules, neighbour_rules=pod_rules)


def _only_node(affinity: NodeSelector) -> str:
    """The DaemonSet controller pins each of its pods by a field selector on the node's name."""
    names = {
        next((test.values[0] for test in term.match_fields if test.operator == "In" and test.values), "")
        for term in affinity.terms
    }
    return names.pop() if len(names) == 1 else ""
