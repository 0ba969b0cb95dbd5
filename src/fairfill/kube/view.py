"""Our picture of the cluster, kept by watches. A standby keeps it too, which is what makes it warm."""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import msgspec
from msgspec.structs import replace

from fairfill.kube.constraints.cluster import Constraints
from fairfill.kube.jobs import Jobs
from fairfill.kube.names import ALLOW_PREEMPTION
from fairfill.kube.namespaces import NamespaceTerms, read_terms
from fairfill.kube.nodes import Nodes
from fairfill.kube.pods import PodFacts, PodReader, Role
from fairfill.kube.task_groups import POD_GROUPS, PodGroup
from fairfill.kubeclient.api import Api, ApiError
from fairfill.kubeclient.objects import Meta, Namespace, Node, Object, Pod
from fairfill.kubeclient.watch import Mirror, Watch, version_order
from fairfill.model.errors import UserError
from fairfill.model.events import Ended
from fairfill.model.records import Outcome
from fairfill.model.specs import NodeSpec

log = logging.getLogger(__name__)

PODS = "/api/v1/pods"
# Scheduling on an old picture does harm, so these watches notice a dead connection within this time.
RENEW_SECONDS = 10
# A standby remembers so many deleted pods, whose ends the leader may not have lived to record.
DELETED_PODS_KEPT = 20_000


class Listener(Protocol):
    def pod_changed(self, pod: PodFacts, before: PodFacts | None) -> None: ...

    def node_changed(self, name: str, spec: NodeSpec | None) -> None: ...

    def surroundings_changed(self) -> None: ...

    def defined(self, key: str) -> None:
        """The namespace or PodGroup has come or changed."""

    def quota_changed(self, terms: NamespaceTerms) -> None: ...

    def priority_classes_changed(self) -> None: ...

    def job_stopped(self, uid: str) -> None: ...


