"""The parts of Kubernetes objects that we read. Decoding skips all the rest, which is what makes it quick."""

from datetime import datetime

from msgspec import Raw, Struct, field

from fairfill.model.durations import SECOND

# The node condition through which the agent shows that it still guards the capacity it lends.
LENDING_CONDITION = "FairfillLending"

Quantities = dict[str, str]


class Part(Struct, rename="camel", omit_defaults=True, gc=False):
    """The base of every struct here: snake case in Python, camel case on the wire."""


class Owner(Part):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Meta(Part):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int = 0
    owner_references: tuple[Owner, ...] = ()

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class Object(Part):
    metadata: Meta


class Condition(Part):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None
    last_heartbeat_time: datetime | None = None


class Requirements(Part):
    requests: Quantities = {}
    limits: Quantities = {}


class Container(Part):
    name: str = ""
    resources: Requirements = field(default_factory=Requirements)
    restart_policy: str = ""
    ports: Raw = Raw()


class SchedulingGate(Part):
    name: str = ""


class PodSpec(Part):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Requirements | None = None
    overhead: Quantities = {}
    node_name: str = ""
    scheduler_name: str = ""
    service_account_name: str = "default"
    scheduling_gates: tuple[SchedulingGate, ...] = ()
    priority: int = 0
    priority_class_name: str = ""
    preemption_policy: str = ""
    active_deadline_seconds: int | None = None
    host_network: bool = False
    # Left as JSON: most pods have none of these, and pods of one template can share one reading.
    node_selector: Raw = Raw()
    affinity: Raw = Raw()
    tolerations: Raw = Raw()
    topology_spread_constraints: Raw = Raw()
    volumes: Raw = Raw()
    resource_claims: Raw = Raw()


class Termination(Part):
    exit_code: int = 0
    reason: str = ""
    started_at: datetime | None = None
    finished_at: datetime | None = None


class ContainerState(Part):
    terminated: Termination | None = None


class ContainerStatus(Part):
    name: str = ""
    container_id: str = field(default="", name="containerID")
    state: ContainerState | None = None
    allocated_resources: Quantities = {}
    resources: Requirements | None = None


class PodIp(Part):
    ip: str = ""


class PodStatus(Part):
    phase: str = ""
    reason: str = ""
    message: str = ""
    qos_class: str = ""
    resize: str = ""
    pod_ips: tuple[PodIp, ...] = field(default=(), name="podIPs")
    start_time: datetime | None = None
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(Object):
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    def condition(self, kind: str) -> Condition | None:
        return find_condition(self.status.conditions, kind)


class NodeTaint(Part):
    key: str = ""
    value: str = ""
    effect: str = ""
    time_added: datetime | None = None


class NodeSettings(Part):
    unschedulable: bool = False
    taints: tuple[NodeTaint, ...] = ()


class NodeStatus(Part):
    capacity: Quantities = {}
    allocatable: Quantities = {}
    conditions: tuple[Condition, ...] = ()


class Node(Object):
    spec: NodeSettings = field(default_factory=NodeSettings)
    status: NodeStatus = field(default_factory=NodeStatus)


class Namespace(Object):
    pass


class ConfigMap(Object):
    data: dict[str, str] = {}
    binary_data: dict[str, bytes] = {}


def find_condition(conditions: tuple[Condition, ...], kind: str) -> Condition | None:
    for condition in conditions:
        if condition.type == kind:
            return condition
    return None


def nanoseconds(moment: datetime) -> int:
    return int(moment.timestamp()) * SECOND + moment.microsecond * 1000
