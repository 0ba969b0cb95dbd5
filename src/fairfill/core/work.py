"""The core's own state for each application and task."""

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import islice
from typing import TYPE_CHECKING

from fairfill.core.nodes import Fit, Node
from fairfill.core.ranking import Entry
from fairfill.core.spaces import Account, Quota
from fairfill.core.timers import Timer
from fairfill.core.vectors import Shape
from fairfill.model.records import AppRecord, Interval
from fairfill.model.specs import GangSpec, TaskGroup, TaskSpec
from fairfill.model.views import AppView

if TYPE_CHECKING:
    from fairfill.core.holds import Hold
    from fairfill.core.lines import Batch, Demand
    from fairfill.core.queues import Queue


@dataclass(slots=True, eq=False)
class Task:
    """Waiting while it has no node, placed once it has one, and running once it has an interval too."""

    spec: TaskSpec
    app: App
    fit: Fit
    shape: Shape
    serial: int
    waiting_since: int
    batch: Batch | None = None
    entry: Entry | None = None
    judge: object = None  # Once a judge has refused it, that judge; for a ticket, the ticket itself.
    node: Node | None = None
    interval: Interval | None = None
    leaving: str = ""  # Why it is being evicted.
    spared_until: int = 0  # After an eviction was refused.
    hold: Hold | None = None

    @property
    def members(self) -> list[Task]:
        """What placing it takes: itself or, if it is a gang's ticket, the whole gang."""
        gang = self.app.gang
        return gang.members if gang is not None and gang.ticket is self else [self]


class GangState(Enum):
    FORMING = auto()
    PROMISED = auto()  # Its room is booked, and its victims have yet to exit.
    STARTED = auto()
    BROKEN = auto()  # It forms again once its evicted members have exited.


@dataclass(slots=True, eq=False)
class Gang:
    spec: GangSpec
    state: GangState = GangState.FORMING
    waiting: dict[Task, None] = field(default_factory=dict)
    # While it forms, the ticket stands in the backlog for all the members, real or placeholder.
    ticket: Task | None = None
    members: list[Task] = field(default_factory=list)
    # By task group. Seats are the tasks that make up the minimum; spares come and go singly.
    groups: dict[str, TaskGroup] = field(init=False)
    seats: dict[str, dict[Task, None]] = field(init=False)
    spares: dict[str, dict[Task, None]] = field(init=False)
    placeholders: dict[str, dict[Task, None]] = field(init=False)
    succeeded: Counter[str] = field(default_factory=Counter)
    hold_until: int = 0  # Until then, empty seats are filled with placeholders.
    timer: Timer | None = None
    clock_runs: bool = False

    def __post_init__(self) -> None:
        self.groups = {group.name: group for group in self.spec.groups}
        self.seats = {name: {} for name in self.groups}
        self.spares = {name: {} for name in self.groups}
        self.placeholders = {name: {} for name in self.groups}

    def empty_seats(self, group: TaskGroup) -> int:
        name = group.name
        return group.min_members - len(self.seats[name]) - len(self.placeholders[name]) - self.succeeded[name]

    def ready(self, group: TaskGroup, at_most: int) -> list[Task]:
        """The group's first waiting members that their driver does not hold back."""
        members = (task for task in self.waiting if task.spec.group == group.name and not task.spec.held_back)
        return list(islice(members, max(0, at_most)))

    def seats_task(self, task: Task) -> bool:
        return task.spec.placeholder or task in self.seats.get(task.spec.group, ())


@dataclass(slots=True, eq=False)
class App:
    record: AppRecord
    queue: Queue
    groups: tuple[str, ...]
    charged_group: str | None = None
    accounts: tuple[Account, ...] = ()
    quotas: tuple[Quota, ...] = ()  # Its accounts, then its queues from the leaf up.
    admitted: bool = False  # It has passed every `maxapplications`, and is not asked again.
    has_slot: bool = False
    gang: Gang | None = None
    tasks: dict[Task, None] = field(default_factory=dict)  # Placeholders are the gang's.
    batches: dict[Demand, Batch] = field(default_factory=dict)
    priorities: list[int] = field(default_factory=list)  # Of its batches, in order.
    priority: int = 0
    booked: int = 0
    running: int = 0
    held: int = 0
    peak_is_stale: bool = False
    expected_work: float | None = None
    ageing: Timer | None = None
    completion: Timer | None = None
    idle_since: int = 0
    open_until: int = 0
    last_failure: str = ""
    barred_by: str = ""  # A disruption budget that stood in the way when it last tried to preempt.
    rejected: bool = False
    view: AppView | None = None

    def booked_tasks(self) -> list[Task]:
        tasks = [task for task in self.tasks if task.node is not None]
        if self.gang is not None:
            tasks += (task for group in self.gang.placeholders.values() for task in group if task.node)
        return tasks
