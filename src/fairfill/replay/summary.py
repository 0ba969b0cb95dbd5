"""Results as JSON for programs, and as tables for people."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec import to_builtins
from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from fairfill.config.problems import printable
from fairfill.model.durations import SECOND, format_duration
from fairfill.replay.results import Figures, Result

_QUEUES_SHOWN = 20


def _duration(seconds: float) -> str:
    return format_duration(round(seconds * SECOND))


_FIGURES: dict[str, Callable[[Figures], str]] = {
    "jobs": lambda figures: f"{figures.jobs:,}",
    "unfinished": lambda figures: f"{figures.unfinished:,}",
    "core-seconds": lambda figures: f"{figures.core_seconds:,}",
    "GPU-seconds": lambda figures: f"{figures.gpu_seconds:,}",
    "utilization": lambda figures: f"{figures.utilization:.1%}",
    "GPU utilization": lambda figures: f"{figures.gpu_utilization:.1%}",
    "mean wait": lambda figures: _duration(figures.mean_wait_seconds),
    "p95 wait": lambda figures: _duration(figures.p95_wait_seconds),
    "longest wait": lambda figures: _duration(figures.max_wait_seconds),
    "slowdown": lambda figures: f"{figures.mean_bounded_slowdown:,.1f}",
    "preemptions": lambda figures: f"{figures.preemptions:,}",
    "core-seconds lost": lambda figures: f"{figures.preempted_core_seconds:,}",
}
_PER_QUEUE = ("jobs", "unfinished", "mean wait", "longest wait", "slowdown", "preemptions")
_ALWAYS = ("jobs", "core-seconds", "mean wait", "longest wait")


def as_json(result: Result) -> dict[str, Any]:
    return {
        "name": result.name,
        "skipped": result.skipped,
        **to_builtins(result.figures),
        "spanSeconds": result.span / SECOND,
        "capacity": dict(result.capacity),
        "queues": to_builtins(result.queues),
        "unfinishedReasons": to_builtins(result.unfinished),
    }


def as_tables(results: Sequence[Result]) -> Iterator[RenderableType]:
    names = [_text(result.name) for result in results]
    shown = [
        label
        for label, show in _FIGURES.items()
        if label in _ALWAYS or any(show(result.figures).strip("0.%s") for result in results)
    ]
    overall = _table([""], names)
    for label in shown:
        overall.add_row(label, *(_FIGURES[label](result.figures) for result in results))
        if label == "jobs":
            overall.add_row("skipped", *(f"{result.skipped:,}" for result in results))
    yield overall
    yield from _per_queue(results, [label for label in _PER_QUEUE if label in shown])
    for result in results:
        for each in result.unfinished:
            jobs = f"{each.example} and {each.jobs - 1:,} more" if each.jobs > 1 else each.example
            yield _text(f"{result.name}: {jobs} did not finish: {each.reason}")


def _per_queue(results: Sequence[Result], labels: list[str]) -> Iterator[RenderableType]:
    use: dict[str, int] = {}
    for result in results:
        for path, figures in result.queues.items():
            use[path] = max(use.get(path, 0), figures.core_seconds)
    if len(use) < 2:
        return
    several = len(results) > 1
    table = _table(["queue", *["run"] * several], labels)
    for path in sorted(sorted(use, key=use.__getitem__, reverse=True)[:_QUEUES_SHOWN]):
        for result in results:
            in_run = result.queues.get(path)
            cells = [_FIGURES[label](in_run) if in_run else "-" for label in labels]
            table.add_row(_text(path * (result is results[0])), *[_text(result.name)] * several, *cells)
    yield Text()
    yield table
    if len(use) > _QUEUES_SHOWN:
        yield Text(f"These are the {_QUEUES_SHOWN} busiest of {len(use):,} queues; --json has them all.")


def _table(left: Sequence[str], right: Sequence[str | Text]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
    for heading in left:
        table.add_column(heading, overflow="fold")
    for title in right:
        table.add_column(title, justify="right", overflow="fold")
    return table


def _text(text: str) -> Text:
    return Text(printable(text))
