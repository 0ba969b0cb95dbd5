"""Keeps sums of the closed intervals and finished applications by bucket of time, so long reports are quick.

Rolling up changes no report: whatever is not yet marked `rolled` is read row by row.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cache
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, false, select, tuple_

from fairfill.ledger import bulk, finding, labels, rows, series
from fairfill.ledger.schema import (
    accounts,
    applications,
    details,
    head,
    intervals,
    measurements,
    same_interval,
    sums,
)
from fairfill.ledger.tallies import (
    Sheet,
    Tally,
    add_intervals,
    add_waits,
    decode_tally,
    idle_rates,
    measured_rates,
    total_of,
)
from fairfill.model.records import AppState

_interval, _app = intervals.c, applications.c
# An account, a label's value or set, an instance type, a tick and a tally.
_Line = tuple[Any, ...]


def interval_query(*keys: ColumnElement[Any]) -> Select[*tuple[Any, ...]]:
    """The keys, then the columns that `add_intervals` takes."""
    return select(
        *keys,
        *_interval["shape", "started", "ended", "estimated"],
        *measurements.c["measured_at", "cpu_time", "peak_memory"],
    ).select_from(intervals.outerjoin(measurements, same_interval(measurements)))


def roll_up(connection: Connection, most: int) -> bool:
    """Whether there may be more to do."""
    query = interval_query(*_interval["run", "number", "account"], details.c.detail)
    query = query.outerjoin(details, same_interval(details)).order_by(_interval.ended)
    spans = connection.execute(
        query.where(_interval.rolled == false(), _interval.ended.is_not(None)).limit(most)
    ).all()
    query = select(*_app["run", "account", "state", "submitted", "first_start"])
    apps = connection.execute(
        query.where(finding.NEWLY_FINISHED).order_by(_app.first_start).limit(most)
    ).all()

    records = bulk.look_up(connection, applications, "record", list({row[:1] for row in (*spans, *apps)}))
    of_app = {run: labels.owner(record).labels for (run,), record in records.items()}
    seen = [labels.of_task(of_app[row[0]], row[3]) for row in spans] + [of_app[row[0]] for row in apps]
    set_ids = iter(labels.store_sets(connection, seen))

    used, waits, marked_spans, marked_apps = [], [], [], []
    for (run, number, account, _, *span), set_id in zip(spans, set_ids, strict=False):
        used.append(((account, set_id), *span))
        marked_spans.append((run, number, True, set_id, *_idle(span)))
    counts = finding.rolled_counts(connection)
    for (run, account, state, submitted, first_start), set_id in zip(apps, set_ids, strict=True):
        counts[AppState(state)] += 1
        marked_apps.append((run, True, set_id))
        if first_start is not None:
            waits.append(((account, set_id), submitted, first_start))

    sheet: Sheet = defaultdict(Tally)
    add_intervals(sheet, used, _tick_of, 0)
    add_waits(sheet, waits, _tick_of)
    _add_to_sums(connection, sheet)
    bulk.update(connection, intervals, ("rolled", "label_set", "idle_cpu", "idle_memory"), marked_spans)
    bulk.update(connection, applications, ("rolled", "label_set"), marked_apps)
    connection.execute(head.update().values(counts=rows.encode(dict(counts))))
    return most in (len(spans), len(apps))


def take_back(connection: Connection, names: Collection[tuple[int, int]]) -> None:
    """Take these rolled-up intervals out of the sums, so that their measurements can change."""
    if not names:
        return
    chosen = _interval.run.in_({run for run, _ in names}) & tuple_(_interval.run, _interval.number).in_(names)
    sheet: Sheet = defaultdict(Tally)
    found = connection.execute(interval_query(_interval.account, _interval.label_set).where(chosen))
    add_intervals(sheet, ((row[:2], *row[2:]) for row in found), _tick_of, 0, sign=-1)
    _add_to_sums(connection, sheet)
    connection.execute(intervals.update().where(chosen).values(rolled=False))


def _tick_of(moment: int) -> int:
    return moment // series.TICK


def _idle(span: Sequence[Any]) -> tuple[float, float]:
    shape, start, end, _, *measured = span
    if measured[0] is None or end == start:
        return 0.0, 0.0
    cpu, memory = idle_rates(measured_rates(shape, start, end, *measured))
    return cpu * (end - start), memory * (end - start)


def _add_to_sums(connection: Connection, sheet: Sheet) -> None:
    """The sheet's keys are an account and a set of labels."""
    stored = bulk.look_up(connection, accounts, "account", list({key[:1] for key, _, _ in sheet}))
    pool_of = {
        key: rows.account_rows(rows.decode_account(text).pooled())[0][0] for (key,), text in stored.items()
    }
    lines_of = labels.lines_of(connection, {set_id for (_, set_id), _, _ in sheet})

    # Each step sums what the next would otherwise add several times.
    lines = [(*line, instance_type, tick, tally) for (line, instance_type, tick), tally in sheet.items()]
    pooled = _merged((pool_of[account], *rest) for account, *rest in lines)
    labelled: dict[series.Series, list[_Line]] = defaultdict(list)
    for _, set_id, *rest in _merged((0, *rest) for _, *rest in pooled):
        for key, value in lines_of[set_id]:
            labelled[series.by_label(key)].append((0, value, *rest))
    parts: dict[series.Series, Iterable[_Line]] = {
        series.BY_ACCOUNT_AND_LABELS: lines,
        series.BY_ACCOUNT: ((account, 0, *rest) for account, _, *rest in lines),
        series.BY_POOL_AND_LABELS: pooled,
        series.BY_POOL: ((pool, 0, *rest) for pool, _, *rest in pooled),
        **labelled,
    }
    for which, part in parts.items():
        for chunk in rows.in_chunks(_buckets(which, part)):
            _add_to_buckets(connection, dict(chunk))


def _merged(lines: Iterable[_Line], first_of: Callable[[int], int] = int) -> list[_Line]:
    """A tally that meets no other is shared and not copied, so nothing may be added to one."""
    found: dict[tuple[int, int, str, int], list[Tally]] = defaultdict(list)
    for account, value, instance_type, tick, tally in lines:
        found[account, value, instance_type, first_of(tick)].append(tally)
    return [(*key, tallies[0] if len(tallies) == 1 else total_of(tallies)) for key, tallies in found.items()]


def _buckets(which: series.Series, lines: Iterable[_Line]) -> Iterator[tuple[tuple[Any, ...], Tally]]:
    for level in which.levels:
        coarser = _merged(lines, cache(lambda tick, level=level: series.bucket(level, tick)[0]))
        for account, value, instance_type, tick, tally in coarser:
            yield (which.id, level, tick, account, value, instance_type), tally
        if level <= series.NESTED:
            lines = coarser


def _add_to_buckets(connection: Connection, additions: dict[tuple[Any, ...], Tally]) -> None:
    keys, changed = sorted(additions), []
    stored = bulk.look_up(connection, sums, "tally", keys)
    for key in keys:
        tally = additions[key]
        if key in stored:
            tally = decode_tally(stored[key])
            tally.add(additions[key])
        if not all(tally.rates.values()):
            tally.rates = {meter: rate for meter, rate in tally.rates.items() if rate}
        changed.append((*key, bool(tally.rates), rows.encode(tally)))
    bulk.upsert(connection, sums, changed, "true")
