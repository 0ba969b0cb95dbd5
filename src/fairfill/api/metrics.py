"""Prometheus metrics. YuniKorn's keep their names, labels and meaning."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, chain
from typing import Any

from prometheus_client import Metric
from prometheus_client.core import HistogramMetricFamily

from fairfill.api.backend import Backend
from fairfill.api.nodes import BUCKETS, by_utilization
from fairfill.api.pacing import paced
from fairfill.api.queues import root_queue, walk
from fairfill.api.tally import Histogram
from fairfill.api.waits import Diagnosis
from fairfill.client.wire.monitoring import HealthCheck
from fairfill.model.access import Caller
from fairfill.model.durations import SECOND
from fairfill.model.records import AppState, Outcome
from fairfill.model.resources import MEMORY, VCORE
from fairfill.model.views import Cause, QueueView

_SCHEDULER = "yunikorn_scheduler_"
_QUEUED_STATES = [state for state in AppState if state not in (AppState.REJECTED, AppState.EXPIRED)]
_RANGES = ["[0,10%]", *(f"({10 * tenth}%,{10 * tenth + 10}%]" for tenth in range(1, BUCKETS))]
# A counter that first appears at 1 shows no increase, so those that people alert on start at 0.
_ALWAYS_SHOWN = (Outcome.SUCCEEDED, Outcome.FAILED, Outcome.PREEMPTED, Outcome.EVICTED)

Samples = Iterable[tuple[Sequence[str], float]]


async def collect(backend: Backend, caller: Caller) -> list[Metric]:
    parts = [backend.registry.collect(), _server(backend, await backend.health(caller))]
    if backend.ready():  # A standby's empty books would read as an empty cluster.
        root = await root_queue(backend.engine)
        parts += (
            _applications(backend),
            _queues(backend, walk(root)),
            _tasks(backend, await backend.waits.by_application()),
            _nodes(backend, root, await by_utilization(backend.engine)),
        )
    return [family async for family in paced(chain(*parts))]


def _server(backend: Backend, checks: Iterable[HealthCheck]) -> Iterator[Metric]:
    passed: dict[str, bool] = {}
    for check in checks:
        passed[check.name] = check.succeeded and passed.get(check.name, True)
    tally = backend.tally
    yield _gauge("fairfill_ready", "1 on the server that schedules.", "", [((), backend.ready())])
    yield _gauge("fairfill_health_check", "1 while the check succeeds.", "check", _keyed(passed))
    yield _gauge("fairfill_ledger_backlog", "Changes not yet stored.", "", [((), backend.recorder.backlog)])
    yield _gauge("yunikorn_event_total_created", "Events so far.", "", [((), backend.events.next_id)])
    yield _histogram(_SCHEDULER + "scheduling_cycle_milliseconds", "Each step.", "", [((), tally.cycles)])
    yield _histogram(
        _SCHEDULER + "scheduling_latency_milliseconds",
        "Each step that decided.",
        "",
        [((), tally.deciding_cycles)],
    )


def _applications(backend: Backend) -> Iterator[Metric]:
    tally, now = backend.tally, backend.engine.now()
    records = backend.engine.scheduler.views.records()
    queues = {path: each for path, each in tally.queues.items() if path}
    live = Counter((record.queue, record.state) for record in records)
    states = Counter(record.state for record in records) + tally.finished
    yield _counter(
        _SCHEDULER + "application_submission_total",
        "Applications submitted.",
        "result",
        _keyed(tally.submissions),
    )
    yield _gauge(
        _SCHEDULER + "application_total",
        "Applications by state; finished ones since this server started.",
        "state",
        _keyed({state.lower(): states[state] for state in AppState if state is not AppState.EXPIRED}),
    )
    yield _gauge(
        "yunikorn_queue_app",
        "The same, for each queue.",
        "queue state",
        [
            ((path, state.lower()), live[path, state] + each.finished[state])
            for path, each in tally.queues.items()
            for state in (_QUEUED_STATES if path else [AppState.REJECTED])
        ],
    )
    yield _counter(
        "yunikorn_queue_app_total",
        "Applications that have finished in each queue.",
        "queue state",
        [
            ((path, state.lower()), each.finished[state])
            for path, each in tally.queues.items()
            for state in ((AppState.COMPLETED, AppState.FAILED) if path else [AppState.REJECTED])
        ],
    )
    yield _histogram(
        "fairfill_application_wait_seconds",
        "From submission to the first task's start.",
        "queue",
        [((path,), each.waits) for path, each in queues.items()],
    )
    longest = dict.fromkeys(queues, 0.0)
    for record in records:
        if record.first_start is None and record.state is AppState.ACCEPTED:
            longest[record.queue] = max(longest.get(record.queue, 0), record.wait_time(now) / SECOND)
    yield _gauge("fairfill_queue_longest_wait_seconds", "Of those yet to start.", "queue", _keyed(longest))


def _queues(backend: Backend, queues: Sequence[QueueView]) -> Iterator[Metric]:
    now = backend.engine.now()
    samples = []
    for queue in queues:
        settings = queue.settings
        # A series that vanished at zero would leave its last value on a graph.
        zeros = dict.fromkeys(queues[0].settings.max, 0)
        for state, amounts in (
            ("guaranteed", settings.guaranteed),
            ("max", settings.max),
            ("allocated", zeros | dict(queue.allocated)),
            ("pending", zeros | dict(queue.pending)),
            ("preempting", queue.preempting),
            ("maxRunningApps", {"apps": settings.max_apps} if settings.max_apps else {}),
        ):
            samples += [((queue.path, name, state), amount) for name, amount in amounts.items()]
    yield _gauge("yunikorn_queue_resource", "Each queue's amounts.", "queue resource state", samples)
    tallies = backend.tally.queues.items()
    yield _counter(
        "fairfill_queue_resource_seconds_total",
        "Resource-seconds allocated in each leaf, running tasks and held room included.",
        "queue resource",
        [((path, name), sum_ / SECOND) for path, each in tallies for name, sum_ in each.usage(now).items()],
    )
    yield _counter(
        "fairfill_queue_preempted_resource_seconds_total",
        "Resource-seconds of the runs that were preempted or evicted.",
        "queue resource",
        [
            ((path, name), each.preempted[name] / SECOND)
            for path, each in tallies
            for name in {*each.usage(now), *each.preempted}
        ],
    )


def _tasks(backend: Backend, diagnoses: Mapping[str, Diagnosis]) -> Iterator[Metric]:
    tally = backend.tally
    yield _counter(
        _SCHEDULER + "container_allocation_attempt_total",
        "Tasks, by what happened.",
        "state",
        _keyed(tally.attempts()),
    )
    by_name: dict[str, Counter[str]] = {}
    for path, each in tally.queues.items():
        if path:
            counts = by_name.setdefault(_name(path), Counter())
            counts.update(allocated=each.allocated, released=each.outcomes.total())
    for name, counts in by_name.items():
        # Untyped, because the library would add `_total` to a counter's name.
        yield _metric(
            "unknown", f"yunikorn_{name}_queue_container", "Tasks of this queue.", "state", _keyed(counts)
        )
    yield _counter(
        "fairfill_task_runs_total",
        "Runs of tasks that have ended.",
        "queue outcome",
        [
            ((path, outcome.value), each.outcomes[outcome])
            for path, each in tally.queues.items()
            if each.allocated or each.outcomes
            for outcome in Outcome
            if outcome in _ALWAYS_SHOWN or each.outcomes[outcome]
        ],
    )
    waiting = dict.fromkeys(Cause, 0)
    for diagnosis in diagnoses.values():
        for wait in diagnosis.waits:
            waiting[wait.cause] += len(wait.tasks)
    yield _gauge("fairfill_waiting_tasks", "Waiting tasks, by why they wait.", "cause", _keyed(waiting))


def _nodes(backend: Backend, root: QueueView, bands: Mapping[str, list[list[str]]]) -> Iterator[Metric]:
    nodes, agents = (
        backend.engine.scheduler.views.node_specs(),
        list(backend.agents.all(backend.engine.now())),
    )
    cordoned = sum(not node.schedulable for node in nodes)
    states = {
        "active": len(nodes) - cordoned,
        "draining": cordoned,
        "decommissioned": backend.tally.removed_nodes,
    }
    yield _gauge(_SCHEDULER + "node", "Nodes, by state.", "state", _keyed(states))
    for name, buckets in {_name(resource): each for resource, each in bands.items()}.items():
        counts = dict(zip(_RANGES, map(len, buckets), strict=True))
        yield _gauge(
            f"{_SCHEDULER}{name}_node_usage_total", "Nodes, by how full they are.", "range", _keyed(counts)
        )
    sums = backend.sample(root)
    yield _gauge(
        "fairfill_cluster_resource",
        "Sums over all nodes, in millicores and bytes.",
        "state resource",
        [
            ((state, name), amount)
            for state in ("capacity", "requested", "measured", "used", "lendable", "lent")
            for name, amount in ({VCORE: 0, MEMORY: 0} | getattr(sums, state)).items()
        ],
    )
    quiet = sum(agent.quiet for agent in agents)
    reporting = {"reporting": len(agents) - quiet, "quiet": quiet}
    yield _gauge("fairfill_agents", "Node agents that have reported.", "state", _keyed(reporting))
    controls = Counter(
        (control.name, control.state.value) for agent in agents for control in agent.status.controls
    )
    yield _gauge(
        "fairfill_node_controls", "Nodes, by the state of each control.", "control state", controls.items()
    )


def _keyed(values: Mapping[Any, float]) -> Samples:
    return [((str(key),), value) for key, value in values.items()]


def _name(text: str) -> str:
    return re.sub("[^a-zA-Z0-9_:]", "_", text)


def _metric(kind: str, name: str, description: str, labels: str, samples: Samples) -> Metric:
    metric = Metric(name.removesuffix("_total") if kind == "counter" else name, description, kind)
    names = labels.split()
    for values, value in samples:
        metric.add_sample(name, dict(zip(names, values, strict=True)), value)
    return metric


_gauge, _counter = partial(_metric, "gauge"), partial(_metric, "counter")


def _histogram(
    name: str, description: str, labels: str, histograms: Iterable[tuple[Sequence[str], Histogram]]
) -> Metric:
    metric = HistogramMetricFamily(name, description, labels=labels.split())
    for values, histogram in histograms:
        bounds = [*map(str, histogram.bounds), "+Inf"]
        metric.add_metric(values, list(zip(bounds, accumulate(histogram.counts), strict=True)), histogram.sum)
    return metric
