"""`fairfill ledger`, and ledgers that are damaged, foreign or newer."""

import os
import sqlite3
from contextlib import closing

import pytest
from typer.testing import CliRunner

from fairfill.cli import ledger as commands
from fairfill.ledger.database import LedgerError
from fairfill.ledger.schema import VERSION_TABLE
from fairfill.ledger.store import Ledger
from fairfill.ledger.upkeep import back_up
from fairfill.model.durations import DAY, HOUR
from fairfill.model.errors import UserError
from fairfill.model.records import Measurement
from fairfill.model.search import AppFilter
from fairfill.model.usage import UsageQuery
from fairfill.runtime.recorder import LedgerRecorder
from tests.support.journals import job


def run(*words, state, database=None):
    words = [*words, "--state", state, *(["--database", database] if database else [])]
    return CliRunner().invoke(commands.app, list(map(str, words)), catch_exceptions=False).output


def fill(ledger):
    ledger.keep_sample(HOUR, b"\0\xff")
    ledger.write(job(run, run * HOUR, 2 * run * HOUR, resources={"memory": 2**62}) for run in range(30))
    ledger.roll_up()
    ledger.write([job(30, 0, None), job(31, 0, HOUR)], [Measurement("task-31", HOUR, 7, 8)])


def contents(*place):
    with Ledger.open(*place, create=False) as ledger:
        report = ledger.report(UsageQuery([0, DAY + 1, 9 * DAY], ["user"]), 5 * DAY)
        return (
            report,
            list(ledger.history(AppFilter(user="ann"))),
            ledger.counts(),
            ledger.samples(0),
            ledger.take_over(),
        )


@pytest.fixture
def state(tmp_path):
    with Ledger.open(tmp_path / "state") as ledger:
        ledger.take_over()
        fill(ledger)
    return tmp_path / "state"


def test_a_backup_of_a_ledger_in_use_restores_to_the_same_figures(ledger, place, tmp_path):
    fill(ledger)
    backup = tmp_path / "it's a backup?.sqlite"

    assert "Saved 31 finished applications" in run("backup", backup, state=place[0], database=place[1])
    assert "Restored 31 finished" in run("restore", backup, state=tmp_path / "new")

    assert contents(tmp_path / "new") == contents(*place)
    assert backup.stat().st_mode & 0o777 == 0o600
    with pytest.raises(UserError, match="exists already"):
        run("backup", backup, state=place[0], database=place[1])
    with pytest.raises(UserError, match="there is no folder"):
        run("backup", tmp_path / "missing" / "backup", state=place[0], database=place[1])


def test_a_backup_can_go_to_a_folder_whose_name_is_not_utf_8(state, tmp_path):
    (folder := tmp_path / os.fsdecode(b"caf\xe9")).mkdir()
    with Ledger.open(state) as ledger:
        back_up(ledger.database, folder / "ledger.sqlite")
    assert contents(folder) == contents(state)


def test_a_restore_waits_for_the_server_to_stop_and_sets_the_old_ledger_aside(state, tmp_path):
    run("backup", tmp_path / "backup", state=state)
    with Ledger.open(state) as serving:
        serving.take_over()
        serving.write([job(40, 0, HOUR)])
        with pytest.raises(UserError, match="in use; stop the server"):
            run("restore", tmp_path / "backup", state=state)

    run("restore", tmp_path / "backup", state=state)

    assert "with 31 finished" in run("check", state=state)
    assert "with 32 finished" in run("check", state=next(state.glob("replaced-*.sqlite")))


@pytest.mark.parametrize("command", ["check", "restore"])
def test_a_file_that_is_no_backup_is_named_and_the_ledger_stays(state, tmp_path, command):
    (tmp_path / "notes").write_text("perHour: {cpu: 1}")
    for name, cause in (("notes", "is not a backup"), ("state", "is a folder"), ("gone", "no such file")):
        with pytest.raises(UserError, match=f"{name}: .*{cause}"):
            run(command, tmp_path / name, state=state)
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(UserError, match="loop cannot be used: Too many levels"):
        run(command, tmp_path / "loop", state=state)
    assert "with 31 finished" in run("check", state / "ledger.sqlite", state=tmp_path / "elsewhere")


