"""`fairfill usage`."""

from pathlib import Path
from typing import Annotated

import typer
lazy from msgspec import json

from fairfill.cli.application import find_application
from fairfill.cli.connect import Json, Server, reads_server
from fairfill.cli.output import completing, print_json
from fairfill.model.errors import UserError
lazy from fairfill.cli.usage_tables import print_doubts, print_report
lazy from fairfill.client.usage_csv import to_csv
lazy from fairfill.client.wire.usage import UsageReport
lazy from fairfill.config.prices import load_prices
lazy from fairfill.model.moments import Step

WASTEFUL_LISTED = 20
# They travel in the URL.
LARGEST_PRICES = 20_000

Text = str | None
Names = list[str] | None


@reads_server
def usage(
    server: Server,
    period: Annotated[
        Text, typer.Argument(help="Such as 2027-01, last-month, yesterday or 7d. This month by default.")
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="WHAT",
            help="user (the default), group, queue, namespace, application, instance-type or label:KEY.",
            autocompletion=completing("user group queue namespace application instance-type"),
        ),
    ] = None,
    step: Annotated[
        Text,
        typer.Option(
            metavar="UNIT",
            help="Rows by hour, day, week, month or year.",
            autocompletion=completing("hour day week month year"),
        ),
    ] = None,
    since: Annotated[Text, typer.Option(metavar="DATE", help="The start, in place of a period.")] = None,
    until: Annotated[Text, typer.Option(metavar="DATE", help="The first moment left out.")] = None,
    time_zone: Annotated[str, typer.Option(metavar="ZONE", help="Such as Europe/Paris.")] = "UTC",
    user: Annotated[Names, typer.Option(metavar="NAME", help="Only this user's. Repeat for several.")] = None,
    group: Annotated[Names, typer.Option(metavar="NAME", help="Only of this group's members.")] = None,
    queue: Annotated[Names, typer.Option(metavar="PATH", help="Only in this queue or below it.")] = None,
    namespace: Annotated[Names, typer.Option(metavar="NAME", help="Only in this namespace.")] = None,
    application: Annotated[Names, typer.Option(metavar="ID", help="Only this application's.")] = None,
    waste: Annotated[bool, typer.Option("--waste", help="List the applications that waste most.")] = False,
    prices: Annotated[Path | None, typer.Option(metavar="FILE", help="In place of the server's.")] = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
    as_json: Json = False,
) -> None:
    """Show what was used in any window of time, by whom, and what it cost.

    \b
    Examples:
      fairfill usage last-month --by queue --prices prices.yaml
      fairfill usage 2027-01 --by user,label:project --step day --time-zone Asia/Kolkata --csv
      fairfill usage 7d --waste
    """
    if as_csv and as_json:
        raise UserError("choose one of --csv and --json")
    if waste and (by or step) and not as_json:
        raise UserError("--waste lists applications, so it takes no --by or --step; narrow it with a filter")
    filters = {"user": user, "group": group, "queue": queue, "namespace": namespace}
    for option, values in {**filters, "application": application}.items():
        if not all(map(str.strip, values or ())):  # An unset variable must not bill one for all.
            raise UserError(f"--{option} is empty; leave it out to count everything")
    names = [name.strip() for text in by or () for name in text.split(",")]
    steps = {name.lower() for name in [*names, step or ""]} & set(Step)  # `--by day` can only mean a step.
    if len(steps) > 1 or (step and step.lower() not in steps):
        raise UserError(f"--step must be one of {', '.join(Step)}")

    client = server.connect()
    body = client.get(
        "/ws/v1/usage",
        bytes,
        by=[name for name in names if name.lower() not in steps] if by else None if waste else ["user"],
        step=min(steps, default=None),
        period=period,
        since=since,
        until=until,
        timeZone=time_zone,
        **filters,
        application=[find_application(client, each).application_id for each in application or ()],
        waste=WASTEFUL_LISTED if waste else None,
        prices=None if prices is None else _prices_as_json(prices),
    )
    if as_json:
        return print_json(body)
    report = client.decode(body, UsageReport)
    if as_csv:
        print(to_csv(report), end="")
    else:
        print_report(report, filtered=any(filters.values()))
    return print_doubts(report)


def _prices_as_json(path: Path) -> str:
    text = json.encode(load_prices(path)).decode()
    if len(text) > LARGEST_PRICES:
        raise UserError(f"{path}: has too many prices to send; give it to `fairfill serve --prices` instead")
    return text
