"""Which Jobs may still make pods. An application stays open while one of them waits to retry."""

from collections.abc import Callable

from msgspec import field

from fairfill.kubeclient.api import Api
from fairfill.kubeclient.objects import Condition, Meta, Object, Part
from fairfill.kubeclient.watch import Watch
from fairfill.model.durations import MINUTE, SECOND

# The Job controller's pause before a retry doubles up to 10 minutes.
LONGEST_RETRY = 10 * MINUTE + 20 * SECOND
_LAST_CONDITIONS = frozenset({"Complete", "Failed", "FailureTarget", "SuccessCriteriaMet"})


class _JobSpec(Part):
    suspend: bool = False


class _JobStatus(Part):
    conditions: tuple[Condition, ...] = ()


class _Job(Object):
    spec: _JobSpec = field(default_factory=_JobSpec)
    status: _JobStatus = field(default_factory=_JobStatus)


class Jobs:
    def __init__(self, api: Api, stopped: Callable[[str], None]) -> None:
        self.active: set[str] = set()  # By uid.
        self.watch = Watch(api, "/apis/batch/v1/jobs", _Job, self._take, self._stop, optional=True)
        self._stopped = stopped

    def _take(self, job: _Job) -> None:
        conditions = {each.type for each in job.status.conditions if each.status == "True"}
        if job.spec.suspend or job.metadata.deletion_timestamp or conditions & _LAST_CONDITIONS:
            self._stop(job.metadata, job)
        else:
            self.active.add(job.metadata.uid)

    def _stop(self, meta: Meta, _: _Job | None) -> None:
        if meta.uid in self.active:
            self.active.remove(meta.uid)
            self._stopped(meta.uid)
