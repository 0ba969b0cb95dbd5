"""Loads queues from a bare queues.yaml, from ConfigMaps or from Helm values."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct, to_builtins

from fairfill.config.builtin import KUBERNETES
from fairfill.config.decoding import decode
from fairfill.config.partitions import read_partitions
from fairfill.config.problems import ConfigError, Findings, Place, Problem, Source, in_file_order, read_file
from fairfill.config.settings import Setting, configmap_settings, split_settings
from fairfill.config.wrappers import configmaps, mappings_with
from fairfill.config.yaml_tree import Node, read_documents
from fairfill.model.queues import PartitionConfig

BUILT_IN = "built-in"
CONFIGMAP_NAMES = ("yunikorn-defaults", "yunikorn-configs")  # The later one wins, key by key.
_NO_QUEUES = "holds no queues, so the built-in configuration applies"
_CHECKSUM_ENTRY = re.compile(rb"checksum: [^\n]{0,64}")


class LoadedConfig(Struct, frozen=True):
    partition: PartitionConfig
    document: dict[str, Any]  # As written, but with a root, lower-case keys, and no empty entries.
    checksum: str
    extra: dict[str, str]  # The ConfigMap's other settings.
    warnings: tuple[Problem, ...]
    source: str  # BUILT_IN when the input held no queues.


def load_config(path: Path, builtin: str = KUBERNETES) -> LoadedConfig:
    return parse_config(read_file(path), str(path), builtin)


def parse_config(text: str | bytes, source: str = "queues.yaml", builtin: str = KUBERNETES) -> LoadedConfig:
    """Raises ConfigError with every mistake. `builtin` stands in for a text that holds no queues."""
    data = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    findings = Findings()
    return config_from_documents(
        read_documents(data, Source(source), findings), data, source, findings, builtin
    )


def config_from_documents(
    documents: list[Node], data: bytes, source: str, findings: Findings, builtin: str = KUBERNETES
) -> LoadedConfig:
    """For a caller that has read `data` already, to see what kind of file it is."""
    origin = Source(source)
    if not any(map(_is_queue_file, documents)):
        if layers := _configmap_layers(documents, origin, findings) or _helm_layers(documents, origin):
            return _from_settings(layers, source, findings, builtin)
        if nested := list(mappings_with(documents, "partitions")):
            documents = nested
        elif any("kind" in document.entries for document in documents):
            fix = f"expected a ConfigMap named {CONFIGMAP_NAMES[-1]}, or one with a queues.yaml key"
            raise ConfigError(Problem(source, cause="holds Kubernetes objects, but no queues", fix=fix))
    if not documents:
        findings.warn(Problem(source, cause=_NO_QUEUES))
    return _build(documents, data, origin, findings, builtin, {})


def config_from_configmaps(maps: Iterable[Mapping[str, Any]]) -> LoadedConfig:
    """From objects as the API server sends them. Those with other names than YuniKorn's are left out."""
    findings = Findings()
    by_name = {configmap["metadata"]["name"]: configmap for configmap in maps}
    layers = []
    for name in filter(by_name.__contains__, CONFIGMAP_NAMES):
        sections = {
            section: Node({key: Node(text, 0) for key, text in (by_name[name].get(section) or {}).items()}, 0)
            for section in ("data", "binaryData")
        }
        layers.append(configmap_settings(Node(sections, 0), Source(name), findings))
    return _from_settings(layers, "", findings, KUBERNETES)


def holds_queues(documents: list[Node]) -> bool:
    keys = ("partitions", "queues.yaml", "queues.yaml.gz")
    named = (each.get("metadata").get("name").text in CONFIGMAP_NAMES for each in configmaps(documents))
    return any(named) or any(each.get(key).value for each in mappings_with(documents, *keys) for key in keys)


def _is_queue_file(document: Node) -> bool:
    return any(key.lower() == "partitions" for key in document.entries)


