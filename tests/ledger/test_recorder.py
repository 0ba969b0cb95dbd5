import asyncio
import signal
import subprocess
import sys
import time
from unittest.mock import Mock

import pytest
from msgspec.structs import replace
from sqlalchemy import event

from fairfill.ledger.database import LedgerError
from fairfill.ledger.schema import head
from fairfill.ledger.store import Ledger
from fairfill.model.durations import DAY, HOUR
from fairfill.model.events import Submitted
from fairfill.model.records import Journal, Measurement
from fairfill.model.specs import AppSpec, TaskSpec
from fairfill.model.usage import UsageQuery
from fairfill.runtime import recorder as recording
from fairfill.runtime.recorder import LedgerRecorder
from tests.support.api_site import site, size  # noqa: F401
from tests.support.journals import job
from tests.support.server import eventually


def core_hours(ledger):
    return ledger.report(UsageQuery([0, DAY]), DAY).total.amounts["requested"]["vcore"] / (1000 * HOUR)


@pytest.fixture
def on_disk(tmp_path):
    with Ledger.open(tmp_path) as ledger:
        ledger.take_over()
        yield ledger


def test_many_callers_each_find_their_own_journal_stored_after_a_flush(ledger):
    async def submit(recorder, run):
        recorder.record(job(run, 0, HOUR))
        recorder.measure([Measurement(f"task-{run}", HOUR, run, 1)])
        await recorder.flush()
        return ledger.measured([run])[run].cpu_time

    async def submit_all(recorder):
        return await asyncio.gather(*(submit(recorder, run) for run in range(50)))

    with LedgerRecorder(ledger) as recorder:
        assert asyncio.run(submit_all(recorder)) == list(range(50))
        assert (recorder.backlog, recorder.error) == (0, None)


def test_a_backlog_keeps_the_last_measurement_of_each_attempt(on_disk):
    first = job(1, 0, HOUR)
    second = replace(first.intervals[0], number=1, start=HOUR, end=None)
    recorder = LedgerRecorder(on_disk)
    recorder.record(job(1, 0, None))
    recorder.measure(Measurement("task-1", at, cpu_time, 1) for at, cpu_time in [(1, 5), (HOUR, 9), (2, 6)])
    recorder.record(Journal(HOUR, first.apps, [*first.intervals, second]))
    recorder.measure([Measurement("task-1", HOUR + 1, 2, 1)])

    with recorder:
        asyncio.run(recorder.flush())

    assert [task.measured.cpu_time for task in on_disk.tasks(1)] == [9, 2]


def test_a_standby_leaves_the_ledger_alone_and_can_lead_later(on_disk, tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "_UPKEEP_EVERY", 0)
    monkeypatch.setattr(recording, "_PAUSE", 0.001)
    with Ledger.open(tmp_path) as standby, LedgerRecorder(standby) as recorder:
        time.sleep(0.05)
        standby.take_over()
        recorder.record(job(1, 0, HOUR))
        asyncio.run(recorder.flush())
        assert (recorder.fenced, recorder.error) == (False, None)


def test_upkeep_that_failed_is_soon_tried_again(on_disk, monkeypatch):
    monkeypatch.setattr(recording, "_UPKEEP_EVERY", 3600)
    monkeypatch.setattr(recording, "_RETRY_PAUSE", 0.01)
    with LedgerRecorder(on_disk) as recorder:
        with monkeypatch.context() as patch:
            patch.setattr(on_disk, "roll_up", Mock(side_effect=LedgerError("away")))
            recorder.record(job(1, 0, HOUR))
            eventually(lambda: recorder.error == "away")
        eventually(lambda: recorder.error is None)


def test_reports_do_not_pile_up_while_the_database_hangs(on_disk):
    with LedgerRecorder(on_disk) as recorder, on_disk.database.writing() as in_the_way:
        in_the_way.execute(head.update().values(last_seen=0))
        recorder.record(job(1, 0, None))
        for moment in range(1, 1001):
            recorder.record(Journal(moment, job(1, 0, None).apps, []))
            recorder.measure([Measurement("task-1", moment, moment, 1)])
        assert recorder.backlog <= 5
    assert on_disk.measured([1])[1].cpu_time == 1000


def test_nothing_is_placed_while_the_backlog_is_full_and_nothing_is_lost(site, monkeypatch):  # noqa: F811
    site.submit("first")
    with monkeypatch.context() as patch, site.ledger.database.writing() as in_the_way:
        in_the_way.execute(head.update().values(last_seen=0))
        site.end("first-0")
        patch.setattr(recording, "LARGEST_BACKLOG", 2)
        second = Submitted(
            AppSpec("second", "ann", site.now, queue="root.ops"), [TaskSpec("second-0", size(1), site.now)]
        )
        site.call(site.engine.send, second)
        eventually(lambda: site.call(lambda: site.scheduler.views.queue().waiting_tasks) == 1)
        assert "no task is placed until it catches up" in site.recorder.error

    site.send()
    site.save()
    assert site.ledger.billed(["first-0", "second-0"]) == {"first-0", "second-0"}


def test_a_flush_with_nothing_to_write_does_not_even_pause(on_disk):
    recorder = LedgerRecorder(on_disk)
    recorder.record(Journal(HOUR, [], []))
    with pytest.raises(StopIteration):
        recorder.flush().send(None)


def test_stopping_writes_what_is_left_and_when_the_server_was_last_seen(on_disk):
    with LedgerRecorder(on_disk) as recorder:
        recorder.record(job(1, 0, HOUR))
        recorder.record(Journal(2 * HOUR, [], []))

    assert (core_hours(on_disk), on_disk.take_over().last_seen) == (1, 2 * HOUR)


