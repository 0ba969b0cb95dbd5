"""Where the state is kept, and how a command finds the server."""

import os
import re
import time
from pathlib import Path

import pytest

from fairfill.client.jobs import Finished
from fairfill.client.state import NoServer, ServerSocket, state_folder
from fairfill.linux.cgroups import Tree
from fairfill.local.claim import claim_state
from fairfill.local.store import JobStore, Result
from fairfill.model.errors import UserError
from tests.support.needs import needs_programs, needs_root
from tests.support.postgres import needs_postgres, postgres, postgres_url  # noqa: F401
from tests.support.server import Server, eventually, running_server


@pytest.mark.parametrize(
    ("option", "settings", "expected"),
    [
        (None, {}, "/home/ann/.local/state/fairfill"),
        (None, {"XDG_STATE_HOME": "/xdg"}, "/xdg/fairfill"),
        (None, {"XDG_STATE_HOME": "relative", "FAIRFILL_STATE": ""}, "/home/ann/.local/state/fairfill"),
        (None, {"XDG_STATE_HOME": "/xdg", "FAIRFILL_STATE": "~/named"}, "/home/ann/named"),
        (Path("/chosen"), {"FAIRFILL_STATE": "/named"}, "/chosen"),
    ],
)
def test_the_most_specific_setting_names_the_folder(monkeypatch, option, settings, expected):
    monkeypatch.setattr(os, "environ", {"HOME": "/home/ann", **settings})

    assert state_folder(option) == Path(expected)


def test_a_folder_that_others_could_plant_jobs_in_is_refused(tmp_path):
    tmp_path.chmod(0o777)
    (tmp_path / "file").touch()

    with pytest.raises(UserError, match="chmod go-w"), claim_state(tmp_path, private=True):
        pass
    with pytest.raises(UserError, match="is not a folder"), claim_state(tmp_path / "file", private=True):
        pass


def test_a_client_never_moves_on_to_another_server(tmp_path, monkeypatch):
    monkeypatch.delenv("FAIRFILL_STATE", raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr("fairfill.client.state.SYSTEM_SOCKET", tmp_path / "root" / "fairfill.sock")
    with claim_state(tmp_path / "root", private=True):
        with claim_state(tmp_path / "fairfill", private=True):
            own = ServerSocket()
            own.connect().close()

        ServerSocket().connect().close()
        for client in (own, ServerSocket(tmp_path / "fairfill")):
            with pytest.raises(NoServer, match="start one with `fairfill serve`"):
                client.connect()


@needs_root
@needs_programs("unshare")
def test_a_job_that_would_fill_the_disk_keeps_its_start_and_end_and_leaves_room_for_others(tmp_path):
    folder = tmp_path / ("long ?%# é " * 15) / ("x" * 200)  # Also longer than a socket's address may be.
    folder.mkdir(parents=True)
    small_disk = 'mkdir -p "$0" && mount -t tmpfs -o size=8m tmpfs "$0" && exec "$@"'
    server = Server(folder, prefix=["unshare", "--mount", "sh", "-c", small_disk, folder / "state/jobs"])
    server.start()
    try:
        done = server.run("submit", "--tasks", 4, "--wait", "sh", "-c", "seq 1000000; exit 3")
        job, written = done.stdout.strip(), "".join(f"{n}\n" for n in range(1, 1_000_001))
        assert done.returncode == 3
        dropped = 0
        for task in range(4):
            shown = server.run("logs", job, "--task", task)
            at = 0
            for kept, gap in re.findall(r"([0-9\n]*)(?:\n\[fairfill: ([0-9,]*).*\]\n|\Z)", shown.stdout):
                assert written.startswith(kept, at)
                missing = int(gap.replace(",", "") or 0)
                at, dropped = at + len(kept) + missing, dropped + missing
            assert at == len(written) and shown.stdout.endswith("\n999999\n1000000\n")
        assert 4 * len(written) - dropped < 4 * 1024**2
        assert f"{dropped:,} bytes of output were dropped" in done.stderr
        assert f"{dropped:,} bytes of output were dropped" in shown.stderr
        assert "output were dropped" in server.app(job)["tasks"][0]["detail"]

        next_job = server.submit(
            "head -c 1M /dev/zero", "--wait", "--state", server.state, env={"FAIRFILL_STATE": ""}
        )
        assert server.run("logs", next_job).stdout == "\0" * 1024**2
    finally:
        server.close()


@needs_postgres
def test_while_the_ledger_is_away_no_job_seems_to_run_and_its_wait_goes_on(postgres, postgres_url):  # noqa: F811
    with running_server("--database", postgres_url) as server:
        first = server.submit("until [ -e go ]; do sleep 0.02; done", "--cpu", 4)
        second = server.submit("true")
        server.wait_for(first, "Running")
        eventually(
            lambda: server.run("logs", first).returncode == 0 and list(server.state.glob("jobs/*/0.log"))
        )
        postgres.stop()
        (server.folder / "go").touch()

        eventually(
            lambda: (
                "until the ledger can be written" in server.run("why", second).stdout
                and server.app(first)["finishedTime"]
            )
        )
        server.wait_for(second, "Accepted")
        mended = time.time_ns()
        postgres.start()

        app = server.wait_for(second, "Completed")
        assert app["submissionTime"] + app["waitTime"] > mended


def test_a_server_does_not_start_on_a_queue_file_that_has_lost_its_queues(tmp_path):
    server = Server(tmp_path, queues="")
    server.launch()

    assert server.process.wait(60) == 1
    assert "queues.yaml: holds no queues" in server.log.read_text()


def test_a_cgroup_that_was_only_partly_removed_is_found_again(tmp_path):
    tree = Tree(False, *(f"{tmp_path}/{name}" for name in ("cpu", "cpuacct", "memory", "cpuset", "unified")))
    tree.create("/job")
    (tmp_path / "cpuacct/job/busy").touch()

    with pytest.raises(OSError):
        tree.remove("/job")

    assert tree.exists("/job")


def test_jobs_that_end_together_share_their_writes_and_a_crash_forgets_none(tmp_path):
    store, why = JobStore(tmp_path), Finished(143, "cancelled by ann", cancelled=True)
    *jobs, other = (store.new_id() for _ in range(50))
    for job in (*jobs, other):
        store.job_file(job).touch()
    store.abort(jobs[:1], why)
    store.abort(jobs[1:], why)

    store = JobStore(tmp_path)
    assert [store.why_aborted(job) for job in (*jobs, other)] == [why] * len(jobs) + [None]
    results = dict.fromkeys(jobs, Result(0, 1, why, 0)) | {other: Result(0, 1, Finished(0, ""), 0)}
    store.close(results)
    assert len({(store.folder(job) / "result").stat().st_ino for job in results}) == 2
    store.close(results)  # As after a crash that left the results, and the jobs open.

    store = JobStore(tmp_path)
    assert {job: store.result(job) for job in results} == results
    assert (store.open_jobs(), store.why_aborted(jobs[0])) == ([], None)


def test_a_job_whose_record_cannot_be_read_is_not_taken_for_finished(tmp_path):
    store = JobStore(tmp_path)
    unreadable, running, finished = jobs = [store.new_id() for _ in range(3)]
    for job in jobs:
        store.folder(job).mkdir(exist_ok=True)
    store.job_file(unreadable).symlink_to(store.job_file(unreadable))
    store.job_file(running).touch()

    store.expire(before=2**63)

    assert [job for job in jobs if not store.folder(job).exists()] == [finished]
