"""Finds the applications that left most of what they asked for idle."""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import cache
from itertools import groupby
from operator import itemgetter
from typing import Any

from sqlalchemy import Connection, false, func, select

from fairfill.ledger import finding
from fairfill.ledger.gathering import chosen, ended_in_window
from fairfill.ledger.rollups import interval_query
from fairfill.ledger.rows import decode_shape, in_chunks
from fairfill.ledger.schema import IS_IDLE, intervals, measurements, same_interval
from fairfill.ledger.tallies import FINENESS, idle_rates, measured_rates
from fairfill.model.prices import Prices
from fairfill.model.records import UsageKind
from fairfill.model.resources import LENT, MEMORY, VCORE
from fairfill.model.usage import UsageQuery, Waste

# With no prices, an idle core ranks with 4 GiB, as on a general-purpose machine.
_WEIGHTS = Prices({VCORE: Decimal(4), MEMORY: Decimal(1)})
_SUSPECTS_AT_ONCE = 500
_interval = intervals.c
# What a run's idle use cost, the run, and its sums of `measured_rates`.
_Idle = tuple[float, int, list[int]]


def most_wasteful(connection: Connection, query: UsageQuery, now: int) -> list[Waste]:
    if not query.waste:
        return []
    measured = interval_query(_interval.run).where(
        measurements.c.run.is_not(None), _interval.started + 0 < query.edges[-1]
    )
    worst: list[_Idle] = []
    for ceiling, runs in _suspects(connection, query):
        if len(worst) == query.waste and worst[-1][0] >= ceiling:
            break
        found = connection.execute(measured.where(_interval.run.in_(runs)).order_by(_interval.run))
        worst = heapq.nlargest(query.waste, [*worst, *_idle(found, query, now)])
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


def _suspects(connection: Connection, query: UsageQuery) -> Iterator[tuple[float, list[int]]]:
    """Lists of runs, each with a cost that neither they nor any later ones can exceed."""
    unrolled = select(_interval.run).where(_interval.rolled == false(), *chosen(_interval, query))
    recent = set(connection.scalars(unrolled.join(measurements, same_interval(measurements))))
    yield from ((float("inf"), list(runs)) for runs in in_chunks(recent))

    prices = query.prices or _WEIGHTS
    cpu_price, memory_price = (
        float(max(prices.of(each, UsageKind.USED, name) for each in ("", *prices.instance_types)))
        for name in (VCORE, MEMORY)
    )
    ceiling = func.sum(_interval.idle_cpu * cpu_price + _interval.idle_memory * memory_price).label("ceiling")
    run = (_interval.run + 0).label(
        "suspect"
    )  # Or the planner would read every interval, in the order of runs.
    ranked = select(ceiling, run).where(
        IS_IDLE, ended_in_window(connection, query), *chosen(_interval, query)
    )
    ranked = ranked.group_by("suspect").order_by(ceiling.desc(), run.desc())
    with connection.execute(ranked, execution_options={"yield_per": _SUSPECTS_AT_ONCE}) as found:
        for part in found.partitions():
            # Short by a rounding error, so that a crowd of equals need not all be read.
            yield part[0][0] * (1 - 1e-12), [run for _, run in part if run not in recent]


def _idle(found: Iterable[Sequence[Any]], query: UsageQuery, now: int) -> Iterator[_Idle]:
    """For each run that left something idle."""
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
            (cpu, memory), (cpu_price, memory_price) = idle_rates(rates), prices_of(text)
            cost += (cpu * cpu_price + memory * memory_price) * inside
        if cost > 0:
            yield cost, run, sums
