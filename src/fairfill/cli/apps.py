"""`fairfill apps`: live and finished applications."""

from contextlib import suppress
from datetime import datetime, tzinfo
from itertools import islice
from typing import Annotated

import typer
lazy from msgspec import Raw
lazy from tzlocal import get_localzone_name

from fairfill.cli.connect import Json, Server, reads_server
from fairfill.cli.output import amounts, completing, local_time, note, print_json, print_table
from fairfill.model.errors import UserError
lazy from fairfill.client.api import APPS, ApiError
lazy from fairfill.client.wire.apps import Application
lazy from fairfill.model.durations import MILLISECOND, format_duration
lazy from fairfill.model.moments import parse_zone
lazy from fairfill.model.records import AppState
lazy from fairfill.model.resources import BATCH_CPU, VCORE

FINISHED_IN_A_TABLE = 20
_OPTIONS = {"applicationState": "--status", "sort": "--sort"}

Text = str | None
# Of a repeated option Typer keeps the last, so these take them all and the server refuses more than one.
Name = list[str] | None


@reads_server
def apps(
    server: Server,
    status: Annotated[
        list[str] | None,
        typer.Option(
            metavar="STATE",
            help="Such as running, or completed,failed.",
            autocompletion=completing("accepted running completed failed rejected"),
        ),
    ] = None,
    user: Annotated[Name, typer.Option(metavar="NAME", help="Only this user's.")] = None,
    queue: Annotated[Name, typer.Option(metavar="PATH", help="Only in this queue or below it.")] = None,
    group: Annotated[Name, typer.Option(metavar="NAME", help="Only of this group's members.")] = None,
    namespace: Annotated[Name, typer.Option(metavar="NAME", help="Only in this namespace.")] = None,
    search: Annotated[Name, typer.Option(metavar="TEXT", help="Part of the id or name.")] = None,
    since: Annotated[
        Text, typer.Option(metavar="DATE", help="Not finished before this: 7d, 2027-01.")
    ] = None,
    until: Annotated[Text, typer.Option(metavar="DATE", help="Submitted before this.")] = None,
    time_zone: Annotated[Text, typer.Option(metavar="ZONE", help="Of dates, if not this machine's.")] = None,
    sort: Annotated[
        Text, typer.Option(metavar="FIELD", help="[-]submissionTime, finishedTime, waitTime or elapsedTime.")
    ] = None,
    limit: Annotated[int | None, typer.Option(min=1, max=10_000, metavar="N", help="At most N.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every finished one, however many.")] = False,
    as_json: Json = False,
) -> None:
    """List applications, newest first: every live one, and the latest finished ones.

    Example: fairfill apps --status failed --user ann --since 7d
    """
    if (state := server.state) and not state.exists() and set(str(state).title().split(",")) <= set(AppState):
        # `--state running` can only mean the filter.
        status, server = [*(status or ()), str(state)], server._replace(state=None)
    client = server.connect()
    names = {"user": user, "queue": queue, "group": group, "namespace": namespace, "search": search}
    filters = {**names, "since": since, "until": until, "sort": sort}
    # A time that is copied from the table must mean the same moment in a filter.
    zone = time_zone or (_local_zone() if since or until else None)
    found = client.pages(
        APPS, applicationState=status, timeZone=zone, limit=limit, brief=not as_json, **filters
    )
    try:
        pages = list(found if everything and not limit else islice(found, 1))
    except ApiError as error:
        raise _in_terms_of_options(error) from None
    more = pages[-1].next is not None
    if as_json:
        print_json([each for page in pages for each in client.decode(page.body, list[Raw])])
    else:
        listed = [each for page in pages for each in client.decode(page.body, list[Application])]
        filtered = bool(status or any(filters.values()))
        if not (filtered or limit or everything):
            hidden = {app.run for app in [app for app in listed if app.finished_time][FINISHED_IN_A_TABLE:]}
            listed, more = [app for app in listed if app.run not in hidden], more or bool(hidden)
        if listed:
            _print_apps(listed, parse_zone(time_zone) if time_zone else None)
        else:
            note("No application matches." if filtered else "There are no applications yet.")
    if more:
        note("There are more; raise --limit." if limit else "There are more finished ones; add --all.")
    for reason in {page.incomplete for page in pages if page.incomplete}:
        note(f"Finished applications are missing: {reason}")


def _local_zone() -> str:
    """Its name; or its offset, where TZ holds a rule or a name that the server does not take."""
    now = datetime.now().astimezone()
    with suppress(LookupError, ValueError, UserError):
        name = get_localzone_name() or ""
        if now.astimezone(parse_zone(name)).utcoffset() == now.utcoffset():
            return name
    return f"{now:%z}"


def _in_terms_of_options(error: UserError) -> UserError:
    parameter, _, cause = str(error).partition(": ")
    if parameter == "applicationState":
        cause += "; a job that waits is Accepted, and a cancelled one is Failed"
    return UserError(f"{_OPTIONS[parameter]}: {cause}") if parameter in _OPTIONS else error


def core_time(app: Application) -> str:
    """How long one core would take over all that it has been allocated."""
    history = app.resource_history
    parts = (history.resource_usage, history.preempted_resource, history.placeholder_resource)
    used = (sums.get(name, 0) for part in parts for sums in part.values() for name in (VCORE, BATCH_CPU))
    return format_duration(sum(used) * MILLISECOND)


def _print_apps(listed: list[Application], zone: tzinfo | None) -> None:
    headers = ["ID", "NAME", "STATE", "USER", "QUEUE", "SUBMITTED", "WAITED", "RAN", "CORE TIME", "USING"]
    rows = [
        [
            app.application_id,
            app.labels.get("name", ""),
            app.application_state,
            app.user,
            app.queue_name,
            local_time(app.submission_time, zone),
            format_duration(app.wait_time),
            format_duration(app.elapsed_time) if app.start_time else "",
            core_time(app) if app.max_used_resource else "",
            amounts(app.used_resource),
        ]
        for app in listed
    ]
    if not any(row[1] for row in rows):
        for row in headers, *rows:
            del row[1]
    print_table(headers, rows)
