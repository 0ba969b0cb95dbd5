from msgspec.structs import replace

from fairfill.model.durations import SECOND
from fairfill.model.events import Ended, EvictionFailed, NodeChanged
from fairfill.model.records import Outcome, UsageKind
from fairfill.model.resources import GPU
from tests.support.neighbours import Neighbours

OWNER_OF_TWO = {"a": {"guaranteed": {"vcore": 2}}, "b": {}}


def test_an_owner_takes_back_lent_gpus_but_waits_for_the_borrower_to_exit(cluster):
    queues = {name: {"guaranteed": {GPU: 8}} for name in ("research", "ads")}
    cluster.given(queues, nodes=2, gpus=8, grace="30s", properties={"preemption.delay": "1s"})
    sweep = cluster.submit("ads", tasks=2, gpus=8)
    training = cluster.submit("research", tasks=2, gang=2, gpus=4)
    cluster.advance("999ms")
    assert sweep.evicted == 0

    cluster.advance("30s")
    assert training.why_waiting == "waiting for 1 preempted task to exit"

    cluster.advance("1ms")
    assert (training.running, sweep.running) == (2, 1)


def test_known_fault_3_a_preempted_task_is_released_and_billed_once(cluster):
    cluster.given(OWNER_OF_TWO, cpu=2)
    victim = cluster.submit("b", cpu=2)
    cluster.advance("70s")
    owner = cluster.submit("a", cpu=2)
    cluster.advance("30s")
    cluster.send(Ended(victim.tasks[0].id, cluster.now, Outcome.DELETED))

    assert cluster.core.views.queue("root.b").allocated == {}
    assert victim.record.closed_usage == {UsageKind.PREEMPTED: {"": {"vcore": 200 * 1000 * SECOND}}}
    assert [interval.detail for interval in victim.intervals] == [
        f"preempted for application {owner.id} in queue root.a"
    ]


def test_known_fault_11_freed_room_is_kept_for_whoever_caused_the_eviction(cluster):
    cluster.given({"a": {"guaranteed": {GPU: 2}}, "b": {}}, gpus=6, grace="10s")
    borrower = cluster.submit("b", tasks=6, gpus=1)
    borrower.add(tasks=6, gpus=1, priority=100)
    owner = cluster.submit("a", tasks=2, gpus=1)
    cluster.advance("10m")

    assert (owner.running, borrower.running, borrower.evicted) == (2, 4, 2)


def test_known_fault_12_nobody_is_evicted_for_a_task_that_still_could_not_run(cluster):
    cluster.given(OWNER_OF_TWO, cpu=2, surroundings=Neighbours())
    cluster.submit("b", labels={"app": "db"}, priority=9)
    cluster.submit("b")
    owner = cluster.submit("a", neighbour_rules=("avoid", "db"))
    cluster.advance("10m")

    assert (owner.running, cluster.evictions) == (0, [])


def test_a_neighbour_in_the_way_is_the_one_evicted(cluster):
    cluster.given(OWNER_OF_TWO, cpu=2, surroundings=Neighbours())
    database = cluster.submit("b", labels={"app": "db"})
    cluster.advance("1s")
    bystander = cluster.submit("b")
    owner = cluster.submit("a", neighbour_rules=("avoid", "db"))
    cluster.advance("30s")

    assert (owner.running, database.evicted, bystander.evicted) == (1, 1, 0)


def test_nobody_is_evicted_for_a_gang_that_would_not_fit_whole(cluster):
    cluster.given({"a": {"guaranteed": {"vcore": 4}}, "b": {}})
    cluster.submit("b", tasks=1, priority=9)
    cluster.submit("b", tasks=3)
    cluster.submit("a", tasks=4, gang=4)
    cluster.advance("10m")

    assert cluster.evictions == []


def test_it_stops_at_both_guarantees(cluster):
    cluster.given({"a": {"guaranteed": {"vcore": 3}}, "b": {"guaranteed": {"vcore": 5}}, "c": {}}, cpu=8)
    guarded, unguarded = cluster.submit("b", tasks=6), cluster.submit("c", tasks=2, preemptible=False)
    owner = cluster.submit("a", tasks=8)
    cluster.advance("10m")

    assert (owner.running, guarded.running, unguarded.running) == (3, 5, 0)


def test_one_large_victim_is_preferred_to_several_small_ones(cluster):
    cluster.given(OWNER_OF_TWO, nodes=2, cpu=2)
    large = cluster.submit("b", cpu=2)
    cluster.advance("1m")
    small = cluster.submit("b", tasks=2)
    cluster.submit("a", cpu=2)
    cluster.advance("30s")

    assert (large.evicted, small.evicted) == (1, 0)


def test_the_victim_with_least_work_to_lose_goes_unless_it_leads_or_opted_out(cluster):
    cluster.given(OWNER_OF_TWO)
    jobs = []
    for spec in {}, {}, {"leads": True}, {"preemptible": False}:
        jobs.append(cluster.submit("b", **spec))
        cluster.advance("1m")
    cluster.submit("a")
    cluster.advance("30s")

    assert [job.evicted for job in jobs] == [0, 1, 0, 0]


