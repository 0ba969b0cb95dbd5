"""How much room a pod takes. The scheduler, the bill and the agent all use this one answer."""

import math
from collections.abc import Iterable
from functools import lru_cache

from fairfill.kubeclient.objects import Container, ContainerStatus, Pod, Quantities
from fairfill.model.resources import LARGEST_AMOUNT, MEMORY, PODS, VCORE, Resources, parse_quantity, total

# That one pod, gang or quota may name, as each name widens every sum in the core.
MOST_RESOURCES = 32


def read_resources(quantities: Quantities) -> Resources:
    """Kubernetes quantities in our names and units, without the zeros. Raises ValueError for a bad one."""
    return (_read if len(quantities) <= MOST_RESOURCES else _read.__wrapped__)(tuple(quantities.items()))


def pod_requests(pod: Pod) -> Resources:
    """Equal sizes come back as one shared object, which saves memory in a large cluster."""
    spec, status = pod.spec, pod.status
    statuses = {each.name: each for each in status.container_statuses + status.init_container_statuses}
    infeasible = bool(statuses) and _resize_is_infeasible(pod)
    size: dict[str, int] = {}
    start_up: dict[str, int] = {}
    for container in spec.init_containers:
        # A sidecar stays, and any other init container runs beside the sidecars before it.
        sums = size if container.restart_policy == "Always" else start_up
        for name, amount in _requests(container, statuses.get(container.name), infeasible).items():
            sums[name] = max(sums.get(name, 0), size.get(name, 0) + amount)
    for container in spec.containers:
        for name, amount in _requests(container, statuses.get(container.name), infeasible).items():
            size[name] = size.get(name, 0) + amount
    if start_up:
        size = _largest([size, start_up])
    if spec.resources:
        for name, amount in read_resources(spec.resources.requests).items():
            if name in (VCORE, MEMORY) or name.startswith("hugepages-"):
                size[name] = amount
    if spec.overhead:
        size = total([size, read_resources(spec.overhead)])
    size[PODS] = 1
    return (_capped if len(size) <= MOST_RESOURCES else _capped.__wrapped__)(tuple(size.items()))


def _requests(container: Container, status: ContainerStatus | None, infeasible: bool) -> Resources:
    wanted = read_resources(container.resources.requests)
    if status is None:
        return wanted
    # During a resize the container may hold the old size or the new one, unless the kubelet refused it.
    held = [read_resources(status.allocated_resources)]
    if status.resources is not None:
        held.append(read_resources(status.resources.requests))
        if infeasible:
            return _largest(held)
    return _largest([wanted, *held])


def _resize_is_infeasible(pod: Pod) -> bool:
    pending = pod.condition("PodResizePending")
    return (pending.reason if pending else pod.status.resize) == "Infeasible"


def _largest(parts: Iterable[Resources]) -> dict[str, int]:
    result: dict[str, int] = {}
    for part in parts:
        for name, amount in part.items():
            result[name] = max(amount, result.get(name, 0))
    return result


@lru_cache(maxsize=4096)
def _read(quantities: tuple[tuple[str, str], ...]) -> Resources:
    amounts = {
        VCORE if name == "cpu" else name: math.ceil(parse_quantity(text) * (1000 if name == "cpu" else 1))
        for name, text in quantities
    }
    return {name: amount for name, amount in amounts.items() if amount}


@lru_cache(maxsize=4096)
def _capped(amounts: tuple[tuple[str, int], ...]) -> Resources:
    # The API server accepts absurd requests. Such a pod must simply fit nowhere.
    return {name: min(amount, LARGEST_AMOUNT) for name, amount in amounts}
