"""Gangs, preemption and eviction, with real processes."""

import sys

import pytest

from fairfill.model.resources import BATCH_CPU, BATCH_MEMORY, PODS
from tests.local.quiet_machine import QUIET_MACHINE
from tests.support.needs import needs_root
from tests.support.server import eventually, running_server

QUEUES = """
partitions:
  - name: default
    placementrules: [{name: provided}]
    queues:
      - name: root
        submitacl: '*'
        queues:
          - name: owners
            resources: {guaranteed: {vcore: 2}, max: {vcore: 3}}
            properties: {preemption.delay: 50ms}
          - name: guests
"""
# Sleeps in its first run and, when told to stop, tidies up and exits as if all were well.
POLITE = """
echo run $FAIRFILL_RERUN; [ $FAIRFILL_RERUN = 0 ] || exit 0
trap 'echo saved; exit 0' TERM; touch $FAIRFILL_JOB_ID.$FAIRFILL_TASK_INDEX; sleep 600 & wait
"""
STUBBORN = "trap '' TERM; touch $FAIRFILL_JOB_ID.$FAIRFILL_TASK_INDEX; sleep 600"


@pytest.fixture(scope="module")
def server():
    with running_server("--grace", "3s", queues=QUEUES, prefix=QUIET_MACHINE) as running:
        yield running


def running(server, script, *flags, tasks=1):
    job = server.submit(script, "--tasks", tasks, *flags)
    eventually(lambda: len(list(server.folder.glob(f"{job}.*"))) == tasks)
    return job


def test_a_victim_is_warned_and_runs_again_after_the_job_that_displaced_it(server):
    victim = running(server, POLITE, "--queue", "guests", "--cpu", 4)

    owner = server.submit("true", "--queue", "owners", "--cpu", 2, "--wait")

    first, second = server.wait_for(victim, "Completed")["tasks"]
    (displacer,) = server.app(owner)["tasks"]
    assert (first["outcome"], second["outcome"]) == ("preempted", "succeeded")
    assert owner in first["detail"]
    assert first["end"] <= displacer["start"] < displacer["end"] <= second["start"]
    assert server.run("logs", victim).stdout == "run 0\nsaved\nrun 1\n"


def test_a_victim_that_ignores_the_warning_is_killed_and_may_forbid_a_rerun(server):
    victim = running(server, STUBBORN, "--queue", "guests", "--cpu", 4, "--no-rerun")

    server.submit("true", "--queue", "owners", "--wait")

    (run,) = server.wait_for(victim, "Failed")["tasks"]
    assert (run["outcome"], run["exitCode"]) == ("preempted", 137)
    assert "not run again" in run["detail"]


def test_a_gang_stops_whole_and_starts_whole(server):
    gang = running(server, POLITE, "--queue", "guests", "--gang", tasks=4)

    owner = running(server, POLITE, "--queue", "owners")
    eventually(lambda: server.app(gang)["usedResource"] == {}, "the members whose room it does not need")
    runs = server.app(gang)["tasks"]
    assert [run["outcome"] for run in runs if not run.get("placeholder")] == ["preempted"] * 4

    server.run("cancel", owner)
    reruns = [run for run in server.wait_for(gang, "Completed")["tasks"] if run["outcome"] == "succeeded"]
    assert len(reruns) == 4
    assert min(run["start"] for run in reruns) >= server.app(owner)["tasks"][0]["end"]


def test_the_queue_file_refuses_at_once_what_it_would_never_run(server):
    over = server.run("submit", "--queue", "owners", "--cpu", 4, "true")
    unknown = server.run("submit", "--queue", "typo", "true")

    assert (over.returncode, unknown.returncode) == (1, 1)
    assert "can never fit" in over.stderr and "root.owners" in over.stderr
    assert "no queue takes this job" in unknown.stderr


def test_an_evicted_job_is_rerun_a_bounded_number_of_times(server):
    script = "echo run $FAIRFILL_RERUN; chrt -p $$; sleep 600"
    job = server.submit(
        script, "--queue", "guests", "--offline", "--cpu", "0.1", "--memory", "64Mi", "--reruns", 1
    )

    for run in range(2):
        eventually(lambda run=run: server.run("logs", job).stdout.count("SCHED_IDLE") == run + 1)
        lent = {BATCH_CPU: 100, BATCH_MEMORY: 64 * 1024**2, PODS: 1}
        assert server.app(job)["usedResource"] == lent
        (server.folder / "pressure").touch()
        eventually(lambda run=run: server.app(job)["tasks"][run].get("end"))
        (server.folder / "pressure").unlink()

    runs = server.wait_for(job, "Failed")["tasks"]
    assert [run["outcome"] for run in runs] == ["evicted", "evicted"]
    assert all("memory resource pressure" in run["detail"] for run in runs)
    assert "not run again" in runs[1]["detail"]


def test_an_offline_job_waits_while_nothing_is_lent(server):
    (server.folder / "pressure").touch()
    eventually(lambda: not server.get("/ws/v1/partition/default/nodes")[0]["capacity"].get(BATCH_CPU))

    job = server.submit("true", "--queue", "owners", "--offline", "--cpu", "0.1", "--tasks", 2)

    assert server.app(job)["applicationState"] == "Accepted"
    (server.folder / "pressure").unlink()
    server.wait_for(job, "Completed")


@needs_root
def test_a_task_that_outgrows_its_memory_is_killed_and_told_why(server):
    hog = [sys.executable, "-c", "b'x' * 2**30"]

    done = server.run("submit", "--queue", "guests", "--memory", "32Mi", "--wait", *hog)

    assert done.returncode == 137
    assert "ran out of memory (--memory 32Mi)" in done.stderr
