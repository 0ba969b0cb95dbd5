"""Collects the tallies for a report: from stored sums where it can, and from single rows where it must."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Select,
    bindparam,
    exists,
    false,
    func,
    null,
    select,
    true,
)

from fairfill.ledger import finding, labels, rows, series
from fairfill.ledger.rollups import interval_query
from fairfill.ledger.schema import (
    MONTH,
    OUTLASTS_MONTH,
    applications,
    details,
    intervals,
    label_sets,
    same_interval,
    sums,
)
from fairfill.ledger.series import TICK, Series
from fairfill.ledger.tallies import Sheet, Tally, add_intervals, add_waits, decode_tally
from fairfill.model.durations import NEVER
from fairfill.model.errors import UserError
from fairfill.model.usage import LABEL, MOST_ROWS, UsageQuery

_ACCOUNT_FIELDS = {"user": "user", "group": "groups", "queue": "queue", "namespace": "namespace"}
_FEW_ACCOUNTS = 50  # So few are quicker to look up in each bucket than the bucket is to read through.
_interval, _app = intervals.c, applications.c
_Query = Select[*tuple[Any, ...]]
_Key = tuple[Any, ...]


def check_size(count: int, per_row: int = 1) -> None:
    if count > per_row * MOST_ROWS:
        raise UserError(
            f"the report would have over {MOST_ROWS:,} rows; shorten the window, filter it or group by less"
        )


def chosen(table_columns: Any, query: UsageQuery) -> list[ColumnElement[bool]]:
    """What makes a row of intervals or applications belong in the report."""
    conditions = rows.account_conditions(table_columns.account, query.where)
    if query.application is not None:
        named = applications.alias()
        runs = select(named.c.run).where(named.c.app == rows.digest(query.application))
        conditions.append(table_columns.run.in_(runs))
    return conditions


def ended_in_window(connection: Connection, query: UsageQuery) -> ColumnElement[bool]:
    """What makes a closed interval overlap the window, spelt to suit an index of ends."""
    since, until = query.edges[0], query.edges[-1]
    # Adding nothing keeps the planner off the index of starts, which would read all of the past.
    begun = _interval.started + 0 < until
    return begun & _interval.ended.between(since, min(NEVER, until + finding.longest_life(connection)))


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
        self._seen: set[_Key] = set()
        self._labels = {
            index: name.removeprefix(LABEL) for index, name in enumerate(query.by) if LABEL in name
        }
        self._accounts: dict[int, _Key] = {
            key: tuple(getattr(account, _ACCOUNT_FIELDS.get(name, ""), "") for name in query.by)
            for key, account in finding.all_accounts(connection, query.where).items()
        }
        self._accounts[0] = ("",) * len(query.by)

    def gather(self) -> Sheet:
        query, since, until = self._query, self._edges[0], self._edges[-1]
        started = (_app.first_start >= since) & (_app.first_start < until)
        if query.application is not None:
            self._add(self._source(whole=True), [_interval.started + 0 < until], started)
            return self._sheet

        whole = "application" in query.by or not labels.are_summed(self._connection, self._labels.values())
        if "application" in query.by:
            self._check_applications(started)
        recent = (_interval.rolled == false()) & (_interval.started < until)
        source = self._source(whole or bool(self._labels))
        self._add(source, [recent], (_app.rolled == false()) & started)

        if whole:
            ended = (_interval.rolled == true()) & ended_in_window(self._connection, query)
            self._add(self._source(whole), [ended], (_app.rolled == true()) & started)
        else:
            stored, edges = self._stored_series(), self._edges_for_buckets()
            for which, values in stored:
                self._add_buckets(which, values, edges)
            self._add_cut_buckets(stored[0][0].levels[0] * TICK, edges)
        return self._sheet

    def _check_applications(self, started: ColumnElement[bool]) -> None:
        """Counting them is far quicker than finding out by adding them up."""
        some = select(_app.run).where(_app.rolled == true(), started, *chosen(_app, self._query))
        count = select(func.count()).select_from(some.limit(MOST_ROWS + 1).subquery())
        check_size(self._connection.execute(count).scalar_one())

    def _stored_series(self) -> list[tuple[Series, Mapping[int, labels.Labels] | None]]:
        """Those that together hold the answer, each with the values that count in it, or None for sets."""
        query = self._query
        asked = _ACCOUNT_FIELDS.keys() & {*query.by, *query.where}
        personal = bool(asked & {"user", "group"})
        if not self._labels:
            return [(series.BY_ACCOUNT if personal else series.BY_POOL, {0: {}})]
        if asked or len(self._labels) > 1:
            return [(series.BY_ACCOUNT_AND_LABELS if personal else series.BY_POOL_AND_LABELS, None)]
        (key,) = self._labels.values()
        values = {number: {key: value} for number, value in labels.values_of(self._connection, key).items()}
        lacking: dict[int, labels.Labels] = {number: {} for number in labels.without(self._connection, key)}
        return [(series.by_label(key), values), (series.by_label(labels.KEYS), lacking)]

    def _edges_for_buckets(self) -> Sequence[int]:
        """If nothing in the sums comes after the window, the month that it ends in can be taken whole."""
        *edges, until = self._edges
        for moment, table in (_interval.ended, _interval), (_app.first_start, _app):
            if self._connection.scalar(select(exists().where(table.rolled == true(), moment >= until))):
                return self._edges
        return [*edges, series.bucket(MONTH, (until - 1) // TICK)[1] * TICK]

    def _add_buckets(
        self, which: Series, values: Mapping[int, labels.Labels] | None, edges: Sequence[int]
    ) -> None:
        sheet, typed, known = self._sheet, self._query.tells_types_apart, dict(values or {})
        last_line, tally = None, Tally()
        for statement in self._bucket_queries(which, edges) if values != {} else ():
            for found in self._parts(statement):
                if values is None:
                    known |= labels.sets(self._connection, {row[2] for row in found} - known.keys())
                for tick, account, value, instance_type, text in found:
                    # A line's instance types come one after another, and most reports merge them.
                    if not typed and (tick, account, value) == last_line:
                        tally.add(decode_tally(text))
                    elif value in known:
                        last_line, fresh = (tick, account, value), decode_tally(text)
                        key, slot = self._key(account, known[value]), bisect_right(edges, tick * TICK)
                        tally = sheet.setdefault((key, instance_type if typed else "", slot), fresh)
                        if tally is not fresh:
                            tally.add(fresh)

    def _bucket_queries(self, which: Series, edges: Sequence[int]) -> Iterator[_Query]:
        bucket, finest = sums.c, which.levels[0]
        # Adding nothing keeps the planner from looking up every account in every bucket.
        account = bucket.account if len(self._accounts) <= _FEW_ACCOUNTS else bucket.account + 0
        query = select(*bucket["tick", "account", "value", "instance_type", "tally"])
        mine = rows.account_conditions(account, self._query.where)
        query = query.where(bucket.series == which.id, *mine)

        def floor(moment: int) -> int:
            return moment // (finest * TICK) * finest

        def by_level(windows: Iterable[tuple[int, int]], of: _Query) -> Iterator[_Query]:
            firsts: dict[int, list[int]] = defaultdict(list)
            for level, first, end in (run for window in windows for run in which.cover(*window)):
                while first < end:
                    firsts[level].append(first)
                    first = series.bucket(level, first)[1]
            for level, ticks in firsts.items():
                for chunk in rows.in_chunks(ticks):
                    yield of.where(bucket.ticks == level, bucket.tick.in_(chunk))

        # Of the time before the window, all that matters is what was still running.
        month = series.bucket(MONTH, floor(edges[0]))[0]
        earlier = query.where(OUTLASTS_MONTH, bucket.tick < month)
        yield earlier.with_hint(sums, "INDEXED BY sums_lasting", "sqlite")
        yield from by_level([(month, floor(edges[0]))], query.where(bucket.lasting))
        yield from by_level(((-floor(-since), floor(until)) for since, until in pairwise(edges)), query)

    def _add_cut_buckets(self, length: int, edges: Sequence[int]) -> None:
        """The sum of a bucket that an edge cuts through is of no use, so its rows are read."""
        first, end = bindparam("first", type_=BigInteger), bindparam("end", type_=BigInteger)
        # What both began and ended in the first of them, before the window, comes to nothing.
        rolled = (_interval.rolled == true()) & (_interval.ended + 0 >= edges[0])
        starts = rolled & (_interval.started >= first) & (_interval.started < end)
        ends = (_interval.rolled == true()) & (_interval.ended >= first) & (_interval.ended < end)
        waits = (_app.rolled == true()) & (_app.first_start >= first) & (_app.first_start < end)
        waits &= _app.first_start + 0 >= edges[0]
        cuts = _joined(
            (edge - edge % length, edge - edge % length + length) for edge in edges if edge % length
        )
        self._add(self._source(whole=False), [starts, ends & (_interval.started + 0 < first)], waits, cuts)

    def _source(self, whole: bool) -> tuple[_Query, _Query, Callable[..., _Key]]:
        """Queries of intervals and of waits, and what makes a key of their first five columns.

        Whole records are slow to read. They hold an application's id, and the labels that are not summed.
        """
        labelled = bool(self._labels)
        summed = label_sets.c.labels if labelled else null()
        run, record = (_app.run, _app.record) if whole else (null(), null())
        detail = details.c.detail if whole and labelled else null()
        spans = interval_query(_interval.account, summed, run, record, detail)
        waits = select(_app.account, summed, run, record, null(), _app.submitted, _app.first_start)
        if whole:
            spans = spans.join(applications, _app.run == _interval.run)
        if labelled:
            spans = spans.outerjoin(label_sets, label_sets.c.id == _interval.label_set)
            waits = waits.select_from(applications.outerjoin(label_sets, label_sets.c.id == _app.label_set))
        if whole and labelled:
            spans = spans.outerjoin(details, same_interval(details))

        def key_of(
            account: int, summed: str | None, run: int, record: str | None, detail: str | None
        ) -> _Key:
            app = labels.owner(record)
            found = labels.of_task(app.labels | labels.decode_labels(summed or "{}"), detail)
            return self._key(account, found, (app.id, run))

        spans, waits = spans.where(*chosen(_interval, self._query)), waits.where(*chosen(_app, self._query))
        return spans, waits, key_of if whole else lru_cache(MOST_ROWS)(key_of)

    def _key(self, account: int, found: labels.Labels, application: tuple[str, int] | None = None) -> _Key:
        values = list(self._accounts[account])
        for index, label in self._labels.items():
            values[index] = found.get(label, "")
        if "application" in self._query.by:
            values[self._query.by.index("application")] = application
        self._seen.add(key := tuple(values))
        return key

    def _add(
        self,
        source: tuple[_Query, _Query, Callable[..., _Key]],
        span_conditions: Iterable[ColumnElement[bool]],
        wait_condition: ColumnElement[bool],
        ranges: Iterable[tuple[int, int]] = ((-NEVER, NEVER),),
    ) -> None:
        """Add the rows' moments that lie in each range, which the conditions know as `first` and `end`."""
        (spans, waits, key_of), edges = source, self._edges
        span_queries, waits = list(map(spans.where, span_conditions)), waits.where(wait_condition)
        for first, end in ranges:
            end = min(end, edges[-1])

            def slot_of(moment: int, first: int = first, end: int = end) -> int | None:
                return bisect_right(edges, moment) if first <= moment < end else None

            for query in (*span_queries, waits):
                for found in self._parts(query, first=first, end=end):
                    keyed = ((key_of(*row[:5]), *row[5:]) for row in found)
                    if query is waits:
                        add_waits(self._sheet, keyed, slot_of)
                    else:
                        add_intervals(self._sheet, keyed, slot_of, self._now)

    def _parts(self, query: _Query, **bounds: int) -> Iterator[Sequence[Any]]:
        with self._connection.execute(query, bounds, execution_options={"yield_per": 10_000}) as found:
            for part in found.partitions():
                yield part
                check_size(len(self._seen))
                # A row of the report has a tally for its waits, and one for each instance type.
                check_size(len(self._sheet), per_row=4)


def _joined(ranges: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """The rising ranges, with those that touch made one."""
    joined: list[tuple[int, int]] = []
    for first, end in ranges:
        if joined and first <= joined[-1][1]:
            first = joined.pop()[0]
        joined.append((first, end))
    return joined
