"""The core workloads of docs/performance.md, as a queue file and the events that load it."""

from collections.abc import Iterator
from typing import NamedTuple

import yaml

from fairfill.config.loading import parse_config
from fairfill.core.scheduler import Scheduler
from fairfill.model.durations import DAY
from fairfill.model.events import Event, NodeChanged, Started, Submitted
from fairfill.model.specs import AppSpec, NodeSpec, TaskSpec

NOW = 20_000 * DAY
GIB = 2**30


class Workload(NamedTuple):
    queues: str
    events: list[Event]

    def load(self) -> Scheduler:
        scheduler = Scheduler(parse_config(self.queues).partition)
        scheduler.apply(self.events, NOW)
        scheduler.take_journal(NOW)
        return scheduler


def queue_file(queues: list[dict], **partition: object) -> str:
    root = {"name": "root", "submitacl": "*", "queues": queues}
    return yaml.safe_dump({"partitions": [{"name": "default", "queues": [root], **partition}]})


def nodes(count: int, cores: int = 32) -> list[Event]:
    capacity = {"vcore": cores * 1000, "memory": cores * 4 * GIB, "pods": 110}
    return [NodeChanged(NodeSpec(f"node-{index:05}", capacity)) for index in range(count)]


def application(name, queue, tasks, millicores=1000, gib=4, user="ann", gang=None, **task) -> Submitted:
    resources = {"vcore": millicores, "memory": gib * GIB, "pods": 1}
    specs = [TaskSpec(f"{name}-{index}", resources, NOW, f"{name}-{index}", **task) for index in range(tasks)]
    return Submitted(AppSpec(name, user, NOW, queue=queue, gang=gang), specs)


def started(decisions, now: int = NOW) -> Iterator[Started]:
    return (Started(decision.task.id, decision.node, now) for decision in decisions)


TWO_QUEUES = [{"name": "q0"}, {"name": "q1"}]


def workload_a(**partition: object) -> Workload:
    apps = [application(f"app-{index}", f"root.q{index % 2}", 5000) for index in range(10)]
    return Workload(queue_file(TWO_QUEUES, **partition), [*nodes(5000), *apps])


def workload_b(node_count=5000, apps=5000, tasks=10, limited=False, **partition: object) -> Workload:
    """With `limited`, it has 1,000 queues, 1,000 users under limits, and five priorities."""
    leaves = 100 if limited else 10
    limits = [{"users": ["*"], "maxresources": {"vcore": 400}, "maxapplications": 50}] if limited else []
    queues = [
        {"name": f"p{parent}", "limits": limits, "queues": [{"name": f"l{leaf}"} for leaf in range(leaves)]}
        for parent in range(10)
    ]
    events = nodes(node_count)
    for index in range(apps):
        size = (index + index // 100) % 20
        queue = f"root.p{index % (10 * leaves) // leaves}.l{index % leaves}"
        extra = {"user": f"user{index * 7 // 3 % 1000}", "priority": index // 7 % 5} if limited else {}
        events.append(application(f"app-{index}", queue, tasks, 250 << size % 5, 1 << size // 5, **extra))
    return Workload(queue_file(queues, **partition), events)
