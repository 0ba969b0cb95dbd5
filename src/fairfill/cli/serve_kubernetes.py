"""Wires a server to a Kubernetes cluster."""

import asyncio
import logging
import os
import re
import sys
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from litestar import get
from litestar.handlers import HTTPRouteHandler

from fairfill.api.health import check
from fairfill.api.routes.options import OPERATORS
from fairfill.api.server import locate
from fairfill.cli.server import Server, open_server, run_until_signalled
from fairfill.cli.server_options import ServerOptions
from fairfill.client.jobs import ApiAddress, Locate, Request
from fairfill.config.builtin import KUBERNETES
from fairfill.kube.access import ClusterAccess
from fairfill.kube.driver import KubernetesDriver
from fairfill.kube.lease import Lease
from fairfill.kube.metrics import DriverMetrics
from fairfill.kube.namespaces import namespace_uid
from fairfill.kube.queue_maps import QueueMaps
from fairfill.kube.shadow import Comparison, ShadowDriver
from fairfill.kube.view import ClusterView, all_synced
from fairfill.kubeclient.api import Api, ApiError, connect
from fairfill.ledger.database import LedgerError
from fairfill.ledger.store import Site
from fairfill.local.claim import Claim, claim_state
from fairfill.local.listener import Listener
from fairfill.local.owners import Owner
from fairfill.model.errors import UserError

log = logging.getLogger(__name__)

DNS_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")
UNIQUE_IDS = "admissionController.filtering.generateUniqueAppId"


@dataclass(frozen=True)
class _Settings:
    names: Sequence[str]
    namespace: str | None
    shadow: bool
    yunikorn_url: str | None


def serve_kubernetes(
    options: ServerOptions, names: list[str], namespace: str | None, shadow: bool, yunikorn_url: str | None
) -> None:
    names = sorted(set(names)) or ["yunikorn" if shadow else "fairfill"]
    namespace = namespace or os.environ.get("NAMESPACE") or None
    for flag, name in (*(("--scheduler-name", name) for name in names), ("--namespace", namespace)):
        if name is not None and not DNS_NAME.fullmatch(name):
            raise UserError(f"{flag} {name!r}: use lower-case letters, digits and hyphens")
    if yunikorn_url and not yunikorn_url.startswith(("http://", "https://")):
        raise UserError(f"--yunikorn-url {yunikorn_url!r}: write a URL, such as http://yunikorn-service:9080")
    sys.setswitchinterval(0.0005)  # By default a pod could wait 5 ms at a time for the ledger's thread.
    with claim_state(options.state, private=True) as claim:
        run_until_signalled(_serve(options, claim, _Settings(names, namespace, shadow, yunikorn_url)))


async def _serve(options: ServerOptions, claim: Claim, settings: _Settings) -> None:
    comparison = Comparison()
    routes = [_comparison_route(comparison)] if settings.shadow else []
    async with (
        connect() as api,
        open_server(options, KUBERNETES, ClusterAccess(api), kubernetes=True, routes=routes) as server,
    ):
        api.read_only = settings.shadow
        site = await _greet(api, settings)
        view = ClusterView(api, settings.names)
        server.engine.scheduler.surroundings = view.constraints
        server.backend.checks.append(
            lambda: check("Cluster watches", "The picture of the cluster is current", view.faults())
        )
        lease = None if settings.shadow else Lease(api, api.namespace, settings.names[0], options.state)
        try:
            async with asyncio.TaskGroup() as group:
                for listening in claim.sockets:
                    group.create_task(Listener(partial(_answer, server), group).accept(listening))
                if not options.queues:
                    namespace = settings.namespace or api.namespace
                    await _follow(QueueMaps(api, namespace, server.queue_file, server.ledger), group)
                if lease is None:
                    group.create_task(view.run())
                    await all_synced(view.watches)
                    await _take_over(server, site)
                else:
                    await _lead(server, site, lease, view, group)
                group.create_task(_exit_when_fenced(server))
                await server.engine.run(_driver(api, server, view, lease, settings, comparison))
        finally:
            if lease is not None and lease.is_held:
                await _hand_over(server, lease)


