"""Keeps sums of the closed intervals and finished applications by bucket of time, so long reports are quick.

Rolling up changes no report: whatever is not yet marked `rolled` is read row by row.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from msgspec import json
from sqlalchemy import ColumnElement, Connection, Select, Table, false, select, tuple_

from fairfill.ledger import finding, rows
from fairfill.ledger.database import upsert
from fairfill.ledger.schema import (
    accounts,
    applications,
    head,
    intervals,
    measurements,
    pooled_rollups,
    rollups,
    same_interval,
)
from fairfill.ledger.tallies import Sheet, Tally, add_intervals, add_waits
from fairfill.model.durations import HOUR

# The lengths of buckets in hours. Each divides the next.
LEVELS = (1, 6, 24, 96, 384)

decode_tally = json.Decoder(Tally).decode


def interval_query(*keys: ColumnElement[Any]) -> Select[*tuple[Any, ...]]:
    """The keys, then the columns that `add_intervals` takes."""
    return select(
        *keys,
        *intervals.c["shape", "started", "ended", "estimated"],
        *measurements.c["measured_at", "cpu_time", "peak_memory"],
    ).select_from(intervals.outerjoin(measurements, same_interval(measurements)))


def wait_query(*keys: ColumnElement[Any]) -> Select[*tuple[Any, ...]]:
    """The keys, then the columns that `add_waits` takes."""
    app = applications.c
    return select(*keys, app.submitted, app.first_start).where(app.first_start.is_not(None))


def roll_up(connection: Connection) -> None:
    closed = (intervals.c.rolled == false()) & intervals.c.ended.is_not(None)
    # Spelt so that the search indexes, which hold every finished application, look useless to the planner.
    finished = (applications.c.rolled == false()) & applications.c.wait.is_not(None)
    sheet: Sheet = defaultdict(Tally)
    add_intervals(sheet, connection.execute(interval_query(intervals.c.account).where(closed)), _hour_of, 0)
    add_waits(sheet, connection.execute(wait_query(applications.c.account).where(finished)), _hour_of)
    _add_to_buckets(connection, sheet)
    connection.execute(head.update().values(counts=rows.encode(finding.counts(connection))))
    connection.execute(intervals.update().where(closed).values(rolled=True))
    connection.execute(applications.update().where(finished).values(rolled=True))


def take_back(connection: Connection, names: Collection[tuple[int, int]]) -> None:
    """Take these intervals out of the sums, so that their measurements can change."""
    if not names:
        return
    chosen = (
        intervals.c.run.in_({run for run, _ in names})
        & tuple_(intervals.c.run, intervals.c.number).in_(names)
        & (intervals.c.rolled != false())  # Not `= true`, which would tempt the planner to read them all.
    )
    sheet: Sheet = defaultdict(Tally)
    found = connection.execute(interval_query(intervals.c.account).where(chosen))
    add_intervals(sheet, found, _hour_of, 0, sign=-1)
    if sheet:
        _add_to_buckets(connection, sheet)
        connection.execute(intervals.update().where(chosen).values(rolled=False))


def cover(first: int, end: int, levels: tuple[int, ...] = LEVELS) -> Iterator[tuple[int, int, int]]:
    """The fewest buckets that make up the hours [first, end), as runs of (length, first, end)."""
    if first >= end:
        return
    hours, finer = levels[-1], levels[:-1]
    inner_first, inner_end = -(-first // hours) * hours, end // hours * hours
    if inner_first >= inner_end:
        yield from cover(first, end, finer)
    else:
        yield from cover(first, inner_first, finer)
        yield hours, inner_first, inner_end
        yield from cover(inner_end, end, finer)


def _hour_of(moment: int) -> int:
    return moment // HOUR


def _add_to_buckets(connection: Connection, sheet: Sheet) -> None:
    pool_of = {}
    for chunk in rows.in_chunks({account for account, _, _ in sheet}):
        for account, text in connection.execute(select(accounts).where(accounts.c.id.in_(chunk))):
            (pool_of[account], _), _ = rows.account_rows(rows.decode_account(text).pooled())
    pooled: Sheet = defaultdict(Tally)
    for (account, instance_type, hour), tally in sheet.items():
        pooled[pool_of[account], instance_type, hour].add(tally)
    _add_to_table(connection, rollups, sheet)
    _add_to_table(connection, pooled_rollups, pooled)


def _add_to_table(connection: Connection, table: Table, sheet: Sheet) -> None:
    for hours in LEVELS:
        coarser: Sheet = defaultdict(Tally)
        for (account, instance_type, hour), tally in sheet.items():
            coarser[account, instance_type, hour - hour % hours].add(tally)
        sheet = coarser

        stored = {}
        query = select(*table.c["account", "instance_type", "hour", "tally"]).where(table.c.hours == hours)
        for chunk in rows.in_chunks({hour for _, _, hour in sheet}):
            for account, instance_type, hour, text in connection.execute(
                query.where(table.c.hour.in_(chunk))
            ):
                if (account, instance_type, hour) in sheet:
                    stored[account, instance_type, hour] = text

        changed = []
        for key, tally in sheet.items():
            if key in stored:
                tally, addition = decode_tally(stored[key]), tally
                tally.add(addition)
            tally.rates = {meter: rate for meter, rate in tally.rates.items() if rate}
            changed.append((hours, key[2], key[0], key[1], bool(tally.rates), rows.encode(tally)))
        upsert(connection, table, sorted(changed), "true")
