"""Collects the tallies for a report: from rollups where it can, and from single rows where it must."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

from msgspec import Struct, json
from sqlalchemy import BigInteger, ColumnElement, Connection, Select, bindparam, false, null, select, true

from fairfill.ledger import finding, rows
from fairfill.ledger.rollups import LEVELS, cover, decode_tally, interval_query, wait_query
from fairfill.ledger.schema import applications, details, intervals, pooled_rollups, rollups, same_interval
from fairfill.ledger.tallies import Sheet, SlotOf, Tally, add_intervals, add_waits
from fairfill.model.durations import HOUR, NEVER
from fairfill.model.errors import UserError
from fairfill.model.usage import LABEL, MOST_ROWS, UsageQuery

_BEFORE_ALL = -NEVER // HOUR // LEVELS[-1] * LEVELS[-1]
_ACCOUNT_FIELDS = {"user": "user", "group": "groups", "queue": "queue", "namespace": "namespace"}
_FEW_ACCOUNTS = 50  # So few are quicker to look up in each bucket than the bucket is to read through.
_interval, _app = intervals.c, applications.c
_Query = Select[*tuple[Any, ...]]


class _Labelled(Struct, gc=False):
    id: str = ""
    labels: dict[str, str] = {}


class _Owner(Struct, gc=False):
    """As much of a stored application or interval as grouping needs."""

    spec: _Labelled | None = None
    task: _Labelled | None = None


_decode_owner = json.Decoder(_Owner).decode
_UNLABELLED = _Labelled()


def check_size(count: int, most: int = MOST_ROWS) -> None:
    if count > most:
        raise UserError(
            f"the report would have over {MOST_ROWS:,} rows; shorten the window, filter it or group by less"
        )


def chosen(table_columns: Any, query: UsageQuery) -> list[ColumnElement[bool]]:
    """What makes a row of intervals, applications or rollups belong in the report."""
    conditions = rows.account_conditions(table_columns.account, query.where)
    if query.application is not None:
        named = applications.alias()
        runs = select(named.c.run).where(named.c.app == rows.digest(query.application))
        conditions.append(table_columns.run.in_(runs))
    return conditions


class Gatherer:
    """Slot 0 of its sheet is all time before the window, and slot n is the nth period.

    A key has a value for each thing grouped by. That for instance type is a blank, since the sheet has it.
    """

    def __init__(self, connection: Connection, query: UsageQuery, now: int) -> None:
        self._connection = connection
        self._query = query
        self._now = now
        self._edges = query.edges
        self._sheet: Sheet = defaultdict(Tally)
        self._keys = {
            key: tuple(getattr(account, _ACCOUNT_FIELDS.get(name, ""), "") for name in query.by)
            for key, account in finding.all_accounts(connection, query.where).items()
        }

    def gather(self) -> Sheet:
        query, since, until = self._query, self._edges[0], self._edges[-1]
        in_window = (_app.first_start >= since) & (_app.first_start < until)
        if query.application is not None or any(_needs_owner(name) for name in query.by):
            self._add_owned(in_window)
            return self._sheet

        spans = interval_query(_interval.account).where(*chosen(_interval, query))
        waits = wait_query(_app.account).where(*chosen(_app, query))
        recent = spans.where(_interval.rolled == false(), _interval.started < until)
        self._add(recent, waits.where(_app.rolled == false(), in_window))
        self._add_buckets()

        first, end = bindparam("first", type_=BigInteger), bindparam("end", type_=BigInteger)
        starts = spans.where(_interval.rolled == true(), _interval.started >= first, _interval.started < end)
        ends = spans.where(_interval.rolled == true(), _interval.ended >= first, _interval.ended < end)
        waits = waits.where(_app.rolled == true(), _app.first_start >= first, _app.first_start < end)
        # An hour that an edge cuts through has no bucket to match.
        for low, high in _joined((edge // HOUR, edge // HOUR + 1) for edge in self._edges if edge % HOUR):
            bounds = {"first": low * HOUR, "end": min(until, high * HOUR)}
            slot_of = self._slots_between(*bounds.values())
            self._add(starts, waits, slot_of, bounds)
            self._add(ends.where(_interval.started + 0 < first), None, slot_of, bounds)
        return self._sheet

    def _slots_between(self, first: int, end: int) -> SlotOf:
        edges = self._edges
        return lambda moment: bisect_right(edges, moment) if first <= moment < end else None

    def _add(
        self,
        spans: _Query,
        waits: _Query | None,
        slot_of: SlotOf | None = None,
        bounds: dict[str, int] | None = None,
        keyed: Callable[[Sequence[Any]], Sequence[Any]] | None = None,
    ) -> None:
        keys = self._keys
        keyed = keyed or (lambda row: (keys[row[0]], *row[1:]))
        slot_of = slot_of or self._slots_between(-NEVER, self._edges[-1])
        for found in self._parts(spans, bounds):
            add_intervals(self._sheet, map(keyed, found), slot_of, self._now)
        for found in () if waits is None else self._parts(waits, bounds):
            add_waits(self._sheet, map(keyed, found), slot_of)

    def _parts(self, query: _Query, bounds: dict[str, int] | None) -> Iterator[Sequence[Any]]:
        with self._connection.execute(query, bounds, execution_options={"yield_per": 10_000}) as found:
            for part in found.partitions():
                yield part
                # A row of the report has a tally for its waits, and one for each instance type.
                check_size(len(self._sheet), 4 * MOST_ROWS)

    def _add_buckets(self) -> None:
        edges, sheet, keys = self._edges, self._sheet, self._keys
        for statement in self._bucket_queries():
            for found in self._parts(statement, None):
                for hour, account, instance_type, text in found:
                    tally, slot = decode_tally(text), bisect_right(edges, hour * HOUR)
                    if (so_far := sheet.setdefault((keys[account], instance_type, slot), tally)) is not tally:
                        so_far.add(tally)

    def _bucket_queries(self) -> Iterator[_Query]:
        edges, by, where = self._edges, self._query.by, self._query.where
        personal = "user" in by or "group" in by or where.user is not None or where.group is not None
        bucket = (rollups if personal else pooled_rollups).c
        # Adding nothing keeps the planner from looking up every account in every bucket.
        account = bucket.account if len(self._keys) <= _FEW_ACCOUNTS else bucket.account + 0
        query = select(*bucket["hour", "account", "instance_type", "tally"])
        query = query.where(*rows.account_conditions(account, where))

        # Of the time before the window, all that matters is what was still running.
        for hours, first, end in cover(_BEFORE_ALL, edges[0] // HOUR):
            yield query.where(bucket.lasting, bucket.hours == hours, bucket.hour >= first, bucket.hour < end)
        within: dict[int, list[int]] = defaultdict(list)
        for since, until in pairwise(edges):
            for hours, first, end in cover(-(-since // HOUR), until // HOUR):
                within[hours] += range(first, end, hours)
        for hours, firsts in within.items():
            for chunk in rows.in_chunks(firsts):
                yield query.where(bucket.hours == hours, bucket.hour.in_(chunk))

    def _add_owned(self, in_window: ColumnElement[bool]) -> None:
        """Rollups know nothing of applications or labels, so every interval in the window is read."""
        query, keys = self._query, self._keys
        owned = [(index, name) for index, name in enumerate(query.by) if _needs_owner(name)]
        labelled = any(name.startswith(LABEL) for name in query.by)
        seen: set[tuple[Any, ...]] = set()

        def keyed(row: Sequence[Any]) -> Sequence[Any]:
            account, run, record, detail, *rest = row
            key = list(keys[account])
            app = _decode_owner(record).spec or _UNLABELLED
            task = (detail and _decode_owner(detail).task) or _UNLABELLED
            for index, name in owned:
                if name == "application":
                    key[index] = (app.id, run)
                else:
                    label = name.removeprefix(LABEL)
                    key[index] = task.labels.get(label) or app.labels.get(label, "")
            seen.add(whole := tuple(key))
            check_size(len(seen))
            return (whole, *rest)

        detail = details.c.detail if labelled else null()
        spans = interval_query(_interval.account, _interval.run, _app.record, detail)
        spans = spans.join(applications, _app.run == _interval.run).where(*chosen(_interval, query))
        if labelled:
            spans = spans.outerjoin(details, same_interval(details))
        waits = wait_query(_app.account, _app.run, _app.record, null()).where(in_window, *chosen(_app, query))
        if query.application is None:
            waits = waits.where(_app.rolled.in_((False, True)))
        for index, condition in enumerate(overlapping(query)):
            self._add(spans.where(condition), None if index else waits, keyed=keyed)


def overlapping(query: UsageQuery) -> list[ColumnElement[bool]]:
    """Conditions that together find each interval in the window once, and that each suit an index."""
    # Adding nothing keeps the planner off the index of starts, which would read all of the past.
    begun = _interval.started + 0 < query.edges[-1]
    if query.application is not None:
        return [begun]
    return [
        begun & _interval.rolled.in_((False, True)) & (_interval.ended >= query.edges[0]),
        begun & (_interval.rolled == false()) & _interval.ended.is_(None),
    ]


def _needs_owner(name: str) -> bool:
    return name == "application" or name.startswith(LABEL)


def _joined(ranges: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """The rising ranges, with those that touch made one."""
    joined: list[tuple[int, int]] = []
    for first, end in ranges:
        if joined and first <= joined[-1][1]:
            first = joined.pop()[0]
        joined.append((first, end))
    return joined
