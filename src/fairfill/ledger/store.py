"""The ledger as the rest of Fairfill sees it. Every method blocks, and may be called from any thread."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

from msgspec import Struct, json
from sqlalchemy import BigInteger, Connection, bindparam, case, func, select, tuple_

from fairfill.ledger import bulk, finding, reports, rollups, writing
from fairfill.ledger.database import Database, LedgerError
from fairfill.ledger.rows import Measured, TaskRecord
from fairfill.ledger.schema import applications, details, head, notes, samples
from fairfill.model.durations import DAY
from fairfill.model.errors import UserError
from fairfill.model.events import PastRun, Restored
from fairfill.model.records import AppRecord, AppState, Interval, Journal, Measurement
from fairfill.model.search import EVERYTHING, AppFilter, Position, Sort
from fairfill.model.usage import Report, UsageQuery

# Each transaction of upkeep holds up the recorder, so none is long.
ROLLED_AT_ONCE = PRUNED_AT_ONCE = 5000
_SITE = "site"
_at, _life = (bindparam(name, type_=BigInteger) for name in ("at", "life"))
_TURN = (
    head.update()
    .where(head.c.epoch == bindparam("ours"))
    .values(
        last_seen=case((head.c.last_seen > _at, head.c.last_seen), else_=_at),
        longest_life=case((head.c.longest_life > _life, head.c.longest_life), else_=_life),
    )
)


class FencedError(LedgerError):
    """Another server has taken over, so this one may never write again."""


class Site(Struct, frozen=True):
    """What a server schedules. A cluster that keeps either its id or its address is the same one."""

    id: str = ""
    address: str = ""

    def __str__(self) -> str:
        return f"the Kubernetes cluster at {self.address}" if self.address else "one machine"


ONE_MACHINE_SITE = Site()


class Recovery(Struct, frozen=True):
    last_seen: int
    restored: list[Restored]


class Ledger:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._epoch = -1

    @classmethod
    def open(cls, state: Path, url: str | None = None, create: bool = True) -> Self:
        with ExitStack() as failing:
            ledger = cls(Database.at(state, url, create))
            failing.callback(ledger.close)
            ledger.database.migrate()
            failing.pop_all()
        return ledger

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.database.close()

    def take_over(self, site: Site = ONE_MACHINE_SITE, adopt: bool = False) -> Recovery:
        """Become the one writer. Nothing that an earlier writer sends is stored from here on."""
        self.database.prepare_to_serve()
        with self.database.writing() as connection:
            claim = head.update().values(epoch=head.c.epoch + 1).returning(head.c.epoch, head.c.last_seen)
            self._epoch, last_seen = connection.execute(claim).one()
            # Runs are numbered from the clock, which must not come back to one that is taken.
            last_run = connection.scalar(select(func.max(applications.c.run)))
            last_seen = last_seen if last_run is None else max(last_seen, last_run + 1)
            unfinished = finding.unfinished(connection)
            if unfinished and not adopt:
                self._check_site(connection, site)
            bulk.upsert(connection, notes, [(_SITE, json.encode(site))], "true")
            return Recovery(last_seen, unfinished)

    def _check_site(self, connection: Connection, site: Site) -> None:
        """We would find none of another site's work, and record it all as lost."""
        stored = _note(connection, _SITE)
        before = json.decode(stored, type=Site) if stored else site
        if before.id != site.id and before.address != site.address:
            raise UserError(
                f"the ledger at {self.database.name} has unfinished applications of {before}, and this "
                f"server is for {site}; check --kubernetes and KUBECONFIG, or give it a ledger of its own "
                "with --state or --database. If that work is gone for good, add --adopt-ledger once"
            )

    def write(self, journals: Iterable[Journal], measurements: Iterable[Measurement] = ()) -> None:
        batch = writing.Batch()
        for journal in journals:
            batch.add(journal)
        batch.measurements += measurements
        self.store(batch)

    def store(self, batch: writing.Batch) -> None:
        with self._writing(batch.at, batch.longest_life()) as connection:
            writing.store(connection, batch)

    def roll_up(self, most: int = ROLLED_AT_ONCE) -> bool:
        """Add some of what has ended to the sums, and say whether there may be more."""
        with self._writing() as connection:
            return rollups.roll_up(connection, most)

    def prune(self, before: int) -> int:
        """Drop the details of some tasks that ended before then, and say how many. No total changes."""
        name = details.c["run", "number"]
        oldest = select(*name).where(details.c.ended < before).limit(PRUNED_AT_ONCE)
        while True:
            with self.database.writing() as connection:
                connection.execute(head.update().values(epoch=head.c.epoch))  # To take a writer's turn.
                # A task's labels must be in the sums before its details go.
                if not rollups.roll_up(connection, ROLLED_AT_ONCE):
                    return connection.execute(details.delete().where(tuple_(*name).in_(oldest))).rowcount

    def keep_sample(self, at: int, body: bytes) -> None:
        """It is kept for a day."""
        with self._writing() as connection:
            bulk.upsert(connection, samples, [(at, body)], "true")
            connection.execute(samples.delete().where(samples.c.at < at - DAY))

    def samples(self, since: int) -> list[bytes]:
        """Oldest first."""
        with self.database.reading() as connection:
            return list(
                connection.scalars(select(samples.c.body).where(samples.c.at >= since).order_by("at"))
            )

    def keep_note(self, name: str, body: bytes) -> None:
        """A standby may do so too."""
        with self.database.writing() as connection:
            bulk.upsert(connection, notes, [(name, body)], "true")

    def note(self, name: str) -> bytes | None:
        with self.database.reading() as connection:
            return _note(connection, name)

    def past_runs(self, since: int) -> list[PastRun]:
        with self.database.reading() as connection:
            return finding.past_runs(connection, since)

    def billed(self, task_ids: Iterable[str]) -> set[str]:
        """Those of the tasks that have an interval, open or closed."""
        with self.database.reading() as connection:
            return finding.billed(connection, task_ids)

    def find(
        self,
        where: AppFilter,
        sort: Sort = Sort.SUBMITTED,
        descending: bool = True,
        after: Position | None = None,
        limit: int = 100,
    ) -> list[AppRecord]:
        """A page of finished applications."""
        with self.database.reading() as connection:
            return finding.find(connection, where, sort, descending, after, limit)

    def runs(self, app_id: str, limit: int = 100) -> list[AppRecord]:
        """Newest first, finished or not."""
        with self.database.reading() as connection:
            return finding.runs(connection, app_id, limit)

    def tasks(self, run: int, after: int = -1, limit: int | None = None) -> list[TaskRecord]:
        with self.database.reading() as connection:
            return finding.tasks(connection, run, after, limit)

    def measured(self, runs: Iterable[int]) -> dict[int, Measured]:
        """For each run, its tasks' CPU time together and the peak memory of the largest."""
        with self.database.reading() as connection:
            return finding.measured(connection, runs)

    def counts(self) -> dict[AppState, int]:
        """Of finished applications."""
        with self.database.reading() as connection:
            return finding.counts(connection)

    def history(self, where: AppFilter = EVERYTHING) -> Iterator[tuple[AppRecord, list[Interval]]]:
        """Finished applications in order of submission."""
        with self.database.reading() as connection:
            yield from finding.history(connection, where)

    def report(self, query: UsageQuery, now: int) -> Report:
        """Open intervals count up to `now`."""
        with self.database.reading() as connection:
            return reports.report(connection, query, now)

    @contextmanager
    def _writing(self, at: int = 0, longest_life: int = 0) -> Iterator[Connection]:
        with self.database.writing() as connection:
            if not connection.execute(_TURN, {"ours": self._epoch, "at": at, "life": longest_life}).rowcount:
                raise FencedError(f"another server has taken over the ledger at {self.database.name}")
            yield connection


def _note(connection: Connection, name: str) -> bytes | None:
    body: bytes | None = connection.scalar(select(notes.c.body).where(notes.c.name == name))
    return body
