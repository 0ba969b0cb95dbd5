"""How much room a pod takes. The scheduler, the bill and the agent all use this one answer."""

import math
from collections.abc import Iterable
from functools import lru_cache

from fairfill.kubeclient.objects import Container, ContainerStatus, Pod, Quantities
from fairfill.model.resources import LARGEST_AMOUNT, MEMORY, PODS, VCORE, Resources, parse_quantity, total


def read_resources(quantities: Quantities) -> Resources:
    """Kubernetes quantities in our names and units, without the zeros. Raises ValueError for a bad one."""
    return _read(tuple(quantities.items()))


def pod_requests(pod: Pod) -> Resources:
    """Equal sizes come back as one shared object, which saves memory in a large cluster."""
    spec, status = pod.spec, pod.status
    statuses = {each.name: each for each in (*status.container_statuses, *status.init_container_statuses)}
    infeasible = bool(statuses) and _resize_is_infeasible(pod)

    def requests(container: Container) -> Resources:
        return _container_requests(container, statuses.get(container.name), infeasible)

    sidecars: list[Resources] = []
    peaks: list[Resources] = []
    for container in spec.init_containers:
        peaks.append(total([requests(container), *sidecars]))
        if container.restart_policy == "Always":
            sidecars.append(requests(container))
    size = total([*map(requests, spec.containers), *sidecars])
    if peaks:
        size = _largest([size, *peaks])
    if spec.resources:
        for name, amount in read_resources(spec.resources.requests).items():
            if name in (VCORE, MEMORY) or name.startswith("hugepages-"):
                size[name] = amount
    if spec.overhead:
        size = total([size, read_resources(spec.overhead)])
    size[PODS] = 1
    return _shared(tuple(size.items()))


def _container_requests(container: Container, status: ContainerStatus | None, infeasible: bool) -> Resources:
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
def _shared(amounts: tuple[tuple[str, int], ...]) -> Resources:
    # The API server accepts absurd requests. Such a pod must simply fit nowhere.
    return {name: min(amount, LARGEST_AMOUNT) for name, amount in amounts}
