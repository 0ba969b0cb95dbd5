"""The storage objects that placement depends on, as the API server sends them."""

from functools import lru_cache

from msgspec import field

from fairfill.kube.constraints.fields import DiskSources, Fields, NodeSelector
from fairfill.kubeclient.objects import Meta
from fairfill.model.resources import parse_amount
from fairfill.model.selectors import LabelSelector

SELECTED_NODE = "volume.kubernetes.io/selected-node"
_BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
_OLD_CLASS = "volume.beta.kubernetes.io/storage-class"


@lru_cache(maxsize=1024)
def _size(text: str) -> int:
    try:
        return parse_amount("storage", text)
    except ValueError:  # The API server accepts sizes beyond 63 bits.
        return 2**63


class Stored(Fields, frozen=True):
    metadata: Meta


class Status(Fields, frozen=True):
    phase: str = ""


class Size(Fields, frozen=True):
    storage: str = "0"


class ClaimResources(Fields, frozen=True):
    requests: Size = Size()


class ClaimSpec(Fields, frozen=True):
    access_modes: frozenset[str] = frozenset()
    resources: ClaimResources = ClaimResources()
    selector: LabelSelector | None = None
    storage_class_name: str = ""
    volume_attributes_class_name: str = ""
    volume_mode: str = "Filesystem"
    volume_name: str = ""


class Claim(Stored, frozen=True):
    spec: ClaimSpec = ClaimSpec()
    status: Status = Status()

    @property
    def class_name(self) -> str:
        return self.metadata.annotations.get(_OLD_CLASS, self.spec.storage_class_name)

    @property
    def size(self) -> int:
        return _size(self.spec.resources.requests.storage)

    @property
    def bound(self) -> bool:
        return bool(self.spec.volume_name) and _BIND_COMPLETED in self.metadata.annotations


class ClaimReference(Fields, frozen=True):
    namespace: str = ""
    name: str = ""
    uid: str = ""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class CsiSource(Fields, frozen=True):
    driver: str
    volume_handle: str


class VolumeAffinity(Fields, frozen=True):
    required: NodeSelector | None = None


class VolumeSpec(DiskSources, frozen=True):
    access_modes: frozenset[str] = frozenset()
    capacity: Size = Size()
    claim_ref: ClaimReference | None = None
    csi: CsiSource | None = None
    node_affinity: VolumeAffinity = VolumeAffinity()
    storage_class_name: str = ""
    volume_attributes_class_name: str = ""
    volume_mode: str = "Filesystem"


class PersistentVolume(Stored, frozen=True):
    spec: VolumeSpec = VolumeSpec()
    status: Status = Status()

    @property
    def class_name(self) -> str:
        return self.metadata.annotations.get(_OLD_CLASS, self.spec.storage_class_name)

    @property
    def size(self) -> int:
        return _size(self.spec.capacity.storage)

    @property
    def is_spare(self) -> bool:
        return self.status.phase == "Available" and not (
            self.spec.claim_ref or self.metadata.deletion_timestamp
        )

    def holds(self, claim: Claim) -> bool:
        return (
            self.class_name == claim.class_name
            and self.spec.volume_mode == claim.spec.volume_mode
            and self.spec.volume_attributes_class_name == claim.spec.volume_attributes_class_name
            and self.size >= claim.size
            and self.metadata.deletion_timestamp is None
        )

    def is_reserved_for(self, claim: Claim) -> bool:
        ref, meta = self.spec.claim_ref, claim.metadata
        return ref is not None and ref.key == meta.key and ref.uid in ("", meta.uid)


class TopologyRequirement(Fields, frozen=True):
    key: str
    values: tuple[str, ...]


class TopologyTerm(Fields, frozen=True):
    match_label_expressions: tuple[TopologyRequirement, ...] = ()


class StorageClass(Stored, frozen=True):
    provisioner: str = ""
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[TopologyTerm, ...] = ()


class DriverSpec(Fields, frozen=True):
    storage_capacity: bool = False


class Driver(Stored, frozen=True):
    spec: DriverSpec = DriverSpec()


class Capacity(Stored, frozen=True):
    storage_class_name: str = ""
    node_topology: LabelSelector | None = None
    capacity: str = "0"
    maximum_volume_size: str = ""

    @property
    def largest(self) -> int:
        return _size(self.maximum_volume_size or self.capacity)


class Allocatable(Fields, frozen=True):
    count: int | None = None


class NodeDriver(Fields, frozen=True):
    name: str
    allocatable: Allocatable = Allocatable()


class CsiNodeSpec(Fields, frozen=True):
    drivers: tuple[NodeDriver, ...] | None = None


class CsiNode(Stored, frozen=True):
    spec: CsiNodeSpec = CsiNodeSpec()


class AttachmentSource(Fields, frozen=True):
    volume_name: str = field(default="", name="persistentVolumeName")


class AttachmentSpec(Fields, frozen=True):
    node_name: str
    source: AttachmentSource = AttachmentSource()


class VolumeAttachment(Stored, frozen=True):
    spec: AttachmentSpec
