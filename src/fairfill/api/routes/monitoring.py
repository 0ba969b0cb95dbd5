"""Routes for probes, dashboards and agents."""

import asyncio
from collections import Counter
from types import SimpleNamespace

from litestar import Response, get, post
from litestar.exceptions import HTTPException
from litestar.params import JSONBody
from prometheus_client import generate_latest

from fairfill.api import health, metrics
from fairfill.api.pacing import paced
from fairfill.api.queues import root_queue
from fairfill.api.responses import encode, encoded, not_found
from fairfill.api.routes.options import EARLY, OPERATORS, PUBLIC, WRITES, TheBackend, TheCaller
from fairfill.api.streaming import in_slices, streamed
from fairfill.client.wire.monitoring import (
    AppCount,
    CapacitySample,
    ContainerCount,
    Health,
    Identity,
    Overview,
    WaitSummary,
)
from fairfill.model.access import ANY_NODE
from fairfill.model.colocation import AgentReport
from fairfill.model.errors import UserError
from fairfill.model.resources import LARGEST_AMOUNT
from fairfill.model.views import Cause

MAX_REPORT_BYTES = 1024 * 1024
MAX_STATUS_ITEMS = 64
MAX_STATUS_BYTES = 32 * 1024


@get("/healthz", opt=PUBLIC, media_type="text/plain")
async def get_liveness() -> str:
    """Answers as long as the scheduler's loop turns."""
    return "ok\n"


@get("/readyz", opt=PUBLIC, media_type="text/plain")
async def get_readiness(backend: TheBackend) -> str:
    """503 during start-up and on a standby."""
    if not backend.ready():
        raise HTTPException("Not ready", status_code=503)
    return "ok\n"


@get("/ws/v1/whoami", opt=EARLY)
async def get_identity(caller: TheCaller) -> Identity:
    """Who the server takes the caller for."""
    return Identity(caller.user, caller.sees_all)


@get("/ws/v1/scheduler/healthcheck", opt=EARLY)
async def get_health(backend: TheBackend, caller: TheCaller) -> Health:
    """Recounts the books, and checks the queue file, ledger and agents. It is 200 even when unhealthy."""
    checks = await backend.health(caller)
    return Health(all(check.succeeded for check in checks), checks)


@get("/ws/v1/metrics", opt=OPERATORS | EARLY, media_type="text/plain")
async def get_metrics(backend: TheBackend, caller: TheCaller) -> Response[str]:
    """Prometheus's text format."""
    async with backend.rendering:
        families = await metrics.collect(backend, caller)
        text = await asyncio.to_thread(generate_latest, SimpleNamespace(collect=lambda: families))
    return encoded(text, media_type="text/plain; version=0.0.4")


@get("/ws/v1/history/apps")
async def list_application_counts(backend: TheBackend) -> list[AppCount]:
    """How many applications ran, each minute for a day."""
    return backend.history.app_counts()


@get("/ws/v1/history/containers")
async def list_container_counts(backend: TheBackend) -> list[ContainerCount]:
    """How many tasks ran, each minute for a day."""
    return backend.history.container_counts()


@get("/ws/v1/history/capacity")
async def list_capacity_samples(backend: TheBackend) -> Response[list[CapacitySample]]:
    """Requested, used and lent capacity: each minute for a day, and more often of late."""
    return await streamed(in_slices(backend.history.samples()))


@get("/ws/v1/overview")
async def get_overview(backend: TheBackend, caller: TheCaller) -> Overview:
    """The cluster now, what waits and why, and anything unhealthy."""
    views, diagnoses = backend.engine.scheduler.views, await backend.waits.by_application()
    own = {each.spec.id: each.state async for each in paced(views.records()) if caller.sees(each.spec.user)}
    summaries: dict[Cause, WaitSummary] = {}
    async for app_id, diagnosis in paced(diagnoses.items()):
        if app_id in own:
            for wait in diagnosis.waits:
                summary = summaries.setdefault(
                    wait.cause, WaitSummary(wait.cause, 0, 0, app_id, wait.message)
                )
                summary.tasks += len(wait.tasks)
            for cause in {wait.cause for wait in diagnosis.waits}:
                summaries[cause].applications += 1
    agents = list(backend.agents.all(backend.engine.now()))
    checks = [*await backend.health(caller), health.unsupported_controls(agents)]
    return Overview(
        now=backend.sample(await root_queue(backend.engine)),
        nodes=len(views.node_specs()),
        applications={state.value: count for state, count in Counter(own.values()).items()},
        waiting=sorted(summaries.values(), key=lambda summary: -summary.tasks),
        problems=[check for check in checks if not check.succeeded],
    )


@post("/ws/v1/agent/reports", status_code=204, opt=WRITES, request_max_body_size=MAX_REPORT_BYTES)
async def take_agent_report(backend: TheBackend, caller: TheCaller, data: JSONBody[AgentReport]) -> None:
    """An agent's word on its own node, and on what each task there has really used."""
    status = data.status
    if caller.reports_for not in (status.node, ANY_NODE) or not caller.reports_for:
        raise HTTPException("This token is not that of the node's agent", status_code=403)
    parts = (status.capacity, status.online, status.offline, status.lent)
    figures = [amount for part in parts for amount in part.values()]
    # It is kept for every node, and shown in every list of them.
    if len(figures) + len(status.controls) > MAX_STATUS_ITEMS or len(encode(status)) > MAX_STATUS_BYTES:
        raise UserError(f"status: has over {MAX_STATUS_ITEMS} amounts and controls, or is over 32 KiB")
    figures += [figure for each in data.measurements for figure in (each.at, each.cpu_time, each.peak_memory)]
    if not all(0 <= figure <= LARGEST_AMOUNT for figure in figures):
        raise UserError("every amount must be from 0 to 2^63 - 1")
    if not backend.agents.report(data):
        raise not_found("Node")
