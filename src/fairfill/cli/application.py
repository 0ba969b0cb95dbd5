"""`fairfill app` and `fairfill why`: one application, and what holds it up."""

from typing import Annotated

import typer

from fairfill.cli.apps import core_time
from fairfill.cli.connect import Json, Server, reads_server
from fairfill.cli.output import amounts, local_time, note, print_json, print_table
from fairfill.model.errors import UserError
from fairfill.model.text import printable
lazy from fairfill.client.api import ApiError, Client
lazy from fairfill.client.jobs import job_id
lazy from fairfill.client.wire.apps import ApplicationDetail, MeasuredUse, TaskRun
lazy from fairfill.model.durations import format_duration
lazy from fairfill.model.resources import MEMORY, format_amount, total

Id = Annotated[str, typer.Argument(metavar="ID", help="As `fairfill apps` lists it, or a job's number.")]


@reads_server
def app(
    server: Server,
    app_id: Id,
    run: Annotated[
        int | None, typer.Option(metavar="N", min=0, max=2**63 - 1, help="An earlier run of a reused id.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show one application, live or finished: what it asked for and used, its tasks, and why it waits.

    Example: fairfill app job-17
    """
    shown = find_application(server.connect(), app_id, run, brief=not as_json)
    if as_json:
        return print_json(shown)
    print_table((), [(f"{label}:", value) for label, value in _facts(shown) if value])
    if shown.waiting:
        print()
        _print_waits(shown)
    if shown.tasks:
        print()
        headers = ("TASK", "NODE", "SIZE", "STARTED", "RAN", "CPU TIME", "PEAK MEMORY", "OUTCOME")
        now = max(shown.submission_time + shown.wait_time + shown.elapsed_time, shown.finished_time or 0)
        print_table(headers, [_task_row(task, now) for task in shown.tasks])
    if shown.incomplete:
        note(f"Some tasks are missing: {shown.incomplete}")
    return None


@reads_server
def why(server: Server, app_id: Id, as_json: Json = False) -> None:
    """Say why an application's tasks wait, and when they may start.

    Example: fairfill why job-17
    """
    shown = find_application(server.connect(), app_id)
    stopped = [task for task in shown.tasks if task.outcome in ("preempted", "evicted")]
    if as_json:
        facts = {"applicationID": shown.application_id, "applicationState": shown.application_state}
        return print_json(facts | {"message": shown.message, "waiting": shown.waiting, "evictions": stopped})
    where = f" in {shown.queue_name}" if shown.queue_name else ""
    rest = (
        f": {shown.message}" if shown.message else "" if shown.waiting else "; none of its tasks is waiting"
    )
    print(printable(f"{shown.application_id} is {shown.application_state}{where}{rest}."))
    _print_waits(shown)
    for task in stopped[-5:]:
        print(printable(f"At {local_time(task.end)}, {task.name or task.task_id} was {_outcome(task)}."))
    return None


def find_application(
    client: Client, app_id: str, run: int | None = None, brief: bool = True
) -> ApplicationDetail:
    """By its id, or else by a job's number."""
    for candidate in dict.fromkeys(filter(None, [app_id.strip(), job_id(app_id)])):
        try:
            return client.app(candidate, run, brief)
        except ApiError as error:
            if str(error) != "Application not found":
                raise
    which = "" if run is None else f"run {run} of "
    raise UserError(f"there is no {which}application {app_id!r}; `fairfill apps` lists them")


def _print_waits(shown: ApplicationDetail) -> None:
    for wait in shown.waiting:
        print(printable(f"{wait.tasks} task{' waits' if wait.tasks == 1 else 's wait'}: {wait.message}."))
        if wait.never_fits:
            print("  It cannot start even on an empty cluster, unless the nodes or quotas change.")
        elif wait.expected_start:
            print(f"  Expected to start by {local_time(wait.expected_start)}.")
    if shown.waiting:
        print(f"It is number {shown.waiting[0].position} among the waiting applications of its queue.")


def _facts(shown: ApplicationDetail) -> list[tuple[str, str]]:
    history = shown.resource_history
    seconds = {
        "Used": history.resource_usage,
        "Lost to eviction": history.preempted_resource,
        "Held for its gang": history.placeholder_resource,
    }
    return [
        ("Application", shown.application_id),
        ("Name", shown.labels.get("name", "")),
        ("State", shown.application_state + (f": {shown.message}" if shown.message else "")),
        ("User", shown.user + (f" ({', '.join(shown.groups)})" if shown.groups else "")),
        ("Queue", shown.queue_name),
        ("Namespace", shown.namespace),
        ("Labels", ", ".join(f"{key}={value}" for key, value in shown.labels.items() if key != "name")),
        ("Submitted", local_time(shown.submission_time)),
        ("Finished", local_time(shown.finished_time)),
        ("Waited", format_duration(shown.wait_time)),
        ("Ran", format_duration(shown.elapsed_time) if shown.start_time else ""),
        ("Using", amounts(shown.used_resource)),
        ("Waiting for", amounts(shown.pending_resource)),
        ("Peak", amounts(shown.max_used_resource)),
        ("Core time", core_time(shown) if shown.max_used_resource else ""),
        *((label, _resource_seconds(total(part.values()))) for label, part in seconds.items()),
        ("Measured", _measured(shown.measured) if shown.measured else ""),
    ]


def _resource_seconds(sums: dict[str, int]) -> str:
    return ", ".join(f"{amount}-seconds" for amount in amounts(sums).split(", ") if amount)


def _measured(use: MeasuredUse) -> str:
    asked = f" of {format_amount(MEMORY, use.requested_memory)} requested" if use.requested_memory else ""
    return (
        f"CPU time {format_duration(use.cpu_time)} of {format_duration(use.requested_cpu_time)} requested;"
        f" peak memory {format_amount(MEMORY, use.peak_memory)}{asked}"
    )


def _task_row(task: TaskRun, now: int) -> tuple[str, ...]:
    return (
        task.name if "/" in task.name else task.task_id,
        task.node_id,
        amounts(task.resource),
        local_time(task.start),
        format_duration(max(0, (task.end or now) - task.start)),
        "" if task.cpu_time is None else format_duration(task.cpu_time),
        "" if task.peak_memory is None else format_amount(MEMORY, task.peak_memory),
        _outcome(task),
    )


def _outcome(task: TaskRun) -> str:
    if task.outcome is None:
        return "held for a gang member" if task.placeholder else "running"
    status = f"exit status {task.exit_code}" if task.exit_code else ""
    detail = task.detail.removeprefix(f"{task.outcome} ") or status
    estimated = " (its end is estimated)" if task.estimated else ""
    return f"{task.outcome}{f': {detail}' if detail else ''}{estimated}"
