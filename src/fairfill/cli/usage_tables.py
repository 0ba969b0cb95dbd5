"""Usage reports as tables for people."""

import re
from collections.abc import Callable
from decimal import Decimal

from fairfill.cli.output import note, print_table
from fairfill.client.usage_csv import amounts_of, hours
from fairfill.client.wire.usage import Amounts, UsageReport, UsageRow, Use, WastefulApp
from fairfill.model.durations import format_duration
from fairfill.model.resources import GPU, MEMORY, PODS, VCORE
from fairfill.model.usage import Kind

_UNITS = {VCORE: "CORE-H", MEMORY: "GIB-H", GPU: "GPU-H"}
# How much of a period's start tells it from the others. An hour keeps its offset, since one may repeat.
_SHOWN = {"year": 4, "month": 7, "week": 10, "day": 10}

_Column = tuple[str, Callable[[Use], str]]


def print_report(report: UsageReport, filtered: bool) -> None:
    window = "Until" if report.start.startswith(("1969-12-31", "1970-01-01")) else f"From {report.start} to"
    note(re.sub(r"\.\d+", "", f"{window} {report.end}"))
    if report.waste:
        _print_waste(report.waste, report.currency)
    elif report.waste is not None:
        note("No measured task left anything idle then.")
    elif report.rows:
        _print_rows(report)
    elif filtered:
        note(
            "Nothing that matches was used then. Names must be exact, and a queue needs its whole path. "
            "For several names, repeat the option."
        )
    else:
        note("Nothing was used then.")


def print_doubts(report: UsageReport) -> None:
    """What somebody should know before they send the bill."""
    for doubt in report.notes:
        note(doubt)


def _print_rows(report: UsageReport) -> None:
    names = [*([report.step] if report.step else []), *report.by] or [""]
    columns = _columns(report.total, report.currency)

    def labels(row: UsageRow) -> list[str]:
        start = [row.start[: _SHOWN.get(report.step)]] if report.step else []
        below = {"queue": ".*"} if row.subtotal else {}
        return start + [row.key[name] + below.get(name, "") for name in report.by]

    lines = [(labels(row), row) for row in report.rows if labels(row)]
    total = ["TOTAL", *[" "] * (len(names) - 1)]
    print_table(
        [name.upper() or " " for name in names] + [heading for heading, _ in columns],
        [key + [cell(use) for _, cell in columns] for key, use in [*lines, (total, report.total)]],
    )


def _columns(total: Use, currency: str) -> list[_Column]:
    """Only those that have something to show."""

    def column(kind: Kind, resource: str, prefix: str = "") -> _Column:
        heading = prefix + _UNITS.get(resource, f"{resource.upper()}-H")
        return heading, lambda use: _hours(amounts_of(use, kind), resource)

    resources = dict.fromkeys([*_UNITS, *sorted(total.requested.keys() - {PODS})])
    candidates: list[_Column] = [
        *(column(Kind.REQUESTED, resource) for resource in resources),
        *(
            column(kind, resource, f"{kind.upper()} ")
            for kind in (Kind.BORROWED, Kind.PREEMPTED, Kind.HELD)
            for resource in (VCORE, GPU)
        ),
        column(Kind.MEASURED, VCORE, "MEASURED "),
        ("CPU USED", lambda use: _share(use, VCORE)),
        ("MEMORY USED", lambda use: _share(use, MEMORY)),
        ("APPS", lambda use: f"{use.applications:,}" if use.applications else ""),
        ("MEAN WAIT", lambda use: format_duration(use.total_wait // n) if (n := use.applications) else ""),
        ("MAX WAIT", lambda use: format_duration(use.longest_wait) if use.applications else ""),
        (f"COST {currency}".strip(), lambda use: "" if use.cost is None else _number(use.cost)),
    ]
    return [(heading, cell) for heading, cell in candidates if cell(total)]


def _print_waste(apps: list[WastefulApp], currency: str) -> None:
    headings = ["APPLICATION", "USER", "QUEUE", "CORE-H", "CPU USED", "GIB-H", "MEMORY USED"]
    rows = [
        [
            *(app.application, app.user, app.queue),
            *(cell for name in (VCORE, MEMORY) for cell in (_hours(app.covered, name), _share(app, name))),
            *([] if app.idle_cost is None else [_number(app.idle_cost)]),
        ]
        for app in apps
    ]
    print_table([*headings, f"IDLE COST {currency}".strip()][: len(rows[0])], rows)


def _hours(amounts: Amounts, resource: str) -> str:
    amount = hours(amounts, resource)
    return _number(amount) if amount else ""


def _share(use: Use | WastefulApp, resource: str) -> str:
    asked = use.covered.get(resource)
    return f"{use.measured.get(resource, 0) / asked:.0%}" if asked else ""


def _number(number: Decimal) -> str:
    """Two decimal places, or as many as it takes to show two digits of a small number."""
    return f"{number:,.{min(9, max(2, 1 - number.adjusted()))}f}"
