"""Keeps the promises made to a pod's unbound claims, which must happen before the pod is bound."""

import asyncio

from fairfill.kube.constraints.rules import PodRules
from fairfill.kube.constraints.storage_objects import SELECTED_NODE
from fairfill.kube.constraints.volumes import Promise, Volumes
from fairfill.kubeclient.api import Api
from fairfill.model.specs import NodeSpec

BIND_TIMEOUT_SECONDS = 600
_POLL_SECONDS = 0.1  # Of our own mirrors, not of the API server.


class VolumeError(ValueError):
    """The pod must be placed again, because its volumes cannot be had on this node."""


async def bind_volumes(api: Api, volumes: Volumes, rules: PodRules, node: NodeSpec) -> None:
    _check(volumes.promise(rules, node))
    claims = volumes.storage.claims
    promises = [volumes.promises[key] for key in rules.claims if not claims[key].bound]
    try:
        async with asyncio.timeout(BIND_TIMEOUT_SECONDS):
            for promise in promises:
                async with promise.writing:
                    promise.written_over = promise.written_over or await _write(api, volumes, promise)
            while not all([_is_kept(volumes, promise) for promise in promises]):  # noqa: C419 (each may raise)
                await asyncio.sleep(_POLL_SECONDS)
    except Exception as error:
        for promise in promises:
            if volumes.promises.get(promise.claim.metadata.key) is promise:
                volumes.withdraw(promise.claim.metadata.key)
        if isinstance(error, TimeoutError):
            raise VolumeError(f"its volumes were not ready within {BIND_TIMEOUT_SECONDS} s") from None
        raise
    # A provisioner may have put the volume somewhere else than we asked.
    _check(volumes.promise(rules, node))


def _check(reason: str | None) -> None:
    if reason:
        raise VolumeError(f"the chosen node is now one of those that {reason}")


async def _write(api: Api, volumes: Volumes, promise: Promise) -> str:
    """The version in each patch makes the API server refuse it if another scheduler got there first."""
    meta = volumes.storage.claims.get(promise.claim.metadata.key, promise.claim).metadata
    if promise.volume is None:
        if meta.annotations.get(SELECTED_NODE, promise.node) != promise.node:
            raise VolumeError(f"claim {meta.key} is being provisioned on another node")
        change = {"resourceVersion": meta.resource_version, "annotations": {SELECTED_NODE: promise.node}}
        path = f"/api/v1/namespaces/{meta.namespace}/persistentvolumeclaims/{meta.name}"
        await api.patch(path, {"metadata": change})
        return meta.resource_version
    volume = volumes.storage.volumes.get(promise.volume)
    if volume is None or (volume.spec.claim_ref and not volume.is_reserved_for(promise.claim)):
        raise VolumeError(f"volume {promise.volume} is no longer free")
    change = {"resourceVersion": volume.metadata.resource_version}
    if volume.spec.claim_ref is None:
        change["annotations"] = {"pv.kubernetes.io/bound-by-controller": "yes"}
    ref = {"namespace": meta.namespace, "name": meta.name, "uid": meta.uid}
    ref |= {"apiVersion": "v1", "kind": "PersistentVolumeClaim"}
    await api.patch(
        f"/api/v1/persistentvolumes/{promise.volume}", {"metadata": change, "spec": {"claimRef": ref}}
    )
    return volume.metadata.resource_version


def _is_kept(volumes: Volumes, promise: Promise) -> bool:
    storage, key = volumes.storage, promise.claim.metadata.key
    claim = storage.claims.get(key)
    if claim is None or claim.metadata.uid != promise.claim.metadata.uid:
        raise VolumeError(f"claim {key} was deleted")
    if claim.bound:
        return claim.spec.volume_name in storage.volumes
    if promise.volume:
        volume = storage.volumes.get(promise.volume)
        if volume is None or not (
            volume.is_reserved_for(claim) or volume.metadata.resource_version == promise.written_over
        ):
            raise VolumeError(f"volume {promise.volume} is no longer free")
    # A provisioner that cannot serve the node says so by removing the annotation.
    elif claim.metadata.resource_version != promise.written_over and (
        claim.metadata.annotations.get(SELECTED_NODE) != promise.node
    ):
        raise VolumeError(f"no volume could be provisioned for claim {key} on node {promise.node}")
    return False
