"""What the core shows of its books. A view is valid until the core's next step."""

from collections.abc import Sequence
from enum import StrEnum

from msgspec import Struct

from fairfill.model.queues import Limit, QueueSettings
from fairfill.model.records import AppRecord, Interval
from fairfill.model.resources import Resources
from fairfill.model.specs import NodeSpec, TaskSpec


class Cause(StrEnum):
    HELD_BACK = "held back"  # By the driver.
    GANG_MEMBERS = "gang members"  # Too few exist.
    MAX_APPS = "application limit"
    USER_LIMIT = "user limit"
    QUEUE_MAX = "queue maximum"
    NO_NODE = "no node"  # The only cause that more nodes would mend.
    RESERVED = "reserved"  # There is room, but it is held for an earlier job.
    PREEMPTING = "preempting"  # Its victims have yet to exit.
    TURN = "its turn"  # Nothing is in its way, or it is being started.


class Wait(Struct, frozen=True):
    """Why some tasks of one application wait. A gang's tasks include placeholders for missing members."""

    app_id: str
    tasks: Sequence[TaskSpec]
    cause: Cause
    message: str
    position: int  # Among the waiting applications of its queue, from 1.
    expected_start: int | None = None
    never_fits: bool = False  # Not even with every node and quota empty.


class AppView(Struct, frozen=True, gc=False):
    record: AppRecord
    running: Sequence[Interval]  # Its open intervals, held room included.
    waiting: Sequence[TaskSpec]  # Not yet started, whether placed or not.
    used: Resources  # By the open intervals, held room excluded.
    pending: Resources
    priority: int | None  # The highest among its waiting tasks.
    reserved: Sequence[str]  # Ids of the tasks for which room is reserved.
    leaving: Sequence[str]  # Ids of the tasks being preempted.


class QueueView(Struct, frozen=True):
    path: str
    children: Sequence[QueueView]
    is_leaf: bool
    is_configured: bool
    is_draining: bool
    settings: QueueSettings  # Root's maximum is the capacity of all nodes.
    template: QueueSettings | None
    limits: Sequence[Limit]
    allocated: Resources
    pending: Resources
    preempting: Resources
    headroom: Resources
    running_apps: int
    running_tasks: int  # Held room included.
    waiting_tasks: int
    priority: int | None


class NodeView(Struct, frozen=True):
    spec: NodeSpec
    allocated: Resources
    occupied: Resources  # By foreign tasks.
    available: Resources
    running: Sequence[tuple[AppRecord, Interval]]
    foreign: Sequence[TaskSpec]
    reserved: Sequence[str]  # Ids of the tasks for which it is reserved.
    leaving: Sequence[str]  # Ids of the tasks being preempted.


class Routing(Struct, frozen=True):
    """Where the placement rules send an application."""

    queue: str | None  # None when it is rejected.
    trail: Sequence[str]  # One line for each rule tried; the last is the one that decided.
    detour: str = ""  # Why it does not get the queue that it asked for, though a rule reads the request.
