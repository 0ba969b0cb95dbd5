"""Nodes as the wire shows them."""

from collections.abc import Iterator

from msgspec.structs import replace

from fairfill.api import tasks
from fairfill.api.agents import Agents
from fairfill.api.pacing import paced
from fairfill.api.queues import percent
from fairfill.client.wire.cluster import Agent, Node
from fairfill.model.access import Caller
from fairfill.model.colocation import ControlState, ControlStatus
from fairfill.model.views import NodeView
from fairfill.runtime.engine import Engine

RACK = "/rack-default"
BUCKETS = 10


def each_node(engine: Engine) -> Iterator[NodeView]:
    """By name. The engine may step between them."""
    views = engine.scheduler.views
    return filter(None, map(views.node, sorted(spec.name for spec in views.node_specs())))


def all_nodes(engine: Engine, agents: Agents, caller: Caller, brief: bool) -> Iterator[Node]:
    return (node(engine, agents, caller, view, brief) for view in each_node(engine))


def node(engine: Engine, agents: Agents, caller: Caller, view: NodeView, brief: bool) -> Node:
    spec, agent = view.spec, agents.of(view.spec.name, engine.now())
    shown = Node(
        node_id=spec.name,
        host_name=spec.name,
        rack_name=RACK,
        capacity=spec.capacity,
        allocated=view.allocated,
        occupied=view.occupied,
        available=view.available,
        utilized=percent(view.allocated, spec.capacity),
        schedulable=spec.schedulable,
        is_reserved=bool(view.reserved),
        tasks=len(view.running),
        agent=_only_trouble(agent) if agent and brief else agent,
    )
    if not brief:
        shown.attributes = {
            "si/hostname": spec.name,
            "si/rackname": RACK,
            "si/instance-type": spec.instance_type,
        }
        for record, interval in view.running:
            if caller.sees(record.spec.user):
                shown.allocations += tasks.allocations(record, view.leaving, (interval,))
        if caller.sees_all:
            shown.reservations = list(view.reserved)
            shown.foreign_allocations = [tasks.foreign_allocation(task, spec.name) for task in view.foreign]
    return shown


async def by_utilization(engine: Engine) -> dict[str, list[list[str]]]:
    """For each resource, the names of the nodes that are up to 10% allocated, up to 20%, and so on."""
    found: dict[str, list[list[str]]] = {}
    async for view in paced(each_node(engine)):
        for name, capacity in view.spec.capacity.items():
            if capacity:
                buckets = found.get(name) or found.setdefault(name, [[] for _ in range(BUCKETS)])
                tenths = -(-BUCKETS * view.allocated.get(name, 0) // capacity)
                buckets[min(max(tenths, 1), BUCKETS) - 1].append(view.spec.name)
    return found


def _only_trouble(agent: Agent) -> Agent:
    controls = [
        ControlStatus(control.name, control.state)
        for control in agent.status.controls
        if control.state in (ControlState.FAILED, ControlState.UNSUPPORTED)
    ]
    return replace(agent, status=replace(agent.status, controls=controls, watermarks={}))
