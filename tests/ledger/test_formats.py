"""A ledger of every format that was ever released must still open, and say the same.

Each file in formats/ is the SQL dump of a ledger that a server of that format wrote, and never changes.
"""

import fcntl
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from alembic import command, config
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, select

from fairfill.ledger.database import Database, LedgerError, locked
from fairfill.ledger.rows import Measured
from fairfill.ledger.schema import FORMAT, TRIGRAMS, VERSION_TABLE, head, metadata
from fairfill.ledger.store import Ledger
from fairfill.model.durations import DAY, HOUR
from fairfill.model.search import AppFilter
from fairfill.model.usage import UsageQuery
from tests.ledger.test_upkeep import run
from tests.support.journals import at

NOON = at("2027-01-15T12:00Z")


def assert_up_to_date(ledger):
    with ledger.database.reading() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert context.get_current_revision() == str(FORMAT)
        assert [each for each in compare_metadata(context, metadata) if TRIGRAMS not in str(each)] == []


def test_the_migrations_build_the_schema_that_the_code_expects(ledger):
    assert_up_to_date(ledger)


def stored(folder, version):
    with closing(sqlite3.connect(folder / "ledger.sqlite")) as connection:
        connection.executescript(Path(__file__).with_name("formats").joinpath(f"{version}.sql").read_text())
    return folder / "ledger.sqlite"


def test_an_older_backup_is_checked_and_restored_without_being_changed(tmp_path, place):
    backup = stored(tmp_path, 1)
    before = backup.read_bytes()

    assert "sound, with 4 finished" in run("check", backup, state=place[0])
    assert "Restored 4 finished" in run("restore", backup, state=place[0], database=place[1])

    assert backup.read_bytes() == before
    with Ledger.open(*place) as ledger:
        assert_up_to_date(ledger)
        assert [record.spec.id for record in ledger.find(AppFilter(search="RAI"))] == ["train"]


def test_a_ledger_is_not_migrated_under_an_older_server(tmp_path):
    with locked(stored(tmp_path, 1), fcntl.LOCK_SH):
        assert "Saved 4 finished" in run("backup", tmp_path / "backup", state=tmp_path)
        with pytest.raises(LedgerError, match="in use; stop the server"):
            Ledger.open(tmp_path)


def test_postgresql_is_migrated_with_its_rows_and_the_older_server_is_shut_out(tmp_path, postgres_url):
    with closing(Database._in_postgres(postgres_url)) as older, older.writing() as connection:
        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", "fairfill.ledger:migrations")
        command.upgrade(settings, "1")
        with (
            closing(Database.in_file(stored(tmp_path, 1), create=False)) as source,
            source.reading() as reader,
        ):
            connection.exec_driver_sql("DELETE FROM head")
            for name, table in reflected(connection).items():
                if name != VERSION_TABLE:
                    connection.execute(table.insert(), reader.execute(table.select()).mappings().all())

    with Ledger.open(tmp_path, postgres_url) as ledger:
        with ledger.database.reading() as connection:
            assert connection.scalar(select(head.c.epoch)) == 2
        assert_the_stored_figures(ledger)


def reflected(connection):
    found = MetaData()
    found.reflect(connection)
    return found.tables


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_ledger_is_migrated_and_keeps_its_figures(tmp_path, version):
    with Ledger.open(stored(tmp_path, version)) as ledger:
        assert_the_stored_figures(ledger)


def assert_the_stored_figures(ledger):
    assert_up_to_date(ledger)
    for _ in ("as it was opened", "with everything summed"):
        assert ledger.counts() == {"Completed": 2, "Failed": 1, "Rejected": 1}

        (etl,) = ledger.find(AppFilter(user="ann", group="dev", namespace="ml", queue="root.ops"))
        (task,) = ledger.tasks(etl.run)
        assert ledger.runs("etl") == ledger.find(AppFilter(search="etl")) == [etl]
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

        query = UsageQuery([NOON - DAY, NOON + DAY], ["label:project"], waste=5)
        report = ledger.report(query, NOON + 5 * HOUR)
        cores = {row.key["label:project"]: row.totals.amounts["requested"]["vcore"] for row in report.rows}
        assert cores == {"maps": 4000 * HOUR, "": 5000 * HOUR}
        assert [each.record for each in report.waste] == [etl]
        ledger.roll_up()
