"""Routes that show the partition, its queues and nodes, and who holds them."""

import re
from collections.abc import Container
from typing import Annotated
from urllib.parse import unquote, unquote_plus

from litestar import Response, get
from litestar.params import FromPath, QueryParameter

from fairfill.api import nodes, partition
from fairfill.api.accounts import group_usage, holders, user_usage
from fairfill.api.queues import QueueWriter, placement_rules, queue_path, root_queue
from fairfill.api.responses import AnyRequest, not_found
from fairfill.api.routes.options import EARLY, IN_PARTITION, OPERATORS, TheBackend, TheCaller
from fairfill.api.streaming import streamed
from fairfill.client.wire import PARTITION
from fairfill.client.wire.cluster import (
    Cluster,
    GroupUsage,
    Node,
    NodeUtilizations,
    Partition,
    Queue,
    ResourceUtilization,
    Rule,
    UserUsage,
    UtilizationBucket,
)
from fairfill.model.errors import UserError

_PLAUSIBLE_NAME = re.compile(r"\*|[\w:#/@.\\+-]+\$?")


@get("/ws/v1/clusters", opt=EARLY)
async def list_clusters(backend: TheBackend) -> list[Cluster]:
    """When this server started, and its version."""
    return [partition.cluster(backend)]


@get("/ws/v1/partitions")
async def list_partitions(backend: TheBackend) -> list[Partition]:
    """Capacity, use and counts of applications."""
    return [await partition.partition(backend)]


@get(IN_PARTITION + "/placementrules", opt=OPERATORS)
async def list_placement_rules(backend: TheBackend) -> list[Rule]:
    """The rules in force, in the order in which they are tried."""
    return placement_rules(backend.engine.scheduler.config)


@get(IN_PARTITION + "/queues")
async def get_queues(backend: TheBackend, caller: TheCaller) -> Response[Queue]:
    """The root queue, with all below it."""
    root = await root_queue(backend.engine)
    return await streamed(QueueWriter(backend.engine, caller).tree(root))


@get(IN_PARTITION + "/queue/{queue:str}")
async def get_queue(
    request: AnyRequest,
    backend: TheBackend,
    caller: TheCaller,
    queue: FromPath[str],
    subtree: Annotated[str, QueryParameter(description="If present, `children` is filled.")] = "",
) -> Response[Queue]:
    """One queue."""
    view = backend.engine.scheduler.views.queue(queue_path(queue))
    writer = QueueWriter(backend.engine, caller)
    if view is None or not writer.shows(view):
        raise not_found("Queue")
    return await streamed(writer.tree(view) if "subtree" in request.query_params else writer.queue(view))


@get(IN_PARTITION + "/nodes")
async def list_nodes(
    backend: TheBackend,
    caller: TheCaller,
    brief: Annotated[bool, QueryParameter(description="Leaves out allocations and attributes.")] = False,
) -> Response[list[Node]]:
    """Every node, by name."""
    return await streamed(nodes.all_nodes(backend.engine, backend.agents, caller, brief))


@get(IN_PARTITION + "/node/{node:str}")
async def get_node(backend: TheBackend, caller: TheCaller, node: FromPath[str]) -> Node:
    """One node, with the last word from its agent."""
    view = backend.engine.scheduler.views.node(unquote(node))
    if view is None:
        raise not_found("Node")
    return nodes.node(backend.engine, backend.agents, caller, view, brief=False)


@get("/ws/v1/scheduler/node-utilizations")
async def list_node_utilizations(backend: TheBackend) -> list[NodeUtilizations]:
    """The nodes, in ten bands of how much of each resource is allocated."""
    bands = [f"{10 * tenth}-{10 * tenth + 10}%" for tenth in range(nodes.BUCKETS)]
    utilizations = [
        ResourceUtilization(
            resource,
            [UtilizationBucket(band, len(names), names) for band, names in zip(bands, buckets, strict=True)],
        )
        for resource, buckets in (await nodes.by_utilization(backend.engine)).items()
    ]
    return [NodeUtilizations(partition.cluster_id(backend), PARTITION, utilizations)]


@get(IN_PARTITION + "/usage/users")
async def list_user_usage(backend: TheBackend, caller: TheCaller) -> Response[list[UserUsage]]:
    """What each user holds now, beside their limits."""
    views = backend.engine.scheduler.views
    users = await holders(views, caller, by_group=False)
    return await streamed(user_usage(views, name, users[name]) for name in sorted(users))


@get(IN_PARTITION + "/usage/user/{user:str}")
async def get_user_usage(backend: TheBackend, caller: TheCaller, user: FromPath[str]) -> UserUsage:
    """What one user holds now."""
    views = backend.engine.scheduler.views
    users = await holders(views, caller, by_group=False)
    return user_usage(views, name := _known(user, users, "User"), users[name])


@get(IN_PARTITION + "/usage/groups")
async def list_group_usage(backend: TheBackend, caller: TheCaller) -> Response[list[GroupUsage]]:
    """What counts against each group's limits now."""
    views = backend.engine.scheduler.views
    groups = await holders(views, caller, by_group=True)
    return await streamed(group_usage(views, name, groups[name]) for name in sorted(groups))


@get(IN_PARTITION + "/usage/group/{group:str}")
async def get_group_usage(backend: TheBackend, caller: TheCaller, group: FromPath[str]) -> GroupUsage:
    """What counts against one group's limits now."""
    views = backend.engine.scheduler.views
    groups = await holders(views, caller, by_group=True)
    return group_usage(views, name := _known(group, groups, "Group"), groups[name])


def _known(segment: str, names: Container[str], what: str) -> str:
    """YuniKorn's clients escape a name twice, and others once."""
    once = unquote(segment)
    for name in once, unquote_plus(once):
        if name in names:
            return name
    if not _PLAUSIBLE_NAME.fullmatch(unquote(once)):
        raise UserError(f"Invalid {what.lower()} name")
    raise not_found(what)