class ClusterView:
    def __init__(self, api: Api, scheduler_names: Collection[str]) -> None:
        self.listener: Listener | None = None
        self.pods: dict[str, PodFacts] = {}  # By uid. Foreign pods are here only while they hold a node.
        # Our pods that ended with nobody listening, and that `pods` lacks or tells less about.
        self.ended_unheard: OrderedDict[str, PodFacts] = OrderedDict()
        self.namespaces: dict[str, NamespaceTerms] = {}
        self.nodes = Nodes(self._node_changed)
        self.constraints = Constraints(api, self._read_again)
        self.pod_groups: dict[str, PodGroup] = {}  # By `namespace/name`.
        self.jobs = Jobs(api, lambda uid: self.listener.job_stopped(uid) if self.listener else None)
        self.protected_classes: set[str] = set()  # Priority classes whose pods are preempted last.
        self._priority_classes = Mirror(
            api, "/apis/scheduling.k8s.io/v1/priorityclasses", Object, self._priority_classes_changed
        )
        self.pod_watch = Watch(api, PODS, Pod, self._take_pod, self._drop_pod, renew_seconds=RENEW_SECONDS)
        self.node_watch = Watch(
            api, "/api/v1/nodes", Node, self.nodes.take, self.nodes.drop, renew_seconds=RENEW_SECONDS
        )
        self.pod_watch.on_listed = self._tell_deferred
        self._api = api
        self._is_holding = False
        self._deferred: list[tuple[PodFacts, PodFacts | None]] = []
        self._reader = PodReader(scheduler_names, self.constraints)
        self._namespace_uids: dict[str, str] = {}
        self._before_pods: list[Watch[Any]] = [
            self.node_watch,
            Watch(api, "/api/v1/namespaces", Namespace, self._take_namespace, self._drop_namespace),
            Watch(api, POD_GROUPS, PodGroup, self._take_pod_group, self._drop_pod_group, optional=True),
            self._priority_classes,
            *self.constraints.watches,
        ]

    @property
    def watches(self) -> list[Watch[Any]]:
        return [*self._before_pods, self.jobs.watch, self.pod_watch]

    @property
    def told_version(self) -> str:
        """The listener has heard of every change to pods up to this one. Empty while some are held back."""
        return "" if self._is_holding else self.pod_watch.version

    def faults(self) -> list[str]:
        """One for each cause, since an outage meets every watch."""
        return list(
            {str(each.error): f"{each.path}: {each.error}" for each in self.watches if each.error}.values()
        )

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for watch in self._before_pods:
                group.create_task(watch.run())
            await all_synced(self._before_pods)
            group.create_task(self.nodes.mind_agents())
            group.create_task(self.jobs.watch.run())
            await self.pod_watch.run()

    async def recall(self, version: str) -> None:
        """Learn how pods ended since then from the API server's history, as a list lacks the deleted ones."""
        past: dict[str, PodFacts] = {}

        def take(pod: Pod | None, deleted: bool = False) -> None:
            if pod and pod.spec.node_name and not ((before := past.get(pod.metadata.uid)) and before.ended):
                past[pod.metadata.uid] = self._reader.read(pod, before, time.time_ns(), deleted, live=False)

        history = Watch(self._api, PODS, Pod, take, lambda _, pod: take(pod, deleted=True))
        until = self.pod_watch.version  # Later ends come by our own watch, and must not be told twice.
        try:
            await history.replay(version, until)
        except ApiError as error:
            log.warning("Pods that were deleted while no server ran get estimated ends: %s", error)
        for uid, pod in past.items():
            if pod.ended and pod.role is Role.OURS and version_order(pod.version) <= version_order(until):
                self.ended_unheard.setdefault(uid, pod)  # What we saw as it happened is more exact.

    @contextmanager
    def holding_back(self, listener: Listener) -> Iterator[None]:
        """Begin to tell the listener of changes, but of those to pods only after the block."""
        self.listener, self._is_holding = listener, True
        yield
        self._is_holding = False
        self._tell_deferred()

    def _take_pod(self, pod: Pod, deleted: bool = False) -> None:
        uid = pod.metadata.uid
        before = self.pods.get(uid)
        if before is not None and before.ended:
            return
        facts = self._reader.read(pod, before, time.time_ns(), deleted)
        if facts.role is not Role.FOREIGN or (facts.node and not facts.ended):
            self.pods[uid] = facts
        elif self.pods.pop(uid, None) is None:
            return
        self._tell(facts, before)

    def _drop_pod(self, meta: Meta, last: Pod | None) -> None:
        if last is not None:
            self._take_pod(last, deleted=True)
        elif (before := self.pods.get(meta.uid)) and not before.ended:
            ended = Ended(meta.uid, time.time_ns(), Outcome.DELETED, estimated=True)
            self.pods[meta.uid] = replace(before, ended=ended)
            self.constraints.forget(meta.uid)
            self._tell(self.pods[meta.uid], before)
        facts = self.pods.pop(meta.uid, None)
        if facts and facts.role is Role.OURS and facts.node and self.listener is None:
            self.ended_unheard.setdefault(meta.uid, facts)
            if len(self.ended_unheard) > DELETED_PODS_KEPT:
                self.ended_unheard.popitem(last=False)

    def _tell(self, pod: PodFacts, before: PodFacts | None) -> None:
        if self.listener and self.told_version:
            self.listener.pod_changed(pod, before)
        elif self.listener:
            # A list comes by name, not in order of time: room on an early page may be taken on a later one.
            self._deferred.append((pod, before))

    def _tell_deferred(self) -> None:
        deferred, self._deferred = self._deferred, []
        for change in deferred:
            self._tell(*change)

    def _read_again(self, uids: Iterable[str]) -> None:
        for uid in list(uids):
            if (facts := self.pods.get(uid)) and facts.source:
                self._take_pod(msgspec.json.decode(facts.source, type=Pod))
        if self.listener:
            self.listener.surroundings_changed()

    def _node_changed(self, name: str, spec: NodeSpec | None) -> None:
        if spec is None:
            self.constraints.remove_node(name)
        else:
            self.constraints.set_node(spec)
        if self.listener:
            self.listener.node_changed(name, spec)

    def _take_namespace(self, namespace: Namespace) -> None:
        meta = namespace.metadata
        before = self.namespaces.get(meta.name)
        terms = self.namespaces[meta.name] = read_terms(meta, before)
        self._namespace_uids[meta.name] = meta.uid
        self.constraints.set_namespace(meta.name, meta.labels)
        if self.listener:
            if before and before.quota != terms.quota:
                self.listener.quota_changed(terms)
            self.listener.defined(meta.name)

    def _drop_namespace(self, meta: Meta, _: Namespace | None) -> None:
        if self._namespace_uids.get(meta.name) == meta.uid:
            del self.namespaces[meta.name], self._namespace_uids[meta.name]
            self.constraints.remove_namespace(meta.name)

    def _take_pod_group(self, group: PodGroup) -> None:
        self.pod_groups[group.metadata.key] = group
        if self.listener:
            self.listener.defined(group.metadata.key)

    def _drop_pod_group(self, meta: Meta, _: PodGroup | None) -> None:
        if (group := self.pod_groups.get(meta.key)) and group.metadata.uid == meta.uid:
            del self.pod_groups[meta.key]

    def _priority_classes_changed(self) -> None:
        before, classes = self.protected_classes, self._priority_classes.objects
        self.protected_classes = {
            name
            for name, each in classes.items()
            if each.metadata.annotations.get(ALLOW_PREEMPTION) == "false"
        }
        if self.listener and self.protected_classes != before:
            self.listener.priority_classes_changed()


async def all_synced(watches: Iterable[Watch[Any]]) -> None:
    """Wait for the first lists. A missing permission would be waited on for ever, so it is an error."""
    for watch in watches:
        while not watch.synced.is_set():
            if watch.error and watch.error.status == 403:
                raise UserError(f"{watch.error.message}; grant the permissions that docs/kubernetes.md lists")
            await asyncio.sleep(0.01)
