"""Turns tallies into the rows of a usage report."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import Any

from msgspec.structs import replace
from sqlalchemy import Connection

from fairfill.ledger.gathering import Gatherer, check_size
from fairfill.ledger.tallies import FINENESS, NO_INSTANCE_TYPE, Sheet, Tally
from fairfill.ledger.waste import most_wasteful
from fairfill.model.prices import LENT_FROM, Prices
from fairfill.model.records import UsageKind
from fairfill.model.resources import VCORE
from fairfill.model.search import lineage
from fairfill.model.usage import Kind, Report, Row, Totals, UsageQuery

# Costs are added up as whole parts this fine, which is many times quicker than adding fractions.
_COST_PARTS = 10**40 * 2**30 * 9
_COST = "cost"


def report(connection: Connection, query: UsageQuery, now: int) -> Report:
    sheet = Gatherer(connection, query, now).gather()
    total, overlapping, steps = Tally(), False, 0
    sums: dict[tuple[int, tuple[Any, ...], bool], Tally] = {}
    pricing = _Pricing(query.prices)
    for key, types in _lines(sheet, query.by):
        periods: dict[int, Tally] = {}
        for instance_type, slots in types.items():
            for period, used in _sweep(slots, query.edges):
                pricing.add_cost(used, instance_type)
                if (so_far := periods.setdefault(period, used)) is not used:
                    so_far.add(used)
                steps += 1
        row_keys = _row_keys(query.by, key)
        overlapping |= bool(periods) and sum(not subtotal for _, subtotal in row_keys) > 1
        for period, used in periods.items():
            total.add(used)
            for row_key, subtotal in row_keys:
                if row := sums.get((period, row_key, subtotal)):
                    row.add(used)
                else:
                    sums[period, row_key, subtotal] = replace(used, offsets=used.offsets.copy())
            check_size(len(sums))
        check_size(steps, per_row=10)  # Many lines may run on and on in a few rows.

    rows = [
        Row(period, _named(query.by, key), subtotal, _totals(sums.pop((period, key, subtotal)), query.prices))
        for period, key, subtotal in sorted(sums, key=lambda name: (name[0], name[1], not name[2]))
    ]
    used_on = {name: _resources(meters) for name, meters in pricing.seen.items() if meters}
    return Report(
        rows, _totals(total, query.prices), most_wasteful(connection, query, now), used_on, overlapping
    )


class _Pricing:
    def __init__(self, prices: Prices | None) -> None:
        self._prices = prices
        self.seen: dict[str, dict[str, int]] = defaultdict(dict)  # The price of each meter that was used.

    def add_cost(self, used: Tally, instance_type: str) -> None:
        if self._prices is None:
            return
        cost, known = 0, self.seen[instance_type]
        for meter, amount in used.offsets.items():
            if amount:
                if (price := known.get(meter)) is None:
                    price = known[meter] = _price(self._prices, instance_type, meter)
                cost += amount * price
        used.offsets[_COST] = cost


def _lines(sheet: Sheet, by: Sequence[str]) -> Iterator[tuple[Any, dict[str, dict[int, Tally]]]]:
    """Each key's tallies by instance type and slot. It empties the sheet, so that they are not held twice."""
    lines: dict[Any, dict[str, dict[int, Tally]]] = defaultdict(dict)
    blank = by.index("instanceType") if "instanceType" in by else None
    while sheet:
        (key, instance_type, slot), tally = sheet.popitem()
        if blank is not None:
            key = (*key[:blank], instance_type, *key[blank + 1 :])
        lines[key].setdefault(instance_type, {})[slot] = tally
    while lines:
        yield lines.popitem()


def _resources(meters: Iterable[str]) -> set[str]:
    shown = (_shown_as(meter) for meter in meters)
    return {LENT_FROM.get(name, name) for kind, name, _ in shown if kind not in (Kind.MEASURED, Kind.COVERED)}


def _sweep(slots: dict[int, Tally], edges: Sequence[int]) -> Iterator[tuple[int, Tally]]:
    """Each period in which anything happened, with a tally whose offsets have become the amounts used."""
    running: dict[str, int] = {}
    busy = sorted(slots)
    for index, slot in enumerate(busy, 1):
        tally, next_busy = slots[slot], busy[index] if index < len(busy) else len(edges)
        while True:
            if running or tally.rates:
                if slot:
                    start, end, offsets = edges[slot - 1], edges[slot], tally.offsets
                    for meter, rate in running.items():
                        offsets[meter] = offsets.get(meter, 0) + rate * (end - start)
                    for meter, rate in tally.rates.items():
                        offsets[meter] = offsets.get(meter, 0) + rate * end
                for meter, rate in tally.rates.items():
                    running[meter] = running.get(meter, 0) + rate
                running, tally.rates = {meter: rate for meter, rate in running.items() if rate}, {}
            if slot and (tally.started or tally.estimated or any(tally.offsets.values())):
                yield slot - 1, tally
            if not running or (slot := slot + 1) == next_busy:
                break
            tally = Tally()


def _row_keys(by: Sequence[str], key: tuple[Any, ...]) -> list[tuple[Any, bool]]:
    """The rows that a line counts in: one for each of its groups, and for each queue above its own."""
    found: list[tuple[Any, bool]] = [((), False)]
    for name, value in zip(by, key, strict=True):
        choices: list[tuple[Any, bool]] = [(value, False)]
        if name == "group":
            choices = [(group, False) for group in set(value) or {""}]
        elif name == "queue":
            # As a tuple of names, a queue sorts directly before its subtree.
            choices = [(tuple(queue.split(".")), queue != value) for queue in lineage(value)]
        elif name == "instanceType" and value == NO_INSTANCE_TYPE:
            return []
        found = [((*start, part), subtotal or above) for start, subtotal in found for part, above in choices]
    return found


def _named(by: Sequence[str], key: tuple[Any, ...]) -> dict[str, str]:
    named = {}
    for name, value in zip(by, key, strict=True):
        if name == "application":
            named[name], named["run"] = value[0], str(value[1])
        else:
            named[name] = ".".join(value) if name == "queue" else value
    return named


def _totals(tally: Tally, prices: Prices | None) -> Totals:
    cost = Fraction(tally.offsets.pop(_COST, 0), _COST_PARTS) if prices else None
    amounts: dict[Kind, dict[str, int]] = {}
    for meter, amount in tally.offsets.items():
        if amount:
            kind, resource, parts = _shown_as(meter)
            amounts.setdefault(kind, {})[resource] = (amount + parts // 2) // parts
    return Totals(amounts, cost, tally.estimated, tally.started, tally.waited, tally.longest_wait)


@lru_cache(maxsize=4096)
def _shown_as(meter: str) -> tuple[Kind, str, int]:
    kind, _, resource = meter.partition(" ")
    if kind == UsageKind.USED:
        return (
            (Kind.BORROWED, LENT_FROM[resource], 1)
            if resource in LENT_FROM
            else (Kind.REQUESTED, resource, 1)
        )
    return (
        Kind(kind),
        resource,
        FINENESS if kind in (Kind.MEASURED, Kind.COVERED) and resource == VCORE else 1,
    )


def _price(prices: Prices, instance_type: str, meter: str) -> int:
    kind, _, resource = meter.partition(" ")
    if kind in (Kind.MEASURED, Kind.COVERED):
        return 0
    return round(prices.of(instance_type, kind, resource) * _COST_PARTS)
