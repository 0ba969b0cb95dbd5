"""One set of conditions to replay under, and how a workload is fitted to it."""

from collections.abc import Iterable, Iterator, Sequence
from math import gcd
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from fairfill.config.builtin import ONE_MACHINE
from fairfill.config.loading import parse_config
from fairfill.core.applications import MAX_GANG_MEMBERS
from fairfill.model.queues import ROOT, PartitionConfig, QueueConfig, QueueSettings
from fairfill.model.resources import VCORE
from fairfill.model.specs import GangSpec, NodeSpec, TaskGroup
from fairfill.replay.workload import Job, Workload

_ONE_QUEUE = "partitions: [{queues: [{name: default, submitacl: '*'}]}]"
_CORE = 1000


class Scenario(Struct, frozen=True):
    """What is left unset follows the log."""

    name: str = "default"
    queues: PartitionConfig | None = None
    nodes: Sequence[NodeSpec] | None = None
    policy: str | None = None  # The sort policy of every leaf.

    def queues_for(self, workload: Workload) -> PartitionConfig:
        config = self.queues or parse_config(_ONE_QUEUE if workload.from_log else ONE_MACHINE).partition
        return replace(config, root=_sorted_by(self.policy, config.root)) if self.policy else config

    def submitted(self, workload: Workload, config: PartitionConfig) -> Iterable[Job]:
        """The jobs, each asking for the queue that it would under `config`."""
        if not workload.from_log and self.queues is None:
            return (_asking_for(job.recorded_queue, job) for job in workload.jobs)
        if workload.from_log and not config.rules and len(leaves := list(_leaves(config.root, ROOT))) == 1:
            # A log cannot know the name of a file's only queue.
            return (_asking_for(leaves[0], job) for job in workload.jobs)
        return workload.jobs


def fitted(
    workload: Workload, nodes: Sequence[NodeSpec], jobs: Iterable[Job]
) -> tuple[Sequence[NodeSpec], Iterable[Job]]:
    """The machine to simulate, and the jobs as they run on it. Each is made only when its time comes."""
    if not workload.from_log:
        names = {node.name for node in nodes}
        return nodes, (_unpinned(job, names) for job in jobs)
    sizes = [node.capacity.get(VCORE, 0) // _CORE * _CORE for node in nodes]
    # Pieces of this size tile every node, so a job can run whenever the nodes have enough processors.
    piece, whole = gcd(*sizes), sum(sizes)
    if len(nodes) == 1 or piece <= _CORE:  # Single cores fit anywhere, so the nodes might as well be one.
        return [NodeSpec("pool", {VCORE: whole})], jobs
    return nodes, (_divided(job, piece, whole) for job in jobs)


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
    count = -(-cores // piece)
    full, last = {VCORE: piece}, {VCORE: cores - (count - 1) * piece}
    # The core rejects a gang past its limit, and needs only one member to do so.
    sizes = [full] * (count - 1) + [last] if count <= MAX_GANG_MEMBERS else [full]
    members = [
        replace(work, task=replace(work.task, id=f"{work.task.id}/{index}", resources=size, group="ranks"))
        for index, size in enumerate(sizes)
    ]
    return Job(replace(job.app, gang=GangSpec((TaskGroup("ranks", count),), timeout=None)), members)


def _unpinned(job: Job, node_names: set[str]) -> Job:
    """A task that had to run on a node that is not in this machine may run on any."""
    work = [
        replace(each, task=replace(each.task, required_node=""))
        if each.task.required_node and each.task.required_node not in node_names
        else each
        for each in job.work
    ]
    return replace(job, work=work)
