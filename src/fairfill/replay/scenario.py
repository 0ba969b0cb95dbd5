"""One set of conditions to replay under, and how a workload is fitted to it."""

from collections.abc import Iterator, Sequence
from math import gcd
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from fairfill.config.builtin import ONE_MACHINE
from fairfill.config.loading import parse_config
from fairfill.model.queues import ROOT, PartitionConfig, QueueConfig, QueueSettings
from fairfill.model.resources import VCORE
from fairfill.model.specs import GangSpec, NodeSpec, TaskGroup
from fairfill.replay.workload import Job, Work, Workload

_ONE_QUEUE = "partitions: [{queues: [{name: default, submitacl: '*'}]}]"


class Scenario(Struct, frozen=True):
    """What is left unset follows the log."""

    name: str = "default"
    queues: PartitionConfig | None = None
    nodes: Sequence[NodeSpec] | None = None
    policy: str | None = None  # The sort policy of every leaf.


def prepare(
    workload: Workload, scenario: Scenario
) -> tuple[PartitionConfig, Sequence[NodeSpec], Sequence[Job]]:
    jobs, nodes = workload.jobs, scenario.nodes or workload.nodes
    recorded = any(job.recorded_queue for job in jobs)
    config = scenario.queues or parse_config(ONE_MACHINE if recorded else _ONE_QUEUE).partition
    if recorded and scenario.queues is None:
        jobs = [_asking_for(job.recorded_queue, job) for job in jobs]
    elif not recorded and not config.rules and len(leaves := list(_leaves(config.root, ROOT))) == 1:
        # A log cannot know the name of a file's only queue.
        jobs = [_asking_for(leaves[0], job) for job in jobs]
    if scenario.policy:
        config = replace(config, root=_sorted_by(scenario.policy, config.root))
    if workload.divisible and len(nodes) > 1:
        sizes = [node.capacity.get(VCORE, 0) // 1000 * 1000 for node in nodes]
        # Pieces of this size tile every node, so a job can run whenever the nodes have enough processors.
        piece, whole = gcd(*sizes), sum(sizes)
        jobs = [_divided(job, piece, whole) for job in jobs]
    elif not workload.divisible:
        names = {node.name for node in nodes}
        jobs = [replace(job, work=[_unpinned(each, names) for each in job.work]) for job in jobs]
    return config, nodes, jobs


def _asking_for(queue: str, job: Job) -> Job:
    return Job(replace(job.app, queue=queue), job.work)


def _leaves(queue: QueueConfig, path: str) -> Iterator[str]:
    if not queue.is_parent:
        yield path
    for child in queue.children:
        yield from _leaves(child, f"{path}.{child.name}")


def _sorted_by(policy: Any, queue: QueueConfig) -> QueueConfig:
    def changed(settings: QueueSettings) -> QueueSettings:
        return replace(settings, policy=replace(settings.policy, sort=policy))

    return replace(
        queue,
        settings=changed(queue.settings),
        template=changed(queue.template or QueueSettings()) if queue.is_parent else None,
        children=tuple(_sorted_by(policy, child) for child in queue.children),
    )


def _divided(job: Job, piece: int, whole: int) -> Job:
    (work,) = job.work
    cores = work.task.resources[VCORE]
    if not piece < cores <= whole:
        return job
    full, rest = divmod(cores, piece)
    sizes = [{VCORE: piece}] * full + [{VCORE: rest}] * bool(rest)
    members = [
        replace(work, task=replace(work.task, id=f"{work.task.id}/{index}", resources=size, group="ranks"))
        for index, size in enumerate(sizes)
    ]
    return Job(replace(job.app, gang=GangSpec((TaskGroup("ranks", len(members)),), timeout=None)), members)


def _unpinned(work: Work, node_names: set[str]) -> Work:
    if not work.task.required_node or work.task.required_node in node_names:
        return work
    return replace(work, task=replace(work.task, required_node=""))
