"""Partitions, queues, nodes, and who uses them now."""

from collections.abc import Mapping

from msgspec import field

from fairfill.client.wire import Wire
from fairfill.client.wire.apps import Allocation
from fairfill.model.colocation import NodeStatus
from fairfill.model.resources import Resources


class Cluster(Wire):
    start_time: int
    rm_build_information: list[dict[str, str]]
    partition: str
    cluster_name: str


class PartitionCapacity(Wire):
    capacity: Resources = {}
    used_capacity: Resources = {}
    utilization: Resources = {}


class NodeSortingPolicy(Wire):
    type: str
    resource_weights: Mapping[str, float] = {}


class Partition(Wire):
    cluster_id: str
    name: str
    capacity: PartitionCapacity
    node_sorting_policy: NodeSortingPolicy
    preemption_enabled: bool
    quota_preemption_enabled: bool
    total_nodes: int
    applications: dict[str, int]
    total_containers: int
    state: str
    last_state_transition_time: int


class QueueTemplate(Wire):
    max_applications: int = 0
    max_resource: Resources = {}
    guaranteed_resource: Resources = {}
    properties: Mapping[str, str] = {}


class Queue(Wire, kw_only=True):
    path: str = field(name="queuename")
    status: str
    partition: str
    is_leaf: bool
    is_managed: bool
    parent: str = ""
    max_resource: Resources = {}
    guaranteed_resource: Resources = {}
    allocated_resource: Resources = {}
    pending_resource: Resources = {}
    preempting_resource: Resources = {}
    headroom: Resources = {}
    abs_used_capacity: Resources = {}
    properties: Mapping[str, str] = {}
    template: QueueTemplate | None = None
    max_running_apps: int = 0
    running_apps: int = 0
    waiting_tasks: int = 0
    allocating_accepted_apps: list[str] = []
    current_priority: int
    priority_offset: int = 0
    is_priority_fence: bool
    sorting_policy: str
    priority_sorting: bool
    preemption_enabled: bool
    is_preemption_fence: bool
    preemption_delay: str
    quota_preemption_delay: str
    child_names: list[str] = []
    children: list[Queue] = []


class ForeignAllocation(Wire):
    allocation_key: str
    resource: Resources
    priority: str
    node_id: str
    allocation_time: int
    allocation_tags: Mapping[str, str]
    preemptable: bool = False


class Agent(Wire):
    """The last word from a node's agent."""

    reported_at: int
    quiet: bool  # It is overdue, so `status` may no longer be true.
    status: NodeStatus


class Node(Wire, kw_only=True):
    node_id: str = field(name="nodeID")
    host_name: str
    rack_name: str
    attributes: Mapping[str, str] = {}
    capacity: Resources = {}
    allocated: Resources = {}
    occupied: Resources = {}
    available: Resources = {}
    utilized: Resources = {}
    schedulable: bool
    is_reserved: bool
    reservations: list[str] = []
    tasks: int = 0
    agent: Agent | None = None
    allocations: list[Allocation] = []
    foreign_allocations: list[ForeignAllocation] = []


class UtilizationBucket(Wire):
    bucket_name: str
    num_of_nodes: int = 0
    node_names: list[str] = []


class ResourceUtilization(Wire):
    type: str
    utilization: list[UtilizationBucket]


class NodeUtilizations(Wire):
    cluster_id: str
    partition: str
    utilizations: list[ResourceUtilization] = []


class RuleFilter(Wire):
    type: str
    user_list: list[str] = []
    group_list: list[str] = []
    user_exp: str = ""
    group_exp: str = ""


class Rule(Wire):
    name: str
    parameters: dict[str, str] = {}
    filter: RuleFilter | None = None
    parent_rule: Rule | None = None


class UsageTree(Wire):
    queue_path: str
    resource_usage: Resources = {}
    running_applications: list[str] = []
    max_resources: Resources = {}
    max_applications: int = 0
    children: list[UsageTree] = []


class UserUsage(Wire):
    user_name: str
    queues: UsageTree
    groups: dict[str, str] = {}


class GroupUsage(Wire):
    group_name: str
    queues: UsageTree
    applications: list[str] = []
