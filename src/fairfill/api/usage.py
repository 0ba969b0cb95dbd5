"""A usage report, from a caller's words to the wire."""

from collections.abc import Mapping
from datetime import tzinfo
from decimal import Decimal
from fractions import Fraction
from typing import Any

from msgspec import Struct

from fairfill.client.wire.usage import UsageReport, UsageRow, Use, WastefulApp
from fairfill.ledger.store import Ledger
from fairfill.model.errors import UserError
from fairfill.model.moments import Step, edges, format_moment, parse_span, parse_window, parse_zone
from fairfill.model.prices import LENT_FROM, Prices
from fairfill.model.resources import PODS
from fairfill.model.search import AppFilter
from fairfill.model.usage import Totals, UsageQuery, Waste, parse_dimensions


class Question(Struct, frozen=True):
    where: AppFilter
    by: list[str]
    period: str | None
    since: str | None
    until: str | None
    step: Step | None
    time_zone: str
    application: str | None
    waste: int


def answer(ledger: Ledger, question: Question, prices: Prices | None, now: int) -> UsageReport:
    """It blocks, perhaps for seconds."""
    zone = parse_zone(question.time_zone)
    cuts = edges(*_window(question, zone, now), question.step, zone)
    by = parse_dimensions(question.by)
    report = ledger.report(
        UsageQuery(cuts, by, question.where, question.application, prices, question.waste), now
    )
    times = [format_moment(cut, zone) for cut in cuts]
    return UsageReport(
        start=times[0],
        end=times[-1],
        time_zone=str(zone),
        by=by,
        rows=[
            UsageRow(times[row.period], times[row.period + 1], row.key, row.subtotal, **_figures(row.totals))
            for row in report.rows
        ],
        total=Use(**_figures(report.total)),
        step=question.step,
        currency=prices.currency if prices else "",
        unpriced=_unpriced(report.total, prices) if prices else [],
        waste=list(map(_wasteful, report.waste)) if question.waste else None,
    )


def _window(question: Question, zone: tzinfo, now: int) -> tuple[int, int]:
    if question.period is not None:
        if question.since is not None or question.until is not None:
            raise UserError("give either a period, or since and until")
        since, until = parse_span(question.period, zone, now)
    else:
        start, end = parse_window(question.since, question.until, zone, now)
        until = now if end is None else end
        # An application is asked about over its whole life, and anything else by the month.
        month = 0 if question.application is not None else parse_span("this-month", zone, until - 1)[0]
        since = month if start is None else start
    if since >= until:
        raise UserError(f"the window is empty, since it begins at {format_moment(since, zone)}")
    return since, until


def _unpriced(total: Totals, prices: Prices) -> list[str]:
    used = {LENT_FROM.get(name, name) for amounts in total.amounts.values() for name in amounts}
    return sorted(used.difference([PODS], prices.per_hour, *prices.instance_types.values()))


def _figures(totals: Totals) -> dict[str, Any]:
    return {
        **{kind.value: _seconds(amounts) for kind, amounts in totals.amounts.items()},
        "cost": _money(totals.cost),
        "applications": totals.started,
        "total_wait": totals.waited,
        "longest_wait": totals.longest_wait,
        "estimated_ends": totals.estimated,
    }


def _wasteful(waste: Waste) -> WastefulApp:
    record, amounts = waste.record, (_seconds(waste.covered), _seconds(waste.measured))
    return WastefulApp(
        record.spec.id, str(record.run), record.spec.user, record.queue, *amounts, _money(waste.cost)
    )


def _seconds(amounts: Mapping[str, int]) -> dict[str, Decimal]:
    return {name: _billionths(amount) for name, amount in amounts.items()}


def _money(cost: Fraction | None) -> Decimal | None:
    return None if cost is None else _billionths(round(cost * 10**9))


def _billionths(count: int) -> Decimal:
    # Made from text, because arithmetic on decimals rounds to 28 digits.
    whole, part = divmod(count, 10**9)
    return Decimal(f"{whole}.{part:09}".rstrip("0"))
