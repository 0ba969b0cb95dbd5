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
    total = Tally()
    sums: dict[tuple[int, tuple[Any, ...], bool], Tally] = defaultdict(Tally)
    for key, instance_type, periods in _periods(sheet, query.edges):
        row_keys = list(_row_keys(query.by, key, instance_type))
        for period, used in periods:
            if query.prices:
                amounts = used.offsets.items()
                used.offsets[_COST] = sum(
                    amount * price_of(instance_type, meter) for meter, amount in amounts
                )
            total.add(used)
            for row_key, subtotal in row_keys:
                sums[period, row_key, subtotal].add(used)
            check_size(len(sums))

    rows = [
        Row(period, _named(query.by, key), subtotal, _totals(sums[period, key, subtotal], query.prices))
        for period, key, subtotal in sorted(sums, key=lambda name: (name[0], name[1], not name[2]))
    ]
    return Report(rows, _totals(total, query.prices), most_wasteful(connection, query, now))


def _periods(sheet: Sheet, edges: Sequence[int]) -> Iterator[tuple[Any, str, Iterator[tuple[int, Tally]]]]:
    lines: dict[tuple[Any, str], dict[int, Tally]] = defaultdict(dict)
    for (key, instance_type, slot), tally in sheet.items():
        lines[key, instance_type][slot] = tally
    for (key, instance_type), slots in lines.items():
        yield key, instance_type, _sweep(slots, edges)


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
