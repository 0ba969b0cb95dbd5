"""Work to replay, whatever it was read from."""

from collections.abc import Sequence

from msgspec import Struct

from fairfill.model.records import Outcome
from fairfill.model.specs import AppSpec, NodeSpec, TaskSpec

UNLIMITED_PODS = 1_000_000  # For a node whose limit is not known.


class Work(Struct, frozen=True, gc=False):
    """One task. The core is shown `task` alone, so no policy can know a run time in advance."""

    task: TaskSpec
    run_time: int
    outcome: Outcome = Outcome.SUCCEEDED
    after_start: int | None = None  # Like Spark's executors, it comes this long after its job's first start.


class Job(Struct, frozen=True, gc=False):
    app: AppSpec
    work: Sequence[Work]
    recorded_queue: str = ""  # Where it really ran, if the log says so.

    @property
    def run_time(self) -> int:
        """How long it takes when nothing is in its way."""
        return max((each.after_start or 0) + each.run_time for each in self.work)


class Workload(Struct, frozen=True):
    jobs: Sequence[Job]  # In order of submission. No two share an application id or a task id.
    skipped: int
    nodes: Sequence[NodeSpec]  # The machine that the log implies.
    nodes_note: str = ""  # Set if that machine is only a guess.
    from_log: bool = False  # Then a job is a count of processors, which may be spread over nodes.
