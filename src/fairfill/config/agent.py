"""Finds and validates a VolcanoAgentConfig: bare, in its ConfigMap, or in Helm values."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from fairfill.config.agent_document import (
    BLOCKS,
    DEFAULTS,
    MACHINE_DEFAULTS,
    Fields,
    entries,
    items,
    read_block,
    read_selector,
)
from fairfill.config.problems import ConfigError, Findings, Place, Problem, Source
from fairfill.config.wrappers import embedded
from fairfill.config.yaml_tree import Node, read_documents
from fairfill.model.selectors import Selector

CONFIGMAP_KEY = "colocation-config"
MAX_BYTES = 2**20  # All that a ConfigMap can hold.
MAX_WRAPPERS = 3
_TOP_KEYS = ("globalConfig", "nodesConfig")
_BLOCK_KEYS = frozenset(map(str.lower, BLOCKS))
_NETWORK, _EVICTING, _THROTTLING = "networkQosConfig", "evictingConfig", "cpuThrottlingConfig"


class AgentConfig(Struct, frozen=True):
    """Only what the file sets; `agent_policy` merges it for a node."""

    everywhere: Fields = {}
    by_node: Sequence[tuple[Selector | None, Fields]] = ()
    warnings: Sequence[Problem] = ()


def is_agent_config(documents: Sequence[Node]) -> bool:
    return next(_candidates(documents), None) is not None


def parse_agent_config(text: bytes, name: str, defaults: Fields = DEFAULTS) -> AgentConfig:
    """Raises ConfigError with every mistake."""
    if len(text) > MAX_BYTES:
        raise ConfigError(Problem(name, cause="is larger than the limit of 1 MiB for an agent config"))
    node, source = _unwrap(text, Source(name), MAX_WRAPPERS)
    findings = Findings()
    top = Place(findings, source.name, node.line)
    parts = dict(entries(node, _TOP_KEYS, top))
    if not parts and (stray := [key for key in node.entries if key.lower() in _BLOCK_KEYS]):
        top.add(stray[0], node.entries[stray[0]].line).error("is in no block", "put it under globalConfig")
    everywhere: Fields = {}
    if "globalConfig" in parts:
        everywhere = _read_entry(parts["globalConfig"], top / "globalConfig", selects=False)[1]
    inherited = set(_mistakes(defaults | everywhere))
    _blame(defaults | everywhere, everywhere, top / "globalConfig", set())
    by_node = []
    if "nodesConfig" in parts:
        for item, place in items(parts["nodesConfig"], top / "nodesConfig"):
            selector, fields = _read_entry(item, place, selects=True)
            _blame(defaults | everywhere | fields, fields, place, inherited)
            by_node.append((selector, fields))
    if findings.errors:
        raise ConfigError(*findings.errors)
    return AgentConfig(everywhere, by_node, findings.warnings)


def _unwrap(text: bytes, source: Source, wrappers_left: int) -> tuple[Node, Source]:
    if wrappers_left < 0:
        raise ConfigError(
            Problem(source.name, cause=f"is wrapped more than the limit of {MAX_WRAPPERS} times")
        )
    documents = read_documents(text, source)
    found = list(_candidates(documents))
    if len(found) > 1:
        raise ConfigError(Problem(source.name, found[1].line, "", "holds a second agent config", "keep one"))
    if found and CONFIGMAP_KEY in found[0].entries:
        inner = found[0].entries[CONFIGMAP_KEY]
        return _unwrap(*embedded(inner, source, CONFIGMAP_KEY), wrappers_left - 1)
    if found and _helm_text(found[0]):
        return _unwrap(
            *embedded(found[0].get("agent").get("config"), source, "agent.config"), wrappers_left - 1
        )
    if found:
        return found[0], source
    raise ConfigError(Problem(source.name, cause="has no globalConfig or nodesConfig"))


def _candidates(nodes: Sequence[Node]) -> Iterator[Node]:
    wanted = {CONFIGMAP_KEY, *map(str.lower, _TOP_KEYS), *_BLOCK_KEYS}
    for node in nodes:
        if _helm_text(node) or not wanted.isdisjoint(map(str.lower, node.entries)):
            yield node
        else:
            yield from _candidates(node.items or list(node.entries.values()))


def _helm_text(values: Node) -> str:
    """The chart takes `agent.config` as a block, or as the text of a file."""
    return values.get("agent").get("config").text


def _read_entry(node: Node, at: Place, selects: bool) -> tuple[Selector | None, Fields]:
    parts = dict(entries(node, ("selector", *BLOCKS) if selects else BLOCKS, at))
    selector = None
    if "selector" in parts:
        selector = read_selector(parts.pop("selector"), at / "selector")
    elif selects:
        at.warn("has no selector, so it matches no node", "write `selector: {}` to match them all")
    blocks = (read_block(block, entry, at / block) for block, entry in parts.items())
    return selector, {key: value for fields in blocks for key, value in fields.items()}


Mistake = tuple[str, tuple[str, ...], str]  # The block, the fields at fault, and Volcano's message.


def _blame(merged: Fields, own: Fields, at: Place, inherited: set[Mistake]) -> None:
    """A mistake in globalConfig is told once, and not again for each entry that inherits it."""
    for mistake in _mistakes(merged):
        block, names, message = mistake
        written = [name for name in names if (block, name) in own]
        if written or mistake not in inherited:
            (at / block / (written or names)[0]).error(message, _hint(merged, block, names))


def _hint(merged: Fields, block: str, names: tuple[str, ...]) -> str:
    """For a low watermark that is over a node's default high one, but would do on one machine."""
    low, high = (block, names[0]), (block, names[-1])
    if low != high and merged[high] == DEFAULTS[high] and int(merged[low]) <= int(MACHINE_DEFAULTS[high]):
        return f"raise {names[-1]} or, if the file is for `fairfill serve`, check it with --one-machine"
    return ""


