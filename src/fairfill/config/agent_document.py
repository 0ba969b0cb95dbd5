"""Reads Volcano's agent config as Go would: keys in any case, null as unset, and no loose numbers."""

import re
from collections.abc import Iterator, Mapping

import msgspec

from fairfill.config.problems import Place, quoted
from fairfill.config.yaml_tree import Node
from fairfill.model.selectors import LabelSelector, Selector

MAX_ITEMS = 10_000
LONGEST_VALUE = 100

Value = bool | int | str
# By block and field, such as ("evictingConfig", "evictingCPUHighWatermark").
Fields = dict[tuple[str, str], Value]

# Those of Volcano 1.13, and for the later blocks their own.
BLOCKS: dict[str, dict[str, Value]] = {
    "nodeLabelConfig": {"nodeColocationEnable": True, "nodeOverSubscriptionEnable": False},
    "cpuQosConfig": {"enable": True},
    "cpuBurstConfig": {"enable": True},
    "memoryQosConfig": {"enable": True},
    "memoryQosV2Config": {"enable": False},
    "networkQosConfig": {
        "enable": True,
        "onlineBandwidthWatermarkPercent": 80,
        "offlineLowBandwidthPercent": 10,
        "offlineHighBandwidthPercent": 40,
        "qosCheckInterval": 10_000_000,
    },
    "overSubscriptionConfig": {"enable": True, "overSubscriptionTypes": "cpu,memory"},
    "evictingConfig": {
        "evictingCPUHighWatermark": 80,
        "evictingMemoryHighWatermark": 60,
        "evictingCPULowWatermark": 30,
        "evictingMemoryLowWatermark": 30,
    },
    "cpuThrottlingConfig": {
        "enable": False,
        "cpuThrottlingThreshold": 80,
        "cpuJitterLimitPercent": 1,
        "cpuRecoverLimitPercent": 10,
    },
}
DEFAULTS: Fields = {(block, name): value for block, each in BLOCKS.items() for name, value in each.items()}
# Under `fairfill serve` the watermarks cover the whole machine, and on a node only what is left for pods.
MACHINE_DEFAULTS: Fields = DEFAULTS | {
    ("evictingConfig", "evictingCPUHighWatermark"): 95,
    ("evictingConfig", "evictingMemoryHighWatermark"): 85,
}
_LABEL_VALUE = re.compile(r"([A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?)?")
_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,17})")


def entries(
    node: Node, known: Mapping[str, object] | tuple[str, ...], at: Place
) -> Iterator[tuple[str, Node]]:
    """Those that are set, under their proper spelling."""
    if node.value is not None and not isinstance(node.value, dict):
        at.unreadable(f"must be a block of keys, but is {_kind(node)}", f"its keys are {', '.join(known)}")
    spellings = {name.lower(): name for name in known}
    for written, entry in node.entries.items():
        if (name := spellings.get(written.lower())) is None:
            fix = at.suggest(written, known, f"the keys here are {', '.join(known)}")
            at.add(written, entry.line).warn("is not a known key, so it is ignored", fix)
        elif entry.value is not None:
            at.add(name, entry.line)
            yield name, entry


def items(node: Node, at: Place) -> Iterator[tuple[Node, Place]]:
    if not isinstance(node.value, list):
        at.unreadable(
            f"must be a list, but is {_kind(node)}", "write it as [...], or with '- ' before each item"
        )
    at.count("entries and expressions", len(node.items), MAX_ITEMS)
    for index, item in enumerate(node.items):
        yield item, at.add(index, item.line)


def read_block(block: str, node: Node, at: Place) -> Fields:
    fields: Fields = {}
    for name, entry in entries(node, BLOCKS[block], at):
        if (value := _value(entry, type(BLOCKS[block][name]), at / name)) is not None:
            fields[block, name] = value
    return fields


def read_selector(node: Node, at: Place) -> Selector | None:
    """None for a malformed one, which Volcano lets match no node."""
    plain: dict[str, object] = {}
    for name, entry in entries(node, ("matchLabels", "matchExpressions"), at):
        if name == "matchLabels":
            if not isinstance(entry.value, dict):
                (at / name).unreadable(f"must be a block of labels, but is {_kind(entry)}")
            plain[name] = {key: _texts(value) for key, value in entry.entries.items()}
        else:
            plain[name] = [
                {key: _texts(value) for key, value in entries(item, ("key", "operator", "values"), place)}
                for item, place in items(entry, at / name)
            ]
    if not plain and any(entry.value is not None for entry in node.entries.values()):
        at.warn("matches every node, as it does in Volcano", "put the labels under matchLabels")
    try:
        selector = msgspec.convert(plain, LabelSelector).compiled()
        for value in (value for each in selector.requirements for value in each.values):
            if not _LABEL_VALUE.fullmatch(value):
                raise ValueError(f"no label can have the value {quoted(value)}")
    except ValueError as error:
        at.warn(f"matches no node, because it is malformed: {error}")
        return None
    return selector


def _texts(node: Node) -> object:
    """A label's value is text, even when it looks like `true` or `2`."""
    if isinstance(node.value, list):
        return [_texts(item) for item in node.value]
    return node.value or ""


def _value(node: Node, kind: type, at: Place) -> Value | None:
    if len(node.text) > LONGEST_VALUE:  # Each nodesConfig entry is checked with all that it inherits.
        at.unreadable(f"is longer than the limit of {LONGEST_VALUE} characters")
        return None
    if kind is str and isinstance(node.value, str):
        return node.text
    if kind is bool and node.plain and node.text.lower() in ("true", "false"):
        return node.text.lower() == "true"
    if kind is int and node.plain and _INTEGER.fullmatch(node.text):
        return int(node.text)
    wanted = {str: "text", bool: "true or false", int: "a whole number"}[kind]
    would_do = not node.plain and (node.text.lower() in ("true", "false") or _INTEGER.fullmatch(node.text))
    at.unreadable(f"must be {wanted}, but is {_kind(node)}", "remove the quotes" if would_do else "")
    return None


def _kind(node: Node) -> str:
    if isinstance(node.value, list | dict):
        return "a list" if isinstance(node.value, list) else "a block of keys"
    return quoted(node.text) if node.plain else f"the text {quoted(node.text)}"
