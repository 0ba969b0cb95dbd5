"""A ledger of every format that was ever released must still open, and say the same.

Each file in formats/ is the SQL dump of a ledger that a server of that format wrote, and never changes.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from fairfill.ledger.rows import Measured
from fairfill.ledger.schema import FORMAT, VERSION_TABLE, metadata
from fairfill.ledger.store import Ledger
from fairfill.model.durations import DAY, HOUR
from fairfill.model.search import AppFilter
from fairfill.model.usage import UsageQuery
from tests.support.journals import at

NOON = at("2027-01-15T12:00Z")


def assert_up_to_date(ledger):
    with ledger.database.reading() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert context.get_current_revision() == str(FORMAT)
        assert compare_metadata(context, metadata) == []


def test_the_migrations_build_the_schema_that_the_code_expects(ledger):
    assert_up_to_date(ledger)


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_ledger_is_migrated_and_keeps_its_figures(tmp_path, version):
    with closing(sqlite3.connect(tmp_path / "ledger.sqlite")) as connection:
        connection.executescript(Path(__file__).with_name("formats").joinpath(f"{version}.sql").read_text())

    with Ledger.open(tmp_path) as ledger:
        assert_up_to_date(ledger)
        assert ledger.counts() == {"Completed": 2, "Failed": 1, "Rejected": 1}

        (etl,) = ledger.find(AppFilter(user="ann", group="dev", namespace="ml", queue="root.ops"))
        (task,) = ledger.tasks(etl.run)
        assert ledger.runs("etl") == [etl]
        assert (etl.elapsed_time(0), etl.spec.labels, task.interval.exit_code) == (
            2 * HOUR,
            {"project": "maps"},
            0,
        )
        assert task.measured == Measured(NOON + 2 * HOUR, HOUR, 2**30)
        assert ledger.billed(["train-0", "lost-0"]) == {"train-0"}

        (gang,) = ledger.take_over().restored
        assert sorted(interval.kind for interval in gang.open_intervals) == ["held", "used"]

        report = ledger.report(UsageQuery([NOON - DAY, NOON + DAY], ["user"]), NOON + 5 * HOUR)
        assert {
            (row.key["user"], kind): amounts["vcore"] / (1000 * HOUR)
            for row in report.rows
            for kind, amounts in row.totals.amounts.items()
        } == {
            ("ann", "requested"): 5,
            ("ann", "held"): 1,
            ("ann", "measured"): 1,
            ("ann", "covered"): 4,
            ("bo", "requested"): 4,
        }
        assert ledger.report(UsageQuery([NOON - DAY, NOON + DAY]), NOON + 5 * HOUR).total == report.total
