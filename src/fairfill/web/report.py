"""One HTML file that compares the runs of a replay, and needs nothing else to open."""

import html
import re
from base64 import b64encode
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from hashlib import sha256
from itertools import accumulate
from typing import Any

import msgspec
from msgspec import Struct

from fairfill.model.durations import DAY, HOUR, MINUTE, SECOND
from fairfill.model.resources import PODS, Resources
from fairfill.web.assets import BASE_POLICY, STATIC

POINTS = 240
GROUPS_SHOWN = 12
WAIT_BANDS = (10 * SECOND, MINUTE, 10 * MINUTE, HOUR, 6 * HOUR, DAY)
MODULES = ("dom.js", "format.js", "explore.js", "charts.js", "parts.js", "report.js")  # Imports come first.
STYLES = ("theme.css", "parts.css", "charts.css")

PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Replay of {title}</title>
<style>{style}</style>
<main><div class="page"></div></main>
<div id="tooltip" role="status" hidden></div>
<noscript>This report needs JavaScript.</noscript>
<script type="application/json" id="report">{data}</script>
<script type="module">{script}</script>
</html>
"""


class ReportJob(Struct, frozen=True, gc=False):
    queue: str
    user: str
    resources: Resources
    submitted: int
    start: int
    end: int


class ReportRun(Struct, frozen=True):
    name: str
    figures: Mapping[str, object]  # As `replay --json` names them.
    capacity: Resources
    jobs: Sequence[ReportJob]


def render_report(title: str, runs: Sequence[ReportRun]) -> str:
    start = min((job.submitted for run in runs for job in run.jobs), default=0)
    end = max((job.end for run in runs for job in run.jobs), default=0)
    step = (end - start) // POINTS + 1
    data = {
        "title": title,
        "times": [point * step for point in range(POINTS)] if end > start else [],
        "waitBands": WAIT_BANDS,
        "runs": [_summary(run, start, step) for run in runs],
    }
    # A file can import no other, so the modules share one scope; no two of them declare the same name.
    script = re.sub(r"^import [^;]+;|^export ", "", _joined(MODULES), flags=re.MULTILINE)
    style = _joined(STYLES)
    return PAGE.format(
        policy=f"{BASE_POLICY}; script-src {_hash(script)}; style-src {_hash(style)}",
        title=html.escape(title),
        style=style,
        script=script,
        data=msgspec.json.encode(data).decode().replace("<", "\\u003c"),
    )


def means(spans: Iterable[tuple[int, int, int]], start: int, step: int) -> list[float]:
    """The mean in each step of the sum of some amounts, each given with when it began and ended."""
    partial, changes = [0] * POINTS, [0] * (POINTS + 1)
    for amount, began, ended in spans:
        for moment, change in ((began, amount), (ended, -amount)):
            point, into = divmod(moment - start, step)
            partial[point] += change * (step - into)
            changes[point + 1] += change
    return [round(level + part / step, 3) for level, part in zip(accumulate(changes), partial, strict=False)]


def _summary(run: ReportRun, start: int, step: int) -> dict[str, Any]:
    waits = [0] * (len(WAIT_BANDS) + 1)
    for job in run.jobs:
        waits[bisect_right(WAIT_BANDS, job.start - job.submitted)] += 1
    resources = {name for job in run.jobs for name, amount in job.resources.items() if amount} - {PODS}
    return {
        "name": run.name,
        "figures": {name: value for name, value in run.figures.items() if type(value) in (int, float)},
        "capacity": run.capacity,
        "inUse": {
            name: means(((job.resources.get(name, 0), job.start, job.end) for job in run.jobs), start, step)
            for name in sorted(resources)
        },
        "waiting": means(((1, job.submitted, job.start) for job in run.jobs), start, step),
        "waits": waits,
        "queues": _busiest(run.jobs, lambda job: job.queue),
        "users": _busiest(run.jobs, lambda job: job.user),
    }


def _busiest(jobs: Iterable[ReportJob], name_of: Callable[[ReportJob], str]) -> list[dict[str, Any]]:
    waits = defaultdict(list)
    for job in jobs:
        waits[name_of(job)].append(job.start - job.submitted)
    return [
        {"name": name, "jobs": len(own), "meanWait": sum(own) // len(own), "longestWait": max(own)}
        for name, own in sorted(waits.items(), key=lambda item: (-len(item[1]), item[0]))[:GROUPS_SHOWN]
    ]


def _joined(names: Iterable[str]) -> str:
    return "\n".join((STATIC / name).read_text(encoding="utf-8") for name in names)


def _hash(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"
