"""A usage report, from a caller's words to the wire."""

from collections.abc import Iterator, Mapping
from datetime import tzinfo
from decimal import Context, Decimal
from difflib import get_close_matches
from fractions import Fraction
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from fairfill.client.wire.usage import UsageReport, UsageRow, Use, WastefulApp
from fairfill.ledger.store import Ledger
from fairfill.model.errors import UserError
from fairfill.model.moments import Step, edges, format_moment, parse_span, parse_window, parse_zone
from fairfill.model.prices import Prices, plain
from fairfill.model.resources import PODS
from fairfill.model.usage import LABEL, AccountFilter, Report, Totals, UsageQuery, Waste, parse_dimensions

# The usual context would round to 28 digits. No sum of 64-bit amounts, times and prices nears this.
_EXACT = Context(prec=76)
_BILLION = Decimal(10**9)


class Question(Struct, frozen=True):
    where: AccountFilter
    by: list[str]
    period: str | None
    since: str | None
    until: str | None
    step: Step | None
    time_zone: str
    application: str | None
    waste: int
    prices: Prices | None  # In place of the server's.


def answer(ledger: Ledger, question: Question, servers_prices: Prices | None, now: int) -> UsageReport:
    """It blocks, perhaps for seconds."""
    zone = parse_zone(question.time_zone)
    cuts = edges(*_window(question, zone, now), question.step, zone)
    by = parse_dimensions(question.by)
    prices = question.prices or servers_prices
    query = UsageQuery(cuts, by, question.where, question.application, prices, question.waste)
    report, notes = ledger.report(query, now), []
    if prices and (mistake := _misspelt_type(ledger, report, prices, now)):
        if question.prices:
            raise UserError(mistake)
        # The caller cannot mend the server's file, and can still be told what was used.
        prices, notes = None, [f"Costs are left out, because {mistake}."]
        report = ledger.report(replace(query, prices=None), now)
    unpriced = _unpriced(report, prices) if prices else []
    notes += _doubts(report, by, prices, unpriced)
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
        unpriced=unpriced,
        notes=notes,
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


def _misspelt_type(ledger: Ledger, report: Report, prices: Prices, now: int) -> str | None:
    """A priced type that nothing ever ran on, and whose name is close to that of an unpriced one that did."""
    unnamed = _unnamed_types(report, prices)
    if not unnamed:
        return None
    ever = ledger.report(UsageQuery([0, now + 1], prices=prices), now).used_on
    unused = {plain(name): name for name in prices.instance_types.keys() - set(map(prices.name_for, ever))}
    for used in unnamed:
        for close in get_close_matches(plain(used), unused, n=1, cutoff=0.8):
            return (
                f"the prices name the instance type {unused[close]}, which nothing has ever run on, but not"
                f" {used}; correct the name, or add `{used}: {{}}` under instanceTypes"
                " if it takes the usual prices"
            )
    return None


def _unnamed_types(report: Report, prices: Prices) -> list[str]:
    used = report.used_on if prices.instance_types else ()
    return sorted(name for name in used if name and prices.name_for(name) is None)


def _unpriced(report: Report, prices: Prices) -> list[str]:
    free = (resources - prices.on(name).keys() for name, resources in report.used_on.items())
    return sorted({resource for resources in free for resource in resources} - {PODS})


def _doubts(report: Report, by: list[str], prices: Prices | None, unpriced: list[str]) -> Iterator[str]:
    for name in by:
        if name.startswith(LABEL) and report.rows and not any(row.key.get(name) for row in report.rows):
            yield f"None of this work has the label {name.removeprefix(LABEL)!r}. Its name must be exact."
    if unpriced:
        yield f"Counted as free, for want of a price: {', '.join(unpriced)}."
    if prices and (unnamed := _unnamed_types(report, prices)):
        yield f"Charged the usual prices, since instanceTypes does not name them: {', '.join(unnamed)}."
    if guessed := report.total.estimated:
        yield f"The end of {guessed:,} of the tasks is estimated: they ended while the scheduler was down."
    if report.overlapping:
        yield "Some people are in several groups and count in each, so rows add up to more than the total."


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
    return _EXACT.divide(count, _BILLION)
