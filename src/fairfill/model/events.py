"""What goes into the core. Events about unknown tasks are ignored, and repeating one does no harm."""

from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from fairfill.model.queues import PartitionConfig
from fairfill.model.records import AppRecord, Interval, Outcome
from fairfill.model.resources import Resources
from fairfill.model.specs import AppSpec, NodeSpec, TaskSpec


class NodeChanged(Struct, frozen=True):
    node: NodeSpec


class NodeRemoved(Struct, frozen=True):
    """Its started tasks stay in the books until the driver reports their end."""

    name: str


class Submitted(Struct, frozen=True):
    """New tasks, or new specs for known ones. `app` counts only if its id is not live already."""

    app: AppSpec
    tasks: Sequence[TaskSpec]
    already_running: bool = False  # `Started` follows, so it must not be refused.


class Started(Struct, frozen=True):
    """The task holds this node since `at`, whether or not the core placed it there. Usage starts here."""

    task_id: str
    node: str
    at: int


class StartFailed(Struct, frozen=True):
    """A `Place` was not carried out. The task waits again at once, so the driver does any backing off."""

    task_id: str
    cause: str


class Ended(Struct, frozen=True):
    """A task that the core asked to evict counts as preempted, unless it succeeded first."""

    task_id: str
    at: int
    outcome: Outcome
    detail: str = ""
    exit_code: int | None = None
    estimated: bool = False
    requeue: bool = False  # It goes back to its queue, to run again.


class Closed(Struct, frozen=True):
    """If it has no tasks it finishes now, so that the next submission under its id is a new run."""

    app_id: str


class KeptOpen(Struct, frozen=True):
    """A controller may add tasks until then, so the application stays open. A later one replaces it."""

    app_id: str
    until: int


class EvictionFailed(Struct, frozen=True):
    task_id: str
    cause: str


class Aborted(Struct, frozen=True):
    """Drops the waiting tasks. The application is Failing until the driver has ended the others."""

    app_id: str
    message: str
    rejected: bool = False  # The driver never accepted it, so it ends as Rejected.


class ForeignChanged(Struct, frozen=True):
    """Another scheduler's task. It takes room on a node, and belongs to no queue."""

    task: TaskSpec
    node: str


class ForeignEnded(Struct, frozen=True):
    task_id: str


class SurroundingsChanged(Struct, frozen=True):
    """Something that `Surroundings` answers from has changed, such as a volume or a disruption budget."""


class NamespaceQuotaChanged(Struct, frozen=True):
    """It replaces what the namespace's live applications said of their queues."""

    namespace: str
    max: Resources | None
    guaranteed: Resources | None
    max_apps: int | None

    def applied_to(self, app: AppSpec) -> AppSpec:
        return replace(
            app, queue_max=self.max, queue_guaranteed=self.guaranteed, queue_max_apps=self.max_apps
        )


class Reconfigured(Struct, frozen=True):
    config: PartitionConfig


class Restored(Struct, frozen=True):
    """An unfinished application from the ledger. The driver then submits or ends each of its tasks."""

    record: AppRecord
    open_intervals: Sequence[Interval]


class PastRun(Struct, frozen=True, gc=False):
    queue: str
    user: str
    resources: Resources
    start: int
    end: int
    time_limit: int | None


class Recalled(Struct, frozen=True):
    """Closed intervals from the ledger, oldest first, for the policies that remember past use."""

    runs: Iterable[PastRun]


Event = (
    NodeChanged
    | NodeRemoved
    | Submitted
    | Started
    | StartFailed
    | Ended
    | Closed
    | KeptOpen
    | EvictionFailed
    | Aborted
    | ForeignChanged
    | ForeignEnded
    | SurroundingsChanged
    | NamespaceQuotaChanged
    | Reconfigured
    | Restored
    | Recalled
)