def _configmap_layers(documents: list[Node], source: Source, findings: Findings) -> list[dict[str, Setting]]:
    def name(configmap: Node) -> str:
        return configmap.get("metadata").get("name").text

    found = list(configmaps(documents))
    chosen = [each for wanted in CONFIGMAP_NAMES for each in found if name(each) == wanted]
    others = [each for each in found if name(each) not in CONFIGMAP_NAMES and _has_queues(each)]
    if any(map(_has_queues, chosen)):
        for each in others:
            Place(findings, source.name, each.line).warn(f"the ConfigMap {name(each)[:80]} is never read")
        others = []
    names = [name(each) for each in chosen]
    if len(others) > 1 or len(set(names)) < len(names):
        lines = ", ".join(str(each.line) for each in (others if len(others) > 1 else chosen)[:10])
        cause = f"has rival ConfigMaps on lines {lines}"
        raise ConfigError(Problem(source.name, cause=cause, fix="keep one of them in this file"))
    return [configmap_settings(each, source, findings) for each in chosen + others]


def _has_queues(configmap: Node) -> bool:
    data = configmap.get("data").entries
    in_text = any("partitions:" in node.text for node in data.values())
    return in_text or "queues.yaml" in data or "queues.yaml.gz" in configmap.get("binaryData").entries


def _helm_layers(documents: list[Node], source: Source) -> list[dict[str, Setting]]:
    blocks = [values.get("yunikornDefaults") for values in mappings_with(documents, "yunikornDefaults")]
    if not any(block.entries for block in blocks):
        blocks = list(mappings_with(documents, "queues.yaml")) or blocks
    if len(blocks) > 1:
        cause = f"has rival queue settings on lines {', '.join(str(block.line) for block in blocks[:10])}"
        raise ConfigError(Problem(source.name, cause=cause, fix="keep one of them in this file"))
    return [{key: Setting(node, source) for key, node in block.entries.items()} for block in blocks]


def _from_settings(
    layers: list[dict[str, Setting]], file: str, findings: Findings, builtin: str
) -> LoadedConfig:
    queues, extra = split_settings(layers, findings)
    if queues is None and file:
        findings.warn(Problem(file, cause=_NO_QUEUES))
    data, source = queues or (b"", Source(BUILT_IN))
    return _build(read_documents(data, source, findings), data, source, findings, builtin, extra)


def _build(
    documents: list[Node],
    data: bytes,
    source: Source,
    findings: Findings,
    builtin: str,
    extra: dict[str, str],
) -> LoadedConfig:
    if not documents:
        data, source = builtin.encode(), Source(BUILT_IN)
        documents = read_documents(data, source)
    for ignored in documents[1:]:
        Place(findings, source.name, ignored.line).warn("this document is ignored; only the first is read")
    at = Place(findings, source.name, documents[0].line)
    document = decode(_without_status(documents[0]), at)
    partition = read_partitions(document, at)
    findings.raise_errors()
    checksum = hashlib.sha256(_CHECKSUM_ENTRY.sub(b"", data, count=1)).hexdigest().upper()
    normalised = {"partitions": _pruned(to_builtins(document.partitions))}
    warnings = tuple(in_file_order(findings.warnings))
    return LoadedConfig(partition, normalised, checksum, extra, warnings, source.name)


def _without_status(document: Node) -> Node:
    """What `GET /ws/v1/config` answers, here or in YuniKorn, is a queue file and the server's state."""
    if not any(key.lower() == "deadlockdetectionenabled" for key in document.entries):
        return document
    entries = document.entries.items()
    return Node({key: node for key, node in entries if key.lower() == "partitions"}, document.line)


def _pruned(value: Any) -> Any:
    if isinstance(value, list):
        return [_pruned(item) for item in value]
    if isinstance(value, dict):
        return {key: kept for key, item in value.items() if (kept := _pruned(item)) != {}}
    return value
