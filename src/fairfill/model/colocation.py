"""What an agent tells the scheduler about its node."""

from collections.abc import Mapping, Sequence
from enum import StrEnum

from msgspec import Struct

from fairfill.model.records import Measurement
from fairfill.model.resources import Resources

QOS_LEVEL = "volcano.sh/qos-level"  # The pod annotation whose value OFFLINE marks batch work.
OFFLINE = "BE"
EVICTED_CONDITION = "FairfillEvicted"  # True on a pod that the agent evicts; its message is the cause.


class ControlState(StrEnum):
    ENFORCED = "enforced"  # Written, and read back.
    UNSUPPORTED = "unsupported"  # This machine cannot do it.
    FAILED = "failed"  # It should work here, and did not.
    OFF = "off"  # Not asked for.


class ControlStatus(Struct, frozen=True):
    name: str
    state: ControlState
    detail: str = ""
    fix: str = ""


class Watermarks(Struct, frozen=True):
    """Percentages of the node's capacity."""

    low: int
    high: int


class NodeStatus(Struct, frozen=True, rename="camel"):
    """Amounts and watermarks are keyed by VCORE and MEMORY, except `lent`, which has the batch names."""

    node: str
    at: int
    capacity: Resources
    online: Resources
    offline: Resources
    lent: Resources
    watermarks: Mapping[str, Watermarks]
    controls: Sequence[ControlStatus]
    paused: str = ""  # Why nothing is lent for now.


class AgentReport(Struct, frozen=True):
    status: NodeStatus
    measurements: Sequence[Measurement] = ()
