"""Turns a pod's spec into rules. Pods of one template share one reading."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import msgspec

from fairfill.kube.constraints.disks import attachment_of, uses_of
from fairfill.kube.constraints.fields import (
    Affinity,
    ContainerPort,
    PodAffinityTerm,
    SpreadConstraint,
    Toleration,
    Volume,
)
from fairfill.kube.constraints.nodes import NodeRules
from fairfill.kube.constraints.rules import NO_PODS, Partition, PodQuery, PodRules, Rules, Spread, Term, Use
from fairfill.kubeclient.objects import Meta, PodSpec
from fairfill.model.selectors import LabelSelector, Requirement, Selector, having

Labels = Mapping[str, str]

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
    rules = _read_shared(
        meta.namespace,
        meta.deletion_timestamp is not None,
        tuple(meta.labels.items()) if needs_labels else (),
        is_template,
        bytes(spec.node_selector),
        affinity,
        bytes(spec.tolerations),
        spreads,
        _host_ports(spec),
    )
    if spec.volumes:
        rules = _with_volumes(rules, meta, _decode("volumes", spec.volumes) or ())
    if spec.resource_claims:
        rules = msgspec.structs.replace(rules, held_back=DEVICE_CLAIMS)
    if rules.node_filter.affinity and any(owner.kind == "DaemonSet" for owner in meta.owner_references):
        rules = msgspec.structs.replace(rules, required_node=_only_node(rules.node_filter))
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


@lru_cache(maxsize=4096)
def _read_shared(
    namespace: str,
    leaving: bool,
    label_pairs: tuple[tuple[str, str], ...],
    is_template: bool,
    node_selector: bytes,
    raw_affinity: bytes,
    tolerations: bytes,
    spreads: bytes,
    ports: tuple[Use, ...],
) -> Rules:
    labels = dict(label_pairs)
    affinity: Affinity = _decode("affinity", raw_affinity) or Affinity()
    node_rules = _interned(
        NodeRules(
            Selector(having(_decode("nodeSelector", node_selector) or {})),
            affinity.node_affinity.required,
            _decode("tolerations", tolerations) or (),
        )
    )
    pod_rules = PodRules(
        namespace,
        leaving,
        tuple(_terms(affinity, namespace, labels if is_template else {})),
        tuple(_spreads(_decode("topologySpreadConstraints", spreads) or (), namespace, labels, node_rules)),
        # A term that is empty matches no node, and so would count against them all.
        tuple(
            each
            for each in affinity.node_affinity.preferred
            if each.weight > 0 and (each.preference.match_expressions or each.preference.match_fields)
        ),
        node_rules.tolerations,
        ports,
    )
    return Rules(node_rules, _interned(pod_rules))


@lru_cache(maxsize=4096)
def _interned(rules: Any) -> Any:
    return rules


def _terms(affinity: Affinity, namespace: str, labels: Labels) -> Iterator[Term]:
    for sign, terms in ((1, affinity.pod_affinity), (-1, affinity.pod_anti_affinity)):
        for term in terms.required:
            yield Term(_query(term, namespace, labels), Partition(term.topology_key), sign, required=True)
        for preferred in terms.preferred:
            term, weight = preferred.pod_affinity_term, sign * preferred.weight
            yield Term(_query(term, namespace, labels), Partition(term.topology_key), weight, required=False)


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
        yield Spread(pods, partition, each.max_skew, each.min_domains, each.required)


def _host_ports(spec: PodSpec) -> tuple[Use, ...]:
    uses: tuple[Use, ...] = ()
    for container in spec.containers:
        if container.ports:
            uses += _read_ports(bytes(container.ports))
    for container in spec.init_containers:
        if container.ports and container.restart_policy == "Always":
            uses += _read_ports(bytes(container.ports))
    return uses


@lru_cache(maxsize=1024)
def _read_ports(raw: bytes) -> tuple[Use, ...]:
    return tuple(
        Use(f"host port {port.host_port}/{port.protocol}", port.host_ip in ("", "0.0.0.0"), port.host_ip)
        for port in _decode("ports", raw) or ()
        if port.host_port > 0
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
    return Rules(rules.node_filter, _interned(pod_rules))


def _only_node(rules: NodeRules) -> str:
    """The DaemonSet controller pins each of its pods by a field selector on the node's name."""
    terms = rules.affinity.node_selector_terms if rules.affinity else None
    names = {
        next((test.values[0] for test in term.match_fields if test.operator == "In" and test.values), "")
        for term in terms or ()
    }
    return names.pop() if len(names) == 1 else ""
