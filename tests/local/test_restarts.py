"""Jobs outlive their server."""

import os
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.support.needs import needs_root
from tests.support.server import FAIRFILL, eventually, is_alive, running_server


def gated(name, status=0):
    """Notes each run, and ends when the test makes the file `NAME.go`."""
    return f"echo $$ >> {name}.runs; until [ -e {name}.go ]; do sleep 0.02; done; echo bye; exit {status}"


def pid_of(server, name):
    runs = server.folder / f"{name}.runs"
    return int(eventually(lambda: runs.exists() and runs.read_text()))


@pytest.fixture(scope="module")
def server():
    with running_server("--cpu", 5, "--grace", "10m") as running:
        yield running


def test_a_new_server_takes_over_whatever_happened_while_there_was_none(server):
    names = ["ends", "stays", "vanishes", "shut-down"]
    ends, stays, vanishes, shut_down = (server.submit(gated(name, 3)) for name in names)
    command = [FAIRFILL, "submit", "--wait", "sh", "-c", gated("awaited", 4)]
    waiter = subprocess.Popen(command, env=server.env, cwd=server.folder, stdout=subprocess.PIPE)
    waiter.stdout.readline()
    queued = server.submit("echo $WORD", "--cpu", 5, env={"WORD": "kept"})
    supervisors = {name: psutil.Process(pid_of(server, name)).parent() for name in names}

    server.kill()
    (server.folder / "ends.go").touch()
    supervisors["vanishes"].kill()  # All that a power cut leaves is a record without an end.
    supervisors["shut-down"].terminate()
    eventually(lambda: not any(is_alive(supervisors[name].pid) for name in names if name != "stays"))
    ended_by = time.time_ns()
    server.start()

    (run,) = server.wait_for(ends)["tasks"]
    assert (run["exitCode"], run["outcome"]) == (3, "failed")
    assert run["start"] < run["end"] < ended_by
    assert not run.get("estimated")
    assert server.run("logs", ends).stdout == "bye\n"
    (run,) = server.wait_for(vanishes, "Failed")["tasks"]
    assert (run["outcome"], run["estimated"]) == ("lost", True)
    assert run["end"] < ended_by
    (run,) = server.wait_for(shut_down, "Failed")["tasks"]
    assert (run["outcome"], run["exitCode"]) == ("lost", 128 + signal.SIGTERM)

    assert server.app(stays)["usedResource"]["vcore"] == 1000
    (server.folder / "stays.go").touch()
    (server.folder / "awaited.go").touch()
    waiter.communicate()
    assert waiter.returncode == 4
    assert [run["exitCode"] for run in server.wait_for(stays)["tasks"]] == [3]
    server.wait_for(queued, "Completed")
    assert server.run("logs", queued).stdout == "kept\n"
    assert [len(path.read_text().split()) for path in server.folder.glob("*.runs")] == [1] * 5


def test_a_job_that_succeeded_stays_so_if_the_server_is_killed_again_while_it_recovers(server):
    job = server.submit(gated("twice"))
    pid_of(server, "twice")
    server.kill()
    (server.folder / "twice.go").touch()
    never_resumes = (
        "import sys; from fairfill.runtime.engine import Engine; from fairfill.cli.main import main; "
        "Engine.resume = lambda _: None; del sys.argv[0]; main()"
    )
    server.process = subprocess.Popen([sys.executable, "-c", never_resumes, *server.command], env=server.env)
    eventually(lambda: not server.open_jobs())
    server.kill()

    server.start()

    assert server.wait_for(job)["applicationState"] == "Completed"


def test_a_cancel_and_a_time_limit_need_no_server_to_finish(server):
    limited = server.submit(gated("limited"), "--time", "1s")
    slow = server.submit(f"trap 'touch warned' TERM; {gated('slow')}", "--tasks", 2, "--cpu", 4)
    pid_of(server, "slow")
    canceller = subprocess.Popen([FAIRFILL, "cancel", slow], env=server.env, stderr=subprocess.DEVNULL)
    eventually((server.folder / "warned").exists)

    assert server.stop() == 0
    canceller.wait()
    eventually(lambda: not is_alive(pid_of(server, "limited")))
    server.start()
    (server.folder / "slow.go").touch()

    assert "time limit" in server.wait_for(limited, "Failed")["tasks"][0]["detail"]
    assert [run["outcome"] for run in server.wait_for(slow, "Failed")["tasks"]] == ["deleted"]


