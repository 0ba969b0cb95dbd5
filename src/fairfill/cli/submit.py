"""`fairfill submit`."""

import os
import re
import resource
import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer

from fairfill.cli.output import note
from fairfill.model.errors import UserError
lazy from fairfill.client import jobs
lazy from fairfill.client.sizes import parse_cpu, parse_memory, parse_time_limit
lazy from fairfill.client.state import ServerSocket

StateOption = Annotated[
    Path | None,
    # Other users may not list a root server's folder, and need only its socket.
    typer.Option(
        "--state", metavar="DIR", readable=False, help="The server's state folder, if not the default."
    ),
]
JobArgument = Annotated[str, typer.Argument(metavar="ID", help="As `submit` printed it, or just its number.")]

SECONDS_FOR_A_SERVER_TO_START = 2
# Options end at the command's first word, so `--` is optional.
CONTEXT_SETTINGS = {"allow_interspersed_args": False}


def submit(
    command: Annotated[list[str], typer.Argument(metavar="COMMAND", help="A program and its arguments.")],
    queue: Annotated[
        str, typer.Option("--queue", "-q", metavar="NAME", help="By default, a queue of your own.")
    ] = "",
    cpu: Annotated[str, typer.Option(metavar="N", help="Cores for each task: 2, 0.5 or 500m.")] = "1",
    memory: Annotated[
        str | None, typer.Option(metavar="SIZE", help="Memory for each task, and its limit: 512Mi or 4G.")
    ] = None,
    gpu: Annotated[int, typer.Option(metavar="N", help="GPUs for each task.")] = 0,
    tasks: Annotated[
        int, typer.Option(metavar="N", help="Copies to run; each has a FAIRFILL_TASK_INDEX.")
    ] = 1,
    gang: Annotated[bool, typer.Option("--gang", help="Start all the tasks together, or none.")] = False,
    time: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Stop a task that runs longer: 90s, 1h30m or 2d.")
    ] = None,
    offline: Annotated[
        bool, typer.Option("--offline", help="Run on idle capacity, and yield when it is needed.")
    ] = False,
    priority: Annotated[int, typer.Option(metavar="N", help="Higher goes first within the queue.")] = 0,
    reruns: Annotated[
        int, typer.Option(metavar="N", help="How often an evicted or preempted task may run again.")
    ] = 5,
    no_rerun: Annotated[bool, typer.Option("--no-rerun", help="The same as --reruns 0.")] = False,
    name: Annotated[
        str | None, typer.Option("--name", metavar="TEXT", help="A name that everybody can see.")
    ] = None,
    label: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="A label that everybody can see; repeatable."),
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the end, and exit with its status.")] = False,
    state: StateOption = None,
) -> None:
    """Run a job on this machine, in your folder and environment, and print its id.

    \b
    Examples:
      fairfill submit --cpu 2 --memory 4Gi --time 1h -- python train.py
      fairfill submit --queue research --tasks 8 --wait -- sh -c './part $FAIRFILL_TASK_INDEX'
    """
    server = ServerSocket(state)
    request = jobs.Submit(
        _program(command),
        explain=sys.stderr.isatty(),
        queue=queue.strip(),
        millicores=parse_cpu(cpu),
        memory=0 if memory is None else parse_memory(memory),
        gpus=_within("--gpu", gpu, 0, jobs.MAX_GPUS),
        tasks=_within("--tasks", tasks, 1, jobs.MAX_TASKS),
        gang=gang,
        time_limit=None if time is None else parse_time_limit(time),
        offline=offline,
        priority=_within("--priority", priority, -jobs.MAX_PRIORITY, jobs.MAX_PRIORITY),
        reruns=0 if no_rerun else _within("--reruns", reruns, 0, jobs.MAX_RERUNS),
        labels=_labels(label or [], name),
    )
    jobs.await_server(server, SECONDS_FOR_A_SERVER_TO_START)
    try:
        accepted = jobs.ask(server, request, jobs.Accepted)
    except jobs.Interrupted as error:
        raise UserError(f"{error}; when it is back, `fairfill apps` shows whether it took the job") from None
    print(accepted.id, flush=True)

    if shutil.which(command[0]) is None:  # An earlier job may yet make it, so this is no error.
        hint = "; for a shell line, write -- sh -c '...'" if " " in command[0] else ""
        tell(f"{command[0]!r} is not a program that you can run now, so {accepted.id} may fail{hint}")
    if accepted.detour:
        tell(f"{accepted.id}: {accepted.detour}")
    if accepted.waits_because:
        tell(f"{accepted.id} waits: {accepted.waits_because}")
    if wait:
        try:
            finished = jobs.ask_patiently(server, jobs.Await(accepted.id), jobs.Finished)
        except KeyboardInterrupt:
            tell(f"{accepted.id} goes on; `fairfill cancel {accepted.id}` ends it")
            raise
        if finished.message:
            tell(f"{accepted.id}: {finished.message}; see `fairfill logs {accepted.id}`")
        raise typer.Exit(finished.exit_status)


def tell(text: str) -> None:
    note(f"fairfill: {text}")


def _within(option: str, number: int, least: int, most: int) -> int:
    if not least <= number <= most:
        raise UserError(f"{option}: must be from {least:,} to {most:,}")
    return number


def _labels(given: list[str], name: str | None) -> dict[str, str]:
    for pair in given:
        # kubectl's form. Taken as one label, it would bill a team called "ads,project=x".
        if re.match(r"[^=]+=[^=,]*, ?[\w./-]+=", pair):
            raise UserError(f"--label: {pair[:40]!r} looks like several labels; give each its own --label")
    pairs = [*given, f"name={name}"] if name else given
    labels: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = map(str.strip, pair.partition("="))  # Or a stray space would split a bill.
        if not (key and equals):
            raise UserError(f"--label: write {pair[:40]!r} as KEY=VALUE")
        if max(len(key), len(value)) > jobs.MAX_TEXT or len(pairs) > jobs.MAX_LABELS:
            raise UserError(
                f"a job may have {jobs.MAX_LABELS} labels, and a name or label {jobs.MAX_TEXT} characters"
            )
        if labels.setdefault(key, value) != value:
            raise UserError(f"--label: {key!r} is given as both {labels[key]!r} and {value!r}")
    return labels


def _program(command: list[str]) -> jobs.Program:
    if len(command) > jobs.MAX_ARGUMENTS or len(os.environb) > jobs.MAX_VARIABLES:
        raise UserError(
            f"a job may have {jobs.MAX_ARGUMENTS:,} arguments and {jobs.MAX_VARIABLES:,} variables"
        )
    try:
        folder = os.getcwdb()
    except FileNotFoundError:
        raise UserError("the current folder no longer exists, so the job would have nowhere to run") from None
    umask = os.umask(0o077)
    os.umask(umask)
    kinds = {getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")}
    limits = {kind: resource.getrlimit(kind) for kind in kinds}
    return jobs.Program(list(map(os.fsencode, command)), folder, dict(os.environb), umask, limits)
