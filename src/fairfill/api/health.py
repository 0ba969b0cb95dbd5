"""Health checks that recount the books. YuniKorn's checks keep their names."""

from collections.abc import Iterable, Iterator, Sequence

from fairfill.api.queues import root_queue, walk
from fairfill.client.wire.cluster import Agent
from fairfill.client.wire.monitoring import HealthCheck
from fairfill.core.views import Views
from fairfill.model.colocation import ControlState
from fairfill.model.resources import Resources, total
from fairfill.model.views import AppView, NodeView
from fairfill.runtime.engine import Engine

FAULTS_NAMED = 10


def check(name: str, description: str, faults: Iterable[str | None]) -> HealthCheck:
    found = list(filter(None, faults))
    more = f"; and {len(found) - FAULTS_NAMED} more" if len(found) > FAULTS_NAMED else ""
    return HealthCheck(
        name, not found, description, "; ".join(found[:FAULTS_NAMED]) + more or "Nothing is wrong"
    )


def audit(engine: Engine) -> list[HealthCheck]:
    views = engine.scheduler.views
    nodes, apps = list(views.nodes()), list(views.apps())
    node_names = {node.spec.name for node in nodes}
    # Intervals are compared by identity, which costs far less than by value.
    on_nodes = {id(interval): interval for node in nodes for _, interval in node.running}
    of_apps = {id(interval): interval for app in apps for interval in app.running}
    capacity = total(node.spec.capacity for node in nodes)
    return [
        check(
            "Scheduling errors",
            "Every total in the core equals a recount",
            [fault for step in engine.scheduler.audit() for fault in step],
        ),
        check(
            "Negative resources",
            "No queue holds or waits for less than nothing",
            (queue.path for queue in walk(engine) if _negative(queue.allocated, queue.pending)),
        ),
        check(
            "Negative resources",
            "No node holds less than nothing",
            (node.spec.name for node in nodes if _negative(node.allocated, node.occupied)),
        ),
        check(
            "Consistency of data",
            "The root queue's maximum is the capacity of all nodes",
            [] if _same(root_queue(engine).settings.max, capacity) else [f"the nodes have {capacity}"],
        ),
        check(
            "Consistency of data",
            "Each node's capacity is what is allocated, occupied and available",
            (node.spec.name for node in nodes if not _adds_up(node)),
        ),
        check(
            "Reservation check",
            "Each reservation on a node is for a task that waits",
            _needless_reservations(views, nodes, apps),
        ),
        check(
            "Orphan allocation on node check",
            "Each task on a node belongs to an application",
            (on_nodes[key].task.id for key in on_nodes.keys() - of_apps.keys()),
        ),
        check(
            "Orphan allocation on app check",
            "Each running task of an application is on its node",
            (
                of_apps[key].task.id
                for key in of_apps.keys() - on_nodes.keys()
                if of_apps[key].node in node_names
            ),
        ),
    ]


def failed_nodes(agents: Sequence[Agent]) -> HealthCheck:
    quiet = [f"{agent.status.node}: its agent has gone quiet" for agent in agents if agent.quiet]
    description = "Each agent reports, and none of its controls has failed"
    return check("Failed nodes", description, [*quiet, *_controls(agents, ControlState.FAILED)])


def unsupported_controls(agents: Sequence[Agent]) -> HealthCheck:
    description = "Each node can enforce the controls that are asked of it"
    return check("Controls not enforced", description, _controls(agents, ControlState.UNSUPPORTED))


def _controls(agents: Sequence[Agent], state: ControlState) -> list[str]:
    return [
        f"{agent.status.node}: {control.name} {state}: {control.detail}"
        + (f". {control.fix[0].upper()}{control.fix[1:]}" if control.fix else "")
        for agent in agents
        for control in agent.status.controls
        if control.state is state
    ]


def _needless_reservations(views: Views, nodes: Sequence[NodeView], apps: Sequence[AppView]) -> Iterator[str]:
    a_gang_waits = any(app.record.spec.gang and app.pending for app in apps)
    for node in nodes:
        for task_id in node.reserved:
            # An id that the books lack may be that of a gang member yet to be made.
            waits = views.started_at(task_id) is None if views.app_of(task_id) else a_gang_waits
            if not waits:
                yield f"{task_id} on {node.spec.name}"


def _negative(*parts: Resources) -> bool:
    return any(amount < 0 for part in parts for amount in part.values())


def _same(one: Resources, other: Resources) -> bool:
    return all(one.get(name, 0) == other.get(name, 0) for name in {*one, *other})


def _adds_up(node: NodeView) -> bool:
    return _same(node.spec.capacity, total((node.allocated, node.occupied, node.available)))
