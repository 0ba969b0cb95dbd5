"""`fairfill check`."""

import gc
from pathlib import Path
from typing import Annotated

import typer

lazy from fairfill.config.agent import is_agent_config, parse_agent_config
lazy from fairfill.config.agent_document import DEFAULTS, MACHINE_DEFAULTS
lazy from fairfill.config.loading import config_from_documents, holds_queues
lazy from fairfill.config.outline import outline
lazy from fairfill.config.prices import holds_prices, parse_prices
lazy from fairfill.config.problems import Findings, Problem, Source, read_file
lazy from fairfill.config.schema import queue_file_schema
lazy from fairfill.config.yaml_tree import read_documents
lazy from fairfill.core.scheduler import Scheduler
lazy from fairfill.model.queues import PartitionConfig
lazy from fairfill.model.specs import AppSpec
lazy from fairfill.model.text import printable


def _print_schema(wanted: bool) -> None:
    if wanted:
        print(queue_file_schema(), end="")
        raise typer.Exit


def check(
    file: Annotated[
        Path, typer.Argument(help="Bare, in a ConfigMap or in Helm values; - is standard input.")
    ],
    user: Annotated[
        str | None, typer.Option(metavar="NAME", help="Show where this user's application would land.")
    ] = None,
    group: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A group of the user; may be repeated.")
    ] = None,
    namespace: Annotated[
        str | None, typer.Option(metavar="NAME", help="The application's namespace.")
    ] = None,
    queue: Annotated[
        str | None, typer.Option(metavar="PATH", help="The queue that the application asks for.")
    ] = None,
    parent_queue: Annotated[
        str | None, typer.Option(metavar="PATH", help="The namespace's parentqueue annotation.")
    ] = None,
    one_machine: Annotated[
        bool, typer.Option("--one-machine", help="Read an agent config as `fairfill serve` would.")
    ] = False,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 on a warning too.")] = False,
    schema: Annotated[
        bool,
        typer.Option(
            "--schema", callback=_print_schema, is_eager=True, help="Print the JSON Schema and exit."
        ),
    ] = False,
) -> None:
    """Validate a queue file, an agent config or prices. Exits with 0 if it loads, and with 1 if not.

    \b
    Examples:
      fairfill check queues.yaml
      fairfill check values.yaml --user ann --group dev --namespace etl
    """
    gc.disable()  # Nearly all that is made here is kept until the end.
    name = "stdin" if str(file) == "-" else str(file)
    data = read_file(Path("/dev/stdin") if str(file) == "-" else file)
    findings = Findings()
    documents = read_documents(data, Source(name), findings)
    lines: list[str] = []
    warnings: list[Problem] = []
    # One file of Helm values can hold both kinds.
    if for_agent := is_agent_config(documents):
        config = parse_agent_config(data, name, MACHINE_DEFAULTS if one_machine else DEFAULTS)
        lines.append(f"{name}: a valid agent config (nodesConfig entries: {len(config.by_node)})")
        warnings += config.warnings
    if holds_prices(documents) and not (for_agent or holds_queues(documents)):
        prices = parse_prices(data, name)
        lines.append(f"{name}: valid prices (instance types: {len(prices.instance_types)})")
    elif holds_queues(documents) or not for_agent:
        loaded = config_from_documents(documents, data, name, findings)
        lines += outline(loaded.partition)
        warnings += loaded.warnings
        if any(option is not None for option in (user, group, namespace, queue, parent_queue)):
            groups = tuple(each.strip() for names in group or () for each in names.split(","))
            tags = {"namespace": namespace or "", "namespace.parentqueue": parent_queue or ""}
            app = AppSpec("", user or "nobody", 0, groups, queue or "", namespace or "", tags)
            lines += _routing(loaded.partition, app)

    typer.echo("\n".join(map(printable, lines)))
    for warning in warnings:
        typer.echo(f"warning: {warning}", err=True)
    raise typer.Exit(1 if strict and warnings else 0)


def _routing(config: PartitionConfig, app: AppSpec) -> list[str]:
    routing = Scheduler(config).route(app)
    verdict = f"lands in {routing.queue}" if routing.queue else "is rejected"
    return ["", f"An application of user {app.user} {verdict}:", *(f"  {line}" for line in routing.trail)]
