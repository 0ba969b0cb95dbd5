"""Turns tallies into the rows of a usage report."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cache, lru_cache
from itertools import product
from typing import Any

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
    price_of = cache(lambda instance_type, meter: _price(query.prices, instance_type, meter))
    total, overlapping, steps = Tally(), False, 0
    sums: dict[tuple[int, tuple[Any, ...], bool], Tally] = defaultdict(Tally)
    meters_on: dict[str, set[str]] = defaultdict(set)
    for key, instance_type, slots in _lines(sheet):
        row_keys = list(_row_keys(query.by, key, instance_type))
        in_several = sum(not subtotal for _, subtotal in row_keys) > 1
        for period, used in _sweep(slots, query.edges):
            if query.prices:
                amounts = [pair for pair in used.offsets.items() if pair[1]]
                meters_on[instance_type].update(dict(amounts))
                used.offsets[_COST] = sum(
                    amount * price_of(instance_type, meter) for meter, amount in amounts
                )
            total.add(used)
            for row_key, subtotal in row_keys:
                sums[period, row_key, subtotal].add(used)
            check_size(len(sums))
            check_size(steps := steps + 1, per_row=10)  # Many lines may run on and on in a few rows.
            overlapping |= in_several

    rows = [
        Row(period, _named(query.by, key), subtotal, _totals(sums.pop((period, key, subtotal)), query.prices))
        for period, key, subtotal in sorted(sums, key=lambda name: (name[0], name[1], not name[2]))
    ]
    used_on = {name: _resources(meters) for name, meters in meters_on.items() if meters}
    return Report(
        rows, _totals(total, query.prices), most_wasteful(connection, query, now), used_on, overlapping
    )


def _lines(sheet: Sheet) -> Iterator[tuple[Any, str, dict[int, Tally]]]:
    """It empties the sheet, so that a large report is not held twice."""
    lines: dict[tuple[Any, str], dict[int, Tally]] = defaultdict(dict)
    while sheet:
        (key, instance_type, slot), tally = sheet.popitem()
        lines[key, instance_type][slot] = tally
    while lines:
        (key, instance_type), slots = lines.popitem()
        yield key, instance_type, slots


def _resources(meters: set[str]) -> set[str]:
    shown = (_shown_as(meter) for meter in meters)
    return {LENT_FROM.get(name, name) for kind, name, _ in shown if kind not in (Kind.MEASURED, Kind.COVERED)}


def _sweep(slots: dict[int, Tally], edges: Sequence[int]) -> Iterator[tuple[int, Tally]]:
    """Each period in which anything happened, with a tally whose offsets have become the amounts used."""
    running = Tally()
    busy = sorted(slots)
    for busy_slot, next_busy in zip(busy, [*busy[1:], len(edges)], strict=True):
        for slot in range(busy_slot, next_busy):
            tally = slots.get(slot) or Tally()
            if slot:
                start, end = edges[slot - 1], edges[slot]
                for meter, rate in running.rates.items():
                    tally.change(meter, 0, rate * (end - start))
                for meter, rate in tally.rates.items():
                    tally.change(meter, 0, rate * end)
            running.add(Tally(rates=tally.rates))
            running.rates = {meter: rate for meter, rate in running.rates.items() if rate}
            tally.rates = {}
            if slot and (any(tally.offsets.values()) or tally.started or tally.estimated):
                yield slot - 1, tally
            if not running.rates:
                break


def _row_keys(by: Sequence[str], key: tuple[Any, ...], instance_type: str) -> Iterator[tuple[Any, bool]]:
    """The rows that a line counts in: one for each of its groups, and for each queue above its own."""
    choices: list[list[tuple[Any, bool]]] = []
    for name, value in zip(by, key, strict=True):
        if name == "group":
            choices.append([(group, False) for group in set(value) or {""}])
        elif name == "queue":
            # As a tuple of names, a queue sorts directly before its subtree.
            choices.append([(tuple(queue.split(".")), queue != value) for queue in lineage(value)])
        elif name == "instanceType":
            choices.append([] if instance_type == NO_INSTANCE_TYPE else [(instance_type, False)])
        else:
            choices.append([(value, False)])
    for choice in product(*choices):
        yield tuple(value for value, _ in choice), any(above for _, above in choice)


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


def _price(prices: Prices | None, instance_type: str, meter: str) -> int:
    kind, _, resource = meter.partition(" ")
    if prices is None or kind in (Kind.MEASURED, Kind.COVERED):
        return 0
    return round(prices.of(instance_type, kind, resource) * _COST_PARTS)
