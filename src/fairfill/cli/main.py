"""The `fairfill` command. Commands import what they need lazily, so that start-up stays quick."""

import io
import sys
from typing import Annotated
lazy from importlib.metadata import version

import typer

from fairfill.cli import (
    agent,
    application,
    apps,
    cancel,
    capacity,
    check,
    connect,
    doctor,
    ledger,
    logs,
    replay,
    serve,
    submit,
    usage,
    webhook,
)
from fairfill.cli.failures import exit_on_failure

app = typer.Typer(
    help="Share machines between teams: fair queues, idle capacity put to work, and exact usage.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(serve.serve)
app.command(context_settings=submit.CONTEXT_SETTINGS)(submit.submit)
app.command()(apps.apps)
app.command()(application.app)
app.command()(application.why)
app.command()(capacity.queues)
app.command()(capacity.nodes)
app.command()(usage.usage)
app.command()(logs.logs)
app.command()(cancel.cancel)
app.command()(connect.token)
app.command()(check.check)
app.add_typer(ledger.app, name="ledger")
app.command()(agent.agent)
app.command()(doctor.doctor)
app.command()(replay.replay)
app.command()(webhook.webhook)
app.command(hidden=True)(webhook.reset_agents)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"fairfill {version('fairfill')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    with exit_on_failure():
        app(prog_name="fairfill")
