"""YuniKorn's gang annotations, and the scheduler-plugins' PodGroup."""

from functools import lru_cache
from typing import Annotated, Any, NamedTuple

import msgspec

from fairfill.kube.asking import LONGEST_NAME
from fairfill.kube.constraints.cluster import Constraints
from fairfill.kubeclient.decoding import decode
from fairfill.kubeclient.objects import Object, Part, PodSpec
from fairfill.kubeclient.sizing import MOST_RESOURCES, read_resources
from fairfill.model.durations import DAY, MINUTE, SECOND
from fairfill.model.resources import LARGEST_AMOUNT, PODS
from fairfill.model.specs import GangSpec, TaskGroup

POD_GROUPS = "/apis/scheduling.x-k8s.io/v1alpha1/podgroups"
DEFAULT_TIMEOUT = 15 * MINUTE
LONGEST_TIMEOUT = 3650 * DAY
# Room is booked for each missing member, so one annotation could otherwise fill the scheduler's memory.
MOST_MEMBERS = 20_000
MOST_GROUPS = 100
_Name = Annotated[str, msgspec.Meta(min_length=1, max_length=LONGEST_NAME)]
_PLACEMENT_KEYS = ("nodeSelector", "tolerations", "affinity", "topologySpreadConstraints")
_KEYS = {
    key.lower(): key
    for key in ("name", "minMember", "minResource", "labels", "annotations", *_PLACEMENT_KEYS)
}


class PodGroupSpec(Part):
    min_member: int = 1


class PodGroup(Object):
    spec: PodGroupSpec = msgspec.field(default_factory=PodGroupSpec)


class GangParameters(NamedTuple):
    timeout: int
    hard: bool
    ignored: str  # The words that mean nothing to us.


class WrittenGroup(msgspec.Struct, rename="camel"):
    """One entry of the task-groups annotation."""

    name: _Name
    min_member: Annotated[int, msgspec.Meta(ge=0)]
    min_resource: dict[_Name, str | int | float]
    labels: Annotated[
        dict[_Name, Annotated[str, msgspec.Meta(max_length=63)]], msgspec.Meta(max_length=100)
    ] = {}
    annotations: dict[str, str] = {}
    placement: dict[str, Any] = {}
    ignored: list[str] = []  # Some of the keys that mean nothing to us.

    @property
    def requests(self) -> dict[str, str]:
        """`CPU` and `Memory` can only mean the built-in ones."""
        return {
            name.lower() if name.lower() in ("cpu", "memory") else name: str(amount)
            for name, amount in self.min_resource.items()
        }


@lru_cache(maxsize=64)
def written_groups(text: str) -> tuple[WrittenGroup, ...]:
    """Raises ValueError. A group of no members, as KubeRay writes for an elastic one, is left out."""
    entries = decode(text.encode(), list[dict[str, Any]])
    if len(entries) > MOST_GROUPS:
        raise ValueError(f"it has more than {MOST_GROUPS} groups")
    groups = [group for group in map(_written_group, entries) if group.min_member]
    if len({group.name for group in groups}) < len(groups):
        raise ValueError("two groups have the same name")
    if sum(group.min_member for group in groups) > MOST_MEMBERS:
        raise ValueError(f"it has more than {MOST_MEMBERS} members")
    if len({name for group in groups for name in group.min_resource}) > MOST_RESOURCES:
        raise ValueError(f"it names more than {MOST_RESOURCES} resources")
    return tuple(groups)


def read_gang(constraints: Constraints, namespace: str, text: str, parameters: str) -> GangSpec | None:
    groups = tuple(_task_group(constraints, namespace, group) for group in written_groups(text))
    timeout, hard, _ = read_parameters(parameters)
    return GangSpec(groups, timeout, hard) if groups else None


def read_parameters(text: str) -> GangParameters:
    timeout, hard, ignored = 0, False, []
    for word in "=".join(map(str.strip, text.split("="))).replace(",", " ").replace(";", " ").split():
        key, _, value = word.lower().partition("=")
        if key == "placeholdertimeoutinseconds" and value.isdecimal():
            timeout = min(int(value[:20]) * SECOND, LONGEST_TIMEOUT)
        elif key == "gangschedulingstyle" and value in ("hard", "soft"):
            hard = value == "hard"
        else:
            ignored.append(word)
    return GangParameters(timeout or DEFAULT_TIMEOUT, hard, " ".join(ignored))


def pod_group_gang(group: PodGroup) -> GangSpec:
    """Its timeout only ends one try in the scheduler-plugins, so here it waits for as long as it takes."""
    return GangSpec((TaskGroup(group.metadata.name, max(1, group.spec.min_member)),), timeout=None)


def _written_group(entry: dict[str, Any]) -> WrittenGroup:
    known = {
        _KEYS[key.lower()]: value
        for key, value in entry.items()
        if key.lower() in _KEYS and value is not None
    }
    placement = {key: known.pop(key) for key in _PLACEMENT_KEYS if key in known}
    ignored = [key[:63] for key in entry if key.lower() not in _KEYS][:3]
    try:
        group = msgspec.convert(
            {**known, "placement": placement, "ignored": ignored}, WrittenGroup, strict=False
        )
        if PODS in group.requests:
            raise ValueError("minResource may not name pods")
        if any(amount > LARGEST_AMOUNT for amount in read_resources(group.requests).values()):
            raise ValueError("minResource is too large")
    except ValueError as error:
        raise ValueError(f"group {str(known.get('name', ''))[:63]!r}: {error}") from None
    return group


def _task_group(constraints: Constraints, namespace: str, group: WrittenGroup) -> TaskGroup:
    try:
        spec = decode(msgspec.json.encode(group.placement), PodSpec)
        rules = constraints.read_group(namespace, group.labels, spec)
    except RecursionError:
        raise ValueError(f"group {group.name!r} is nested too deeply") from None
    size = {**read_resources(group.requests), PODS: 1}
    return TaskGroup(
        group.name, group.min_member, size, rules.node_filter, rules.neighbour_rules, group.labels
    )
