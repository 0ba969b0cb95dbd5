from collections import Counter
from random import Random

import pytest

from fairfill.model.events import Ended, ForeignChanged, ForeignEnded, NodeRemoved, Started, Submitted
from fairfill.model.records import Outcome
from fairfill.model.resources import BATCH_CPU, GPU
from fairfill.model.specs import TaskSpec
from fairfill.model.views import Cause
from tests.support.simulated import amounts


def test_known_fault_2_gpu_only_tasks_count_against_their_queue(cluster):
    cluster.given({"a": {"max": {GPU: 2}}}, gpus=8)
    job = cluster.submit("a", tasks=3, gpus=1)

    views = cluster.core.views
    assert job.running == 2
    assert views.node("n0").allocated == views.queue("root.a").allocated == views.app(job.id).used == {GPU: 2}


def test_known_fault_5_a_resource_left_out_of_a_maximum_is_unlimited_there(cluster):
    cluster.given(
        {"p": {"max": {"memory": "10Gi"}, "queues": {"c": {"max": {"vcore": 4}}}}}, cpu=64, memory="1Ti"
    )
    by_cores = cluster.submit("root.p.c", tasks=6, cpu=1, memory="1Gi")
    by_memory = cluster.submit("root.p.c", tasks=6, memory="2Gi")

    assert (by_cores.running, by_memory.running) == (4, 3)


def test_known_fault_6_a_dropped_queue_drains(cluster):
    cluster.given({"a": {}, "b": {}})
    old = cluster.submit("a", sealed=True)
    cluster.reload({"b": {}})

    assert cluster.submit("a").record.message.endswith("queue root.a is draining")
    assert old.running == 1
    old.end()
    assert old.state == "Completed"
    assert cluster.core.views.queue("root.a") is None


def test_a_draining_queue_is_active_again_once_it_is_put_back(cluster):
    cluster.given({"a": {}, "b": {}})
    cluster.submit("a")
    cluster.reload({"b": {}})
    cluster.reload({"a": {}, "b": {}})

    assert cluster.submit("a").running == 1


def test_known_fault_14_a_restart_takes_back_work_that_the_new_file_would_refuse(cluster):
    cluster.given({"a": {}, "b": {}}, cpu=32)
    over, orphaned = cluster.submit("a", tasks=8), cluster.submit("b", tasks=8)
    cluster.restart({"a": {"max": {"vcore": 4}}})

    views = cluster.core.views
    assert views.node("n0").allocated == amounts(cpu=16)
    assert views.app(over.id).used == views.app(orphaned.id).used == amounts(cpu=8)
    assert cluster.submit("a").running == 0
    assert cluster.submit("b").state == "Rejected"


def test_running_work_that_no_rule_places_goes_to_the_recovery_queue(cluster):
    cluster.given({"a": {}})
    job = cluster.job("nowhere")
    tasks = job.new_tasks().tasks
    cluster.send(Submitted(job.spec, tasks, already_running=True), Started(tasks[0].id, "n0", cluster.now))

    assert (job.state, job.record.queue) == ("Running", "root.@recovery@")
    assert cluster.submit("root.@recovery@").state == "Rejected"


def test_known_fault_15_a_reload_matches_queue_names_in_any_case(cluster):
    cluster.given({"DataEng": {}})
    job = cluster.submit("root.DataEng")
    cluster.reload({"DataEng": {}, "other": {}})

    assert not cluster.core.views.queue("root.dataeng").is_draining
    assert (job.running, cluster.submit("DATAENG").running) == (1, 1)


def test_a_leaf_that_becomes_a_parent_still_runs_its_own_work(cluster):
    cluster.given({"a": {}}, cpu=1)
    job = cluster.submit("a", tasks=2)
    cluster.reload({"a": {"queues": {"child": {}}}})
    job.end(0)

    assert job.running == 1


def test_a_reload_applies_new_user_limits_to_running_work(cluster):
    cluster.given({"a": {}}, cpu=8)
    first = cluster.submit("a", tasks=3)
    cluster.reload({"a": {"limits": [{"users": ["*"], "maxresources": {"vcore": 4}}]}})
    second = cluster.submit("a", tasks=3)

    assert second.running == 1
    assert (
        second.why_waiting == "it needs 1 vcore, and user ann in queue root.a has a limit of 4, with 4 in use"
    )
    first.end()
    assert second.running == 3


def test_a_removed_queue_keeps_its_limits_through_a_restart(cluster):
    cluster.given({"old": {"max": {"vcore": 2}, "maxapplications": 1}}, cpu=16)
    jobs = [cluster.submit("old", tasks=3), cluster.submit("old")]
    cluster.reload({"new": {}})
    cluster.restart()
    assert [job.running for job in jobs] == [2, 0]

    jobs[0].end(slice(2))
    assert [job.running for job in jobs] == [1, 0]


def test_an_application_that_waits_to_run_again_keeps_its_slot_through_a_restart(cluster):
    cluster.given({"a": {"maxapplications": 1, "max": {"vcore": 2}}})
    first, second = cluster.submit("a", cpu=2), cluster.submit("a")
    cluster.advance("1s")
    cluster.reload({"a": {"maxapplications": 1, "max": {"vcore": 1}}})
    first.end(outcome=Outcome.PREEMPTED, requeue=True)
    cluster.restart()

    assert (first.running, second.running) == (0, 0)