def test_the_ledger_catches_up_by_itself_after_an_outage(postgres, postgres_url, tmp_path):
    with Ledger.open(tmp_path, postgres_url) as ledger, LedgerRecorder(ledger) as recorder:
        ledger.take_over()
        recorder.record(job(0, 0, None))
        asyncio.run(recorder.flush())

        postgres.stop()
        for run in range(100):
            recorder.record(job(run, 0, HOUR))
        with pytest.raises(LedgerError, match="cannot be used"):
            asyncio.run(recorder.flush())
        assert recorder.backlog == 200
        assert ":***@" in recorder.error

        postgres.start()
        eventually(lambda: recorder.backlog == 0 and recorder.error is None)
        assert core_hours(ledger) == 100


def test_a_leader_paused_in_the_middle_of_a_write_neither_delays_nor_outlives_its_successor(
    postgres_url, tmp_path
):
    with Ledger.open(tmp_path, postgres_url) as leader, Ledger.open(tmp_path, postgres_url) as successor:
        leader.take_over()
        with pytest.raises(LedgerError), leader.database.writing() as paused:
            paused.execute(head.update().values(last_seen=HOUR))
            assert successor.take_over().last_seen == 0

        with LedgerRecorder(leader) as recorder:
            recorder.record(job(1, 0, HOUR))
            eventually(lambda: recorder.fenced)
        assert successor.counts() == {}


def test_a_full_disk_is_reported_and_nothing_is_lost(on_disk):
    pages = 1

    @event.listens_for(on_disk.database.engine, "checkout")
    def limit_the_file(connection, *_):
        connection.execute(f"PRAGMA max_page_count = {pages}")

    with LedgerRecorder(on_disk) as recorder:
        for run in range(100):
            recorder.record(job(run, 0, HOUR))
        with pytest.raises(LedgerError, match="is full; free some space"):
            asyncio.run(recorder.flush())
        assert "is full" in recorder.error

        pages = 10**6
        asyncio.run(recorder.flush())
        assert (core_hours(on_disk), recorder.error) == (100, None)


def test_a_database_that_hangs_is_reported_too(on_disk, monkeypatch):
    with LedgerRecorder(on_disk) as recorder:
        with monkeypatch.context() as patch, on_disk.database.writing() as in_the_way:
            patch.setattr(recording, "_PATIENCE", 0.05)
            in_the_way.execute(head.update().values(last_seen=0))
            recorder.record(job(1, 0, HOUR))
            with pytest.raises(LedgerError, match="has not answered"):
                asyncio.run(recorder.flush())
            eventually(lambda: "has not answered" in (recorder.error or ""))
        asyncio.run(recorder.flush())
    assert core_hours(on_disk) == 1


def test_deleting_the_file_under_a_server_is_not_silent(on_disk):
    on_disk.database.path.unlink()
    with LedgerRecorder(on_disk) as recorder:
        recorder.record(job(1, 0, HOUR))
        with pytest.raises(LedgerError, match="deleted or replaced"):
            asyncio.run(recorder.flush())


@pytest.mark.parametrize(("retention", "kept"), [(None, [1, 1]), (DAY, [0, 1])])
def test_tasks_are_dropped_only_when_retention_is_asked_for(on_disk, monkeypatch, retention, kept):
    monkeypatch.setattr(recording, "_ROLL_UP_AFTER", 4)
    recorder = LedgerRecorder(on_disk, retention)
    recorder.record(job(1, 0, HOUR))
    recorder.record(job(2, 9 * DAY, 9 * DAY + HOUR))
    with recorder:
        asyncio.run(recorder.flush())
        recorder.record(Journal(9 * DAY + 2 * HOUR, job(3, 0, None).apps, []))
        asyncio.run(recorder.flush())  # Upkeep came between the two writes.

    assert [len(on_disk.tasks(run)) for run in (1, 2)] == kept
    assert core_hours(on_disk) == 1


WRITER = """
import asyncio, itertools, pathlib, sys
from fairfill.ledger.store import Ledger
from fairfill.runtime import recorder as recording
from tests.support.journals import job

async def main(ledger):
    recording._ROLL_UP_AFTER = 6
    with recording.LedgerRecorder(ledger) as recorder:
        for run in itertools.count(sum(ledger.counts().values())):
            recorder.record(job(run, 0, 3600 * 10**9))
            await recorder.flush()
            print(run, flush=True)

ledger = Ledger.open(pathlib.Path(sys.argv[1]))
ledger.take_over()
asyncio.run(main(ledger))
"""


def test_whatever_was_flushed_survives_kill_9_and_counts_once(on_disk, tmp_path, request):
    for pause in (0, 0.003):
        command = [sys.executable, "-c", WRITER, tmp_path]
        with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=request.config.rootpath) as writer:
            printed = [writer.stdout.readline() for _ in range(20)]
            time.sleep(pause)
            writer.send_signal(signal.SIGKILL)
            acknowledged = int([*printed, *writer.stdout][-1]) + 1

        assert acknowledged <= on_disk.counts()["Completed"] == core_hours(on_disk) <= acknowledged + 1


def test_a_cancellation_is_not_lost_if_it_comes_just_as_a_flush_fails(on_disk):
    """A deposed leader meets both at once, and must exit."""

    async def story():
        recorder = LedgerRecorder(on_disk)
        recorder.record(job(1, 0, HOUR))
        flushing = asyncio.create_task(recorder.flush())
        await asyncio.sleep(0)
        recorder._waiters[0].set_exception(LedgerError("taken over"))
        flushing.cancel()
        await asyncio.wait([flushing])
        return flushing.cancelled()

    assert asyncio.run(story())
