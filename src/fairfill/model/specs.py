"""What drivers tell the core about nodes, applications and tasks."""

from collections.abc import Hashable, Mapping
from typing import Protocol

from msgspec import Struct

from fairfill.model.durations import MINUTE
from fairfill.model.resources import Resources


class Taint(Struct, frozen=True, gc=False):
    key: str
    value: str = ""
    effect: str = "NoSchedule"


class NodeSpec(Struct, frozen=True, gc=False):
    name: str
    capacity: Resources
    labels: Mapping[str, str] = {}
    taints: tuple[Taint, ...] = ()
    schedulable: bool = True
    instance_type: str = ""


class NodeFilter(Protocol):
    """Rules that depend on the node alone. Equal filters share their verdicts, so each is hashable.

    A filter also judges cordons. A task that has none takes no cordoned node.
    """

    def __hash__(self) -> int: ...

    def rejects(self, node: NodeSpec) -> str | None:
        """The reason, worded to follow a count of nodes: `do not match the node selector`."""


class TaskSpec(Struct, frozen=True, gc=False):
    id: str
    resources: Resources
    created: int
    name: str = ""
    labels: Mapping[str, str] = {}
    priority: int = 0
    time_limit: int | None = None
    group: str = ""  # The gang's task group that it belongs to.
    leads: bool = False  # It owns the other tasks, so its failure is the application's.
    may_preempt: bool = True
    preemptible: bool = True  # A preference: tasks that opt out are taken last.
    required_node: str = ""  # It can run only there.
    node_filter: NodeFilter | None = None
    neighbour_rules: Hashable = None  # Opaque here; `Surroundings` reads it.
    held_back: str = ""  # Why the driver does not want it placed yet.
    placeholder: bool = False  # Made by the core, for a gang member that does not exist yet.


class TaskGroup(Struct, frozen=True):
    name: str
    min_members: int
    resources: Resources | None = None  # Without a size no room can be held, so the members must all exist.
    node_filter: NodeFilter | None = None
    neighbour_rules: Hashable = None
    labels: Mapping[str, str] = {}


class GangSpec(Struct, frozen=True):
    groups: tuple[TaskGroup, ...]
    timeout: int | None = 15 * MINUTE
    hard: bool = True  # At the timeout a hard gang fails, and a soft one starts singly.


class AppSpec(Struct, frozen=True):
    id: str
    user: str
    submitted: int
    groups: tuple[str, ...] = ()
    queue: str = ""  # As asked for; the placement rules decide.
    namespace: str = ""
    tags: Mapping[str, str] = {}  # For `tag` rules; keys are lower case.
    labels: Mapping[str, str] = {}
    gang: GangSpec | None = None
    sealed: bool = False  # No more tasks will come, so it finishes as soon as its last one does.
    # A namespace's annotations, which apply to a dynamic leaf only.
    queue_max: Resources | None = None
    queue_guaranteed: Resources | None = None
    queue_max_apps: int | None = None
