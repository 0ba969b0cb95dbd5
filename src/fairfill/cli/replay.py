"""`fairfill replay`."""

import gc
from enum import StrEnum
from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated

import typer
lazy from rich.console import Console
lazy from rich.progress import Progress

from fairfill.cli.output import note, print_json, print_table
from fairfill.model.errors import UserError
lazy from fairfill.config.loading import load_config
lazy from fairfill.replay import results, summary
lazy from fairfill.replay.nodes import read_nodes
lazy from fairfill.replay.results import Result
lazy from fairfill.replay.scenario import Scenario
lazy from fairfill.replay.traces import read_trace
lazy from fairfill.web.report import ReportJob, ReportRun, render_report


class Policy(StrEnum):
    FIFO = "fifo"
    FAIR = "fair"
    SHORTEST = "shortest"


def replay(
    trace: Annotated[
        str,
        typer.Argument(help="An SWF log (plain or gzip), a state folder, a ledger file or a database URL."),
    ],
    queues: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="A queue file; repeat it to compare.")
    ] = None,
    nodes: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE", help="Nodes as CSV or from `kubectl get nodes -o json`; repeat to compare."
        ),
    ] = None,
    policy: Annotated[
        list[Policy] | None,
        typer.Option(
            case_sensitive=False, metavar="|".join(Policy), help="Sort every leaf so; repeat to compare."
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for programs.")] = False,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a page with charts.")] = None,
) -> None:
    """Run past work through the real scheduler on a simulated clock, to try a change before making it.

    There is one run for each combination of --queues, --nodes and --policy.

    \b
    Examples:
      fairfill replay KTH-SP2-1996.swf --policy fifo --policy shortest
      fairfill replay ~/.local/state/fairfill --queues now.yaml --queues new.yaml
    """
    # A replay keeps nearly all that it makes, so the usual rate of collection only rescans it.
    gc.set_threshold(200_000, 50, 100)
    if html:
        _check_page_path(html)
    scenarios = _scenarios(queues or [], nodes or [], policy or [])
    errors = Console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as progress:
        bar = progress.add_task("Replaying", total=None)
        workload = read_trace(trace)
        if workload.nodes_note and not nodes:
            note(workload.nodes_note)
        progress.update(bar, total=len(workload.jobs) * len(scenarios))
        runs = [results.replay(workload, each, partial(progress.advance, bar)) for each in scenarios]

    if as_json:
        documents = [summary.as_json(run) for run in runs]
        print_json(documents[0] if len(runs) == 1 else {"runs": documents})
    else:
        print_table(*summary.overall_table(runs))
        if per_queue := summary.queue_table(runs):
            print()
            print_table(*per_queue)
        for line in summary.unfinished_lines(runs):
            note(line)
    if html:
        _write_page(html, "the ledger" if "://" in trace else Path(trace).name, runs)


def _check_page_path(path: Path) -> None:
    """Before the runs, which may be long. A slip must not replace a log, a ledger or a queue file."""
    try:
        if not path.parent.is_dir():
            raise UserError(f"{path}: there is no folder {path.parent}")
        if path.is_file() and path.stat().st_size and path.suffix.lower() not in (".html", ".htm"):
            raise UserError(f"{path} exists already, and --html replaces only .html files; name another")
    except OSError as error:
        raise UserError(f"{path}: cannot be written: {error.strerror}") from None


def _write_page(path: Path, title: str, results: list[Result]) -> None:
    runs = []
    for result in results:
        jobs = [
            ReportJob(job.queue, job.user, job.resources, job.submitted, job.start, job.end)
            for job in result.jobs
            if job.start is not None and job.end is not None
        ]
        runs.append(ReportRun(result.name, summary.as_json(result), result.capacity, jobs))
    try:
        path.write_text(render_report(title, runs), encoding="utf-8")
    except OSError as error:
        raise UserError(f"{path}: cannot be written: {error.strerror}") from None


def _scenarios(queue_files: list[Path], node_files: list[Path], policies: list[Policy]) -> list[Scenario]:
    configs = {path: load_config(path) for path in queue_files}
    node_lists = {path: read_nodes(path) for path in node_files}
    for warnings in [each.warnings for each in configs.values()] + [each[1] for each in node_lists.values()]:
        for warning in warnings:
            note(f"warning: {warning}")
    files = [*configs, *node_lists]
    distinct = len({path.name for path in files}) == len(files)
    scenarios = []
    for queues, nodes, policy in product(
        tuple(configs) or (None,), tuple(node_lists) or (None,), tuple(policies) or (None,)
    ):
        parts = [path.name if distinct else str(path) for path in (queues, nodes) if path]
        scenarios.append(
            Scenario(
                ", ".join([*parts, policy] if policy else parts) or "default",
                configs[queues].partition if queues else None,
                node_lists[nodes][0] if nodes else None,
                policy.value if policy else None,
            )
        )
    return scenarios
