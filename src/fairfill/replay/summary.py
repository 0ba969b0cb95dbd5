"""Results as JSON for programs, and as tables for people."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any

from msgspec import to_builtins

from fairfill.model.durations import SECOND, format_duration
from fairfill.replay.results import Figures, Result

Table = tuple[list[str], list[list[str]]]  # Headers and rows.


def _duration(seconds: float) -> str:
    return format_duration(round(seconds * SECOND))


_FIGURES: dict[str, Callable[[Figures], str]] = {
    "jobs": lambda figures: f"{figures.jobs:,}",
    "unfinished": lambda figures: f"{figures.unfinished:,}",
    "core-seconds": lambda figures: f"{figures.core_seconds:,}",
    "GPU-seconds": lambda figures: f"{figures.gpu_seconds:,}",
    "utilization": lambda figures: f"{figures.utilization:.1%}",
    "GPU utilization": lambda figures: f"{figures.gpu_utilization:.1%}",
    "mean wait": lambda figures: _duration(figures.mean_wait_seconds) if figures.jobs else "-",
    "p95 wait": lambda figures: _duration(figures.p95_wait_seconds) if figures.jobs else "-",
    "longest wait": lambda figures: _duration(figures.max_wait_seconds) if figures.jobs else "-",
    "slowdown": lambda figures: f"{figures.mean_bounded_slowdown:,.1f}" if figures.jobs else "-",
    "preemptions": lambda figures: f"{figures.preemptions:,}",
    "core-seconds lost": lambda figures: f"{figures.preempted_core_seconds:,}",
}
_PER_QUEUE = ("jobs", "unfinished", "core-seconds", "mean wait", "longest wait", "slowdown", "preemptions")
_ALWAYS = ("jobs", "core-seconds", "mean wait", "p95 wait", "longest wait")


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


def overall_table(results: Sequence[Result]) -> Table:
    rows = [[label, *(_FIGURES[label](result.figures) for result in results)] for label in _shown(results)]
    rows.insert(1, ["skipped", *(f"{result.skipped:,}" for result in results)])
    return ["RUN", *(result.name for result in results)], rows


def queue_table(results: Sequence[Result]) -> Table | None:
    """Each queue's runs are on neighbouring rows."""
    paths = sorted({path for result in results for path in result.queues})
    if len(paths) < 2:
        return None
    labels = [label for label in _shown(results) if label in _PER_QUEUE]
    several = len(results) > 1
    rows = []
    for path, result in product(paths, results):
        figures = result.queues.get(path)
        cells = (_FIGURES[label](figures) if figures else "" for label in labels)
        rows.append([path, *[result.name] * several, *cells])
    return ["QUEUE", *["RUN"] * several, *map(str.upper, labels)], rows


def unfinished_lines(results: Sequence[Result]) -> Iterator[str]:
    for result in results:
        for each in result.unfinished:
            jobs = f"{each.example} and {each.jobs - 1:,} more" if each.jobs > 1 else each.example
            yield f"{result.name}: {jobs} did not finish: {each.reason}"


def _shown(results: Sequence[Result]) -> list[str]:
    """A figure that is zero in every run is left out."""
    return [
        label
        for label, show in _FIGURES.items()
        if label in _ALWAYS or any(show(result.figures).strip("0.%s-") for result in results)
    ]
