"""`fairfill serve`: its flags, and the choice between this machine and a cluster."""

from pathlib import Path
from typing import Annotated, Any

import typer

from fairfill.cli.output import start_logging
from fairfill.model.errors import UserError
lazy from fairfill.cli.serve_kubernetes import serve_kubernetes
lazy from fairfill.cli.serve_machine import serve_machine
lazy from fairfill.cli.server_options import ServerOptions, duration_option
lazy from fairfill.client.state import state_folder
lazy from fairfill.local.claim import claim_state
lazy from fairfill.local.settings import LocalSettings, parse_capacity


def _option(text: str, metavar: str | None = None, *names: str, envvar: str | None = None) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, envvar=envvar)


def serve(
    queues: Annotated[Path | None, _option("A YuniKorn queue file; edits apply at once.", "FILE")] = None,
    state: Annotated[Path | None, _option("Where the ledger and jobs are kept.", "DIR")] = None,
    listen: Annotated[str, _option("The address of the API and the pages.", "HOST:PORT")] = "127.0.0.1:9080",
    tls_cert: Annotated[Path | None, _option("Serve over TLS with this certificate.", "FILE")] = None,
    tls_key: Annotated[Path | None, _option("Its key, if in another file.", "FILE")] = None,
    allow_host: Annotated[list[str] | None, _option("Another name that clients reach it by.", "NAME")] = None,
    anonymous_read: Annotated[
        bool, _option("Let anyone read, with no token.", None, "--anonymous-read")
    ] = False,
    database: Annotated[
        str | None, _option("Keep the ledger in PostgreSQL.", "URL", envvar="FAIRFILL_DATABASE")
    ] = None,
    prices: Annotated[Path | None, _option("Prices for usage reports.", "FILE")] = None,
    keep_tasks: Annotated[str | None, _option("Drop older task detail; totals stay.", "DURATION")] = None,
    adopt_ledger: Annotated[
        bool, _option("Take over another cluster's ledger, ending its work.", None, "--adopt-ledger")
    ] = False,
    cpu: Annotated[str | None, _option("One machine: offer this many cores, not all.", "N")] = None,
    memory: Annotated[str | None, _option("One machine: offer this much memory, not all.", "SIZE")] = None,
    grace: Annotated[str | None, _option("One machine: from SIGTERM to SIGKILL (10s).", "DURATION")] = None,
    keep_logs: Annotated[
        str | None, _option("One machine: delete finished jobs' logs after this (30d).", "DURATION")
    ] = None,
    agent_config: Annotated[Path | None, _option("One machine: a colocation config.", "FILE")] = None,
    private: Annotated[
        bool, _option("One machine, as root: be found only by --state.", None, "--private")
    ] = False,
    kubernetes: Annotated[
        bool, _option("Schedule a cluster, not this machine.", None, "--kubernetes")
    ] = False,
    scheduler_name: Annotated[
        list[str] | None, _option("Kubernetes: the schedulerName to serve (fairfill); repeatable.", "NAME")
    ] = None,
    namespace: Annotated[str | None, _option("Kubernetes: where YuniKorn's ConfigMaps are.", "NAME")] = None,
    shadow: Annotated[bool, _option("Kubernetes: only watch and keep the ledger.", None, "--shadow")] = False,
    yunikorn_url: Annotated[str | None, _option("With --shadow: compare with this YuniKorn.", "URL")] = None,
) -> None:
    """Schedule this machine, or a Kubernetes cluster.

    Example: fairfill serve --queues queues.yaml
    """
    for_cluster = {"scheduler-name": scheduler_name, "namespace": namespace, "shadow": shadow}
    for_machine = {
        "cpu": cpu,
        "memory": memory,
        "grace": grace,
        "keep-logs": keep_logs,
        "agent-config": agent_config,
        "private": private,
    }
    for name, value in (for_machine if kubernetes else for_cluster).items():
        if value:
            raise UserError(
                f"--{name} " + ("is for one machine only" if kubernetes else "needs --kubernetes")
            )
    if yunikorn_url and not shadow:
        raise UserError("--yunikorn-url needs --shadow")

    start_logging()
    options = ServerOptions(
        queues=queues,
        state=state_folder(state),
        listen=listen,
        tls_cert=tls_cert,
        tls_key=tls_key,
        allowed_hosts=allow_host or [],
        anonymous_read=anonymous_read,
        database=database,
        prices=prices,
        keep_tasks=None if keep_tasks is None else duration_option("--keep-tasks", keep_tasks),
        adopt_ledger=adopt_ledger,
    )
    if kubernetes:
        serve_kubernetes(options, scheduler_name or [], namespace, shadow, yunikorn_url)
        return

    usual = LocalSettings()
    settings = LocalSettings(
        capacity=parse_capacity(cpu, memory),
        grace=usual.grace if grace is None else duration_option("--grace", grace),
        agent_config=agent_config,
        keep_logs=usual.keep_logs if keep_logs is None else duration_option("--keep-logs", keep_logs),
    )
    # The socket opens before the slow imports, so a `submit` right behind `serve` waits rather than fails.
    with claim_state(options.state, private) as claim:
        serve_machine(options, claim, settings)
