"""Merges the agent's config, its flags, and one node's labels and annotations."""

from collections.abc import Mapping

from fairfill.colocation.policy import Control, NetworkPolicy, Policy, ThrottlePolicy
from fairfill.config.agent import AgentConfig
from fairfill.config.agent_document import DEFAULTS, Fields
from fairfill.model.colocation import Watermarks
from fairfill.model.errors import UserError
from fairfill.model.resources import MEMORY, VCORE

COLOCATION_LABEL = "volcano.sh/colocation"
OVERSUBSCRIPTION_LABEL = "volcano.sh/oversubscription"
TYPES_ANNOTATION = "volcano.sh/oversubscription-types"
TRUE = frozenset({"1", "t", "T", "true", "TRUE", "True"})
# For each name in --supported-features: its control, its switch, and whether it needs oversubscription.
FEATURES = {
    "CPUQoS": (Control.CPU_QOS, "cpuQosConfig", False),
    "CPUBurst": (Control.CPU_BURST, "cpuBurstConfig", False),
    "MemoryQoS": (Control.MEMORY_QOS, "memoryQosConfig", False),
    "MemoryQoSV2": (Control.MEMORY_RATIOS, "memoryQosV2Config", False),
    "NetworkQoS": (Control.NETWORK_QOS, "networkQosConfig", False),
    "CPUThrottle": (Control.CPU_THROTTLE, "cpuThrottlingConfig", True),
    "OverSubscription": (Control.LENDING, "overSubscriptionConfig", True),
    "Eviction": (Control.EVICTION, None, True),
    "Resources": (Control.LIMITS, None, False),
}
_RESOURCES = {"cpu": VCORE, "memory": MEMORY}
_CPU_HIGH = "evictingConfig", "evictingCPUHighWatermark"

Texts = Mapping[str, str]


def supported_features(flag: str) -> frozenset[str]:
    """`*` is all and `-Name` excludes; the first mention of a name decides."""
    words = [word.strip() for word in flag.split(",") if word.strip()]
    if unknown := [word for word in words if word != "*" and word.removeprefix("-") not in FEATURES]:
        raise UserError(f"--supported-features: {unknown[0]!r} is not one of *, {', '.join(FEATURES)}")
    mentions = {word.removeprefix("-"): not word.startswith("-") for word in reversed(words)}
    return frozenset(name for name in FEATURES if mentions.get(name, "*" in words))


def policy_for(
    config: AgentConfig,
    labels: Texts,
    annotations: Texts,
    features: frozenset[str] = frozenset(FEATURES),
    lent_percent: int = 100,
    defaults: Fields = DEFAULTS,
) -> Policy:
    matching = [fields for selector, fields in config.by_node if selector and selector.matches(labels)]
    given = config.everywhere | (matching[-1] if matching else {})
    merged = defaults | given
    number = {name: int(value) for (_, name), value in merged.items() if not isinstance(value, str)}
    oversubscribed = labels.get(OVERSUBSCRIPTION_LABEL) in TRUE
    colocated = oversubscribed or labels.get(COLOCATION_LABEL) in TRUE
    controls = {
        control
        for name, (control, switch, lends) in FEATURES.items()
        if name in features and (oversubscribed if lends else colocated)
        if switch is None or merged[switch, "enable"]
    }
    threshold = number["cpuThrottlingThreshold"] if Control.CPU_THROTTLE in controls else None
    if controls & {Control.CPU_QOS, Control.EVICTION}:
        controls.add(Control.CPU_THROTTLE)  # Both work by squeezing, with or without a threshold.
    annotated = None if watermark_fault(annotations) else _annotated_watermarks(annotations)
    watermarks = annotated or {
        resource: Watermarks(number[f"evicting{kind}LowWatermark"], number[f"evicting{kind}HighWatermark"])
        for kind, resource in (("CPU", VCORE), ("Memory", MEMORY))
    }
    chosen = _annotation(annotations, "cpu", "high") if annotated else _CPU_HIGH in given
    held = bool(chosen) and Control.EVICTION in controls and watermarks[VCORE].high < 100
    types = annotations.get(TYPES_ANNOTATION, str(merged["overSubscriptionConfig", "overSubscriptionTypes"]))
    return Policy(
        controls=frozenset(controls),
        lent_resources=frozenset(_RESOURCES[t] for t in map(str.strip, types.split(",")) if t in _RESOURCES),
        lent_percent=lent_percent,
        watermarks=watermarks,
        throttle=ThrottlePolicy(
            threshold,
            max(1, number["cpuJitterLimitPercent"]),
            number["cpuRecoverLimitPercent"],
            always=held or (threshold or 100) < 100,
        ),
        network=NetworkPolicy(
            number["onlineBandwidthWatermarkPercent"],
            number["offlineLowBandwidthPercent"],
            number["offlineHighBandwidthPercent"],
            number["qosCheckInterval"],
        ),
    )


def watermark_fault(annotations: Texts) -> str:
    """As in Volcano, one bad value on a node discards all its watermarks."""
    try:
        _annotated_watermarks(annotations)
    except ValueError as error:
        return f"the node's watermark annotations are ignored: {error}"
    return ""


def _annotated_watermarks(annotations: Texts) -> dict[str, Watermarks] | None:
    """Those that are not annotated take the built-in values."""
    found, annotated = {}, False
    for kind, resource in _RESOURCES.items():
        built_in, values = Policy().watermarks[resource], []
        for level, default in (("low", built_in.low), ("high", built_in.high)):
            text = _annotation(annotations, kind, level)
            if text and not (text.isascii() and text.isdigit() and len(text) < 10):
                raise ValueError(f"the {kind} {level} one is {text[:20]!r}; write a whole number, such as 80")
            annotated |= bool(text)
            values.append(int(text or default))
        found[resource] = Watermarks(*values)
        if values[0] >= values[1]:
            raise ValueError(f"the {kind} low one, {values[0]}, is not under the high one, {values[1]}")
    return found if annotated else None


def _annotation(annotations: Texts, kind: str, level: str) -> str | None:
    name = f"evicting-{kind}-{level}-watermark"
    return annotations.get(f"volcano.sh/{name}") or annotations.get(f"volcano.sh/oversubscription-{name}")
