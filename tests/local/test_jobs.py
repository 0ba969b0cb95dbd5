"""Submitting, reading and cancelling, as a user does."""

import os
import pty
import subprocess

import pytest

from fairfill.cli.logs import Printer
from tests.support.server import FAIRFILL, eventually, is_alive, running_server


def test_a_job_runs_in_the_submitters_folder_and_environment(server):
    folder = server.folder / os.fsdecode(b"caf\xe9 dir")
    folder.mkdir()
    # Only signals 1 to 31: the next two are the C library's own, and `make` leaves them ignored.
    ignored = "echo $((0x$(grep SigIgn /proc/$$/status | cut -f2) & 0x7fffffff))"
    script = f'pwd; echo "$WORD"; umask; ulimit -n; {ignored}; cat; echo oops >/dev/stderr'
    shell = ["sh", "-c", 'umask 027; ulimit -n 300; exec "$@"', "sh"]

    done = server.run(
        "submit", "--wait", "sh", "-c", script, cwd=folder, env={"WORD": "a\n\udcff"}, prefix=shell
    )

    job = done.stdout.strip()
    assert (done.returncode, done.stdout, done.stderr) == (0, f"{job}\n", "")
    expected = os.fsencode(folder) + b"\na\n\xff\n0027\n300\n0\noops\n"
    assert server.run("logs", job, text=False).stdout == expected
    assert server.app(job)["applicationState"] == "Completed"


@pytest.mark.parametrize(
    ("command", "status", "told"),
    [
        (["sh", "-c", "exit 7"], 7, "exited with status 7"),
        (["sh", "-c", "kill -9 0"], 137, "killed by signal 9"),
        (["--time", "100ms", "sh", "-c", "trap 'exit 0' TERM; sleep 600"], 124, "time limit of 100ms"),
        (["echo a | wc"], 127, "write -- sh -c"),
    ],
)
def test_wait_passes_on_the_exit_status(server, command, status, told):
    done = server.run("submit", "--wait", *command)

    assert done.returncode == status
    assert told in done.stderr
    assert server.app(done.stdout.strip())["applicationState"] == "Failed"


def test_a_script_needs_no_interpreter_line(server):
    (server.folder / "plain").write_text("exit 5\n")
    (server.folder / "plain").chmod(0o755)

    assert server.run("submit", "--wait", "./plain").returncode == 5


def test_a_script_with_windows_line_endings_is_not_called_missing(server):
    (server.folder / "windows").write_bytes(b"#!/bin/sh\r\ntrue\r\n")
    (server.folder / "windows").chmod(0o755)

    job = server.run("submit", "--wait", "./windows").stdout.strip()

    assert "Windows line endings" in server.run("logs", job).stdout


def test_a_repeated_filter_is_refused_and_not_dropped(server):
    assert "user may be given only once" in server.run("apps", "--user", "ann", "--user", "bob").stderr


def test_a_submitter_is_told_when_the_job_goes_to_another_queue():
    queues = (
        "partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [{name: default}]}]}]"
    )
    with running_server(queues=queues) as server:
        told = server.run("submit", "--queue", "lba", "true").stderr

    assert "sent to root.default" in told and "root.lba does not exist" in told


def test_each_task_is_told_its_index_and_has_its_own_log(server):
    script = 'printf "%s of %s" $FAIRFILL_TASK_INDEX $FAIRFILL_TASK_COUNT; exit $FAIRFILL_TASK_INDEX'
    done = server.run("submit", "--tasks", 3, "--cpu", 2, "--wait", "--", "sh", "-c", script)
    job = done.stdout.strip()

    assert done.returncode == 1
    assert "2 of 3 tasks failed; task 1: exited with status 1" in done.stderr
    assert server.run("logs", job).stdout == "[0] 0 of 3\n[1] 1 of 3\n[2] 2 of 3\n"
    assert server.run("logs", job.removeprefix("job-"), "--task", 2).stdout == "2 of 3"
    assert "no task 3" in server.run("logs", job, "--task", 3).stderr
    assert server.app(job)["maxUsedResource"]["vcore"] == 4000


def test_usage_is_size_times_the_time_that_the_job_ran(server):
    job = server.submit("sleep 0.2", "--cpu", "1500m", "--memory", "1G", "--queue", "lab.vision", "--wait")

    app = server.app(job)
    (run,) = app["tasks"]
    (used,) = app["resourceHistory"]["resourceUsage"].values()
    assert app["queueName"] == "root.lab.vision"
    assert app["elapsedTime"] == run["end"] - run["start"] >= 200_000_000
    assert used["memory"] == app["elapsedTime"]  # A billion bytes for a second, or one for a nanosecond.
    assert run["cpuTime"] > 0 < run["peakMemory"]


def test_logs_follow_until_the_job_ends_and_lose_nothing(server):
    job = server.submit("echo first; until [ -e go ]; do sleep 0.02; done; seq 1000000")
    with subprocess.Popen([FAIRFILL, "logs", "-f", job], env=server.env, stdout=subprocess.PIPE) as reader:
        assert reader.stdout.readline() == b"first\n"
        (server.folder / "go").touch()
        assert reader.stdout.read() == b"".join(b"%d\n" % n for n in range(1, 1_000_001))
    assert reader.returncode == 0


def test_logs_on_a_terminal_keep_colour_but_cannot_control_it(server):
    job = server.submit(r"printf '\033[31mred\033]0;title\007'", "--wait")
    screen, terminal = pty.openpty()
    subprocess.run([FAIRFILL, "logs", job], env=server.env, stdout=terminal, check=True)

    expected = b"\x1b[31mred\\x1b]0;title\\x07\x1b[0m"
    with open(screen, "rb") as shown, open(terminal, "wb"):
        assert shown.read(len(expected)) == expected


