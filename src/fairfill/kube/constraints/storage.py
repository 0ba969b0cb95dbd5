"""The cluster's claims, volumes and storage classes, indexed for the questions that placement asks."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from fairfill.kube.constraints.disks import DRIVER_OF_PROVISIONER, attachment_of
from fairfill.kube.constraints.index import SelectorIndex
from fairfill.kube.constraints.nodes import selects
from fairfill.kube.constraints.rules import Attachment
from fairfill.kube.constraints.shelf import Shelf
from fairfill.kube.constraints.storage_objects import (
    Capacity,
    Claim,
    CsiNode,
    Driver,
    PersistentVolume,
    StorageClass,
    VolumeAttachment,
)
from fairfill.kubeclient.api import Api
from fairfill.kubeclient.watch import Watch
from fairfill.model.selectors import Selector
from fairfill.model.specs import NodeSpec

_STORAGE = "/apis/storage.k8s.io/v1/"
_NEWER_LABEL = {
    f"{prefix}/{level}": f"topology.kubernetes.io/{level}"
    for prefix in ("failure-domain.beta.kubernetes.io", "topology.kubernetes.io")
    for level in ("zone", "region")
}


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
        self._available: SelectorIndex[str] = SelectorIndex()  # By node affinity: local disks are many.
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
        if not selects(volume.spec.node_affinity.required, node):
            return "do not match the node affinity of its volume"
        return None if _in_zone(volume, node) else "are outside the zone of its volume"

    def volume_for(self, claim: Claim, node: NodeSpec, is_taken: Callable[[str], bool]) -> str | None:
        """The volume that is reserved for the claim, or else the smallest available one that suits it."""
        for name in self._reserved.get(claim.metadata.key, ()):
            if self.volumes[name].is_reserved_for(claim) and _holds(self.volumes[name], claim):
                return None if self.unreachable(name, node) else name
        selector = claim.spec.selector.compiled() if claim.spec.selector else Selector()
        suitable = [
            (volume.size, name)
            for name in self._available.candidates(node.labels)
            if not is_taken(name)
            and _holds(volume := self.volumes[name], claim)
            and claim.spec.access_modes <= volume.spec.access_modes
            and selector.matches(volume.metadata.labels)
            and not self.unreachable(name, node)
        ]
        return min(suitable)[1] if suitable else None

    def cannot_provision(self, claim: Claim, node: NodeSpec) -> str | None:
        kind = self._classes[claim.class_name]
        if kind.provisioner == "kubernetes.io/no-provisioner":
            return "have no free volume that suits its claim"
        if kind.allowed_topologies and not any(
            term.match_label_expressions
            and all(node.labels.get(test.key) in test.values for test in term.match_label_expressions)
            for term in kind.allowed_topologies
        ):
            return f"are outside the topologies of storage class {claim.class_name}"
        driver = self._drivers.get(kind.provisioner)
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
        name, ref, affinity = volume.metadata.name, volume.spec.claim_ref, volume.spec.node_affinity.required
        if not present:
            self._available.discard(name)
            if ref:
                self._reserved[ref.key].remove(name)
                if not self._reserved[ref.key]:
                    del self._reserved[ref.key]
        elif ref:
            self._reserved[ref.key].add(name)
        elif volume.status.phase == "Available":
            terms = affinity.node_selector_terms if affinity else None
            self._available.add(name, *[Selector(t.match_expressions) for t in terms or ()] or [Selector()])
        self._changed(())

    def _capacity_moved(self, capacity: Capacity, present: bool) -> None:
        if not present:
            self._capacity_index.discard(capacity.metadata.key)
        elif capacity.node_topology:
            self._capacity_index.add(capacity.metadata.key, capacity.node_topology.compiled())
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


def _holds(volume: PersistentVolume, claim: Claim) -> bool:
    return (
        volume.class_name == claim.class_name
        and volume.size >= claim.size
        and volume.spec.volume_mode == claim.spec.volume_mode
        and volume.spec.volume_attributes_class_name == claim.spec.volume_attributes_class_name
        and volume.metadata.deletion_timestamp is None
    )


def _in_zone(volume: PersistentVolume, node: NodeSpec) -> bool:
    """Old volumes name their zones in labels. A node with no such label is in a one-zone cluster."""
    keys = _NEWER_LABEL.keys() & volume.metadata.labels.keys()
    if not keys or _NEWER_LABEL.keys().isdisjoint(node.labels):
        return True
    return all(
        node.labels.get(key, node.labels.get(_NEWER_LABEL[key])) in zones
        for key in keys
        if all(zones := volume.metadata.labels[key].split("__"))
    )
