"""Stores journals and measurements. Storing the same thing twice changes nothing."""

from collections.abc import Iterable, Sequence
from itertools import chain, takewhile

from msgspec.structs import astuple
from sqlalchemy import Connection, bindparam

from fairfill.ledger import finding, rollups, rows, schema
from fairfill.ledger.bulk import upsert
from fairfill.ledger.schema import details, intervals, measurements
from fairfill.model.records import AppRecord, Interval, Journal, Measurement, Outcome
from fairfill.model.resources import LARGEST_AMOUNT

_Name = tuple[int, int]
_NOTHING = rows.Measured(0, 0, 0)
_ATTEMPTS = (
    finding.TASKS.add_columns(intervals.c.rolled)
    .where(intervals.c.task.in_(bindparam("tasks", expanding=True)))
    .order_by(intervals.c.run, intervals.c.number)
)


class Batch:
    """Many journals as one: only the latest version of each record is kept."""

    def __init__(self) -> None:
        self.at = 0
        self.apps: dict[int, AppRecord] = {}
        self.intervals: dict[tuple[int, int], Interval] = {}
        self.measurements: list[Measurement] = []
        self._latest: dict[str, int] = {}  # Where each task's last measurement is, if the next replaces it.

    def __len__(self) -> int:
        return len(self.apps) + len(self.intervals) + len(self.measurements)

    def add(self, journal: Journal) -> None:
        self.at = max(self.at, journal.at)
        for record in journal.apps:
            self.apps[record.run] = record
        for interval in journal.intervals:
            self.intervals[interval.run, interval.number] = interval
            self._latest.pop(interval.task.id, None)

    def measure(self, reports: Iterable[Measurement]) -> None:
        """They are cumulative within an interval, so a long outage need keep only the last of each."""
        for report in reports:
            index = self._latest.setdefault(report.task_id, len(self.measurements))
            if index == len(self.measurements):
                self.measurements.append(report)
            elif report.at >= self.measurements[index].at:
                self.measurements[index] = report

    def longest_life(self) -> int:
        lives = (app.finished - app.submitted for app in self.apps.values() if app.finished is not None)
        spans = (each.end - each.start for each in self.intervals.values() if each.end is not None)
        return max(chain(lives, spans), default=0)


def store(connection: Connection, batch: Batch) -> None:
    accounts = {run: rows.account_of(record) for run, record in batch.apps.items()}
    stored = _store_accounts(connection, set(accounts.values()))
    keys = {run: stored[account] for run, account in accounts.items()}
    # A little at a time, since a backlog may be large and its rows are larger.
    for records in rows.in_chunks(batch.apps.values()):
        app_rows = [rows.application_row(record, keys[record.run]) for record in records]
        upsert(connection, schema.applications, app_rows, "applications.finished IS NULL")
    for spans in rows.in_chunks(batch.intervals.values()):
        pairs = [rows.interval_rows(interval, keys[interval.run]) for interval in spans]
        upsert(connection, intervals, [pair[0] for pair in pairs], "intervals.ended IS NULL")
        upsert(connection, details, [pair[1] for pair in pairs], "details.ended IS NULL")
    for chunk in rows.in_chunks(batch.measurements):
        _store_measurements(connection, chunk)


def _store_accounts(connection: Connection, accounts: set[rows.Account]) -> dict[rows.Account, int]:
    """Store them and their pools, and give the key of each."""
    found = {each: rows.account_rows(each) for account in accounts for each in (account, account.pooled())}
    upsert(connection, schema.accounts, [row for row, _ in found.values()], "false")
    upsert(connection, schema.account_terms, [term for _, terms in found.values() for term in terms], "false")
    return {account: key for account, ((key, _), _) in found.items()}


def _store_measurements(connection: Connection, reports: Sequence[Measurement]) -> None:
    """Give each report to the interval that its task was in at the time."""
    attempts, stored, rolled = _known(connection, {report.task_id for report in reports})
    changed: dict[_Name, rows.Measured] = {}
    for report in reports:
        if not (candidates := attempts.get(report.task_id)):
            continue
        # The sender's clock may lag ours, so a report from before every start belongs to the first.
        *earlier, interval = [each for each in candidates if each.start < report.at] or candidates[:1]
        # The counters run on through a resize, and start again when the task does.
        resized = takewhile(lambda each: each.outcome is Outcome.RESIZED, reversed(earlier))
        counted = sum(stored.get((each.run, each.number), _NOTHING).cpu_time for each in resized)
        name = (interval.run, interval.number)
        before = stored.get(name, _NOTHING)
        figures = zip(
            astuple(before), (report.at, report.cpu_time - counted, report.peak_memory), strict=True
        )
        after = rows.Measured(*(min(LARGEST_AMOUNT, max(pair)) for pair in figures))
        if after != before:
            stored[name] = changed[name] = after
    rollups.take_back(connection, rolled & changed.keys())
    upsert(connection, measurements, [(*name, *astuple(each)) for name, each in changed.items()], "true")


def _known(
    connection: Connection, task_ids: set[str]
) -> tuple[dict[str, list[Interval]], dict[_Name, rows.Measured], set[_Name]]:
    """Each task's intervals, their measurements, and which are in the sums."""
    attempts: dict[str, list[Interval]] = {}
    stored, rolled = {}, set()
    for *columns, is_rolled in connection.execute(_ATTEMPTS, {"tasks": list(map(rows.digest, task_ids))}):
        task = rows.task_record(*columns)
        name = (task.interval.run, task.interval.number)
        attempts.setdefault(task.interval.task.id, []).append(task.interval)
        if task.measured:
            stored[name] = task.measured
        if is_rolled:
            rolled.add(name)
    return attempts, stored, rolled
