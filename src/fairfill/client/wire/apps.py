"""Applications, their tasks and why they wait."""

from collections.abc import Mapping, Sequence

from msgspec import field

from fairfill.client.wire import Wire
from fairfill.model.records import AppState, Outcome
from fairfill.model.resources import Resources
from fairfill.model.views import Cause


class Allocation(Wire):
    allocation_key: str
    resource: Resources
    priority: str
    node_id: str
    application_id: str
    request_time: int
    allocation_time: int
    allocation_delay: int = 0
    allocation_tags: Mapping[str, str] | None = None
    task_group_name: str = ""
    placeholder: bool = False
    placeholder_used: bool = False
    preempted: bool = False
    originator: bool = False


class LogEntry(Wire):
    message: str
    last_occurrence: int
    count: int


class Ask(Wire):
    allocation_key: str
    resource: Resources
    priority: str
    application_id: str
    request_time: int
    allocation_tags: Mapping[str, str] | None = None
    task_group_name: str = ""
    placeholder: bool = False
    originator: bool = False
    required_node_id: str = ""
    allocation_log: Sequence[LogEntry] | None = None
    scheduling_attempted: bool = False
    triggered_preemption: bool = False
    triggered_scale_up: bool = False


class StateChange(Wire):
    time: int
    application_state: AppState


class PlaceholderData(Wire):
    task_group_name: str
    count: int
    min_resource: Resources = {}
    replaced: int = 0
    timedout: int = 0


class ResourceHistory(Wire):
    """Resource-seconds by instance type, running tasks included. Each task counts in exactly one part."""

    resource_usage: Mapping[str, Resources] = {}
    preempted_resource: Mapping[str, Resources] = {}
    placeholder_resource: Mapping[str, Resources] = {}


class Application(Wire, kw_only=True):
    application_id: str = field(name="applicationID")
    run: str  # Tells apart the runs of a reused id. It is digits, but too many for a JavaScript number.
    partition: str
    queue_name: str
    application_state: AppState
    user: str
    groups: list[str] = []
    namespace: str = ""
    labels: Mapping[str, str] = {}
    submission_time: int
    start_time: int = 0  # In milliseconds, as in YuniKorn.
    finished_time: int | None
    used_resource: Resources
    max_used_resource: Resources
    pending_resource: Resources = {}
    message: str = ""
    rejected_message: str = ""
    state_log: list[StateChange] = []
    placeholder_data: list[PlaceholderData] = []
    has_reserved: bool = False
    reservations: list[str] = []
    max_request_priority: int = 0
    requests: list[Ask] = []
    allocations: list[Allocation] = []
    wait_time: int
    elapsed_time: int
    resource_history: ResourceHistory


class Waiting(Wire):
    """Why some of an application's tasks wait."""

    cause: Cause
    message: str
    tasks: int
    resource: Resources  # Of those tasks together.
    position: int  # Among the waiting applications of its queue, from 1.
    expected_start: int | None = None
    never_fits: bool = False


class TaskRun(Wire):
    """One task at one size on one node. A task that was resized or run again has several."""

    task_id: str
    node_id: str
    resource: Resources
    start: int
    end: int | None = None
    name: str = ""
    instance_type: str = ""
    task_group_name: str = ""
    placeholder: bool = False
    outcome: Outcome | None = None
    detail: str = ""  # Such as who displaced it, or why the agent evicted it.
    exit_code: int | None = None
    estimated: bool = False
    cpu_time: int | None = None  # As measured, like `peak_memory`.
    peak_memory: int | None = None


class MeasuredUse(Wire):
    """Requested beside used, over the tasks that were measured and up to each one's last measurement."""

    tasks: int
    requested_cpu_time: int  # Cores times nanoseconds, like `cpu_time`.
    cpu_time: int
    requested_memory: int  # Bytes, summed over those tasks, like `peak_memory`.
    peak_memory: int


class ApplicationDetail(Application, kw_only=True):
    waiting: list[Waiting] = []
    tasks: list[TaskRun] = []
    measured: MeasuredUse | None = None
    incomplete: str = ""  # Why `tasks` may lack some. Every other figure is whole.
