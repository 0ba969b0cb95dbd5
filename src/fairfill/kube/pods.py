"""Boils a pod down to what scheduling and accounting need. A large cluster's pods are never kept whole."""

from collections.abc import Collection, Hashable, Mapping
from enum import Enum, auto
from functools import lru_cache
from itertools import islice
from typing import cast

import msgspec
from msgspec import Struct

from fairfill.kube import names, timing
from fairfill.kube.asking import LONGEST_NAME, Request, read_request, shortened
from fairfill.kube.constraints.cluster import Constraints
from fairfill.kube.nodes import OfflineFilter
from fairfill.kube.spelling import OF_PODS, stray_keys, stray_values
from fairfill.kubeclient.objects import Pod
from fairfill.kubeclient.sizing import MOST_RESOURCES, pod_requests
from fairfill.model.colocation import OFFLINE, QOS_LEVEL
from fairfill.model.durations import SECOND
from fairfill.model.events import Ended
from fairfill.model.resources import PODS
from fairfill.model.specs import TaskSpec

MOST_LABELS = 500
_MOST_SHARED_LABELS = 32


class Role(Enum):
    OURS = auto()
    FOREIGN = auto()
    PLACEHOLDER = auto()  # Left by YuniKorn.
    STAND_IN = auto()  # Made by us for an autoscaler to see, and never bound.


class PodFacts(Struct, gc=False):
    role: Role
    task: TaskSpec
    namespace: str
    version: str
    node: str
    scheduler: str
    request: Request | None = None  # For our own pods.
    start: int = 0
    bound_by: str = ""
    terminating: bool = False
    gated: bool = False
    ended: Ended | None = None
    shown: tuple[str, str] = ("", "")  # The reason and message of its PodScheduled condition, while it waits.
    misspelt: str = ""  # What to say of keys that we ignore, while it waits.
    source: bytes = b""  # The pod as JSON, while it waits, for reading again when its volumes change.

    @property
    def name(self) -> str:
        return self.task.name.partition("/")[2]

    @property
    def path(self) -> str:
        return f"/api/v1/namespaces/{self.namespace}/pods/{self.name}"

    @property
    def waits(self) -> bool:
        return not (self.node or self.ended)


class PodReader:
    def __init__(self, scheduler_names: Collection[str], constraints: Constraints) -> None:
        self._scheduler_names = frozenset(scheduler_names)
        self._constraints = constraints

    def read(
        self, pod: Pod, before: PodFacts | None, now: int, deleted: bool = False, live: bool = True
    ) -> PodFacts:
        meta, node = pod.metadata, pod.spec.node_name
        role = before.role if before else self._role(pod)  # Or relabelling would take a pod off the bill.
        terminating = meta.deletion_timestamp is not None
        created = before.task.created if before else timing.created_at(pod, now)
        facts = PodFacts(
            role,
            self._task(pod, created),
            _shared(meta.namespace),
            meta.resource_version,
            _shared(node),
            _shared(pod.spec.scheduler_name),
        )
        facts.terminating = terminating
        if role is Role.OURS:
            facts.request = read_request(pod)
            if node:
                facts.start = before.start if before and before.node else timing.bound_at(pod, now)
                facts.bound_by = _shared(meta.annotations.get(names.BOUND_BY, "")[: 2 * LONGEST_NAME])
        # A finalizer can keep a deleted pod, but one that has no node will never get one.
        if deleted or pod.finished or (terminating and not node):
            was_terminating = before.terminating if before else None
            facts.ended = timing.ending(pod, now, was_terminating, watched=live and before is not None)
            self._constraints.forget(meta.uid)
        elif not node:
            facts.gated = bool(pod.spec.scheduling_gates)
            if scheduled := pod.condition("PodScheduled"):
                facts.shown = (scheduled.reason, scheduled.message)
            if role is Role.OURS:
                facts.misspelt = " ".join((stray_keys(meta, OF_PODS), *stray_values(meta))).lstrip()
                facts.source = msgspec.json.encode(pod) if pod.spec.volumes else b""
        return facts

    def _role(self, pod: Pod) -> Role:
        meta = pod.metadata
        if pod.spec.scheduler_name not in self._scheduler_names:
            return Role.FOREIGN
        # We delete stand-ins, so a label that somebody has copied is not enough.
        if (
            names.STAND_IN in meta.labels
            and meta.name.startswith(names.STAND_IN_PREFIX)
            and not pod.spec.node_name
        ):
            return Role.STAND_IN
        return Role.PLACEHOLDER if names.is_yunikorn_placeholder(meta.labels, meta.annotations) else Role.OURS

    def _task(self, pod: Pod, created: int) -> TaskSpec:
        meta, spec = pod.metadata, pod.spec
        try:
            resources, rules = pod_requests(pod), self._constraints.read(pod)
            if len(resources) > MOST_RESOURCES:
                raise ValueError(f"it asks for more than {MOST_RESOURCES} kinds of resource")
        except ValueError as error:
            return TaskSpec(
                meta.uid, _size_or_nothing(pod), created, meta.key, held_back=f"cannot read it: {error}"
            )
        labels, annotations = _labels(meta.labels), meta.annotations
        group = labels.get(names.POD_GROUP) or annotations.get(names.TASK_GROUP_NAME, "").strip()
        return TaskSpec(
            meta.uid,
            resources,
            created,
            meta.key,
            labels,
            spec.priority,
            time_limit=spec.active_deadline_seconds and spec.active_deadline_seconds * SECOND,
            group=shortened(group, LONGEST_NAME),
            leads=labels.get(names.SPARK_ROLE) == "driver",
            may_preempt=spec.preemption_policy != "Never",
            required_node=rules.required_node,
            node_filter=_shared(OfflineFilter(rules.node_filter))
            if annotations.get(QOS_LEVEL) == OFFLINE
            else rules.node_filter,
            neighbour_rules=rules.neighbour_rules,
            held_back="" if spec.node_name else rules.held_back,
        )


def _size_or_nothing(pod: Pod) -> Mapping[str, int]:
    """It may already hold a node, and a kubelet overlooks the resources that it does not know."""
    try:
        size = pod_requests(pod)
    except ValueError:
        return {PODS: 1}
    return size if len(size) <= MOST_RESOURCES else {name: size[name] for name in size if "/" not in name}


def _labels(labels: Mapping[str, str]) -> Mapping[str, str]:
    if len(labels) > _MOST_SHARED_LABELS:
        return dict(islice(labels.items(), MOST_LABELS))
    return _shared_labels(tuple(labels.items()))


@lru_cache(maxsize=4096)
def _shared_labels(labels: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    return {_shared(key): value for key, value in labels}


def _shared[T: Hashable](value: T) -> T:
    """The first of equal values stands for them all."""
    return cast(T, _first(value))


@lru_cache(maxsize=32768)
def _first(value: Hashable) -> Hashable:
    return value
