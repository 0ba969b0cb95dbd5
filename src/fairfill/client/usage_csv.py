"""A usage report as CSV, in core-hours, GiB-hours and hours of anything else."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal

from fairfill.client.wire.usage import Amounts, UsageReport, Use, WastefulApp
from fairfill.model.durations import SECOND
from fairfill.model.prices import GIB, billing_unit
from fairfill.model.resources import LENT, MEMORY, VCORE
from fairfill.model.search import lineage
from fairfill.model.usage import Kind

_Line = Sequence[str | int | Decimal]
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
# Where a spreadsheet would see a formula begin. Some split lines at semicolons, whatever the quotes say.
_FORMULA = re.compile(r"(^|[;,])(?=[\s\"]*[-=+@\uff0d\uff1d\uff0b\uff20])")
# Names that it would take for numbers and alter: long ones, those with leading zeros, and the likes of 12e3.
_NUMBER = re.compile(r"^(?=(\d{12,}|0\d+|\d+[eE]\d+)$)")


def hours(amounts: Amounts, resource: str) -> Decimal:
    """Borrowed capacity that was then preempted or only held keeps its own name in a report, but not here."""
    names = (resource, LENT[resource]) if resource in LENT else (resource,)
    return sum((amounts[name] for name in names if name in amounts), Decimal(0)) / (
        3600 * billing_unit(resource)
    )


def amounts_of(use: Use, kind: Kind) -> Amounts:
    amounts: Amounts = getattr(use, kind)
    return amounts


def to_csv(report: UsageReport) -> str:
    """The waste list if the report has one, and otherwise its rows, less subtotals so that columns add up."""
    text = io.StringIO()
    lines = _row_lines(report) if report.waste is None else _waste_lines(report.waste, report.currency)
    csv.writer(text).writerows(map(_cell, line) for line in lines)
    # Without this mark, Excel reads the file in the machine's own code page.
    return text.getvalue() if text.getvalue().isascii() else f"\ufeff{text.getvalue()}"


def _row_lines(report: UsageReport) -> Iterator[_Line]:
    keys = [key for name in report.by for key in ((name, "run") if name == "application" else (name,))]
    # The columns for CPU and memory are always there, so that one month's file lines up with the next.
    columns = [(kind, resource) for kind in Kind for resource in (VCORE, MEMORY)]
    others = [(kind, name) for kind in Kind for name in sorted(amounts_of(report.total, kind))]
    others = [column for column in others if column not in columns and column[1] not in LENT.values()]
    # A pivot table on one of these gives the totals of subtrees.
    rows = [row for row in report.rows if not row.subtotal]
    levels = range(1, max((row.key.get("queue", "").count(".") for row in rows), default=0))
    yield [
        *("start", "end", *keys, "cost", "currency"),
        *("applications", "mean_wait_seconds", "longest_wait_seconds", "estimated_ends"),
        *_headings([*columns, *others]),
        *(f"queue_level_{level}" for level in levels),
    ]
    for row in rows:
        above = lineage(row.key.get("queue", ""))
        waits = (Decimal(row.total_wait) / (row.applications or 1), Decimal(row.longest_wait))
        yield [
            *(row.start, row.end, *(row.key[key] for key in keys)),
            "" if row.cost is None else row.cost,
            report.currency,
            row.applications,
            *(wait / SECOND for wait in waits),
            row.estimated_ends,
            *(hours(amounts_of(row, kind), resource) for kind, resource in [*columns, *others]),
            *(above[min(level, len(above) - 1)] for level in levels),
        ]


def _waste_lines(apps: list[WastefulApp], currency: str) -> Iterator[_Line]:
    columns = [(kind, resource) for kind in (Kind.COVERED, Kind.MEASURED) for resource in (VCORE, MEMORY)]
    yield ["application", "run", "user", "queue", "idle_cost", "currency", *_headings(columns)]
    for app in apps:
        yield [
            *(app.application, app.run, app.user, app.queue),
            "" if app.idle_cost is None else app.idle_cost,
            currency,
            *(hours(getattr(app, kind), resource) for kind, resource in columns),
        ]


def _headings(columns: Iterable[tuple[Kind, str]]) -> list[str]:
    units = {1000: "core_hours", GIB: "gib_hours", 1: "hours"}
    return [f"{kind}_{resource}_{units[billing_unit(resource)]}" for kind, resource in columns]


def _cell(value: str | int | Decimal) -> str:
    if isinstance(value, str):
        return _NUMBER.sub("'", _FORMULA.sub(r"\1'", _CONTROL.sub(" ", value)))
    return f"{value:.6f}".rstrip("0").rstrip(".") if value else "0"
