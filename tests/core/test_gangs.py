import pytest

from fairfill.model.decisions import Place
from fairfill.model.durations import SECOND
from fairfill.model.events import Aborted, Ended, NodeRemoved, Started, StartFailed
from fairfill.model.records import Outcome, UsageKind
from fairfill.model.specs import GangSpec, TaskGroup
from fairfill.model.views import Cause
from tests.support.simulated import amounts


def test_two_gangs_never_share_a_cluster_that_fits_only_one(cluster):
    cluster.given(nodes=2, cpu=3)
    first, second = (cluster.submit(queue, tasks=4, gang=4) for queue in "ab")
    assert (first.running, second.running) == (4, 0)
    assert second.why_waiting.startswith("only 2 of its gang's 4 members fit")

    first.end()
    assert second.running == 4


def test_room_is_held_for_members_that_do_not_exist_yet_and_survives_a_restart(cluster):
    cluster.given({"a": {"max": {"vcore": 4}}}, cpu=8)
    spark = cluster.submit("a", tasks=1, gang=4)
    other = cluster.submit("a")
    cluster.advance("10s")
    cluster.restart()
    assert (spark.running, spark.held, other.running) == (1, 3, 0)

    spark.add(tasks=3, group="workers")
    assert (spark.running, spark.held, other.running) == (4, 0, 0)
    assert spark.record.closed_usage[UsageKind.HELD][""] == {"vcore": 3 * 1000 * 10 * SECOND}
    assert spark.record.held_rooms == {"workers": (3, 0)}


def test_room_for_members_that_never_come_is_released_at_the_timeout(cluster):
    cluster.given()
    job = cluster.submit("a", tasks=1, gang=4, timeout="1m")
    cluster.advance("1m")

    assert (job.state, job.running, job.held) == ("Running", 1, 0)


def test_known_fault_9_deleting_the_job_frees_its_held_room(cluster):
    cluster.given()
    job = cluster.job("a", gang=GangSpec((TaskGroup("workers", 4, amounts(cpu=1)),)))
    cluster.core.apply([job.new_tasks(group="workers")], cluster.now)
    assert len(cluster.core.schedule(cluster.now)) == 1
    assert job.held == 3

    job.end(outcome=Outcome.DELETED)
    assert cluster.core.views.node("n0").allocated == {}
    cluster.advance("30s")
    assert job.state == "Completed"


def test_known_fault_10_members_larger_than_declared_are_counted_at_their_real_size(cluster):
    cluster.given({"a": {"max": {"memory": "4Gi"}}})
    job = cluster.job("a", gang=GangSpec((TaskGroup("workers", 3, amounts(memory="1Gi")),)))
    job.add(memory="2Gi", group="workers")
    job.add(memory="2Gi", group="workers")
    assert job.running == 2
    assert cluster.core.views.queue("root.a").allocated == amounts(memory="4Gi")

    job.end()
    assert (job.held, cluster.core.views.queue("root.a").allocated) == (0, {})


def test_a_soft_gang_starts_singly_after_its_timeout_and_says_so(cluster):
    cluster.given(cpu=2)
    job = cluster.submit("a", tasks=3, gang=3, timeout="1m", hard=False)
    cluster.advance("59s")
    assert job.running == 0

    cluster.advance("1s")
    assert job.running == 2
    assert (
        job.record.message == "its gang did not fit within 1m; it is a soft gang, so its tasks start singly"
    )


def test_a_hard_gang_fails_after_its_timeout(cluster):
    cluster.given(cpu=2)
    job = cluster.submit("a", tasks=3, gang=3, timeout="1m")
    cluster.advance("1m")

    assert job.state == "Failed"
    assert [refusal.reason for refusal in cluster.refusals] == ["ResourceReservationTimeout"] * 3


