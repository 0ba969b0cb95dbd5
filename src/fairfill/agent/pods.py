"""Reads a pod's colocation wishes from its spec and from Volcano's annotations."""

import re
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address
from typing import Annotated

import msgspec
from msgspec.structs import replace

from fairfill.colocation.knobs import UNLIMITED
from fairfill.colocation.workloads import Container, MemoryRatios, Size, Tier, Workload
from fairfill.config.agent_policy import TRUE
from fairfill.kubeclient import objects
from fairfill.kubeclient.objects import Part, Pod, Requirements, nanoseconds
from fairfill.kubeclient.sizing import pod_requests, read_resources
from fairfill.model.colocation import OFFLINE, QOS_LEVEL
from fairfill.model.resources import LENT, MEMORY, VCORE, Resources, total

BURST = "volcano.sh/enable-quota-burst"
BURST_TIME = "volcano.sh/quota-burst-time"
MEMORY_RATIOS = "volcano.sh/colocation-config"
_MIRROR = "kubernetes.io/config.mirror"
_STATIC_UID = re.compile(r"[0-9a-f]{1,64}")  # Without dashes, so never that of an ordinary pod.
_BANDWIDTH_LIMITS = ("kubernetes.io/ingress-bandwidth", "kubernetes.io/egress-bandwidth")
_NEVER_LIMITED = ("LC", "HLS")
_CRITICAL_PRIORITY = 2_000_000_000
_LONGEST_RATIOS = 512

Percent = Annotated[int, msgspec.Meta(ge=0, le=100)]


class _Ratios(Part):
    high_ratio: Percent | None = None
    low_ratio: Percent | None = None
    min_ratio: Percent | None = None


class _RatiosAnnotation(Part):
    memory_qos: _Ratios | None = None


def read_pod(pod: Pod, lent_names: Mapping[str, str] = LENT) -> Workload:
    """`lent_names` are the resources under which VCORE and MEMORY are lent. A malformed part is left out."""
    meta, spec, notes = pod.metadata, pod.spec, pod.metadata.annotations
    # Anybody can write the annotation that names a static pod's cgroup, so it may lead to no restraint.
    is_static = _MIRROR in notes
    offline = notes.get(QOS_LEVEL) == OFFLINE and not is_static
    started = pod.status.start_time or meta.creation_timestamp
    workload = Workload(
        id=meta.uid,
        name=meta.key,
        offline=offline,
        tier=next((tier for tier in Tier if tier == pod.status.qos_class), Tier.BEST_EFFORT),
        cgroup_id=notes[_MIRROR] if _STATIC_UID.fullmatch(notes.get(_MIRROR, "")) else meta.uid,
        priority=spec.priority,
        started=nanoseconds(started) if started else 0,
        evictable=offline and spec.priority < _CRITICAL_PRIORITY,
        leaving=meta.deletion_timestamp is not None,
        burst=_burst(notes),
        addresses=() if spec.host_network else tuple(filter(_is_address, (a.ip for a in pod.status.pod_ips))),
        own_bandwidth_limit=any(name in notes for name in _BANDWIDTH_LIMITS),
    )
    with suppress(ValueError):
        workload = replace(workload, memory_ratios=None if is_static else memory_ratios(pod))
    with suppress(ValueError):
        is_limited = not is_static and notes.get(QOS_LEVEL) not in _NEVER_LIMITED
        workload = _sized(workload, pod, lent_names if is_limited else {})
    return workload


def memory_ratios(pod: Pod) -> MemoryRatios | None:
    """Raises ValueError for a bad annotation. A missing or zero `highRatio` means no throttling."""
    if not (text := pod.metadata.annotations.get(MEMORY_RATIOS)):
        return None
    if len(text) > _LONGEST_RATIOS:
        raise ValueError(f"is longer than the limit of {_LONGEST_RATIOS} characters")
    ratios = msgspec.json.decode(text, type=_RatiosAnnotation).memory_qos or _Ratios()
    return MemoryRatios(ratios.high_ratio or 100, ratios.low_ratio or 0, ratios.min_ratio or 0)


def _sized(workload: Workload, pod: Pod, lent: Mapping[str, str]) -> Workload:
    statuses = {s.name: s for s in (*pod.status.container_statuses, *pod.status.init_container_statuses)}
    containers, resizing = [], False
    for each in (*pod.spec.init_containers, *pod.spec.containers):
        status = statuses.get(each.name)
        asked = read_resources(each.resources.requests), read_resources(each.resources.limits)
        runtime_id = status.container_id.rpartition("//")[2] if status else ""
        containers.append(Container(runtime_id, *_sizes(*asked, lent)))
        resizing |= _is_resizing(each, status)
    size, enforce = _sizes(pod_requests(pod), _pod_limits(pod, lent), lent)
    return replace(workload, size=size, enforce=enforce, containers=tuple(containers), resizing=resizing)


def _sizes(requests: Resources, limits: Resources, lent: Mapping[str, str]) -> tuple[Size, Size]:
    """The size with lent amounts in the place of native ones, and those lent amounts alone."""

    def borrowed(amounts: Resources) -> dict[str, int]:
        return {name: amounts[lent_name] for name, lent_name in lent.items() if lent_name in amounts}

    def native(amounts: Resources) -> dict[str, int]:
        return {name: amounts[name] for name in (VCORE, MEMORY) if name in amounts}

    requested = total([native(requests), borrowed(requests)])
    enforce = Size({name: requested[name] for name in borrowed(requests)}, borrowed(limits))
    return Size(requested, native(limits) | borrowed(limits)), enforce


def _pod_limits(pod: Pod, lent: Mapping[str, str]) -> Resources:
    """Summed as requests are, for each resource that every long-running container limits."""

    def swapped(containers: tuple[objects.Container, ...]) -> tuple[objects.Container, ...]:
        return tuple(replace(each, resources=Requirements(each.resources.limits)) for each in containers)

    spec = pod.spec
    whole = spec.resources.limits if spec.resources else {}
    as_requests = replace(
        spec,
        containers=swapped(spec.containers),
        init_containers=swapped(spec.init_containers),
        resources=Requirements(whole),
    )
    sums = total([pod_requests(Pod(pod.metadata, as_requests))])
    overhead = read_resources(spec.overhead)
    for name, lent_name in lent.items():
        sums[lent_name] = sums.get(lent_name, 0) + overhead.get(name, 0)
    lasting = [*spec.containers, *(each for each in spec.init_containers if each.restart_policy == "Always")]
    return {
        name: sums[name]
        for name in sums.keys() & {VCORE, MEMORY, *lent.values()}
        if name in read_resources(whole) or all(name in read_resources(c.resources.limits) for c in lasting)
    }


def _is_resizing(container: objects.Container, status: objects.ContainerStatus | None) -> bool:
    if status is None or status.resources is None:
        return False
    pairs = (
        (container.resources.requests, status.resources.requests),
        (container.resources.limits, status.resources.limits),
    )
    return any(
        read_resources(wanted).get(name) not in (None, read_resources(held).get(name))
        for wanted, held in pairs
        for name in (VCORE, MEMORY)
    )


def _is_address(text: str) -> bool:
    """Kubernetes lets through some that mean different things to different parsers, such as 010.0.0.1."""
    with suppress(ValueError):
        return bool(ip_address(text))
    return False


def _burst(notes: Mapping[str, str]) -> int | None:
    if notes.get(BURST) not in TRUE:
        return None
    text = notes.get(BURST_TIME, "")
    return (int(text) if text.isascii() and text.isdigit() and len(text) < 19 else 0) or UNLIMITED
