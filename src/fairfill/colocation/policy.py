"""What the agent is to do on one node, once its config and the node's labels are merged."""

from collections.abc import Mapping
from enum import StrEnum

from msgspec import Struct, field

from fairfill.model.colocation import Watermarks
from fairfill.model.durations import DAY, HOUR, MILLISECOND, MINUTE, SECOND
from fairfill.model.resources import MEMORY, VCORE


class Control(StrEnum):
    CPU_QOS = "cpu-qos"
    CPU_THROTTLE = "cpu-throttle"
    CPU_BURST = "cpu-burst"
    MEMORY_QOS = "memory-qos"
    MEMORY_RATIOS = "memory-ratios"
    NETWORK_QOS = "network-qos"
    LIMITS = "limits"
    LENDING = "oversubscription"
    EVICTION = "eviction"


class NetworkPolicy(Struct, frozen=True):
    """Percentages of the node's bandwidth."""

    online_watermark: int = 80
    offline_low: int = 10
    offline_high: int = 40
    check_interval: int = 10 * MILLISECOND


class ThrottlePolicy(Struct, frozen=True):
    """Percentages: of the node's CPU for the threshold, and of the offline budget for the others."""

    threshold: int | None = None  # Without one, the high watermark alone bounds offline work.
    jitter: int = 1
    recover: int = 10
    always: bool = False  # Somebody has asked for a ceiling, so it holds even while online work is well.


class Policy(Struct, frozen=True):
    """With no controls, as on an unlabelled node, the agent changes nothing."""

    controls: frozenset[Control] = frozenset()
    lent_resources: frozenset[str] = frozenset({VCORE, MEMORY})
    lent_percent: int = 100  # Of what the predictor finds idle.
    watermarks: Mapping[str, Watermarks] = field(
        default_factory=lambda: {VCORE: Watermarks(30, 80), MEMORY: Watermarks(30, 60)}
    )
    throttle: ThrottlePolicy = ThrottlePolicy()
    network: NetworkPolicy = NetworkPolicy()


class Pace(Struct, frozen=True):
    """How long the agent remembers and waits. The defaults suit a cluster's node."""

    horizon: int = DAY  # How far back the peak of online use is taken.
    cpu_smoothing: int = MINUTE  # A CPU spike shorter than this is left to priorities, and is no peak.
    warm_up: int = 6 * HOUR  # With less history than this, part of what seems idle is held back.
    youth: int = 5 * MINUTE  # Online work counts at its request until it is this old.
    evict_after: int = MINUTE
    between_evictions: int = 10 * SECOND
    cool_down: int = 5 * MINUTE