def test_a_gang_is_broken_last_and_then_whole(cluster):
    cluster.given(OWNER_OF_TWO)
    cluster.requeue_victims = True
    single = cluster.submit("b")
    cluster.advance("1h")
    gang = cluster.submit("b", tasks=3, gang=3)
    owner = cluster.submit("a")
    cluster.advance("30s")
    assert (single.evicted, gang.evicted) == (1, 0)

    owner.add()
    cluster.advance("30s")
    assert (owner.running, gang.evicted, gang.running) == (2, 3, 0)

    owner.end()
    assert gang.running == 3


def test_a_disruption_budget_limits_evictions(cluster):
    cluster.given(OWNER_OF_TWO, grace="1h", surroundings=Neighbours(budgets={"db": 1}))
    database = cluster.submit("b", tasks=4, labels={"app": "db"})
    cluster.submit("a", tasks=2)
    cluster.advance("10m")

    assert database.evicted == 1


def test_a_task_is_told_which_budget_keeps_it_from_preempting(cluster):
    cluster.given(OWNER_OF_TWO, surroundings=Neighbours(budgets={"db": 0}))
    cluster.submit("b", tasks=4, labels={"app": "db"})
    owner = cluster.submit("a")
    cluster.advance("10m")

    assert "since the disruption budget db protects some" in owner.why_waiting


def test_a_refused_eviction_moves_on_to_another_victim(cluster):
    cluster.given(OWNER_OF_TWO, cpu=2, grace="10s")
    borrower, owner = cluster.submit("b", tasks=2), cluster.submit("a")
    cluster.advance("30s")
    spared = cluster.evictions[0].task.id
    del cluster.endings[spared]
    cluster.send(EvictionFailed(spared, "429"))
    cluster.advance("10s")

    assert (owner.running, borrower.running) == (1, 1)
    assert spared in cluster.running


def test_a_preemptor_does_not_wait_for_a_slow_victim_when_other_room_appears(cluster):
    cluster.given(OWNER_OF_TWO, cpu=1, grace="1h")
    cluster.submit("b")
    owner = cluster.submit("a")
    cluster.advance("1m")
    cluster.add_node("new", cpu=1)
    cluster.advance("5s")

    assert owner.nodes == ["new"]


def test_priority_preempts_inside_a_queue_only_if_it_is_switched_on(cluster):
    cluster.given({"a": {}}, cpu=2)
    low, equal = cluster.submit("a"), cluster.submit("a", priority=5)
    high = cluster.submit("a", tasks=2, priority=5)
    cluster.advance("10m")
    assert cluster.evictions == []

    cluster.reload({"a": {"properties": {"preemption.priority": "enabled"}}})
    assert (low.running, equal.running, high.running) == (0, 1, 1)


def test_a_minimum_run_time_shields_young_tasks(cluster):
    cluster.given({**OWNER_OF_TWO, "b": {"properties": {"preemption.minruntime": "5m"}}}, cpu=1)
    cluster.submit("b")
    owner = cluster.submit("a")
    cluster.advance("299s")
    assert owner.running == 0

    cluster.advance("1s")
    assert owner.running == 1


class Anywhere:
    def rejects(self, node):
        return None


def test_a_task_that_requires_a_node_preempts_at_once_even_if_it_is_cordoned(cluster):
    cluster.given({"a": {}, "b": {"guaranteed": {"vcore": 8}}}, nodes=2)
    owner = cluster.submit("b", tasks=8)
    cluster.send(NodeChanged(replace(cluster.nodes["n1"], schedulable=False)))

    daemon = cluster.submit("a", required_node="n1", node_filter=Anywhere())
    assert (daemon.nodes, owner.evicted) == (["n1"], 1)


def test_only_a_task_that_tolerates_a_cordon_lands_behind_it(cluster):
    cluster.given()
    cluster.send(NodeChanged(replace(cluster.nodes["n0"], schedulable=False)))

    assert cluster.submit("a").why_waiting.endswith("1 of 1 node is cordoned")
    assert cluster.submit("a", node_filter=Anywhere()).nodes == ["n0"]


def test_a_lowered_maximum_preempts_only_when_asked_and_after_its_delay(cluster):
    cluster.given({"a": {}})
    job = cluster.submit("a", tasks=4)
    lowered = {"a": {"max": {"vcore": 1}, "properties": {"quota.preemption.delay": "1m"}}}
    cluster.reload(lowered)
    cluster.advance("1h")
    cluster.reload(lowered, preemption={"quotapreemptionenabled": True})
    cluster.advance("59s")
    assert job.running == 4

    cluster.advance("1s")
    assert job.running == 1


def test_freed_room_goes_to_a_ripe_preemptor_before_a_queue_that_it_would_evict(cluster):
    cluster.given({name: {"guaranteed": {"vcore": 2}} for name in "ab"})
    own, borrower = cluster.submit("b"), cluster.submit("a", tasks=5)
    owner = cluster.submit("b", cpu=2)
    assert owner.why_waiting.endswith("it may not preempt, since it would take its queue over its guarantee")

    cluster.advance("1m")
    own.end()
    assert (owner.running, borrower.evicted) == (1, 1)


def test_a_waiting_task_is_told_when_it_may_preempt_and_when_that_is_no_use(cluster):
    cluster.given(OWNER_OF_TWO)
    cluster.submit("b", tasks=4, priority=9)
    owner = cluster.submit("a")
    assert owner.why_waiting.endswith("; it may preempt once it has waited 30s")

    cluster.advance("30s")
    assert owner.why_waiting.endswith("; no task that it may preempt would make room for it")
