"""Finds the applications that left most of what they asked for idle."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import cache
from itertools import groupby
from operator import itemgetter
from typing import Any

from sqlalchemy import Connection, union_all

from fairfill.ledger import finding
from fairfill.ledger.gathering import chosen, overlapping
from fairfill.ledger.rollups import interval_query
from fairfill.ledger.rows import decode_shape
from fairfill.ledger.schema import intervals, measurements
from fairfill.ledger.tallies import FINENESS, measured_rates
from fairfill.model.prices import Prices
from fairfill.model.resources import LENT, MEMORY, VCORE
from fairfill.model.usage import UsageQuery, Waste

# With no prices, an idle core ranks with 4 GiB, as on a general-purpose machine.
_WEIGHTS = Prices({VCORE: Decimal(4), MEMORY: Decimal(1)})


def most_wasteful(connection: Connection, query: UsageQuery, now: int) -> list[Waste]:
    if not query.waste:
        return []
    measured = interval_query(intervals.c.run.label("run")).where(
        measurements.c.run.is_not(None), *chosen(intervals.c, query)
    )
    by_run = union_all(*(measured.where(condition) for condition in overlapping(query))).order_by("run")
    found = connection.execute(by_run, execution_options={"yield_per": 10_000})
    worst = heapq.nlargest(query.waste, _idle(found, query, now))
    records = finding.records(connection, [run for _, run, _ in worst])
    return [
        Waste(
            record,
            {VCORE: round(Fraction(asked_cpu, FINENESS)), MEMORY: asked_memory},
            {VCORE: round(Fraction(cpu, FINENESS)), MEMORY: memory},
            Fraction(cost) if query.prices else None,
        )
        for record, (cost, _, (cpu, memory, asked_cpu, asked_memory)) in zip(records, worst, strict=True)
    ]


def _idle(
    found: Iterable[Sequence[Any]], query: UsageQuery, now: int
) -> Iterator[tuple[float, int, list[int]]]:
    """For each run that left something idle: its cost, the run, and the sums of `measured_rates`."""
    since, until = query.edges[0], query.edges[-1]
    prices = query.prices or _WEIGHTS

    @cache
    def prices_of(text: str) -> list[float]:
        shape = decode_shape(text)
        names = (LENT[name] if LENT[name] in shape.resources else name for name in (VCORE, MEMORY))
        return [float(prices.of(shape.instance_type, shape.kind, name)) for name in names]

    for run, spans in groupby(found, itemgetter(0)):
        cost, sums = 0.0, [0, 0, 0, 0]
        for _, text, start, end, _, measured_at, cpu_time, peak_memory in spans:
            end = now if end is None else end
            if (inside := min(end, until) - max(start, since)) <= 0:
                continue
            rates = measured_rates(text, start, end, measured_at, cpu_time, peak_memory)
            sums = [so_far + rate * inside for so_far, rate in zip(sums, rates, strict=True)]
            cpu, memory, asked_cpu, asked_memory = rates
            cpu_price, memory_price = prices_of(text)
            idle = (
                max(0, asked_cpu - cpu) / FINENESS * cpu_price + max(0, asked_memory - memory) * memory_price
            )
            cost += idle * inside
        if cost > 0:
            yield cost, run, sums