def test_moving_to_postgresql_keeps_every_figure_and_overwrites_nothing(state, postgres_url):
    assert "Copied 31 finished" in run("move", state=state, database=postgres_url)
    assert contents(state, postgres_url) == contents(state)

    for words in (["move"], ["restore", state / "ledger.sqlite"]):
        with pytest.raises(UserError, match="is not empty"):
            run(*words, state=state, database=postgres_url)


def test_pruning_changes_no_total(state):
    before, *_ = contents(state)
    assert "details of 13 task intervals" in run("prune", "--before", "1970-01-02", state=state)
    assert contents(state)[0] == before
    with pytest.raises(UserError, match="in the future"):
        run("prune", "--before", "2199", state=state)


def test_only_its_owner_can_read_a_ledger(tmp_path):
    umask = os.umask(0)
    try:
        with Ledger.open(tmp_path / "state") as ledger:
            ledger.take_over()
            modes = {path.name: path.stat().st_mode & 0o077 for path in tmp_path.rglob("*")}
    finally:
        os.umask(umask)
    assert "ledger.sqlite-wal" in modes
    assert set(modes.values()) == {0}


def test_a_ledger_from_a_newer_release_is_refused_untouched(ledger, place):
    with ledger.database.writing() as connection:
        connection.exec_driver_sql(f"UPDATE {VERSION_TABLE} SET version_num = '99'")
    ledger.close()
    before = [path.read_bytes() for path in place[0].glob("*")]

    with pytest.raises(LedgerError, match="format 99, from a newer release"):
        Ledger.open(*place)

    assert [path.read_bytes() for path in place[0].glob("*")] == before


def test_another_programs_database_is_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "ledger.sqlite")) as connection:
        connection.execute("CREATE TABLE recipes (name)")
    with pytest.raises(LedgerError, match="not a Fairfill ledger"):
        Ledger.open(tmp_path)


@pytest.mark.parametrize("ruin", [lambda data: b"hello" + data[5:], lambda data: data[: len(data) // 2]])
def test_a_ruined_file_is_refused_untouched_and_can_be_restored(state, tmp_path, ruin):
    expected = contents(state)
    run("backup", tmp_path / "backup", state=state)
    file = state / "ledger.sqlite"
    file.write_bytes(ruined := ruin(file.read_bytes()))

    with pytest.raises(LedgerError, match=r"is damaged .* `fairfill ledger restore`"):
        Ledger.open(state)
    assert file.read_bytes() == ruined

    run("restore", tmp_path / "backup", state=state)
    assert contents(state) == expected


def test_damage_deep_in_the_file_fails_the_read_the_health_check_and_a_backup(state, tmp_path):
    file = state / "ledger.sqlite"
    data = file.read_bytes()
    page = data.rindex(b'"id":"app-15"') // 4096 * 4096
    file.write_bytes(data[:page] + bytes(4096) + data[page + 4096 :])

    with Ledger.open(state) as ledger:
        with pytest.raises(LedgerError, match="is damaged"):
            list(ledger.history())
        assert "is damaged" in LedgerRecorder(ledger).error
    for words in (["check"], ["backup", tmp_path / "backup"]):
        with pytest.raises(UserError, match="is damaged"):
            run(*words, state=state)
    assert list(tmp_path.iterdir()) == [state]


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_a_database_that_cannot_hold_every_name_is_refused(tmp_path, postgres, encoding):
    postgres.start()
    with pytest.raises(LedgerError, match=f"has the encoding {encoding}"):
        Ledger.open(tmp_path, postgres.new_database(encoding))


def test_commands_make_no_ledger_where_there_is_none(tmp_path):
    with pytest.raises(UserError, match="there is no ledger at"):
        run("backup", tmp_path / "backup", state=tmp_path / "mistyped")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "url", ["mysql://u:secret@127.0.0.1/x", "secret", "postgres://u:a@secret@127.0.0.1/x"]
)
def test_a_mistyped_url_is_explained_without_its_password(tmp_path, url):
    with pytest.raises(LedgerError, match="must be given as postgresql://") as refusal:
        Ledger.open(tmp_path, url)
    assert "secret" not in str(refusal.value)
