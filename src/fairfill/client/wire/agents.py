"""What a node's agent tells the scheduler."""

from typing import Annotated, Literal

from msgspec import Meta

from fairfill.client.wire import Wire
from fairfill.model.resources import LARGEST_AMOUNT

Amount = Annotated[int, Meta(ge=0, le=LARGEST_AMOUNT)]
Name = Annotated[str, Meta(max_length=253)]
Text = Annotated[str, Meta(max_length=4096)]
Amounts = Annotated[dict[Name, Amount], Meta(max_length=16)]


class Control(Wire):
    name: Name
    state: Literal["enforced", "unsupported", "failed", "off"]
    detail: Text = ""
    fix: Text = ""


class NodeStatus(Wire):
    """Amounts are keyed by `vcore` (millicores) and `memory` (bytes of working set)."""

    online_use: Amounts = {}  # Empty when the readings failed.
    offline_use: Amounts = {}
    lendable: Amounts = {}  # Published as batch-cpu and batch-memory.
    high_watermarks: Amounts = {}  # Percent of the node, like `low_watermarks`.
    low_watermarks: Amounts = {}
    pressure: Text = ""  # Why offline placement is paused, if it is.
    config_error: Text = ""
    controls: Annotated[list[Control], Meta(max_length=32)] = []


class TaskUse(Wire):
    """Totals since the task started."""

    task_id: Name
    at: Amount
    cpu_time: Amount
    peak_memory: Amount


class AgentReport(Wire):
    node: Name
    status: NodeStatus
    tasks: Annotated[list[TaskUse], Meta(max_length=10_000)] = []