@pytest.mark.parametrize("hard", [False, True])
def test_the_timeout_stops_when_every_member_is_withdrawn(cluster, hard):
    cluster.given(cpu=2)
    job = cluster.submit("a", tasks=3, gang=3, timeout="1m", hard=hard, sealed=False)
    cluster.advance("50s")
    waiting = [task.id for wait in cluster.core.why(job.id, cluster.now) for task in wait.tasks]
    cluster.send(*(Ended(task_id, cluster.now, Outcome.DELETED) for task_id in waiting))
    cluster.advance("20s")
    assert job.state == "Completing"

    job.add(tasks=3, group="workers")
    cluster.advance("59s")
    assert (job.state, job.running) == ("Accepted", 0)
    cluster.advance("1s")
    assert job.state == ("Failed" if hard else "Running")


def test_a_restart_gives_an_aborted_gang_no_room(cluster):
    cluster.given(cpu=2)
    job = cluster.submit("a", tasks=2, gang=2)
    cluster.send(Aborted(job.id, "cancelled"))
    cluster.restart()
    job.end(0, Outcome.FAILED)

    assert (job.state, job.running, job.held) == ("Failing", 1, 0)


def test_the_timeout_does_not_run_while_no_member_could_start(cluster):
    cluster.given(cpu=2)
    cluster.submit("a", tasks=2, runs="1h")
    job = cluster.submit("a", tasks=2, gang=2, timeout="1m")
    cluster.advance("1h")

    assert job.running == 2


def test_a_gang_larger_than_its_queue_is_rejected(cluster):
    cluster.given({"a": {"max": {"vcore": 2}}})

    message = cluster.submit("a", gang=3).record.message
    assert message == "its gang needs 3 vcore, and the maximum of queue root.a is 2"


def test_a_gang_of_unknown_size_waits_for_its_members(cluster):
    cluster.given()
    job = cluster.job("a", gang=GangSpec((TaskGroup("all", 3),), timeout=None))
    job.add(tasks=2, group="all")
    assert (job.running, job.waits[0].cause) == (0, Cause.GANG_MEMBERS)

    job.add(group="all")
    assert job.running == 3


def test_members_of_mixed_sizes_are_packed_when_spreading_them_fails(cluster):
    cluster.given(nodes=2, cpu=6)
    job = cluster.job("a", gang=GangSpec((TaskGroup("large", 2), TaskGroup("small", 3))))
    cluster.send(job.new_tasks(2, cpu=3, group="large"), job.new_tasks(3, cpu=2, group="small"))

    assert job.running == 5


def test_a_member_whose_bind_fails_keeps_its_room_against_higher_priorities(cluster):
    cluster.given(cpu=2)
    core, job = cluster.core, cluster.job("a", gang=GangSpec((TaskGroup("all", 2),)))
    core.apply([job.new_tasks(2, group="all")], cluster.now)
    bound, failed = core.schedule(cluster.now)
    urgent = cluster.job("b").new_tasks(priority=9)
    core.apply(
        [Started(bound.task.id, "n0", cluster.now), urgent, StartFailed(failed.task.id, "500")], cluster.now
    )

    assert core.schedule(cluster.now) == [Place(failed.task, "n0")]


def test_after_a_lost_node_the_next_free_room_is_kept_for_the_replacement(cluster):
    cluster.given(nodes=3, cpu=1)
    gang = cluster.submit("a", tasks=2, gang=2)
    backlog = cluster.submit("b", tasks=5, priority=9)
    lost = gang.tasks[gang.nodes.index("n0")]
    cluster.send(NodeRemoved("n0"), Ended(lost.id, cluster.now, Outcome.LOST))
    backlog.end(0)
    assert (gang.held, backlog.running) == (1, 0)

    gang.add(group="workers")
    assert gang.running == 2


def test_members_beyond_the_minimum_come_and_go_singly(cluster):
    cluster.given(cpu=3)
    job = cluster.submit("a", tasks=5, gang=2)
    assert job.running == 3

    job.end(0, Outcome.FAILED)
    assert (job.running, job.held) == (3, 0)


def test_room_is_held_only_once_a_driver_that_is_in_no_group_can_start_too(cluster):
    cluster.given(cpu=4)
    other = cluster.submit("b")
    spark = cluster.job("a", gang=GangSpec((TaskGroup("executors", 3, amounts(cpu=1)),)))
    spark.add(cpu=1)
    assert (spark.running, spark.held) == (0, 0)

    other.end()
    assert (spark.running, spark.held) == (1, 3)
