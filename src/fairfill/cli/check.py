"""`fairfill check`."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer


def _print_schema(wanted: bool) -> None:
    if wanted:
        from fairfill.config.schema import queue_file_schema

        print(queue_file_schema(), end="")
        raise typer.Exit


def check(
    file: Annotated[
        Path, typer.Argument(help="Bare, in a ConfigMap or in Helm values; - is standard input.")
    ],
    user: Annotated[str | None, typer.Option(help="Show where this user's application would land.")] = None,
    group: Annotated[list[str] | None, typer.Option(help="A group of the user; may be repeated.")] = None,
    namespace: Annotated[str | None, typer.Option(help="The application's namespace.")] = None,
    queue: Annotated[str | None, typer.Option(help="The queue that the application asks for.")] = None,
    parent_queue: Annotated[str | None, typer.Option(help="The namespace's parentqueue annotation.")] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Exit with 1 on a warning too.")] = False,
    schema: Annotated[
        bool,
        typer.Option(
            "--schema", callback=_print_schema, is_eager=True, help="Print the JSON Schema and exit."
        ),
    ] = False,
) -> None:
    """Validate a queue file or an agent config. Exits with 0 if it loads, and with 1 if not.

    \b
    Examples:
      fairfill check queues.yaml
      fairfill check values.yaml --user ann --group dev --namespace etl
    """
    from fairfill.config.loading import parse_config
    from fairfill.config.outline import outline
    from fairfill.config.problems import read_file
    from fairfill.core.scheduler import Scheduler
    from fairfill.model.specs import AppSpec

    name, data = str(file), read_file(Path("/dev/stdin") if str(file) == "-" else file)
    loaded = parse_config(data, name)
    lines = list(outline(loaded.partition))
    if any(option is not None for option in (user, group, namespace, queue, parent_queue)):
        groups = tuple(name.strip() for names in group or () for name in names.split(","))
        tags = {"namespace": namespace or "", "namespace.parentqueue": parent_queue or ""}
        app = AppSpec("", user or "nobody", 0, groups, queue or "", namespace or "", tags)
        routing = Scheduler(loaded.partition).route(app)
        verdict = f"lands in {routing.queue}" if routing.queue else "is rejected"
        lines += [
            "",
            f"An application of user {app.user} {verdict}:",
            *(f"  {each}" for each in routing.trail),
        ]
    _report(lines, list(map(str, loaded.warnings)), strict)


def _report(lines: Iterable[str], warnings: list[str], strict: bool) -> None:
    from fairfill.config.problems import printable

    print(*map(printable, lines), sep="\n", flush=True)
    for warning in warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)
    raise typer.Exit(1 if strict and warnings else 0)