def test_a_cancel_that_cannot_be_recorded_says_so_and_still_holds_after_a_crash(server):
    job = server.submit(f"trap 'touch doomed.warned' TERM; {gated('doomed')}", "--tasks", 2, "--cpu", 4)
    pid = pid_of(server, "doomed")
    note = server.state / "jobs" / "aborted"
    note.unlink(missing_ok=True)
    note.mkdir()  # No file can take its place, as on a full disk.

    assert "cannot record that yet" in server.run("cancel", job).stderr

    eventually((server.folder / "doomed.warned").exists)
    server.kill()
    note.rmdir()
    (server.folder / "doomed.go").touch()
    eventually(lambda: not is_alive(pid))
    server.start()
    app = server.wait_for(job)
    assert (app["applicationState"], [run["outcome"] for run in app["tasks"]]) == ("Failed", ["deleted"])


def test_a_task_whose_supervisor_is_killed_leaves_no_process_behind(server):
    job = server.submit("setsid sleep 600 & echo $! > orphan.runs; kill -9 $PPID; wait")

    assert server.wait_for(job, "Failed")["tasks"][0]["outcome"] == "lost"
    eventually(lambda: not is_alive(pid_of(server, "orphan")))


def test_jobs_still_start_after_the_process_that_starts_them_is_killed(server):
    (spawner,) = psutil.Process(server.process.pid).children()
    spawner.kill()
    eventually(lambda: not is_alive(spawner.pid))

    assert server.run("submit", "--wait", "true").returncode == 0


@needs_root
def test_a_killed_server_leaves_no_process_or_empty_cgroup(server):
    (spawner,) = psutil.Process(server.process.pid).children()
    cgroups = [word for word in spawner.cmdline() if word.startswith("/sys/fs/cgroup/")]
    assert cgroups and all(map(os.path.isdir, cgroups))

    server.kill()

    eventually(lambda: not is_alive(spawner.pid))
    left = list(filter(os.path.isdir, cgroups))
    server.start()
    assert left == []


def test_a_second_server_on_the_same_state_is_refused(server):
    second = server.run("serve", "--private", "--listen", "127.0.0.1:0")

    assert second.returncode == 1
    assert "another server is already running with this state" in second.stderr
    assert server.run("submit", "--wait", "true").returncode == 0


def test_old_logs_expire_a_damaged_job_is_given_up_and_no_id_is_given_twice(server):
    recent = server.submit("echo recent", "--wait")
    running = server.submit(f"echo early; {gated('old')}", "--cpu", 4)
    damaged, queued = (server.submit("true", "--cpu", 5) for _ in range(2))
    old, removed = (server.submit("echo old", "--wait", "--time", "1m", "--priority", 1) for _ in range(2))
    server.stop()
    jobs, long_ago = server.state / "jobs", time.time() - 31 * 24 * 3600
    for job in (old, running, queued):
        os.utime(jobs / job, (long_ago, long_ago))
    shutil.rmtree(jobs / removed)
    os.truncate(jobs / "open" / damaged, 20)

    server.start()

    eventually(lambda: f"the logs of {old} have been deleted" in server.run("logs", old).stderr)
    assert [server.run("logs", job).stdout for job in (recent, running)] == ["recent\n", "early\n"]
    assert server.submit("true") == f"job-{int(removed[4:]) + 1}"
    (server.folder / "old.go").touch()
    server.wait_for(damaged, "Failed")
    server.wait_for(queued, "Completed")


def test_a_restored_backup_still_bills_a_job_that_was_running_then():
    with running_server() as server:
        job = server.submit(gated("long"))
        pid_of(server, "long")
        later = server.wait_for(server.submit("true"))
        assert server.run("ledger", "backup", "backup.sqlite").returncode == 0
        server.run("cancel", job)
        server.stop()

        assert server.run("ledger", "restore", "backup.sqlite").returncode == 0
        server.start()

        (task,) = server.wait_for(job)["tasks"]
        assert task["start"] < later["submissionTime"] <= task["end"]
        assert task["estimated"]
