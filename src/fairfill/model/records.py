"""What the core reports and the ledger keeps."""

from collections.abc import Mapping
from enum import StrEnum

from msgspec import Struct

from fairfill.model.resources import Resources
from fairfill.model.specs import AppSpec, TaskSpec


class AppState(StrEnum):
    NEW = "New"
    ACCEPTED = "Accepted"
    RUNNING = "Running"
    COMPLETING = "Completing"
    COMPLETED = "Completed"
    FAILING = "Failing"
    FAILED = "Failed"
    REJECTED = "Rejected"
    RESUMING = "Resuming"
    EXPIRED = "Expired"  # Valid in a filter, but never reached: nothing is forgotten.


FINAL_STATES = frozenset({AppState.COMPLETED, AppState.FAILED, AppState.REJECTED, AppState.EXPIRED})


class Outcome(StrEnum):
    """Why an interval ended."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    DELETED = "deleted"  # Removed or cancelled by its owner.
    LOST = "lost"  # Its node or its process vanished.
    PREEMPTED = "preempted"  # By the scheduler, for other work.
    EVICTED = "evicted"  # By the agent, for the machine's services.
    RESIZED = "resized"  # The task goes on, in a new interval.
    REPLACED = "replaced"  # Held room that its gang member took.
    RELEASED = "released"  # Held room that nobody took.


class UsageKind(StrEnum):
    USED = "used"
    PREEMPTED = "preempted"
    HELD = "held"


# Resource-nanoseconds, by kind, then instance type, then resource.
Usage = dict[UsageKind, dict[str, dict[str, int]]]


class Interval(Struct, frozen=True, gc=False):
    """One task at one size on one node, named by (run, number). Reported when opened and when closed."""

    run: int
    number: int
    task: TaskSpec
    node: str
    instance_type: str
    start: int
    end: int | None = None
    outcome: Outcome | None = None
    detail: str = ""  # Such as who displaced it.
    exit_code: int | None = None
    estimated: bool = False  # The real end is unknown; `end` is when it was last seen.

    @property
    def kind(self) -> UsageKind:
        if self.task.placeholder:
            return UsageKind.HELD
        return UsageKind.PREEMPTED if self.outcome in (Outcome.PREEMPTED, Outcome.EVICTED) else UsageKind.USED

    def add_to(self, usage: Usage, now: int) -> None:
        duration = max(0, (now if self.end is None else self.end) - self.start)
        sums = usage.setdefault(self.kind, {}).setdefault(self.instance_type, {})
        for name, amount in self.task.resources.items():
            sums[name] = sums.get(name, 0) + amount * duration


class AppRecord(Struct):
    """One run of an application id. A later run of the same id has a higher `run`."""

    run: int
    spec: AppSpec
    queue: str  # Empty when rejected.
    submitted: int
    state: AppState = AppState.NEW
    state_log: tuple[tuple[int, AppState], ...] = ()
    message: str = (
        ""  # Why it was rejected, failed or went to another queue, or that its gang started singly.
    )
    first_start: int | None = None
    last_end: int | None = None  # None again whenever it has tasks.
    latest_end: int | None = None  # Of any task so far; it becomes `last_end` when no task is left.
    finished: int | None = None
    peak: Resources = {}
    closed_usage: Usage = {}  # The sum over its closed intervals.
    intervals: int = 0  # How many have been opened.
    failed_tasks: int = 0
    other_tasks: int = 0  # Those that ran and ended without failing.
    leader_failed: bool = False
    held_rooms: Mapping[str, tuple[int, int]] = {}  # By task group: placeholders replaced, and released.
    draining_under: tuple[Resources, int] | None = None  # Its removed queue's maximum and `maxapplications`.

    def wait_time(self, now: int) -> int:
        for end in self.first_start, self.last_end, self.finished:
            if end is not None:
                return max(0, end - self.submitted)
        return max(0, now - self.submitted)

    def elapsed_time(self, now: int) -> int:
        if self.first_start is None:
            return 0
        return max(0, (now if self.last_end is None else self.last_end) - self.first_start)


class Journal(Struct, frozen=True):
    """All that changed since the last journal, as copies. It is stored whole or not at all."""

    at: int
    apps: list[AppRecord]
    intervals: list[Interval]  # In order; a later entry replaces an earlier one of the same name.


class Measurement(Struct, frozen=True, gc=False):
    """What a task has really used since it started, so a repeated or lost report does no harm."""

    task_id: str
    at: int
    cpu_time: int
    peak_memory: int
