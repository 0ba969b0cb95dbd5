"""Reads applications and their tasks."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, starmap
from typing import Any

from msgspec import json
from sqlalchemy import ColumnElement, Connection, Select, false, func, select, tuple_

from fairfill.ledger import rows, trigrams
from fairfill.ledger.schema import (
    LIVED_LONG,
    LONG_LIFE,
    accounts,
    applications,
    details,
    head,
    intervals,
    measurements,
    same_interval,
    search_index,
)
from fairfill.model.durations import NEVER
from fairfill.model.events import PastRun, Restored
from fairfill.model.records import FINAL_STATES, AppRecord, AppState, Interval, UsageKind
from fairfill.model.search import AppFilter, Position, Sort
from fairfill.model.usage import AccountFilter

_FEW = 2000
_app = applications.c
_Query = Select[*tuple[Any, ...]]
_SORTED_BY = {
    Sort.SUBMITTED: _app.submitted,
    Sort.FINISHED: _app.finished,
    Sort.WAIT: _app.wait,
    Sort.ELAPSED: _app.elapsed,
}

# Spelt so that the search indexes, which hold every finished application, look useless to the planner.
NEWLY_FINISHED = (_app.rolled == false()) & _app.wait.is_not(None)
TASKS = select(details.c.detail, *measurements.c["measured_at", "cpu_time", "peak_memory"]).select_from(
    intervals.join(details, same_interval(details)).outerjoin(measurements, same_interval(measurements))
)


def tasks(connection: Connection, run: int, after: int, limit: int | None) -> list[rows.TaskRecord]:
    query = TASKS.where(intervals.c.run == run, intervals.c.number > after).order_by(intervals.c.number)
    return list(starmap(rows.task_record, connection.execute(query.limit(limit))))


def measured(connection: Connection, runs: Iterable[int]) -> dict[int, rows.Measured]:
    totals: dict[int, rows.Measured] = {}
    for chunk in rows.in_chunks(runs):
        query = select(measurements).where(measurements.c.run.in_(chunk))
        for run, _, at, cpu_time, peak in connection.execute(query):
            so_far = totals.get(run, rows.Measured(0, 0, 0))
            totals[run] = rows.Measured(
                max(so_far.at, at), so_far.cpu_time + cpu_time, max(so_far.peak_memory, peak)
            )
    return totals


def unfinished(connection: Connection) -> list[Restored]:
    still_open: dict[int, list[Interval]] = {}
    query = TASKS.where(intervals.c.rolled == false(), intervals.c.ended.is_(None))
    for task in starmap(rows.task_record, connection.execute(query)):
        still_open.setdefault(task.interval.run, []).append(task.interval)
    live = select(_app.record).where(_app.rolled == false(), _app.finished.is_(None))
    return [
        Restored(record, sorted(still_open.get(record.run, ()), key=lambda interval: interval.number))
        for record in sorted(map(rows.decode_record, connection.scalars(live)), key=lambda record: record.run)
    ]


def past_runs(connection: Connection, since: int) -> list[PastRun]:
    owners = all_accounts(connection, {})
    query = select(*intervals.c["account", "shape", "started", "ended", "time_limit"]).where(
        intervals.c.rolled.in_((False, True)), intervals.c.ended >= since
    )
    found = [
        PastRun(owners[account].queue, owners[account].user, shape.resources, start, end, time_limit)
        for account, text, start, end, time_limit in connection.execute(query)
        if (shape := rows.decode_shape(text)).kind is not UsageKind.HELD
    ]
    return sorted(found, key=lambda past: past.end)


def all_accounts(connection: Connection, where: AccountFilter) -> dict[int, rows.Account]:
    query = select(accounts).where(*rows.account_conditions(accounts.c.id, where))
    return {key: rows.decode_account(text) for key, text in connection.execute(query)}


def billed(connection: Connection, task_ids: Iterable[str]) -> set[str]:
    by_digest = {rows.digest(task_id): task_id for task_id in task_ids}
    return {
        by_digest[key]
        for chunk in rows.in_chunks(by_digest)
        for key in connection.scalars(select(intervals.c.task).where(intervals.c.task.in_(chunk)))
    }


def runs(connection: Connection, app_id: str, limit: int) -> list[AppRecord]:
    query = select(_app.record).where(_app.app == rows.digest(app_id)).order_by(_app.run.desc())
    return list(map(rows.decode_record, connection.scalars(query.limit(limit))))


def records(connection: Connection, chosen: Sequence[int]) -> list[AppRecord]:
    texts = {
        run: text
        for chunk in rows.in_chunks(chosen)
        for run, text in connection.execute(select(_app.run, _app.record).where(_app.run.in_(chunk)))
    }
    return [rows.decode_record(texts[run]) for run in chosen]


def counts(connection: Connection) -> dict[AppState, int]:
    recent = select(_app.state, func.count()).where(NEWLY_FINISHED).group_by(_app.state)
    unrolled = {AppState(state): count for state, count in connection.execute(recent)}
    return dict(rolled_counts(connection) + Counter(unrolled))


def rolled_counts(connection: Connection) -> Counter[AppState]:
    stored = connection.execute(select(head.c.counts)).scalar_one()
    return Counter(json.decode(stored, type=dict[AppState, int]))


def find(
    connection: Connection, where: AppFilter, sort: Sort, descending: bool, after: Position | None, limit: int
) -> list[AppRecord]:
    if "\0" in (where.search or ""):  # No name has one, and PostgreSQL refuses to be asked.
        return []
    key = (_SORTED_BY[sort], _app.run)
    query = select(*key).order_by(*(column.desc() if descending else column for column in key)).limit(limit)
    if after is not None:
        query = query.where(tuple_(*key) < after if descending else tuple_(*key) > after)
    parts = _parts(connection, query, where, sort)
    positions = [(value, run) for part in parts for value, run in connection.execute(part)]
    return records(connection, [run for _, run in sorted(positions, reverse=descending)[:limit]])


def history(connection: Connection, where: AppFilter) -> Iterator[tuple[AppRecord, list[Interval]]]:
    after = None
    while page := find(connection, where, Sort.SUBMITTED, False, after, 2000):
        query = select(details.c.detail).where(details.c.run.in_([record.run for record in page]))
        found = map(rows.decode_interval, connection.scalars(query.order_by(details.c.run, details.c.number)))
        by_run = {run: list(group) for run, group in groupby(found, lambda interval: interval.run)}
        yield from ((record, by_run.get(record.run, [])) for record in page)
        after = (page[-1].submitted, page[-1].run)


def longest_life(connection: Connection) -> int:
    return int(connection.execute(select(head.c.longest_life)).scalar_one())


def _parts(connection: Connection, query: _Query, where: AppFilter, sort: Sort) -> Iterator[_Query]:
    """Queries that together find every match, each through the index that suits it.

    SQLite cannot tell a rare user or name from a common one, and would read every application to find one.
    """
    if not (states := [state.value for state in FINAL_STATES & (where.states or FINAL_STATES)]):
        return
    in_states = _app.state.in_(states)
    by_account = rows.account_conditions(_app.account, rows.accounts_of(where))
    search = (where.search or "").lower()
    tests = [*by_account, trigrams.holds(connection, _app.name, search)] if search else [*by_account]
    if windowed := where.since is not None or where.until is not None:
        # Were these few not found apart, an application of any age might be in the window.
        long = query.where(LIVED_LONG, in_states, *tests, *_in_window(where, longest_life(connection)))
        yield _through(long, "applications_long")
        tests += [_app.finished - _app.submitted <= LONG_LIFE, *_in_window(where, LONG_LIFE)]
    tests.append(_app.finished.is_not(None))
    query = query.where(*tests)

    by_time = sort in (Sort.SUBMITTED, Sort.FINISHED)
    narrower = [trigrams.candidates(connection, search)] if search else []
    if (by_account or windowed) and not by_time:
        matches = select(_app.run).where(in_states, *tests)
        narrower.append(_through(matches, search_index("submitted", bool(by_account))))
    for candidates in narrower:
        if len(runs := connection.scalars(candidates.limit(_FEW)).all()) < _FEW:
            few = query.where(in_states, _app.run.in_(runs))
            yield few.with_hint(applications, "NOT INDEXED", "sqlite")
            return
    # A page of many is soon found by walking the index of its order, which is in order within a state only.
    index = search_index(_SORTED_BY[sort].name, bool(by_account) and by_time)
    yield from (_through(query.where(_app.state == state), index) for state in states)


def _through(query: _Query, index: str) -> _Query:
    return query.with_hint(applications, f"INDEXED BY {index}", "sqlite")


def _in_window(where: AppFilter, longest: int) -> Iterator[ColumnElement[bool]]:
    """The second bound of each pair follows from the first, and lets either index stop early."""
    if where.since is not None:
        yield (_app.finished >= where.since) & (_app.submitted >= max(-NEVER, where.since - longest))
    if where.until is not None:
        yield (_app.submitted < where.until) & (_app.finished < min(NEVER, where.until + longest))
