"""YuniKorn's ConfigMaps: how they merge, which keys it reads, and which holds the queues."""

import base64
import gzip
import io
import re
import zlib
from collections.abc import Iterable

from msgspec import Struct

from fairfill.config.problems import MAX_BYTES, Findings, Place, Source, quoted
from fairfill.config.wrappers import embedded
from fairfill.config.yaml_tree import Node

_DURATION = (r"[+-]?(0|([0-9.]+(ns|us|µs|ms|s|m|h))+)", "a duration such as 30s")
_INTEGER = (r"[+-]?[0-9]{1,19}", "a whole number")
_BOOLEAN = (r"[01tTfF]|true|True|TRUE|false|False|FALSE", "true or false")
_FORMS = {
    "service.schedulingInterval": _DURATION,
    "service.volumeBindTimeout": _DURATION,
    "service.dispatchTimeout": _DURATION,
    "service.eventChannelCapacity": _INTEGER,
    "service.placeholderRunAsUser": _INTEGER,
    "service.placeholderRunAsGroup": _INTEGER,
    "service.placeholderFsGroup": _INTEGER,
    "service.disableGangScheduling": _BOOLEAN,
    "service.enableConfigHotRefresh": _BOOLEAN,
    "kubernetes.qps": _INTEGER,
    "kubernetes.burst": _INTEGER,
}
_FREE_FORM = {
    "service": "clusterId policyGroup placeholderImage nodeInstanceTypeNodeLabelKey",
    "event": (
        "trackingEnabled requestCapacity ringBufferCapacity maxStreams maxStreamsPerHost RESTResponseSize"
    ),
    "health": "checkInterval",
    "log": "level",
    "admissionController.webHook": "amServiceName schedulerServiceAddress",
    "admissionController.filtering": (
        "processNamespaces bypassNamespaces labelNamespaces noLabelNamespaces generateUniqueAppId"
    ),
    "admissionController.accessControl": (
        "bypassAuth trustControllers systemUsers externalUsers externalGroups"
    ),
}
_KNOWN = {*_FORMS, *(f"{group}.{name}" for group, names in _FREE_FORM.items() for name in names.split())}
# The value of a switch that Fairfill does not honour, and why.
_ALWAYS = {
    "service.disableGangScheduling": (True, "gangs are always scheduled whole"),
    "service.enableConfigHotRefresh": (False, "changes are always followed"),
}
_LOG_LEVEL = re.compile(r"log\..+\.level")


class Setting(Struct, frozen=True):
    node: Node
    source: Source


def configmap_settings(configmap: Node, source: Source, findings: Findings) -> dict[str, Setting]:
    settings = {key: Setting(node, source) for key, node in configmap.get("data").entries.items()}
    budget = MAX_BYTES
    for key, node in configmap.get("binaryData").entries.items():
        at = Place(findings, source.name, node.line, key[:80])
        if not key.endswith(".gz"):
            at.warn("is never read, because binaryData keys must end in .gz")
            continue
        try:
            data = gzip.GzipFile(fileobj=io.BytesIO(base64.b64decode(node.text))).read(budget + 1)
            if (budget := budget - len(data)) < 0:
                at.error(f"unpacks to more than the limit of {MAX_BYTES // 2**20} MiB")
                break
            settings[key.removesuffix(".gz")] = Setting(Node(data.decode(), node.line), source)
        except (EOFError, OSError, ValueError, zlib.error) as error:
            cause = f"is cut short, or is not gzipped UTF-8 text in base64: {error}"
            at.error(cause, "make it with `gzip -c FILE | base64 -w0`")
    return settings


def split_settings(
    layers: Iterable[dict[str, Setting]], findings: Findings
) -> tuple[tuple[bytes, Source] | None, dict[str, str]]:
    """The queue file, if there is one, and the other settings."""
    merged = {key: setting for layer in layers for key, setting in layer.items()}
    group = merged.get("service.policyGroup")
    queues_key = f"{group.node.text if group else 'queues'}.yaml"
    for key, setting in merged.items():
        at, text = Place(findings, setting.source.name, setting.node.line, key[:80]), setting.node.text
        if key in _FORMS and not re.fullmatch(_FORMS[key][0], text):
            at.error(f"{quoted(text)} cannot be read", f"write {_FORMS[key][1]}")
        elif key in _ALWAYS and (text[0] in "1tT") == _ALWAYS[key][0]:
            at.warn(f"has no effect, because {_ALWAYS[key][1]}", "remove it")
        elif key != queues_key and key not in _KNOWN and not _LOG_LEVEL.fullmatch(key):
            at.warn("is never read", at.suggest(key, [queues_key, *_KNOWN], f"queues go under {queues_key}"))
    extra = {key: setting.node.text for key, setting in merged.items() if not key.endswith(".yaml")}
    queues = merged.get(queues_key)
    return embedded(queues.node, queues.source, queues_key) if queues else None, extra
