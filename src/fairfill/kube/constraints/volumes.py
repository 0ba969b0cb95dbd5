"""Which nodes can mount a pod's volumes, given the volumes that other pods use or have been promised."""

import asyncio
from collections import Counter
from collections.abc import Hashable, Iterator

from msgspec import Struct, field

from fairfill.kube.constraints.regions import NOWHERE, Region, Selected, Stocked, named
from fairfill.kube.constraints.rules import Attachment, PodRules
from fairfill.kube.constraints.storage import Storage
from fairfill.kube.constraints.storage_objects import SELECTED_NODE, Claim
from fairfill.kube.constraints.tallies import bump
from fairfill.model.specs import NodeSpec


class Promise(Struct):
    """How a claim that waits for its first pod is to be bound. It holds until the API server shows it."""

    claim: Claim
    node: str
    volume: str | None  # None when a new one is to be provisioned.
    writing: asyncio.Lock = field(default_factory=asyncio.Lock)  # Several pods may share the claim.
    written_over: str = ""  # The version that our write replaced, of the volume or else of the claim.


class Volumes:
    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.promises: dict[str, Promise] = {}  # By claim.
        self._easings = 0  # Counts the changes after which a node that was refused might do.
        self._users: dict[str, int] = {}  # By claim.
        self._mounts: dict[str, dict[str | Attachment, int]] = {}  # Claims and disks by node.
        self._loads: dict[str, tuple[set[Attachment], Counter[str]]] = {}

    def storage_changed(self) -> None:
        self._easings += 1
        self._loads.clear()

    def version(self, rules: PodRules) -> Hashable:
        return self._easings, *map(self._users.get, rules.claims)

    def add(self, rules: PodRules, node: str, spec: NodeSpec | None) -> None:
        self._count(rules, node, 1)
        if spec:
            self.promise(rules, spec)

    def remove(self, rules: PodRules, node: str) -> None:
        self._count(rules, node, -1)
        for key in rules.claims:
            if key not in self._users:
                self.withdraw(key)

    def rejects(self, rules: PodRules, node: NodeSpec) -> str | None:
        if key := self._monopolised(rules):
            return f"cannot mount claim {key}, which another pod has for itself"
        plan = self._plan(rules, node)
        if isinstance(plan, str):
            return plan
        return "cannot attach any more volumes" if self._exceeds_limit(rules, node.name) else None

    def confinements(self, rules: PodRules) -> Iterator[Region]:
        storage = self.storage
        if self._monopolised(rules) or any(map(storage.obstacle, rules.claims)):
            yield NOWHERE
            return
        for key in rules.claims:
            claim, promise = storage.claims[key], self._promise_for(storage.claims[key])
            affinity, spare = None, storage.spare.get(claim.class_name)
            if name := claim.spec.volume_name or (promise and promise.volume):
                volume = storage.volumes.get(name)
                affinity = volume.spec.node_affinity.required if volume else NOWHERE.selector
            elif node := promise.node if promise else claim.metadata.annotations.get(SELECTED_NODE):
                yield named(node)
            elif storage.reserved_for(claim):
                continue
            elif not storage.provisions(claim):
                yield Stocked(spare, spare.pools_made) if spare else NOWHERE
            elif not spare:
                affinity = storage.allowed_topologies(claim)
            if affinity:
                yield Selected(affinity)

    def promise(self, rules: PodRules, node: NodeSpec) -> str | None:
        """Set aside what the pod's unbound claims need on this node, or say why that cannot be done."""
        plan = self._plan(rules, node)
        if isinstance(plan, str):
            return plan
        for claim, volume in plan:
            self.withdraw(claim.metadata.key)  # One for an earlier claim of that name.
            self.promises[claim.metadata.key] = Promise(claim, node.name, volume)
            if volume:
                self.storage.set_aside(volume)
        return None

    def withdraw(self, key: str) -> None:
        if promise := self.promises.pop(key, None):
            self._easings += 1
            if promise.volume:
                self.storage.put_back(promise.volume)

    def _promise_for(self, claim: Claim) -> Promise | None:
        promise = self.promises.get(claim.metadata.key)
        return promise if promise and promise.claim.metadata.uid == claim.metadata.uid else None

    def _monopolised(self, rules: PodRules) -> str | None:
        for key in rules.claims:
            claim = self.storage.claims.get(key)
            if claim and key in self._users and "ReadWriteOncePod" in claim.spec.access_modes:
                return key
        return None

    def _plan(self, rules: PodRules, node: NodeSpec) -> list[tuple[Claim, str | None]] | str:
        """A volume, or None for a new one, for each claim that has no promise yet. Or else the reason."""
        storage, undecided = self.storage, []
        for key in rules.claims:
            if obstacle := storage.obstacle(key):
                return f"cannot mount claim {key}, which {obstacle}"
            claim = storage.claims[key]
            if claim.bound:
                reason = storage.unreachable(claim.spec.volume_name, node)
            elif (promise := self._promise_for(claim)) is None:
                undecided.append(claim)
                continue
            elif promise.volume:
                reason = storage.unreachable(promise.volume, node)
            else:
                reason = _elsewhere(promise.node, node)
            if reason:
                return reason

        plan: list[tuple[Claim, str | None]] = []
        # Small claims choose first, so that they do not take the only volumes that suit large ones.
        for claim in sorted(undecided, key=lambda claim: claim.size):
            selected = claim.metadata.annotations.get(SELECTED_NODE)
            volume = None if selected else storage.volume_for(claim, node, [volume for _, volume in plan])
            if volume is None and (
                reason := _elsewhere(selected, node) or storage.cannot_provision(claim, node)
            ):
                return reason
            plan.append((claim, volume))
        return plan

    def _exceeds_limit(self, rules: PodRules, node: str) -> bool:
        if not (limits := self.storage.attach_limits(node)):
            return False
        if node not in self._loads:
            mounted = set(self._attachments(*self._mounts.get(node, ())))
            attached = mounted.union(self.storage.attached_to(node))
            self._loads[node] = mounted, Counter(attachment.driver for attachment in attached)
        mounted, load = self._loads[node]
        new = Counter(
            each.driver for each in set(self._attachments(*rules.claims, *rules.attachments)) - mounted
        )
        return any(
            driver in limits and load[driver] + count > limits[driver] for driver, count in new.items()
        )

    def _attachments(self, *mounts: str | Attachment) -> Iterator[Attachment]:
        for mount in mounts:
            if attachment := self.storage.attachment_for(mount) if isinstance(mount, str) else mount:
                yield attachment

    def _count(self, rules: PodRules, node: str, change: int) -> None:
        self._loads.pop(node, None)
        mounts = self._mounts.setdefault(node, {})
        for key in rules.claims:
            bump(self._users, key, change)
            bump(mounts, key, change)
        for attachment in rules.attachments:
            bump(mounts, attachment, change)
        if not mounts:
            del self._mounts[node]


def _elsewhere(selected: str | None, node: NodeSpec) -> str | None:
    return "are not where its volume is being provisioned" if selected and selected != node.name else None
