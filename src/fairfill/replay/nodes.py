"""Node lists: a CSV table, or what `kubectl get nodes` prints as JSON or YAML."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from fairfill.config.problems import (
    MAX_BYTES,
    ConfigError,
    Findings,
    Place,
    Problem,
    Source,
    quoted,
    read_file,
)
from fairfill.config.text import decoded, require_within
from fairfill.config.yaml_tree import read_documents
from fairfill.kubeclient.sizing import read_resources
from fairfill.model.resources import PODS
from fairfill.model.specs import NodeSpec, Taint
from fairfill.replay.node_table import read_table
from fairfill.replay.workload import UNLIMITED_PODS

MAX_NODES = 100_000
MAX_JSON_BYTES = 256 * 2**20  # kubectl prints about 15 KiB for each node,
MAX_JSON_OBJECTS = 2_000_000  # in about 100 objects.
_JSON = re.compile(r'\s*(\[\s*)?{\s*"')
_YAML = re.compile(r"^(- )?(apiVersion|kind|items|metadata):", re.MULTILINE)
_CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
_USE_KUBECTL = "give the output of `kubectl get nodes -o json`"


class _Metadata(Struct):
    name: str


class _Spec(Struct):
    unschedulable: bool = False
    taints: list[Taint] | None = None


class _Status(Struct):
    # People who write nodes by hand leave numbers unquoted.
    allocatable: dict[str, str | float] = {}
    capacity: dict[str, str | float] = {}


class _Node(Struct):
    metadata: _Metadata
    status: _Status
    spec: _Spec | None = None


class _Listing(Struct):
    items: list[_Node] | None = None  # Without them, the document is one node.


def read_nodes(path: Path) -> tuple[list[NodeSpec], tuple[Problem, ...]]:
    """The nodes that take work, and any warnings."""
    at = Place(Findings(), str(path))
    nodes: dict[str, NodeSpec] = {}
    for node, place in _listed(read_file(path, MAX_JSON_BYTES), at):
        place.count("nodes", 1, MAX_NODES)
        if nodes.setdefault(node.name, node) is not node:
            place.error(f"the node {quoted(node.name)} is listed twice", "remove or rename one")
    at.findings.raise_errors()
    if not nodes:
        raise ConfigError(Problem(at.file, cause="lists no nodes that take work"))
    return list(nodes.values()), tuple(at.findings.warnings)


def _listed(data: bytes, at: Place) -> Iterator[tuple[NodeSpec, Place]]:
    source = Source(at.file)
    encoding = json.detect_encoding(data)
    head = data[:4096].decode(encoding, "ignore")
    try:
        if _JSON.match(head):
            require_within(MAX_JSON_BYTES, data, at.file)
            at.count("JSON objects", data.count(b"{"), MAX_JSON_OBJECTS)
            return _schedulable(_from_json(decoded(data, source)), at)
        require_within(MAX_BYTES, data, at.file, f"for more, {_USE_KUBECTL}")
        if _YAML.search(head):
            documents = read_documents(data, source)
            items = [item for each in documents for item in each.get("items").items or each.items or [each]]
            nodes = msgspec.convert([item.to_builtins() for item in items], list[_Node], strict=False)
            return _schedulable(nodes, at)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ConfigError(
            Problem(at.file, cause=f"is not a list of nodes: {error}", fix=_USE_KUBECTL)
        ) from None
    return read_table(data.decode(encoding, "replace"), at)


def _from_json(text: str) -> list[_Node]:
    found = msgspec.json.decode(text, type=_Listing | list[_Node])
    if isinstance(found, list):
        return found
    return [msgspec.json.decode(text, type=_Node)] if found.items is None else found.items


def _schedulable(nodes: list[_Node], at: Place) -> Iterator[tuple[NodeSpec, Place]]:
    for node in nodes:
        name, spec = node.metadata.name, node.spec or _Spec()
        place = Place(at.findings, at.file, label=name[:80])
        quantities = node.status.allocatable or node.status.capacity
        try:
            capacity = read_resources({resource: str(amount) for resource, amount in quantities.items()})
        except ValueError as error:
            place.error(str(error))
            continue
        if not capacity:
            place.error("has no status.allocatable", _USE_KUBECTL)
        elif not spec.unschedulable and not any(taint.key in _CONTROL_PLANE for taint in spec.taints or ()):
            yield NodeSpec(name, {PODS: UNLIMITED_PODS, **capacity}), place
