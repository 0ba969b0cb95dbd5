"""`fairfill webhook` and `fairfill reset-agents`, the commands that only the Helm chart has need of."""

import signal
from contextlib import suppress
from typing import Annotated
lazy import asyncio

import typer
lazy import uvloop

from fairfill.cli.output import start_logging
lazy from fairfill.kube.reset_agents import reset_agents as reset_every_agent
lazy from fairfill.kube.webhook.issuer import Issuer
lazy from fairfill.kube.webhook.policy import Options
lazy from fairfill.kube.webhook.server import Webhook
lazy from fairfill.kubeclient.api import connect


def _repeatable(flag: str, metavar: str, text: str) -> object:
    return typer.Option(flag, metavar=metavar, help=f"{text} Repeatable.", show_default=False)


Many = list[str] | None


def webhook(
    name: Annotated[
        str, typer.Option(metavar="NAME", help="The chart's release, whose Secrets hold the certificates.")
    ] = "fairfill",
    registration: Annotated[
        str, typer.Option(metavar="NAME", help="The MutatingWebhookConfiguration that must trust us.")
    ] = "",
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="The address to listen on; '' means all.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535, metavar="PORT", help="The HTTPS port.")] = 9089,
    scheduler_names: Annotated[
        Many, _repeatable("--scheduler-name", "NAME", "As for `serve`; routed pods get the first.")
    ] = None,
    routed: Annotated[
        Many, _repeatable("--route-namespace", "REGEX", "Send these namespaces' pods to Fairfill.")
    ] = None,
    users: Annotated[Many, _repeatable("--trust-user", "NAME", "May make pods in others' names.")] = None,
    groups: Annotated[Many, _repeatable("--trust-group", "NAME", "The same for a group.")] = None,
    api_hosts: Annotated[Many, _repeatable("--api-host", "NAME", "A name for the API's certificate.")] = None,
    config_namespace: Annotated[
        str,
        typer.Option(
            "--namespace", metavar="NAME", help="Where the queue ConfigMaps are. Default: its own namespace."
        ),
    ] = "",
) -> None:
    """Stamp pods with the user who made them, and keep the installation's certificates.

    The Helm chart runs this, and registers it with the API server.

    \b
    Example:
      fairfill webhook --registration zz-fairfill --host '' --route-namespace '^team-'
    """

    async def run() -> None:
        async with connect() as api:
            names = tuple(scheduler_names or ["fairfill"])
            options = Options(
                names, api.namespace, tuple(routed or ()), tuple(users or ()), tuple(groups or ())
            )
            issuer = Issuer(api, name, api_hosts or [f"{name}.{api.namespace}.svc"], registration)
            server = Webhook(api, options, config_namespace or api.namespace)
            serving = asyncio.create_task(server.run(issuer, host or None, port))
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, serving.cancel)
            with suppress(asyncio.CancelledError):
                await serving

    start_logging()
    uvloop.run(run())


def reset_agents(
    daemon_set: Annotated[str, typer.Argument(help="The agents' DaemonSet, in the current namespace.")],
    seconds: Annotated[int, typer.Option(min=0, help="How long to wait for all the nodes.")] = 240,
) -> None:
    """Stop every node's agent, and undo what it changed there. `helm uninstall` runs this.

    \b
    Example:
      fairfill reset-agents fairfill-agent
    """

    async def run() -> int:
        async with connect() as api:
            return await reset_every_agent(api, daemon_set, seconds)

    print(f"Nodes reset: {asyncio.run(run())}")
