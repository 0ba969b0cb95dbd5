"""Health, history, events and the overview."""

from msgspec import Struct, field

from fairfill.client.wire import Wire
from fairfill.model.resources import Resources
from fairfill.model.views import Cause

QUEUE_FILE_CHECK = "Queue file"


class HealthCheck(Struct, rename="pascal"):
    name: str
    succeeded: bool
    description: str
    diagnosis_message: str


class Health(Struct, rename="pascal"):
    healthy: bool
    health_checks: list[HealthCheck]


class Verdict(Wire):
    allowed: bool
    reason: str = ""
    warnings: list[str] = []


class Identity(Wire):
    user: str  # Empty when no token was given.
    sees_all: bool


class AppCount(Wire):
    timestamp: int
    total_applications: str


class ContainerCount(Wire):
    timestamp: int
    total_containers: str


class CapacitySample(Wire):
    """Sums over all nodes, except that `used` and `lendable` cover only the `measured` capacity."""

    timestamp: int
    running_apps: int
    running_tasks: int
    waiting_tasks: int
    capacity: Resources
    requested: Resources  # By Fairfill's tasks and by other schedulers'.
    pending: Resources
    measured: Resources  # The capacity of the nodes whose agents report.
    used: Resources
    lendable: Resources
    lent: Resources  # What offline tasks have taken of `lendable`.


class WaitSummary(Wire):
    cause: Cause
    applications: int
    tasks: int
    example_application: str
    example_message: str


class Overview(Wire):
    now: CapacitySample
    nodes: int
    applications: dict[str, int]  # The caller's live ones, by state.
    waiting: list[WaitSummary]  # The caller's, most tasks first.
    problems: list[HealthCheck]  # The checks that fail.


class Quantity(Wire):
    value: int = 0


class EventResource(Wire):
    resources: dict[str, Quantity] = {}


class EventRecord(Wire, kw_only=True):
    type: int
    object_id: str = field(name="objectID")
    timestamp_nano: int
    event_change_type: int = 0
    event_change_detail: int = 0
    reference_id: str = field(name="referenceID", default="")
    message: str = ""
    resource: EventResource


class EventBatch(Struct):
    instance_uuid: str = field(name="InstanceUUID")
    lowest_id: int = field(name="LowestID")
    highest_id: int = field(name="HighestID")
    event_records: list[EventRecord] | None = field(name="EventRecords")
    next_id: int = field(name="NextID")