def test_a_follower_gets_every_line_of_many_tasks_that_write_more_than_one_answer_holds(server):
    job = server.submit("seq -f %099.0f 10000", "--tasks", 6)

    lines = server.run("logs", "--follow", job).stdout.splitlines()

    for label in (f"[{task}] " for task in range(6)):
        assert [int(line[4:]) for line in lines if line[:4] == label] == list(range(1, 10_001))


def test_a_terminal_shows_a_character_that_came_in_two_pieces(capsysbinary, monkeypatch):
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    printer = Printer(labelled=False)

    for byte in "é".encode():
        printer.add(0, bytes([byte]))

    assert capsysbinary.readouterr().out == "é".encode()


ESCAPES = """
(sh -c 'echo $$ >> pids; exec sleep 600' &)
setsid sh -c '(env -i sh -c "trap \\"\\" TERM; echo \\$\\$ >> pids; exec sleep 600" &)'
sh -c 'echo $$ >> pids; kill -STOP $$' &
until [ "$(wc -l < pids)" = 3 ]; do sleep 0.02; done
"""


def test_no_process_outlives_its_job_whether_cancelled_or_finished():
    with running_server("--grace", "200ms") as server:
        pids = server.folder / "pids"
        job = server.submit(ESCAPES + "touch ready; sleep 600")
        eventually((server.folder / "ready").exists)
        assert all(map(is_alive, pids.read_text().split()))

        assert server.run("cancel", job).stdout == f"{job} is cancelled\n"
        assert not any(map(is_alive, pids.read_text().split()))
        assert server.app(job)["applicationState"] == "Failed"
        assert server.app(job)["tasks"][0]["outcome"] == "deleted"

        pids.write_text("")
        assert server.run("submit", "--wait", "sh", "-c", ESCAPES).returncode == 0
        assert not any(map(is_alive, pids.read_text().split()))


def test_waiting_jobs_go_by_priority_and_a_cancelled_one_never_runs(server):
    blocker = server.submit("sleep 600", "--cpu", 4)
    low, dropped, high = (
        server.submit(f"echo {name} >> order", "--cpu", 4, "--priority", priority)
        for name, priority in [("low", 0), ("dropped", 9), ("high", 5)]
    )

    server.run("cancel", dropped)
    server.run("cancel", blocker)
    server.wait_for(low)

    assert (server.folder / "order").read_text() == "high\nlow\n"
    done = server.run("cancel", high, "job-99999", "../open")
    assert (done.returncode, done.stdout) == (1, f"{high} had already finished\n")
    assert done.stderr.count("there is no job") == 2


def test_a_person_at_a_terminal_is_told_why_a_job_waits(server):
    blocker = server.submit("sleep 600", "--cpu", 4)
    screen, terminal = pty.openpty()
    done = subprocess.run([FAIRFILL, "submit", "true"], env=server.env, stdout=terminal, stderr=terminal)
    server.run("cancel", blocker)

    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb"):
        assert done.returncode == 0
        assert shown.readline().startswith(b"job-")
        assert b" waits: " in shown.readline()


def test_jobs_that_are_cancelled_together_do_not_start_in_each_others_room(server):
    jobs = [server.submit("sleep 600", "--cpu", 4) for _ in range(3)]

    assert server.run("cancel", *jobs).stdout.count("is cancelled") == 3

    assert [len(server.app(job).get("tasks", ())) for job in jobs] == [1, 0, 0]


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        (["--cpu", 5], "can never fit: it needs 5 cores, and this machine has 4"),
        (["--tasks", 5, "--gang"], "can never fit: it needs 5 cores"),
        (["--memory", "9Gi"], "needs 9Gi of memory, and this machine has 8Gi"),
        (["--offline", "--cpu", os.cpu_count()], "and this machine lends at most"),
        (["--gpu", 1000], "needs 1000 GPUs"),
        (["--queue", "no spaces"], "no spaces"),
        (["--tasks", 0], "--tasks: must be from 1 to 10,000"),
    ],
)
def test_a_job_that_cannot_run_is_told_so_at_once(server, flags, told):
    done = server.run("submit", *flags, "--", "true")

    assert (done.returncode, done.stdout) == (1, "")
    assert told in done.stderr
    assert told not in server.run("apps", "--status", "failed", "--json").stdout


def test_labels_are_shown_and_ones_that_would_bill_the_wrong_team_are_refused(server):
    for labels, cause in (
        (["--label", "team=ads,project=x"], "give each its own --label"),
        (["--label", "team=ads", "--label", "team=ml"], "'team' is given as both 'ads' and 'ml'"),
    ):
        done = server.run("submit", *labels, "--", "true")
        assert (done.returncode, done.stdout, cause in done.stderr) == (1, "", True)

    job = server.submit("true", "--label", "team =R, D\r", "--label", "sweep=lr=1,n=2", "--name", "a,b=c")

    assert " team=R, D, sweep=lr=1,n=2\n" in server.run("app", job).stdout


def test_the_command_and_environment_stay_out_of_the_api_and_are_forgotten(server):
    job = server.submit("test -n secret-argument", "--wait", "--name", "<b>x", env={"TOKEN": "secret-value"})

    assert server.app(job)["labels"] == {"name": "<b>x"}
    assert "secret" not in str(server.app(job))
    assert subprocess.run(["grep", "-rls", "secret-", server.state], capture_output=True).stdout == b""
