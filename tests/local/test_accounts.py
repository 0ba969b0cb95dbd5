"""Real accounts on one machine."""

import os
import re
import subprocess

import psutil
import pytest

from tests.local.quiet_machine import QUIET_MACHINE
from tests.support.needs import needs_programs, needs_root
from tests.support.server import Server, eventually, running_server, shared_folder

pytestmark = [needs_root, needs_programs("setpriv", "unshare", "nsenter")]

ANN, BOB = 54321, 65534  # One that has no name, and `nobody`.


def plainly_as(uid, groups=""):
    return [
        "setpriv",
        f"--reuid={uid}",
        f"--regid={uid}",
        f"--groups={groups}" if groups else "--clear-groups",
    ]


def as_user(uid, groups=""):
    """The checkout and its Python may be in root's home, so the command may read files, but no more."""
    return [*plainly_as(uid, groups), "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]


@pytest.fixture(scope="module")
def server():
    with running_server(env={"SERVER_SECRET": "x"}) as running:
        del running.env["SERVER_SECRET"]
        yield running


def test_a_job_runs_as_its_submitter_whatever_it_claims(server):
    script = "id -u; id -g; id -G | wc -w; grep -c '^Cap[PEA].*0000000000000000' /proc/$$/status"
    groups = ",".join(map(str, range(40_000, 40_300)))
    claims = {"USER": "root", "LOGNAME": "root", "SUDO_UID": "0"}

    job = server.submit(
        f"{script}; echo $SERVER_SECRET. > /dev/stdout", "--wait", prefix=as_user(ANN, groups), env=claims
    )

    assert server.run("logs", job).stdout.split() == [str(ANN), str(ANN), "301", "3", "."]
    assert (server.app(job)["user"], server.app(job)["queueName"]) == (str(ANN), f"root.{ANN}")


def test_a_job_gets_no_way_in_through_its_folder_descriptors_or_supervisor(server):
    (server.folder / "closed").mkdir(mode=0o700)
    done = server.run("submit", "--wait", "true", cwd=server.folder / "closed", prefix=as_user(ANN))
    assert done.returncode == 126
    assert "cannot enter" in server.run("logs", done.stdout.strip()).stdout

    script = "ls /proc/$$/fd; kill $PPID 2>/dev/null || echo $PPID > /dev/stdout; exec sleep 600"
    job = server.submit(script, prefix=as_user(ANN), env={"LD_LIBRARY_PATH": str(server.folder)})
    eventually(lambda: len(server.run("logs", job).stdout.split()) > 3)
    *descriptors, supervisor = server.run("logs", job).stdout.split()
    assert descriptors == ["0", "1", "2"]
    assert str(server.folder) not in str(psutil.Process(int(supervisor)).environ())


def test_a_user_can_name_a_state_folder_that_they_cannot_list(server):
    assert (
        server.run("submit", "--state", server.state, "--wait", "true", prefix=as_user(ANN)).returncode == 0
    )


def test_neither_account_can_read_or_cancel_the_others_job(server):
    jobs = {uid: server.submit(f"echo secret-{uid}; sleep 600", prefix=as_user(uid)) for uid in (ANN, BOB)}

    for uid, other in [(ANN, BOB), (BOB, ANN)]:
        eventually(
            lambda uid=uid: server.run("logs", jobs[uid], prefix=as_user(uid)).stdout == f"secret-{uid}\n"
        )
        for command in ("logs", "cancel"):
            done = server.run(command, jobs[other], prefix=as_user(uid))
            assert (done.returncode, done.stdout) == (1, "")
            assert "belongs to another user" in done.stderr
    files = [path for path in server.state.rglob("*") if path.is_file()]
    assert any(b"secret-" in path.read_bytes() for path in files if path.suffix == ".log")
    assert subprocess.run([*plainly_as(BOB), "cat", *files], capture_output=True).stdout == b""

    assert server.run("cancel", jobs[ANN], prefix=as_user(ANN)).returncode == 0
    assert server.run("cancel", jobs[BOB]).returncode == 0
    assert "belongs to another user" in server.run("logs", jobs[ANN], prefix=as_user(BOB)).stderr


def test_an_ordinary_users_server_runs_that_users_jobs_only():
    with shared_folder() as folder:
        os.chown(folder, ANN, ANN)
        server = Server(folder, prefix=[*as_user(ANN), *QUIET_MACHINE])
        server.start()
        try:
            job = server.submit(
                "id -u; chrt -p $$; cat /proc/$$/autogroup || echo nice 19",
                "--wait",
                "--offline",
                "--cpu",
                "1m",
                prefix=as_user(ANN),
            )
            assert server.run("logs", job).stdout.startswith(f"{ANN}\n")
            assert re.search("SCHED_IDLE.*nice 19", server.run("logs", job).stdout, re.DOTALL)
            assert "Not enforced here" in server.log.read_text()
            for prefix in ([], as_user(BOB)):
                assert "runs only that user's jobs" in server.run("submit", "true", prefix=prefix).stderr
            assert server.state.stat().st_mode & 0o777 == 0o700
        finally:
            server.close()


def test_users_find_a_root_server_with_no_settings():
    with shared_folder() as folder:
        own_run = [
            "unshare",
            "--mount",
            "sh",
            "-c",
            'mount -t tmpfs -o mode=755 tmpfs /run && exec "$@"',
            "sh",
        ]
        server = Server(folder, prefix=own_run)
        server.command.remove("--private")
        server.start()
        try:
            beside = ["nsenter", "--mount", f"--target={server.process.pid}", *as_user(BOB)]
            nothing = {"FAIRFILL_STATE": "", "XDG_STATE_HOME": "", "HOME": str(folder / "home")}
            job = server.submit("true", "--wait", prefix=beside, env=nothing)
            assert server.app(job)["user"] == "nobody"
            assert job in server.run("apps", prefix=beside, env=nothing).stdout
        finally:
            server.close()
