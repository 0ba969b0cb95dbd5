"""The volumes that no claim has yet, in pools of alike ones, so that finding one does not try them all."""

from bisect import bisect_left, insort
from collections.abc import Collection, Iterator

from msgspec import Struct

from fairfill.kube.constraints.fields import NodeSelector
from fairfill.kube.constraints.index import SelectorIndex
from fairfill.kube.constraints.nodes import NAME, selects
from fairfill.kube.constraints.storage_objects import Claim, PersistentVolume
from fairfill.model.selectors import Selector
from fairfill.model.specs import NodeSpec

_NEWER_LABEL = {
    f"{prefix}/{level}": f"topology.kubernetes.io/{level}"
    for prefix in ("failure-domain.beta.kubernetes.io", "topology.kubernetes.io")
    for level in ("zone", "region")
}


class _Pool(Struct, frozen=True, gc=False, cache_hash=True):
    """All that its volumes have in common. They differ only in size and in other labels."""

    affinity: NodeSelector | None
    zones: tuple[str | None, ...]
    access_modes: frozenset[str]
    volume_mode: str
    attributes_class: str


class SpareVolumes:
    """Of one storage class."""

    def __init__(self) -> None:
        self.pools_made = 0
        self._volumes: dict[str, PersistentVolume] = {}
        self._pools: dict[_Pool, list[tuple[int, str]]] = {}  # Sizes and names, in order.
        self._index: SelectorIndex[_Pool] = SelectorIndex()  # By node affinity: local disks are many.

    def __bool__(self) -> bool:
        return bool(self._volumes)

    def add(self, volume: PersistentVolume) -> None:
        self._volumes[volume.metadata.name], pool = volume, _pool_of(volume)
        if pool not in self._pools:
            self.pools_made += 1
            self._pools[pool] = []
            terms = pool.affinity.terms if pool.affinity else ()
            self._index.add(pool, [term.match_expressions + term.match_fields for term in terms] or [()])
        insort(self._pools[pool], (volume.size, volume.metadata.name))

    def discard(self, name: str) -> None:
        if volume := self._volumes.pop(name, None):
            pool = _pool_of(volume)
            sizes = self._pools[pool]
            del sizes[bisect_left(sizes, (volume.size, name))]
            if not sizes:
                del self._pools[pool]
                self._index.discard(pool)

    def pools_at(self, node: NodeSpec) -> Iterator[list[tuple[int, str]]]:
        for pool in self._index.candidates(node.labels, (NAME, node.name)):
            if not unreachable(self._volumes[self._pools[pool][0][1]], node):
                yield self._pools[pool]

    def smallest(self, claim: Claim, node: NodeSpec, taken: Collection[str | None]) -> str | None:
        selector = claim.spec.selector.compiled() if claim.spec.selector else Selector()
        suitable = []
        for sizes in self.pools_at(node):
            for position in range(bisect_left(sizes, (claim.size, "")), len(sizes)):
                volume = self._volumes[sizes[position][1]]
                if not (volume.holds(claim) and claim.spec.access_modes <= volume.spec.access_modes):
                    break
                if volume.metadata.name not in taken and selector.matches(volume.metadata.labels):
                    suitable.append(sizes[position])
                    break
        return min(suitable)[1] if suitable else None


def unreachable(volume: PersistentVolume, node: NodeSpec) -> str | None:
    if not selects(volume.spec.node_affinity.required, node):
        return "do not match the node affinity of its volume"
    return None if _in_zone(volume, node) else "are outside the zone of its volume"


def _pool_of(volume: PersistentVolume) -> _Pool:
    spec, zones = volume.spec, tuple(map(volume.metadata.labels.get, _NEWER_LABEL))
    return _Pool(
        spec.node_affinity.required,
        zones,
        spec.access_modes,
        spec.volume_mode,
        spec.volume_attributes_class_name,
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
