"""The one partition that schedules, and its cluster."""

import platform
from collections import Counter
from importlib.metadata import version

from fairfill.api.backend import Backend
from fairfill.api.queues import percent, root_queue
from fairfill.client.wire import PARTITION
from fairfill.client.wire.cluster import Cluster, NodeSortingPolicy, Partition, PartitionCapacity


def cluster_id(backend: Backend) -> str:
    return backend.queue_file.current.extra.get("service.clusterId") or "mycluster"


def cluster(backend: Backend) -> Cluster:
    build = {
        "buildVersion": version("fairfill"),
        "pythonVersion": platform.python_version(),
        "arch": platform.machine(),
        "rmId": cluster_id(backend),
    }
    return Cluster(backend.started, [build], PARTITION, "kubernetes" if backend.kubernetes else "local")


async def partition(backend: Backend) -> Partition:
    scheduler, root = backend.engine.scheduler, await root_queue(backend.engine)
    finished = await backend.archive.counts()
    config, states = scheduler.config, finished + Counter(each.state for each in scheduler.views.records())
    return Partition(
        cluster_id=cluster_id(backend),
        name=PARTITION,
        capacity=PartitionCapacity(
            root.settings.max, root.allocated, percent(root.allocated, root.settings.max)
        ),
        node_sorting_policy=NodeSortingPolicy(
            "binpacking" if config.bin_packing else "fair", config.resource_weights
        ),
        preemption_enabled=config.preemption,
        quota_preemption_enabled=config.quota_preemption,
        total_nodes=len(scheduler.views.node_specs()),
        applications={**{state.value: count for state, count in states.items()}, "total": states.total()},
        total_containers=root.running_tasks,
        state="Active",
        last_state_transition_time=backend.started,
    )