def test_a_namespace_quota_caps_a_dynamic_queue_only(cluster):
    cluster.given({"fixed": {}}, cpu=16, placementrules=[{"name": "provided", "create": True}])
    jobs = [cluster.job(queue, queue_max=amounts(cpu=2)) for queue in ("made", "fixed")]
    for job in jobs:
        job.add(tasks=5)

    assert [job.running for job in jobs] == [2, 5]


def test_a_queue_borrows_no_more_than_its_maximum_unless_it_says_so(cluster):
    cluster.given({"a": {"max": {"vcore": 2}}, "b": {"max": {"vcore": 2, BATCH_CPU: 5000}}}, nodes=0)
    cluster.add_node("lender", **{BATCH_CPU: 16000})

    assert [cluster.submit(queue, tasks=8, resources={BATCH_CPU: 1000}).running for queue in "ab"] == [2, 5]


def test_fair_node_order_spreads_and_bin_packing_fills(cluster):
    cluster.given(nodes=3)
    assert cluster.submit("a", tasks=4).nodes == ["n0", "n1", "n2", "n0"]

    cluster.reload({"a": {}}, nodesortpolicy={"type": "binpacking"})
    assert cluster.submit("a", tasks=4).nodes == ["n0", "n0", "n1", "n1"]


def test_resource_weights_choose_what_counts_as_busy(cluster):
    cluster.given(nodes=2, nodesortpolicy={"type": "fair", "resourceweights": {"memory": 1}})
    cluster.submit("a", cpu=3, memory="1Gi")
    cluster.submit("a", cpu="100m", memory="2Gi")

    assert cluster.submit("a", cpu="100m").nodes == ["n0"]


def test_foreign_tasks_take_room_even_on_a_node_that_is_not_known_yet(cluster):
    cluster.given(nodes=0)
    cluster.send(ForeignChanged(TaskSpec("theirs", amounts(cpu=3), cluster.now), "late"))
    cluster.add_node("late", cpu=4)
    job = cluster.submit("a", tasks=4)
    assert job.running == 1

    cluster.send(ForeignEnded("theirs"))
    assert job.running == 4


def test_a_task_on_a_removed_node_stays_in_the_books_until_it_ends(cluster):
    cluster.given({"a": {"max": {"vcore": 1}}}, nodes=2)
    job = cluster.submit("a", tasks=2)
    cluster.send(NodeRemoved("n0"))
    assert job.nodes == ["n0"]

    job.end(0)
    assert job.nodes == ["n1"]


def test_known_fault_8_only_tasks_within_quota_are_said_to_lack_a_node(cluster):
    cluster.given({"a": {"max": {"vcore": 2}}}, cpu=1)
    job = cluster.submit("a", tasks=6)

    assert [(wait.cause, len(wait.tasks)) for wait in job.waits] == [(Cause.NO_NODE, 1), (Cause.QUEUE_MAX, 4)]


def test_queues_with_equal_shares_take_turns(cluster):
    cluster.given(cpu=1)
    a, b = (cluster.submit(queue, tasks=10, runs="1s") for queue in "ab")
    cluster.advance("9500ms")

    assert (len(a.intervals), len(b.intervals)) == (5, 5)


@pytest.mark.parametrize("exits_at_once", [1, 7, 150])
def test_with_very_many_shapes_each_room_still_goes_to_the_oldest_task_that_fits(cluster, exits_at_once):
    random = Random(exits_at_once)
    cluster.given(nodes=80, cpu=8, memory="8Gi")
    jobs = [cluster.job("a", sealed=True) for _ in range(600)]
    sizes = {
        job: amounts(cpu=f"{random.randint(500, 6000)}m", memory=f"{random.randint(500, 6000)}Mi")
        for job in jobs
    }
    cluster.send(*(job.new_tasks(resources=sizes[job]) for job in jobs))

    for _ in range(10):
        running = [job for job in jobs if job.running]
        leaving = random.sample(running, min(exits_at_once, len(running)))
        waiting = [job for job in jobs if job.state == "Accepted"]
        free = {name: Counter(node.capacity) for name, node in cluster.nodes.items()}
        for job in set(running) - set(leaving):
            free[job.nodes[0]].subtract(sizes[job])
        cluster.send(*(Ended(job.tasks[0].id, cluster.now, Outcome.SUCCEEDED) for job in leaving))

        for job in waiting:
            assert bool(job.running) == any(Counter(sizes[job]) <= room for room in free.values())
            for node in job.nodes:
                free[node].subtract(sizes[job])


def test_shares_follow_the_cluster_as_it_grows(cluster):
    cluster.given(cpu=10, memory="10Gi")
    cluster.submit("a", cpu=4)
    cluster.submit("b", memory="3Gi")
    cluster.add_node("n1", cpu=10)
    first, second = cluster.job("b"), cluster.job("a")
    cluster.send(first.new_tasks(memory="6Gi"), second.new_tasks(memory="6Gi"))

    assert (first.running, second.running) == (0, 1)
