"""Health checks that recount the books. YuniKorn's checks keep their names."""

import re
from collections.abc import Iterable, Sequence

from fairfill.api.pacing import paced
from fairfill.client.wire.cluster import Agent
from fairfill.client.wire.monitoring import HealthCheck
from fairfill.model.colocation import ControlState
from fairfill.runtime.engine import Engine

FAULTS_NAMED = 10
# Each check's name and description, and the pattern of the faults from the core's audit that fail it.
_RECOUNTS = (
    ("Scheduling errors", "Every total in the core equals a recount", ""),
    ("Negative resources", "No queue holds less than nothing", "^(?!node ).*negative"),
    ("Negative resources", "No node holds less than nothing", "^node .*negative"),
    (
        "Consistency of data",
        "The root queue's maximum is the capacity of all nodes",
        "^the cluster's capacity",
    ),
    ("Consistency of data", "Each node's totals are the sums of its tasks", "^node .*(sum|wrong)"),
    ("Reservation check", "Each reservation is for a task that waits", "reserved"),
    ("Orphan allocation on node check", "Each task on a node belongs to an application", "^node .*orphan"),
    ("Orphan allocation on app check", "Each task of an application is on its node", "^application .*task "),
)


def check(name: str, description: str, faults: Iterable[str | None]) -> HealthCheck:
    found = list(filter(None, faults))
    more = f"; and {len(found) - FAULTS_NAMED} more" if len(found) > FAULTS_NAMED else ""
    return HealthCheck(
        name, not found, description, "; ".join(found[:FAULTS_NAMED]) + more or "Nothing is wrong"
    )


async def audit(engine: Engine) -> list[HealthCheck]:
    faults = [fault async for found in paced(engine.scheduler.audit()) for fault in found]
    return [
        check(name, description, (fault for fault in faults if re.search(pattern, fault)))
        for name, description, pattern in _RECOUNTS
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
