"""Finds a config inside what Kubernetes users keep it in: ConfigMaps and Helm values."""

from collections.abc import Iterable, Iterator

from fairfill.config.problems import ConfigError, Problem, Source
from fairfill.config.yaml_tree import Node


def mappings_with(nodes: Iterable[Node], *keys: str) -> Iterator[Node]:
    """Each outermost mapping that has one of the keys. Values may sit under a chart's or a release's name."""
    for node in nodes:
        if any(key in node.entries for key in keys):
            yield node
        else:
            yield from mappings_with(node.items or node.entries.values(), *keys)


def configmaps(documents: Iterable[Node]) -> Iterator[Node]:
    """Those among the documents, and in lists such as `kubectl get` prints."""
    for document in documents:
        if document.get("kind").text == "ConfigMap":
            yield document
        elif document.get("kind").text.endswith("List"):
            yield from configmaps(document.get("items").items)


def embedded(node: Node, outer: Source, key: str) -> tuple[bytes, Source]:
    """The text of an entry that holds a whole file. Only a `|` block keeps its lines in the outer file."""
    if isinstance(node.value, list | dict):
        fix = f"write `{key}: |` so that the block below is text"
        raise ConfigError(Problem(outer.name, node.line, key, "must be text, but is a block", fix))
    if node.text_line:
        return node.text.encode(), Source(outer.name, node.text_line)
    return node.text.encode(), Source(f"{outer.name}[{key}]")