async def _greet(api: Api, settings: _Settings) -> Site:
    try:
        version = await api.get("/version", dict, tries=6, timeout=5)
        site = Site(await namespace_uid(api, "kube-system"), api.server)
    except (ApiError, ValueError) as error:
        raise UserError(f"cannot use the cluster at {api.server}: {error}") from None
    names = " or ".join(settings.names)
    log.info(
        "Following the pods that name %s, on Kubernetes %s at %s",
        names,
        version.get("gitVersion"),
        api.server,
    )
    log.info(
        "Each pod's user.info annotation is believed, so keep the chart's webhook on in a shared cluster"
    )
    return site


async def _answer(server: Server, request: Request, _: Owner) -> ApiAddress:
    """The socket in the state folder only tells commands where the API is."""
    if not isinstance(request, Locate):
        raise UserError("this server schedules a Kubernetes cluster, whose work comes as pods; use kubectl")
    return locate(server.listener, server.url, user="", privileged=False)


async def _follow(maps: QueueMaps, group: asyncio.TaskGroup) -> None:
    for watch in maps.watches:
        group.create_task(watch.run())
    await all_synced(maps.watches)
    await maps.load()
    group.create_task(maps.run())


async def _lead(
    server: Server, site: Site, lease: Lease, view: ClusterView, group: asyncio.TaskGroup
) -> None:
    won_at_once = await lease.try_to_acquire()
    group.create_task(view.run())
    if not won_at_once:
        if not server.options.database:
            log.warning(
                "Without a shared --database, each server's ledger will hold only a part of the usage"
            )
        await lease.acquire()
    log.info("Leading, with the lease %s", lease.name)
    group.create_task(lease.keep())
    await all_synced(view.watches)
    chores = [view.recall(lease.recorded)] if lease.recorded else []
    if not won_at_once:  # The watches are older than the last leader's last bindings.
        chores += (view.pod_watch.catch_up(), view.node_watch.catch_up())
    await asyncio.gather(*chores, _take_over(server, site))


async def _take_over(server: Server, site: Site) -> None:
    said = ""
    while not server.leading.is_set():
        try:
            await server.take_over(site)
        except LedgerError as error:
            if str(error) != said:
                said = str(error)
                log.error("Waiting for the ledger: %s", error)
            await asyncio.sleep(1)


def _driver(
    api: Api,
    server: Server,
    view: ClusterView,
    lease: Lease | None,
    settings: _Settings,
    comparison: Comparison,
) -> KubernetesDriver | ShadowDriver:
    unique_ids = server.queue_file.current.extra.get(UNIQUE_IDS, "").lower() in ("true", "t", "1")
    shared = (api, server.engine, view, partial(_billed, server), unique_ids)
    if lease is None:
        return ShadowDriver(*shared, settings.names, settings.yunikorn_url, comparison)
    driver = KubernetesDriver(*shared, lease)
    server.backend.registry.register(DriverMetrics(driver))
    server.backend.checks += [
        lambda: check("Scheduler names", "No other scheduler binds our pods", driver.books.withheld.values()),
        lambda: check("Lease", "This server may bind", [None if lease.is_held else "it cannot be renewed"]),
    ]
    return driver


async def _billed(server: Server, task_ids: Collection[str]) -> Collection[str]:
    while True:
        try:
            return await asyncio.to_thread(server.ledger.billed, task_ids)
        except LedgerError as error:
            log.error("Waiting for the ledger: %s", error)
            await asyncio.sleep(5)


async def _exit_when_fenced(server: Server) -> None:
    while not server.recorder.fenced:
        await asyncio.sleep(0.5)
    raise UserError("another server has taken over the ledger")


async def _hand_over(server: Server, lease: Lease) -> None:
    """The next leader shuts us out of the ledger, so what we know must be there first."""
    with suppress(LedgerError, TimeoutError):
        async with asyncio.timeout(3):
            await server.recorder.flush()
    await lease.release()


def _comparison_route(comparison: Comparison) -> HTTPRouteHandler:
    @get("/ws/v1/shadow", opt=OPERATORS)
    async def get_comparison() -> Comparison:
        """Where Fairfill's choice of queue differs from YuniKorn's."""
        return comparison

    return get_comparison
