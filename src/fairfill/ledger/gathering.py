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
    false,
    func,
    null,
    select,
    true,
)

from fairfill.ledger import finding, labels, rows, series
from fairfill.ledger.rollups import interval_query
from fairfill.ledger.schema import applications, details, intervals, label_sets, same_interval, sums
from fairfill.ledger.series import LEVELS, TICK, Series
from fairfill.ledger.tallies import Sheet, Tally, add_intervals, add_waits, decode_tally
from fairfill.model.durations import NEVER
from fairfill.model.errors import UserError
from fairfill.model.usage import LABEL, MOST_ROWS, UsageQuery

_BEFORE_ALL = -NEVER // TICK // LEVELS[-1] * LEVELS[-1]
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

        if not whole and (stored := self._stored_series()):
            for which, values in stored:
                self._add_buckets(which, values)
            self._add_cut_buckets(stored[0][0].levels[0] * TICK)
        else:
            ended = (_interval.rolled == true()) & ended_in_window(self._connection, query)
            self._add(self._source(whole), [ended], (_app.rolled == true()) & started)
        return self._sheet

    def _check_applications(self, started: ColumnElement[bool]) -> None:
        """Counting them is far quicker than finding out by adding them up."""
        some = select(_app.run).where(_app.rolled == true(), started, *chosen(_app, self._query))
        count = select(func.count()).select_from(some.limit(MOST_ROWS + 1).subquery())
        check_size(self._connection.execute(count).scalar_one())

    def _stored_series(self) -> list[tuple[Series, Mapping[int, str]]]:
        """Those that together hold the answer, if any do, each with the label's values that count in it."""
        query = self._query
        asked = {
            name for name in _ACCOUNT_FIELDS if name in query.by or getattr(query.where, name) is not None
        }
        personal = bool(asked & {"user", "group"})
        if not self._labels:
            return [(series.BY_ACCOUNT if personal else series.BY_POOL, {0: ""})]
        if personal or len(self._labels) > 1:
            return []
        (key,) = self._labels.values()
        series_of = series.by_pool_and_label if asked else series.by_label
        return [
            (series_of(key), labels.values_of(self._connection, key)),
            (series_of(labels.KEYS), dict.fromkeys(labels.without(self._connection, key), "")),
        ]

    def _add_buckets(self, which: Series, values: Mapping[int, str]) -> None:
        edges, sheet, typed = self._edges, self._sheet, self._query.tells_types_apart
        key_of = lru_cache(MOST_ROWS)(
            lambda account, value: self._key(account, dict.fromkeys(self._labels.values(), values[value]))
        )
        for statement in self._bucket_queries(which) if values else ():
            for found in self._parts(statement):
                for tick, account, value, instance_type, text in found:
                    if value in values:
                        tally, slot = decode_tally(text), bisect_right(edges, tick * TICK)
                        place = (key_of(account, value), instance_type if typed else "", slot)
                        if (so_far := sheet.setdefault(place, tally)) is not tally:
                            so_far.add(tally)

    def _bucket_queries(self, which: Series) -> Iterator[_Query]:
        bucket, finest = sums.c, which.levels[0]
        # Adding nothing keeps the planner from looking up every account in every bucket.
        account = bucket.account if len(self._accounts) <= _FEW_ACCOUNTS else bucket.account + 0
        query = select(*bucket["tick", "account", "value", "instance_type", "tally"])
        query = query.where(bucket.series == which.id, *rows.account_conditions(account, self._query.where))

        def floor(moment: int) -> int:
            return moment // (finest * TICK) * finest

        # Of the time before the window, all that matters is what was still running.
        for ticks, first, end in which.cover(_BEFORE_ALL, floor(self._edges[0])):
            yield query.where(bucket.lasting, bucket.ticks == ticks, bucket.tick >= first, bucket.tick < end)
        within: dict[int, list[int]] = defaultdict(list)
        for since, until in pairwise(self._edges):
            for ticks, first, end in which.cover(-floor(-since), floor(until)):
                within[ticks] += range(first, end, ticks)
        for ticks, firsts in within.items():
            for chunk in rows.in_chunks(firsts):
                yield query.where(bucket.ticks == ticks, bucket.tick.in_(chunk))

    def _add_cut_buckets(self, length: int) -> None:
        """The sum of a bucket that an edge cuts through is of no use, so its rows are read."""
        first, end = bindparam("first", type_=BigInteger), bindparam("end", type_=BigInteger)
        rolled = _interval.rolled == true()
        starts = rolled & (_interval.started >= first) & (_interval.started < end)
        ends = rolled & (_interval.ended >= first) & (_interval.ended < end) & (_interval.started + 0 < first)
        waits = (_app.rolled == true()) & (_app.first_start >= first) & (_app.first_start < end)
        cuts = _joined(
            (edge - edge % length, edge - edge % length + length) for edge in self._edges if edge % length
        )
        self._add(self._source(whole=False), [starts, ends], waits, cuts)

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
