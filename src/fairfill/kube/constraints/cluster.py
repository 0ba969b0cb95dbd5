"""The one object through which the driver and the core use this package."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec

from fairfill.kube.constraints.budgets import Budgets
from fairfill.kube.constraints.census import Census
from fairfill.kube.constraints.judge import Judge
from fairfill.kube.constraints.provisioning import VolumeError, bind_volumes
from fairfill.kube.constraints.reading import ephemeral_claims, read_rules
from fairfill.kube.constraints.rules import PodRules, Rules, Use
from fairfill.kube.constraints.storage import Storage
from fairfill.kube.constraints.volumes import Volumes
from fairfill.kubeclient.api import Api
from fairfill.kubeclient.objects import Meta, Pod, PodSpec
from fairfill.kubeclient.watch import Watch
from fairfill.model.specs import NodeSpec, TaskSpec


class Constraints:
    """Implements `Surroundings`. It calls `changed` when verdicts may differ, with the pods to read again."""

    def __init__(self, api: Api, changed: Callable[[Iterable[str]], None]) -> None:
        self._api, self._changed = api, changed
        self._census = Census()
        self._storage = Storage(api, self._storage_changed)
        self._volumes = Volumes(self._storage)
        self._budgets = Budgets(api, lambda: changed(()))
        self._uses: dict[tuple[str, str], list[Use]] = {}  # By node and what is used.
        self._nodes_to_avoid: set[str] = set()  # They have a PreferNoSchedule taint.
        self._claims_of: dict[str, tuple[str, ...]] = {}  # For waiting pods that use storage, by uid.
        self._waiting_on: dict[str, set[str]] = {}  # The reverse.
        self.watches: list[Watch[Any]] = [*self._storage.watches, self._budgets.watch]

    def set_node(self, node: NodeSpec) -> None:
        self._census.set_node(node.name, node)
        if any(taint.effect == "PreferNoSchedule" for taint in node.taints):
            self._nodes_to_avoid.add(node.name)
        else:
            self._nodes_to_avoid.discard(node.name)

    def remove_node(self, name: str) -> None:
        self._census.set_node(name, None)
        self._nodes_to_avoid.discard(name)

    def set_namespace(self, name: str, labels: Mapping[str, str]) -> None:
        if self._census.set_namespace(name, labels):
            self._changed(())

    def remove_namespace(self, name: str) -> None:
        self.set_namespace(name, {})

    def read(self, pod: Pod) -> Rules:
        self._census.sweep()
        rules, uid = read_rules(pod.metadata, pod.spec), pod.metadata.uid
        claims = rules.neighbour_rules.claims
        if not (claims or rules.neighbour_rules.attachments):
            return rules
        self.forget(uid)
        if pod.spec.node_name:
            return rules
        self._claims_of[uid] = claims
        for key in claims:
            self._waiting_on.setdefault(key, set()).add(uid)
        if rules.held_back or not (obstacle := self._obstacle(pod, claims)):
            return rules
        return msgspec.structs.replace(rules, held_back=obstacle)

    def read_group(self, namespace: str, labels: Mapping[str, str], spec: PodSpec) -> Rules:
        rules = read_rules(Meta(namespace=namespace, labels=dict(labels)), spec, is_template=True)
        if rules.held_back:
            raise ValueError(rules.held_back)
        return rules

    def forget(self, uid: str) -> None:
        for key in self._claims_of.pop(uid, ()):
            self._waiting_on[key].remove(uid)
            if not self._waiting_on[key]:
                del self._waiting_on[key]

    def must_prepare(self, task: TaskSpec) -> bool:
        return isinstance(task.neighbour_rules, PodRules) and bool(task.neighbour_rules.claims)

    async def prepare(self, task: TaskSpec, node: str) -> None:
        """Bind or provision the volumes of a task that has been placed. This can take minutes."""
        if isinstance(rules := task.neighbour_rules, PodRules) and rules.claims:
            if node not in self._census.nodes:
                raise VolumeError(f"node {node} has gone")
            await bind_volumes(self._api, self._volumes, rules, self._census.nodes[node])

    def add(self, task: TaskSpec, node: str) -> None:
        if isinstance(rules := task.neighbour_rules, PodRules):
            self._census.add(task, rules, node)
            for use in rules.uses:
                self._uses.setdefault((node, use.what), []).append(use)
            if rules.claims or rules.attachments:
                self._volumes.add(rules, node, self._census.nodes.get(node))

    def remove(self, task: TaskSpec, node: str) -> None:
        if isinstance(rules := task.neighbour_rules, PodRules):
            self._census.remove(task, rules, node)
            for use in rules.uses:
                self._uses[node, use.what].remove(use)
                if not self._uses[node, use.what]:
                    del self._uses[node, use.what]
            if rules.claims or rules.attachments:
                self._volumes.remove(rules, node)

    def judge(self, task: TaskSpec) -> Judge | None:
        if not isinstance(rules := task.neighbour_rules, PodRules):
            return None
        census, avoids_taints = self._census, bool(self._nodes_to_avoid)
        their_terms = census.terms_about(task) if census.holders else {}
        if their_terms or avoids_taints or rules.constrains:
            return Judge(task, rules, their_terms, census, self._volumes, self._uses, avoids_taints)
        return None

    def disruption_budgets(self, task: TaskSpec) -> Iterable[tuple[str, int]]:
        rules = task.neighbour_rules
        return self._budgets.covering(rules.namespace, task) if isinstance(rules, PodRules) else ()

    def _obstacle(self, pod: Pod, claims: tuple[str, ...]) -> str:
        for key in claims:
            if obstacle := self._storage.obstacle(key):
                return f"its volume claim {key} {obstacle}"
        for key in ephemeral_claims(pod.metadata, pod.spec):
            owners = self._storage.claims[key].metadata.owner_references
            if not any(owner.controller and owner.uid == pod.metadata.uid for owner in owners):
                return f"its ephemeral volume needs the name {key}, which a claim that it does not own has"
        return ""

    def _storage_changed(self, claims: Iterable[str]) -> None:
        self._volumes.storage_changed()
        if self._claims_of:
            self._changed({uid for key in claims for uid in self._waiting_on.get(key, ())})
