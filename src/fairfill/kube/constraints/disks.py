"""The disk types that are built into Kubernetes: which may be shared, and which CSI driver attaches each."""

from collections.abc import Iterator

from fairfill.kube.constraints.fields import DiskSources
from fairfill.kube.constraints.rules import Attachment, Use

DRIVER_OF_PROVISIONER = {
    "kubernetes.io/aws-ebs": "ebs.csi.aws.com",
    "kubernetes.io/azure-disk": "disk.csi.azure.com",
    "kubernetes.io/cinder": "cinder.csi.openstack.org",
    "kubernetes.io/gce-pd": "pd.csi.storage.gke.io",
    "kubernetes.io/portworx-volume": "pxd.portworx.com",
}


def attachment_of(sources: DiskSources) -> Attachment | None:
    for provisioner, disk in (
        ("aws-ebs", sources.aws_elastic_block_store),
        ("azure-disk", sources.azure_disk),
        ("cinder", sources.cinder),
        ("gce-pd", sources.gce_persistent_disk),
        ("portworx-volume", sources.portworx_volume),
    ):
        if disk:
            driver = DRIVER_OF_PROVISIONER[f"kubernetes.io/{provisioner}"]
            return Attachment(driver, disk.volume_id or disk.pd_name or disk.disk_uri)
    return None


def uses_of(sources: DiskSources) -> Iterator[Use]:
    if disk := sources.aws_elastic_block_store:
        yield Use(f"disk {disk.volume_id}", exclusive=True)
    if disk := sources.gce_persistent_disk:
        yield Use(f"disk {disk.pd_name}", exclusive=not disk.read_only)
    if disk := sources.iscsi:
        yield Use(f"iSCSI target {disk.iqn}", exclusive=not disk.read_only)
    if disk := sources.rbd:
        for monitor in disk.monitors:
            yield Use(f"RBD image {disk.pool}/{disk.image} at {monitor}", exclusive=not disk.read_only)
