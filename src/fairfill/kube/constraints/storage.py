"""The cluster's claims, volumes and storage classes, indexed for the questions that placement asks."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import lru_cache
from typing import Any

from fairfill.kube.constraints.disks import DRIVER_OF_PROVISIONER, attachment_of
from fairfill.kube.constraints.fields import NodeSelector, NodeSelectorTerm
from fairfill.kube.constraints.index import SelectorIndex
from fairfill.kube.constraints.nodes import selects
from fairfill.kube.constraints.rules import Attachment
from fairfill.kube.constraints.shelf import Shelf
from fairfill.kube.constraints.spare_volumes import SpareVolumes, unreachable
from fairfill.kube.constraints.storage_objects import (
    Capacity,
    Claim,
    CsiNode,
    Driver,
    PersistentVolume,
    StorageClass,
    TopologyTerm,
    VolumeAttachment,
)
from fairfill.kubeclient.api import Api
from fairfill.kubeclient.watch import Watch
from fairfill.model.selectors import Requirement
from fairfill.model.specs import NodeSpec

_STORAGE = "/apis/storage.k8s.io/v1/"


class Storage:
    """`changed` gets the keys of the claims whose `obstacle` may differ now."""

    def __init__(self, api: Api, changed: Callable[[Iterable[str]], None]) -> None:
        self._changed = changed
        self.watches: list[Watch[Any]] = []

        def shelf(path: str, kind: type[Any], on_move: Callable[[Any, bool], None]) -> dict[str, Any]:
            self.watches.append(watch := Shelf(api, path, kind, on_move))
            return watch.objects

        self.claims: dict[str, Claim] = shelf("/api/v1/persistentvolumeclaims", Claim, self._claim_moved)
        self.volumes: dict[str, PersistentVolume] = shelf(
            "/api/v1/persistentvolumes", PersistentVolume, self._volume_moved
        )
        self._classes: dict[str, StorageClass] = shelf(
            _STORAGE + "storageclasses", StorageClass, self._class_moved
        )
        self._drivers: dict[str, Driver] = shelf(_STORAGE + "csidrivers", Driver, self._moved)
        self._csi_nodes: dict[str, CsiNode] = shelf(_STORAGE + "csinodes", CsiNode, self._moved)
        self._capacities: dict[str, Capacity] = shelf(
            _STORAGE + "csistoragecapacities", Capacity, self._capacity_moved
        )
        shelf(_STORAGE + "volumeattachments", VolumeAttachment, self._attachment_moved)
        self.spare: dict[str, SpareVolumes] = defaultdict(SpareVolumes)  # By class.
        self._set_aside: set[str] = set()
        self._reserved: dict[str, set[str]] = defaultdict(set)  # Volume names by claim.
        self._capacity_index: SelectorIndex[str] = SelectorIndex()
        self._attached: dict[str, dict[str, str]] = defaultdict(dict)  # By node, then attachment: the volume.

    def obstacle(self, key: str) -> str:
        """Why no pod that uses this claim can be placed yet, on any node."""
        claim = self.claims.get(key)
        if claim is None:
            return "does not exist"
        if claim.metadata.deletion_timestamp:
            return "is being deleted"
        if claim.status.phase == "Lost":
            return "has lost its volume"
        return "" if claim.bound or self.awaits_first_pod(claim) else "is not bound yet"

    def awaits_first_pod(self, claim: Claim) -> bool:
        kind = self._classes.get(claim.class_name)
        return not claim.spec.volume_name and kind is not None and kind.volume_binding_mode != "Immediate"

    def unreachable(self, volume_name: str, node: NodeSpec) -> str | None:
        volume = self.volumes.get(volume_name)
        if volume is None:
            return f"cannot mount volume {volume_name}, which does not exist"
        return unreachable(volume, node)

    def set_aside(self, name: str) -> None:
        self._set_aside.add(name)
        self._restock(name)

    def put_back(self, name: str) -> None:
        self._set_aside.discard(name)
        self._restock(name)

    def volume_for(self, claim: Claim, node: NodeSpec, taken: Collection[str | None]) -> str | None:
        """The volume that is reserved for the claim, or else the smallest spare one that suits it."""
        if reserved := self.reserved_for(claim):
            return None if self.unreachable(reserved, node) else reserved
        spare = self.spare.get(claim.class_name)
        return spare.smallest(claim, node, taken) if spare else None

    def reserved_for(self, claim: Claim) -> str | None:
        for name in self._reserved.get(claim.metadata.key, ()):
            if self.volumes[name].is_reserved_for(claim) and self.volumes[name].holds(claim):
                return name
        return None

    def provisions(self, claim: Claim) -> bool:
        return self._classes[claim.class_name].provisioner != "kubernetes.io/no-provisioner"

    def allowed_topologies(self, claim: Claim) -> NodeSelector | None:
        return _as_selector(self._classes[claim.class_name].allowed_topologies)

    def cannot_provision(self, claim: Claim, node: NodeSpec) -> str | None:
        if not self.provisions(claim):
            return "have no free volume that suits its claim"
        if not selects(self.allowed_topologies(claim), node):
            return f"are outside the topologies of storage class {claim.class_name}"
        driver = self._drivers.get(self._classes[claim.class_name].provisioner)
        if driver and driver.spec.storage_capacity and not self._has_room(claim, node):
            return f"lack free storage of class {claim.class_name}"
        return None

    def attach_limits(self, node: str) -> dict[str, int]:
        drivers = self._csi_nodes[node].spec.drivers if node in self._csi_nodes else None
        return {d.name: d.allocatable.count for d in drivers or () if d.allocatable.count is not None}

    def attached_to(self, node: str) -> Iterable[Attachment]:
        """These may include volumes whose pods have gone, until they are detached."""
        for name in self._attached.get(node, {}).values():
            if (volume := self.volumes.get(name)) and (csi := volume.spec.csi):
                yield Attachment(csi.driver, csi.volume_handle)

    def attachment_for(self, key: str) -> Attachment | None:
        if (claim := self.claims.get(key)) is None:
            return None
        if volume := self.volumes.get(claim.spec.volume_name):
            csi = volume.spec.csi
            return Attachment(csi.driver, csi.volume_handle) if csi else attachment_of(volume.spec)
        kind = self._classes.get(claim.class_name)
        return (
            Attachment(DRIVER_OF_PROVISIONER.get(kind.provisioner, kind.provisioner), key) if kind else None
        )

    def _has_room(self, claim: Claim, node: NodeSpec) -> bool:
        return any(
            (capacity := self._capacities[key]).storage_class_name == claim.class_name
            and capacity.largest >= claim.size
            and capacity.node_topology is not None
            and capacity.node_topology.compiled().matches(node.labels)
            for key in self._capacity_index.candidates(node.labels)
        )

    def _moved(self, _: object, present: bool) -> None:
        self._changed(())

    def _class_moved(self, kind: StorageClass, present: bool) -> None:
        self._changed(key for key, claim in self.claims.items() if claim.class_name == kind.metadata.name)

    def _claim_moved(self, claim: Claim, present: bool) -> None:
        self._changed((claim.metadata.key,))

    def _volume_moved(self, volume: PersistentVolume, present: bool) -> None:
        name, ref = volume.metadata.name, volume.spec.claim_ref
        if present:
            self._restock(name)
        elif spare := self.spare.get(volume.class_name):
            spare.discard(name)
        if ref and present:
            self._reserved[ref.key].add(name)
        elif ref:
            self._reserved[ref.key].remove(name)
            if not self._reserved[ref.key]:
                del self._reserved[ref.key]
        self._changed(())

    def _restock(self, name: str) -> None:
        volume = self.volumes.get(name)
        if volume and volume.is_spare:
            self.spare[volume.class_name].discard(name)
            if name not in self._set_aside:
                self.spare[volume.class_name].add(volume)

    def _capacity_moved(self, capacity: Capacity, present: bool) -> None:
        if not present:
            self._capacity_index.discard(capacity.metadata.key)
        elif capacity.node_topology:
            self._capacity_index.add(capacity.metadata.key, [capacity.node_topology.compiled().requirements])
        self._changed(())

    def _attachment_moved(self, attachment: VolumeAttachment, present: bool) -> None:
        on_node = self._attached[attachment.spec.node_name]
        if present:
            on_node[attachment.metadata.name] = attachment.spec.source.volume_name
        else:
            del on_node[attachment.metadata.name]
            if not on_node:
                del self._attached[attachment.spec.node_name]
        self._changed(())


@lru_cache(maxsize=64)
def _as_selector(topologies: tuple[TopologyTerm, ...]) -> NodeSelector | None:
    terms = [
        NodeSelectorTerm(
            tuple(Requirement(test.key, "In", test.values) for test in each.match_label_expressions)
        )
        for each in topologies
    ]
    return NodeSelector(tuple(terms)) if terms else None