def _mistakes(config: Fields) -> Iterator[Mistake]:
    """In Volcano's order and words."""

    def outside(block: str, name: str, least: int, most: int | None, must_be: str) -> Iterator[Mistake]:
        value = int(config[block, name])
        if value < least or (most is not None and value > most):
            yield block, (name,), f"{name} must be a {must_be}"

    def crossed(block: str, low: str, high: str, message: str) -> Iterator[Mistake]:
        if int(config[block, low]) > int(config[block, high]):
            yield block, (low, high), message

    low, high = "offlineLowBandwidthPercent", "offlineHighBandwidthPercent"
    yield from outside(_NETWORK, "qosCheckInterval", 1, None, "positive number")
    for name in ("onlineBandwidthWatermarkPercent", high, low):
        yield from outside(_NETWORK, name, 1, 1000, "positive number between 1 and 1000")
    yield from crossed(_NETWORK, low, high, f"{high} cannot be less than {low}")
    types = str(config["overSubscriptionConfig", "overSubscriptionTypes"])
    for kind in types.split(",") if types else ():
        if kind not in ("cpu", "memory"):
            message = f"overSubscriptionType({kind[:80]}) is not supported, only supports cpu/memory"
            yield "overSubscriptionConfig", ("overSubscriptionTypes",), message
    for name in BLOCKS[_EVICTING]:
        yield from outside(_EVICTING, name, 1, None, "positive number")
    for kind in ("CPU", "Memory"):
        message = f"{kind.lower()} evicting low watermark is higher than high watermark"
        yield from crossed(_EVICTING, f"evicting{kind}LowWatermark", f"evicting{kind}HighWatermark", message)
    yield from outside(_THROTTLING, "cpuThrottlingThreshold", 1, 100, "positive number between 1 and 100")
    yield from outside(_THROTTLING, "cpuJitterLimitPercent", 0, None, "non-negative number between 1 and 100")
    yield from outside(_THROTTLING, "cpuRecoverLimitPercent", 1, None, "positive number")
