"""What a namespace's annotations say about the queue of its applications."""

import logging
from collections.abc import Mapping

import msgspec
from msgspec import Struct

from fairfill.kube import names
from fairfill.kube.asking import LONGEST_NAME, LONGEST_TEXT, shortened
from fairfill.kube.spelling import OF_NAMESPACES, stray_keys
from fairfill.kubeclient.api import Api
from fairfill.kubeclient.objects import Meta, Object
from fairfill.kubeclient.sizing import MOST_RESOURCES
from fairfill.model.events import NamespaceQuotaChanged
from fairfill.model.resources import VCORE, Resources, parse_amount

log = logging.getLogger(__name__)


class NamespaceTerms(Struct, frozen=True):
    tags: Mapping[str, str]
    max: Resources | None = None
    guaranteed: Resources | None = None
    max_apps: int | None = None

    @property
    def quota(self) -> NamespaceQuotaChanged:
        return NamespaceQuotaChanged(self.tags["namespace"], self.max, self.guaranteed, self.max_apps)


def read_terms(namespace: Meta, before: NamespaceTerms | None = None) -> NamespaceTerms:
    """A value that cannot be read stays as it was, so that a slip in an edit lifts no quota."""
    before = before or NamespaceTerms({})
    annotations = namespace.annotations
    if misspelt := stray_keys(namespace, OF_NAMESPACES):
        log.warning("namespace %s: %s", namespace.name, misspelt)
    tags = {"namespace": namespace.name}
    if parent := annotations.get(names.PARENT_QUEUE, "").strip():
        tags["namespace.parentqueue"] = shortened(parent, LONGEST_TEXT)
    old_keys = {"cpu": names.NAMESPACE_MAX_CPU, "memory": names.NAMESPACE_MAX_MEMORY}
    old_quota = {resource: annotations[key] for resource, key in old_keys.items() if annotations.get(key)}
    quota = annotations.get(names.NAMESPACE_QUOTA) or msgspec.json.encode(old_quota).decode()
    max_apps = annotations.get(names.NAMESPACE_MAX_APPS, "").strip()
    if max_apps and not (max_apps.isdecimal() and len(max_apps) < 19):
        log.warning("namespace %s: ignoring %s: not a whole number", namespace.name, names.NAMESPACE_MAX_APPS)
        max_apps = "" if before.max_apps is None else str(before.max_apps)
    return NamespaceTerms(
        tags,
        _amounts(namespace.name, names.NAMESPACE_QUOTA, quota, before.max),
        _amounts(
            namespace.name,
            names.NAMESPACE_GUARANTEED,
            annotations.get(names.NAMESPACE_GUARANTEED),
            before.guaranteed,
        ),
        int(max_apps) if max_apps else None,
    )


def _amounts(namespace: str, key: str, text: str | None, before: Resources | None) -> Resources | None:
    try:
        written = msgspec.json.decode(text or "{}", type=dict[str, str | int | float])
        if len(written) > MOST_RESOURCES or any(len(name) > LONGEST_NAME for name in written):
            raise ValueError(f"it may name {MOST_RESOURCES} resources, of {LONGEST_NAME} characters each")
        named = {VCORE if name == "cpu" else name: str(amount) for name, amount in written.items()}
        return {name: parse_amount(name, amount) for name, amount in named.items()} or None
    except ValueError as error:
        log.warning("namespace %s: ignoring %s: %s", namespace, key, error)
        return before


class _Namespaces(Struct):
    items: list[Object] | None = None


async def namespace_uid(api: Api, name: str) -> str:
    """Empty if there is no such namespace. We may list namespaces, but not get one."""
    found = await api.get(
        "/api/v1/namespaces", _Namespaces, params={"fieldSelector": f"metadata.name={name}"}
    )
    return found.items[0].metadata.uid if found.items else ""
