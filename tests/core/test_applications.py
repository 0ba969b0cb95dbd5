import pytest
from msgspec.structs import replace

from fairfill.model.durations import HOUR, MINUTE, SECOND
from fairfill.model.events import Aborted, Ended, KeptOpen, Started, Submitted
from fairfill.model.records import Outcome, UsageKind
from tests.support.simulated import amounts


def core_seconds(job, kind=UsageKind.USED):
    return job.record.closed_usage.get(kind, {}).get("", {}).get("vcore", 0) / 1000 / SECOND


def test_an_application_stays_open_for_30_seconds_after_its_last_task(cluster):
    cluster.given()
    job = cluster.submit("a", cpu=2, runs="10s")
    cluster.advance("39s")
    assert (job.state, job.record.elapsed_time(cluster.now)) == ("Completing", 10 * SECOND)

    cluster.advance("1s")
    assert [state for _, state in job.record.state_log] == ["Accepted", "Running", "Completing", "Completed"]
    assert (core_seconds(job), job.record.peak) == (20, amounts(cpu=2))


def test_a_sealed_application_ends_with_its_last_task(cluster):
    cluster.given()
    job = cluster.submit("a", runs="10s", sealed=True)
    cluster.advance("10s")

    assert (job.state, job.record.finished) == ("Completed", cluster.now)


@pytest.mark.parametrize(
    ("driver", "executor", "leads", "state"),
    [
        (Outcome.FAILED, Outcome.FAILED, False, "Failed"),
        (Outcome.FAILED, Outcome.SUCCEEDED, False, "Completed"),
        (Outcome.FAILED, Outcome.SUCCEEDED, True, "Failed"),
        (Outcome.SUCCEEDED, Outcome.FAILED, True, "Completed"),
    ],
)
def test_it_fails_if_every_task_or_its_leader_does(cluster, driver, executor, leads, state):
    cluster.given()
    job = cluster.submit("a", leads=leads)
    job.add()
    job.end(0, driver)
    job.end(1, executor)
    cluster.advance("30s")

    assert job.state == state


def test_a_retry_after_a_long_backoff_is_the_same_application(cluster):
    cluster.given()
    job = cluster.submit("a")
    run = job.record.run
    cluster.send(KeptOpen(job.id, cluster.now + 2 * MINUTE))
    job.end(0, Outcome.FAILED)
    cluster.advance("80s")
    job.add(runs="1s")
    cluster.advance("2m")

    assert (job.state, job.record.run) == ("Completed", run)


def test_an_id_used_again_is_a_new_run(cluster):
    cluster.given()
    job = cluster.submit("a", runs="1s")
    cluster.advance("1m")
    first = job.record.run
    job.add()

    assert job.record.run > first
    assert core_seconds(job) == 0


def test_known_fault_13_a_restart_keeps_the_times_and_the_usage(cluster):
    cluster.given(nodes=0)
    job = cluster.submit("a", runs="2h")
    cluster.advance("1m")
    cluster.add_node("n0", cpu=1)
    cluster.advance("59m")
    cluster.restart()
    cluster.advance("2h")

    assert job.record.submitted == job.spec.submitted
    assert (job.record.wait_time(cluster.now), job.record.elapsed_time(cluster.now)) == (MINUTE, 2 * HOUR)
    assert (core_seconds(job), len(job.intervals)) == (7200, 1)


def test_a_resize_is_billed_from_when_it_happened(cluster):
    cluster.given()
    job = cluster.submit("a", cpu=1, runs="30s")
    cluster.advance("10s")
    cluster.send(Submitted(job.spec, [replace(job.tasks[0], resources=amounts(cpu=3))]))
    cluster.advance("20s")

    assert (core_seconds(job), job.record.peak) == (70, amounts(cpu=3))


def test_an_end_before_the_start_gives_no_negative_time(cluster):
    cluster.given()
    job = cluster.submit("a", sealed=True)
    cluster.send(Ended(job.tasks[0].id, cluster.now - HOUR, Outcome.SUCCEEDED))

    assert (core_seconds(job), job.record.elapsed_time(cluster.now)) == (0, 0)
    assert job.record.finished >= job.record.submitted


def test_an_aborted_application_fails_once_its_running_tasks_have_ended(cluster):
    cluster.given(cpu=1)
    job = cluster.submit("a", tasks=3)
    cluster.send(Aborted(job.id, "cancelled"))
    assert (job.state, len(cluster.refusals)) == ("Failing", 2)

    job.end(0, Outcome.DELETED)
    assert (job.state, job.record.message) == ("Failed", "cancelled")


def test_an_application_that_its_driver_turns_down_is_rejected_not_failed(cluster):
    cluster.given(cpu=1)
    job = cluster.submit("a", cpu=2)
    cluster.send(Aborted(job.id, "it can never fit", rejected=True))

    assert (job.state, job.record.message) == ("Rejected", "it can never fit")


def test_the_many_tasks_of_a_rejected_application_make_one_record(cluster):
    cluster.given()
    job = cluster.submit("nowhere")
    run = job.record.run
    job.add()

    assert (job.record.run, len(cluster.refusals)) == (run, 2)
    assert "queue root.nowhere does not exist" in job.record.message


def test_a_controller_that_gives_up_ends_the_application_without_the_wait(cluster):
    cluster.given()
    job = cluster.submit("a")
    cluster.send(KeptOpen(job.id, cluster.now + 10 * MINUTE))
    job.end(0, Outcome.FAILED)
    cluster.advance("1m")
    assert job.state == "Completing"

    cluster.send(KeptOpen(job.id, 0))
    assert job.state == "Failed"


def test_a_start_that_is_taken_back_does_not_end_the_wait(cluster):
    cluster.given(cpu=2)
    job = cluster.submit("a", tasks=2)
    cluster.reload({"a": {"max": {"vcore": 0}}})
    job.end(outcome=Outcome.LOST, requeue=True)
    cluster.advance("1m")
    assert (job.state, job.record.wait_time(cluster.now)) == ("Accepted", MINUTE)

    cluster.reload({"a": {}})
    cluster.advance("3s")
    job.end(outcome=Outcome.LOST, requeue=True)
    assert (job.record.wait_time(cluster.now), job.record.elapsed_time(cluster.now)) == (MINUTE, 3 * SECOND)


def test_an_aborted_application_stays_open_for_a_task_that_is_found_running(cluster):
    cluster.given()
    job = cluster.submit("a")
    node = next(iter(cluster.nodes))
    job.end()
    late = replace(job.new_tasks(), already_running=True)
    cluster.send(Aborted(job.id, "cancelled"), late, Started(late.tasks[0].id, node, cluster.now))
    cluster.advance("1m")

    assert job.state == "Failing"


def test_an_application_that_is_reopened_without_end_keeps_its_first_and_last_states(cluster):
    cluster.given()
    job = cluster.job("a")
    for _ in range(80):
        job.add(runs="1s")
        cluster.advance("2s")
    log = job.record.state_log

    assert (len(log), log[0][1], log[-1]) == (100, "Accepted", (cluster.now - SECOND, "Completing"))


def test_a_task_said_to_be_running_whose_start_never_comes_is_scheduled(cluster):
    cluster.given()
    job = cluster.job("a")
    cluster.send(Submitted(job.spec, job.new_tasks().tasks, already_running=True))

    assert job.running == 1
