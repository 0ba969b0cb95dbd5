"""When a pod started and ended, and how. Kubernetes keeps whole seconds, which we sharpen where we can."""

from contextlib import suppress

from fairfill.kube.names import BOUND_AT, PREEMPTING
from fairfill.kubeclient.objects import Pod, Termination, nanoseconds
from fairfill.model.colocation import EVICTED_CONDITION
from fairfill.model.durations import SECOND
from fairfill.model.events import Ended
from fairfill.model.records import Outcome

DISRUPTION_TARGET = "DisruptionTarget"
PREEMPTED = "PreemptionByScheduler"
_DISRUPTIONS = {
    PREEMPTED: Outcome.PREEMPTED,
    "DeletionByPodGC": Outcome.LOST,
    "DeletionByTaintManager": Outcome.LOST,
}
# A pod's owner can write annotations, so ours is believed only if the API server's own stamp is this near.
_BINDING_SLACK = 2 * SECOND


def created_at(pod: Pod, now: int) -> int:
    stamp = pod.metadata.creation_timestamp
    return _sharpened(nanoseconds(stamp), now) if stamp else now


def bound_at(pod: Pod, now: int) -> int:
    """A pod that was created with its node was never bound, and holds the node from its creation."""
    scheduled = pod.condition("PodScheduled")
    moment = scheduled.last_transition_time if scheduled and scheduled.status == "True" else None
    moment = moment or pod.status.start_time
    created = pod.metadata.creation_timestamp
    if moment is None or (created and moment < created):  # A node's clock can be years out.
        return created_at(pod, now)
    stamp = nanoseconds(moment)
    with suppress(KeyError, ValueError):
        exact = int(pod.metadata.annotations[BOUND_AT])
        if abs(exact - stamp) < _BINDING_SLACK:
            return min(exact, now)
    return _sharpened(stamp, now)


def ending(pod: Pod, now: int, was_terminating: bool | None, watched: bool) -> Ended:
    """For a pod that has finished or been deleted. `watched` says that it did so before our eyes."""
    meta = pod.metadata
    if was_terminating is None:  # We never saw it run. A pod that has finished is given no grace period.
        stopped = meta.deletion_grace_period_seconds > 0 or pod.status.phase == "Failed"
        was_terminating = stopped and meta.deletion_timestamp is not None
    exits = [
        status.state.terminated
        for status in (*pod.status.container_statuses, *pod.status.init_container_statuses)
        if status.state and status.state.terminated
    ]
    stamps = [nanoseconds(each.finished_at) for each in exits if each.finished_at and pod.finished]
    if meta.deletion_timestamp and not (pod.finished or watched):
        stamps = [nanoseconds(meta.deletion_timestamp)]
    failure = next((each for each in exits if each.exit_code), None)
    outcome, detail = _outcome(pod, was_terminating, failure)
    exit_code = failure.exit_code if failure else 0 if outcome is Outcome.SUCCEEDED else None
    if stamps:
        at = _sharpened(max(stamps), now)
    elif watched:
        at = now
    else:
        changes = (each.last_transition_time for each in pod.status.conditions)
        at = min(now, max((nanoseconds(each) for each in changes if each), default=0))
    return Ended(meta.uid, at, outcome, detail, exit_code, estimated=not (stamps or watched))


def _outcome(pod: Pod, was_terminating: bool, failure: Termination | None) -> tuple[Outcome, str]:
    # The kubelet also gives a phase to a pod that it was told to stop, but that is not the pod's own doing.
    if pod.status.phase == "Succeeded" and not was_terminating:
        return Outcome.SUCCEEDED, ""
    if (evicted := pod.condition(EVICTED_CONDITION)) and evicted.status == "True":
        return Outcome.EVICTED, evicted.message
    disruption = pod.condition(DISRUPTION_TARGET)
    if disruption and disruption.status == "True":
        if (ours := pod.condition(PREEMPTING)) and ours.status == "True":
            return Outcome.PREEMPTED, ours.message
        if disruption.reason in _DISRUPTIONS:
            return _DISRUPTIONS[disruption.reason], disruption.message
    if pod.status.phase == "Failed" and not was_terminating:
        return Outcome.FAILED, pod.status.message or pod.status.reason or (failure.reason if failure else "")
    return Outcome.DELETED, ""


def _sharpened(stamp: int, now: int) -> int:
    """Within the stamp's own second the present is the better reading, and a later stamp is clock drift."""
    return now if now < stamp + SECOND else stamp
