"""`fairfill agent`. Flags and variables that Volcano's agent has keep their names."""

import re
from pathlib import Path
from typing import Annotated

from typer import Option
lazy import uvloop

lazy from fairfill.agent.main import reset_node
lazy from fairfill.agent.options import Options
lazy from fairfill.cli.agent_process import become_agent
lazy from fairfill.cli.output import start_logging
lazy from fairfill.colocation.policy import Pace
lazy from fairfill.config.agent_policy import supported_features as read_features
lazy from fairfill.model.durations import parse_duration
lazy from fairfill.model.errors import UserError
lazy from fairfill.model.resources import LENT, MEMORY, VCORE

CgroupRootOption = Annotated[
    str | None, Option(metavar="PATH", help="The kubelet's --cgroup-root, if it is not / or /kubelet.")
]


def agent(
    node: Annotated[str, Option(envvar="KUBE_NODE_NAME", metavar="NAME", help="The node that this is.")],
    config: Annotated[
        Path | None, Option(metavar="FILE", help="Read the config from this file, not a ConfigMap.")
    ] = None,
    config_map: Annotated[
        str, Option(metavar="NAME", help="NAME in the agent's namespace, or NAMESPACE/NAME.")
    ] = "volcano-agent-configuration",
    state: Annotated[Path, Option(metavar="DIR", help="Where it records what it changed.")] = Path(
        "/var/lib/fairfill-agent"
    ),
    reset: Annotated[bool, Option("--reset", help="Undo everything on this node, and exit.")] = False,
    scheduler: Annotated[str | None, Option(metavar="URL", help="The URL to report measured use to.")] = None,
    scheduler_ca: Annotated[
        Path | None, Option(metavar="FILE", help="The authority of the scheduler's certificate.")
    ] = None,
    token_file: Annotated[Path, Option(metavar="FILE", help="The token for the scheduler.")] = Path(
        "/var/run/secrets/kubernetes.io/serviceaccount/token"
    ),
    supported_features: Annotated[
        str, Option(metavar="NAMES", help="Volcano's feature names; -Name leaves one out.")
    ] = "*",
    oversubscription_ratio: Annotated[
        int,
        Option(min=1, max=100, metavar="PERCENT", help="The percentage of predicted idle capacity to lend."),
    ] = 100,
    include_system_usage: Annotated[
        bool, Option("--include-system-usage", help="Count what runs outside pods as online use.")
    ] = False,
    extend_resource_cpu_name: Annotated[
        str, Option(metavar="NAME", help="Lend CPU as this, to another scheduler.")
    ] = "kubernetes.io/batch-cpu",
    extend_resource_memory_name: Annotated[
        str, Option(metavar="NAME", help="Lend memory as this, to another scheduler.")
    ] = "kubernetes.io/batch-memory",
    evict_after: Annotated[
        str, Option(metavar="DURATION", help="How long use may stay over a high watermark.")
    ] = "1m",
    cool_down: Annotated[
        str, Option(metavar="DURATION", help="How long there must be room before lending resumes.")
    ] = "5m",
    kube_cgroup_root: CgroupRootOption = None,
    healthz_address: Annotated[
        str, Option(metavar="ADDRESS", help="For /healthz and /metrics.")
    ] = "127.0.0.1",
    healthz_port: Annotated[int, Option(min=1, max=65535, metavar="PORT", help="For the same.")] = 3300,
) -> None:
    """Lend this Kubernetes node's idle capacity to batch pods, and protect its services from them.

    \b
    Examples:
      fairfill agent --node worker-1 --config colocation.json
      fairfill agent --node worker-1 --reset
    """

    def duration(flag: str, text: str) -> int:
        try:
            return parse_duration(text)
        except ValueError as error:
            raise UserError(f"{flag}: {error}") from None

    name = r"[a-z0-9][a-z0-9.-]{0,252}"
    for flag, text, form in (("--node", node, name), ("--config-map", config_map, f"({name}/)?{name}")):
        if not re.fullmatch(form, text):
            raise UserError(f"{flag}: {text[:80]!r} is not a Kubernetes name")
    # Without a domain, such a name would overwrite the node's own `cpu` or `memory`.
    for kind, text in (("cpu", extend_resource_cpu_name), ("memory", extend_resource_memory_name)):
        if not re.fullmatch(rf"{name}/[A-Za-z0-9]([A-Za-z0-9_.-]{{0,61}}[A-Za-z0-9])?", text):
            raise UserError(
                f"--extend-resource-{kind}-name: {text[:80]!r} is not like example.com/batch-{kind}"
            )
    if extend_resource_cpu_name == extend_resource_memory_name:
        raise UserError("--extend-resource-cpu-name and --extend-resource-memory-name must differ")
    lent_names = {VCORE: extend_resource_cpu_name, MEMORY: extend_resource_memory_name}
    if scheduler and lent_names != LENT and not reset:
        raise UserError(
            f"Fairfill's scheduler caps and bills only {' and '.join(LENT.values())} as borrowed; drop the "
            "--extend-resource flags or, if another scheduler places the borrowers, add --scheduler= (empty)"
        )
    options = Options(
        node=node,
        state=state,
        config_file=config,
        config_map=config_map,
        features=read_features(supported_features),
        lent_names=lent_names,
        lent_percent=oversubscription_ratio,
        system_usage=include_system_usage,
        cgroup_root=kube_cgroup_root,
        pace=Pace(
            evict_after=duration("--evict-after", evict_after), cool_down=duration("--cool-down", cool_down)
        ),
        address=healthz_address,
        port=healthz_port,
        scheduler=scheduler,
        scheduler_ca=scheduler_ca,
        token_file=token_file,
    )
    if not reset:
        become_agent(options)
    start_logging()
    uvloop.run(reset_node(options))
