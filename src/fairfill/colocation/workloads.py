"""A pod or a local job, as far as colocation cares."""

from enum import StrEnum

from msgspec import Struct

from fairfill.model.resources import Resources


class Tier(StrEnum):
    """Kubernetes' QoS class, which decides where in the cgroup tree a pod is."""

    GUARANTEED = "Guaranteed"
    BURSTABLE = "Burstable"
    BEST_EFFORT = "BestEffort"


class MemoryRatios(Struct, frozen=True):
    """Percentages: `high` of a container's limit, `low` and `min` of its request."""

    high: int = 100
    low: int = 0
    min: int = 0


class Size(Struct, frozen=True):
    requests: Resources = {}
    limits: Resources = {}


class Container(Struct, frozen=True):
    id: str  # Empty until the runtime has made it.
    size: Size
    enforce: Size = Size()


class Workload(Struct, frozen=True):
    id: str
    name: str
    offline: bool
    tier: Tier = Tier.GUARANTEED
    size: Size = Size()  # Of the whole; a limit is there only if every container has one.
    enforce: Size = Size()  # What of its size, in VCORE and MEMORY, nobody but the agent enforces.
    containers: tuple[Container, ...] = ()
    cgroup_id: str = ""  # What names its cgroup, which for a static pod is not its id.
    priority: int = 0
    started: int = 0
    evictable: bool = False
    leaving: bool = False  # It has been told to stop, so what it uses will soon be free.
    resizing: bool = False
    burst: int | None = None  # The most microseconds of unused quota that it may save up.
    memory_ratios: MemoryRatios | None = None
    addresses: tuple[str, ...] = ()  # Empty on the host's network.
    own_bandwidth_limit: bool = False  # It has a kubernetes.io/ingress- or egress-bandwidth annotation.
